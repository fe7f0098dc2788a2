// A stable sort of rows, and a search in a sorted one. `KERNEL` picks one of the kernels.
//
// It is a bitonic network whose comparisons all point upward, so the padding that makes a row a
// power of two stays at its end and needs no memory. Positions break ties, which makes it stable.

// A number that orders as the element does. Both zeros are equal, and all NaNs are last.
template <class T> INLINE uint64 key_of(T x) {
    if constexpr (is_half<T>) {
        return key_of(cast<float32>(x));
    } else if constexpr (is_float<T>) {
        Bits<T> bits = x == 0 ? 0 : bits_of(x);
        return x != x ? ~0ULL : x < 0 ? (Bits<T>)~bits : bits | sign_bit<T>;
    } else {
        return is_signed<T> ? (uint64)x ^ sign_bit<int64> : (uint64)x;
    }
}

INLINE void put_in_order(uint64* keys, int64* positions, int64 low, int64 high) {
    uint64 first = keys[low], second = keys[high];
    int64 here = positions[low], there = positions[high];
    if (first > second || (first == second && here > there)) {
        keys[low] = second, positions[low] = there;
        keys[high] = first, positions[high] = here;
    }
}

// The lower element of a numbered pair, and the other one, in one step of merging runs to `size`.
INLINE int64 lower(int64 pair, int64 gap) { return 2 * pair - (pair & (gap - 1)); }
INLINE int64 upper(int64 low, int64 size, int64 gap) {
    return low ^ (2 * gap == size ? size - 1 : gap);
}

INLINE int64 thread_number() { return blockIdx.x * (int64)blockDim.x + threadIdx.x; }

#if KERNEL == 0
// All steps that stay within a tile of padded rows, for runs from `smallest` to `largest`.
extern "C" __global__ void __launch_bounds__(TILE / 2) kernel(
    const Element* x, uint64* keys, int64* positions,
    int64 rows, int64 length, int64 shift, int64 smallest, int64 largest
) {
    __shared__ uint64 tile_keys[TILE];
    __shared__ int64 tile_positions[TILE];
    int64 start = blockIdx.x * (int64)TILE, mask = (1LL << shift) - 1;
    for (int i = threadIdx.x; i < TILE; i += TILE / 2) {
        int64 row = (start + i) >> shift, column = (start + i) & mask;
        int64 place = row * length + column;
        bool is_real = row < rows && column < length;
        tile_keys[i] = !is_real ? ~0ULL : smallest == 2 ? key_of(x[place]) : keys[place];
        tile_positions[i] = is_real && smallest > 2 ? positions[place] : column;
    }
    for (int64 size = smallest; size <= largest; size *= 2) {
        for (int gap = size_min<int64>(size, TILE) / 2; gap; gap /= 2) {
            __syncthreads();
            int low = lower(threadIdx.x, gap);
            put_in_order(tile_keys, tile_positions, low, upper(low, size, gap));
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < TILE; i += TILE / 2) {
        int64 row = (start + i) >> shift, column = (start + i) & mask;
        int64 place = row * length + column;
        if (row < rows && column < length) {
            keys[place] = tile_keys[i], positions[place] = tile_positions[i];
        }
    }
}
#elif KERNEL == 1
// One step whose pairs lie in different tiles.
extern "C" __global__ void kernel(
    uint64* keys, int64* positions, int64 rows, int64 length, int64 shift, int64 size, int64 gap
) {
    int64 first = lower(thread_number(), gap), row = first >> shift;
    int64 low = first - (row << shift), high = upper(low, size, gap);
    if (row < rows && high < length) {
        put_in_order(keys + row * length, positions + row * length, low, high);
    }
}
#elif KERNEL == 2
// The elements in their new order.
extern "C" __global__ void kernel(
    const Element* x, const int64* positions, Element* sorted, int64 count, int64 length
) {
    int64 place = thread_number();
    if (place < count) sorted[place] = x[place - place % length + positions[place]];
}
#else
// Where each needle would go.
extern "C" __global__ void kernel(
    const Element* haystack, const Element* needles, int64* found,
    int64 count, int64 length, int64 to_right
) {
    int64 place = thread_number(), low = 0, high = length;
    if (place >= count) return;
    uint64 needle = key_of(needles[place]);
    while (low < high) {
        int64 middle = (low + high) / 2;
        uint64 key = key_of(haystack[middle]);
        if (key < needle || (to_right && key == needle)) low = middle + 1;
        else high = middle;
    }
    found[place] = low;
}
#endif
