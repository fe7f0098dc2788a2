// Helpers for writes at indices that may repeat.

// Where the run of equal keys that begins at `start` ends. Most runs are short.
INLINE Index end_of_run(const uint64* keys, Index start, Index count) {
    Index last = start, step = 1;
    for (; step < count - last && keys[last + step] == keys[start]; step *= 2) last += step;
    for (step /= 2; step; step /= 2) {
        if (step < count - last && keys[last + step] == keys[start]) last += step;
    }
    return last + 1;
}

// Integers give the same result in any order.
namespace atomic {

template <class T> INLINE void add(T* place, T x) { atomicAdd((Bits<T>*)place, (Bits<T>)x); }
template <class T> INLINE void maximum(T* place, T x) { atomicMax(place, x); }
template <class T> INLINE void minimum(T* place, T x) { atomicMin(place, x); }

}  // namespace atomic
