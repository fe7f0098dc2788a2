// Folds across a team: the `threadIdx.x` of a block, a power of two of threads that share a row.
// All threads of the block must call these together.

#define FOLD(name) [](auto x, auto y) { return op::name(x, y); }

// A candidate of an argmax or an argmin.
template <class T> struct Best {
    T value;
    Index place;
};

namespace op {

// The first NaN wins, and else the first extreme.
template <class T> INLINE Best<T> winner(Best<T> x, Best<T> y, bool is_beyond) {
    bool x_is_nan = x.value != x.value, y_is_nan = y.value != y.value;
    bool ties = (x.value == y.value) | (x_is_nan & y_is_nan);
    bool wins = is_beyond | (y_is_nan & !x_is_nan) | (ties & (y.place < x.place));
    return {wins ? y.value : x.value, wins ? y.place : x.place};
}

template <class T> INLINE Best<T> maximum(Best<T> x, Best<T> y) {
    return winner(x, y, y.value > x.value);
}

template <class T> INLINE Best<T> minimum(Best<T> x, Best<T> y) {
    return winner(x, y, y.value < x.value);
}

// The same in fewer steps, if `y` comes from a later place.
template <class T> INLINE Best<T> successor(Best<T> x, Best<T> y, bool stays) {
    bool wins = !stays & (x.value == x.value);
    return {wins ? y.value : x.value, wins ? y.place : x.place};
}

template <class T> INLINE Best<T> next_maximum(Best<T> x, Best<T> y) {
    return successor(x, y, y.value <= x.value);
}

template <class T> INLINE Best<T> next_minimum(Best<T> x, Best<T> y) {
    return successor(x, y, y.value >= x.value);
}

}  // namespace op

// The value that another lane of the warp has.
template <class T> INLINE T from_lane(T value, int lane) {
    uint32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
    for (uint32& word : words) word = __shfl_sync(0xFFFFFFFF, word, lane & 31);
    memcpy(&value, words, sizeof(T));
    return value;
}

// Every warp's value, from its last lane. The result starts with the first warp of this team.
template <class T> INLINE const T* from_warps(T value, int team) {
    __shared__ T values[32];
    int first = threadIdx.y * team / 32;
    __syncthreads();  // An earlier fold may still be reading them.
    if (threadIdx.x % 32 == 31) values[first + threadIdx.x / 32] = value;
    __syncthreads();
    return values + first;
}

// The fold of all the team's values, with the same bits in each thread.
template <class T, class F> INLINE T team_total(T value, int team, F combine) {
    int lane = threadIdx.y * team + threadIdx.x, width = size_min(team, 32);
    for (int step = width / 2; step; step /= 2) {
        value = combine(value, from_lane(value, lane ^ step));
    }
    if (team <= 32) return from_lane(value, lane & -width);
    const T* totals = from_warps(value, team);
    value = totals[0];
    for (int warp = 1; warp < team / 32; warp++) value = combine(value, totals[warp]);
    return value;
}

// The fold of `carry` and the earlier threads' values. `carry` then takes in the whole team's.
template <class T, class F> INLINE T team_prefix(T value, T& carry, int team, F combine) {
    int lane = threadIdx.y * team + threadIdx.x, width = size_min(team, 32);
    int rank = threadIdx.x & (width - 1);
    for (int step = 1; step < width; step *= 2) {
        T earlier = from_lane(value, lane - step);
        if (rank >= step) value = combine(earlier, value);
    }
    T before = carry, neighbour = from_lane(value, lane - 1);
    if (team <= 32) {
        carry = combine(carry, from_lane(value, lane | (width - 1)));
    } else {
        const T* totals = from_warps(value, team);
        for (int warp = 0; warp < team / 32; warp++) {
            if (warp == threadIdx.x / 32) before = carry;
            carry = combine(carry, totals[warp]);
        }
    }
    return rank ? combine(before, neighbour) : before;
}
