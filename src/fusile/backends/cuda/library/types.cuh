// Element types, casts between them, and memory access. Every kernel starts with this file.

#define INLINE static __device__ __forceinline__

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;
// These are only stored. Arithmetic on them runs in float32.
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_half = same<T, float16> || same<T, bfloat16>;
template <class T> constexpr bool is_float = same<T, float32> || same<T, float64>;
template <class T> constexpr bool is_signed =
    same<T, int8> || same<T, int16> || same<T, int32> || same<T, int64>;

template <int bytes> struct Sized;
template <> struct Sized<1> { typedef uint8 Bits; typedef uint32 Word; };
template <> struct Sized<2> { typedef uint16 Bits; typedef uint32 Word; };
template <> struct Sized<4> { typedef uint32 Bits; typedef uint32 Word; };
template <> struct Sized<8> { typedef uint64 Bits; typedef uint64 Word; };
template <class T> using Bits = typename Sized<sizeof(T)>::Bits;
// Integer arithmetic runs in this type, where overflow wraps around.
template <class T> using Word = typename Sized<sizeof(T)>::Word;
template <class T> constexpr Bits<T> sign_bit = (Bits<T>)1 << (8 * sizeof(T) - 1);

template <class To, class From> INLINE To bits_as(From x) {
    To result;
    memcpy(&result, &x, sizeof(To));
    return result;
}

template <class T> INLINE Bits<T> bits_of(T x) { return bits_as<Bits<T>>(x); }
template <class T> INLINE T from_bits(Bits<T> bits) { return bits_as<T>(bits); }

#ifdef __CUDA_ARCH__
INLINE float32 from_float16(uint16 bits) {
    float32 result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
}

INLINE uint16 to_float16(float32 x) {
    uint16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif

INLINE float32 from_bfloat16(uint32 bits) { return from_bits<float32>(bits << 16); }

INLINE uint16 to_bfloat16(float32 x) {
    uint32 bits = bits_as<uint32>(x);
    return (x != x ? bits | 0x400000 : bits + (bits >> 16 & 1) + 0x7FFF) >> 16;
}

// The last bit records a loss, so that the result can be rounded again.
INLINE float32 round_to_odd(float64 x) {
    float32 nearest = (float32)x;
    bool grew = fabs((float64)nearest) > fabs(x), shrank = fabs((float64)nearest) < fabs(x);
    return bits_as<float32>((bits_as<uint32>(nearest) - grew) | (uint32)(grew || shrank));
}

// A float that does not fit gives what NumPy gives on x86, as it does in the CPU's kernels.
template <class To, class From> INLINE To truncated(From x) {
    constexpr From limit = sign_bit<Word<To>>;
    if constexpr (!is_signed<To> && sizeof(To) >= 4) {
        if (x >= limit) return x < 2 * limit ? (To)x : 0;
    }
    if (!(fabs(x) < limit)) return (To)sign_bit<Word<To>>;
    return sizeof(To) == 8 ? (To)(int64)x : (To)(int32)x;
}

template <class To, class From> INLINE To cast(From x) {
    if constexpr (same<To, From>) return x;
    else if constexpr (same<From, float16>) return cast<To>(from_float16(x.bits));
    else if constexpr (same<From, bfloat16>) return cast<To>(from_bfloat16(x.bits));
    else if constexpr (is_half<To> && same<From, float64>) return cast<To>(round_to_odd(x));
    else if constexpr (same<To, float16>) return {to_float16((float32)x)};
    else if constexpr (same<To, bfloat16>) return {to_bfloat16((float32)x)};
    else if constexpr (is_float<From> && !is_float<To> && !same<To, bool>) return truncated<To>(x);
    else return (To)x;
}

// Consecutive elements, which move in one instruction.
template <class T, int count> struct alignas(count * sizeof(T) < 16 ? count * sizeof(T) : 16) Pack {
    T at[count];
};

template <int count, class T> INLINE Pack<T, count> load(const T* place) {
    return *(const Pack<T, count>*)place;
}

template <int count, class T> INLINE void store(T* place, Pack<T, count> values) {
    *(Pack<T, count>*)place = values;
}

// Sizes divide as in Python, and give zero for a divisor of zero.
template <class T> INLINE T size_floordiv(T a, T b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
template <class T> INLINE T size_mod(T a, T b) { return b ? a - size_floordiv(a, b) * b : 0; }
template <class T> INLINE T size_min(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T size_max(T a, T b) { return a > b ? a : b; }

// `position / extent`. The host packs a multiplier and a shift into `reciprocal`.
INLINE Index quotient(Index position, Index extent, int64 reciprocal) {
    if constexpr (sizeof(Index) == 8) return position / extent;
    else return (uint64)(uint32)position * (uint32)reciprocal >> (uint32)(reciprocal >> 32);
}

// The first thread to fail leaves the number of its check, the bad index and the axis's size.
INLINE void fail(int64* report, int check, int64 index, int64 size) {
    bool is_first = atomicCAS((uint64*)report, 0ULL, (uint64)check + 1) == 0;
    if (is_first) report[1] = index, report[2] = size;
}

template <class T> INLINE int64 checked(T index, int64 size, bool live, int64* report, int check) {
    int64 position = is_signed<T> && (int64)index < 0 ? (int64)index + size : (int64)index;
    if ((uint64)position < (uint64)size) return position;
    if (live) fail(report, check, (int64)index, size);
    return 0;
}

template <class T> INLINE T checked_exponent(T exponent, bool live, int64* report, int check) {
    if (exponent < 0 && live) fail(report, check, exponent, 0);
    return exponent;
}
