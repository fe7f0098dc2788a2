// A function for each elementwise primitive, by the primitive's name, with NumPy's answers.

namespace op {

#define UNARY(name, result) template <class T> INLINE T name(T x) { return result; }
#define BINARY(name, result) template <class T> INLINE T name(T x, T y) { return result; }
#define TEST(name, result) template <class T> INLINE bool name(T x) { return result; }
#define COMPARISON(name, result) template <class T> INLINE bool name(T x, T y) { return result; }
#define WRAPPING(name, sign) \
    template <class T> INLINE T name(T x, T y) { \
        if constexpr (is_float<T>) return x sign y; \
        else return (T)((Word<T>)x sign (Word<T>)y); \
    }

WRAPPING(add, +)
WRAPPING(subtract, -)
WRAPPING(multiply, *)
BINARY(divide, x / y)
BINARY(maximum, x > y || x != x ? x : y)
BINARY(minimum, x < y || x != x ? x : y)
BINARY(bitwise_and, x & y)
BINARY(bitwise_or, x | y)
BINARY(bitwise_xor, x ^ y)
BINARY(left_shift, (Bits<T>)y < 8 * sizeof(T) ? (T)((Word<T>)x << y) : 0)
BINARY(right_shift, (Bits<T>)y < 8 * sizeof(T) ? x >> y : is_signed<T> && (int64)x < 0 ? -1 : 0)
UNARY(invert, (same<T, bool> ? (T)!x : (T)~(Word<T>)x))
UNARY(sign, x > 0 ? 1 : x == 0 ? 0 : x != x ? x : (T)-1)
UNARY(barrier, x)
UNARY(stop_gradient, x)
COMPARISON(equal, x == y)
COMPARISON(not_equal, x != y)
COMPARISON(less, x < y)
COMPARISON(less_equal, x <= y)
TEST(signbit, bits_of(x) & sign_bit<T>)
TEST(isnan, x != x)
TEST(isinf, fabs(x) == bits_as<float32>(0x7F800000))
TEST(isfinite, fabs(x) < bits_as<float32>(0x7F800000))

template <class T> INLINE T select(bool condition, T x, T y) { return condition ? x : y; }

// The sign of a NaN must change too, which the GPU's own instructions do not promise.
template <class T> INLINE T negative(T x) {
    if constexpr (is_float<T> || is_half<T>) return from_bits<T>(bits_of(x) ^ sign_bit<T>);
    else return subtract<T>(0, x);
}

template <class T> INLINE T absolute(T x) {
    if constexpr (is_float<T> || is_half<T>) return from_bits<T>(bits_of(x) & ~sign_bit<T>);
    else if constexpr (is_signed<T>) return x < 0 ? negative(x) : x;
    else return x;
}

template <class T> INLINE T copysign(T x, T y) {
    return signbit(y) ? negative(absolute(x)) : absolute(x);
}

#define FROM_CUDA(name) UNARY(name, ::name(x))
FROM_CUDA(floor) FROM_CUDA(ceil) FROM_CUDA(trunc) FROM_CUDA(rint) FROM_CUDA(sqrt) FROM_CUDA(erf)
FROM_CUDA(exp) FROM_CUDA(exp2) FROM_CUDA(expm1) FROM_CUDA(log) FROM_CUDA(log1p)
FROM_CUDA(sin) FROM_CUDA(cos) FROM_CUDA(tan) FROM_CUDA(asin) FROM_CUDA(acos) FROM_CUDA(atan)
FROM_CUDA(sinh) FROM_CUDA(cosh) FROM_CUDA(tanh) FROM_CUDA(asinh) FROM_CUDA(acosh) FROM_CUDA(atanh)
BINARY(atan2, ::atan2(x, y))
BINARY(hypot, ::hypot(x, y))

template <class T> INLINE T sigmoid(T x) {
    T small = exp(-fabs(x));
    return (x >= 0 ? 1 : small) / (1 + small);
}

template <class T> INLINE T logaddexp(T x, T y) {
    if (x == y) return x + (T)0.6931471805599453;
    // The exponential would magnify the rounding error of the gap, so that is kept too.
    T larger = maximum(x, y), smaller = minimum(x, y), gap = smaller - larger, part = gap - smaller;
    T lost = (smaller - (gap - part)) - (larger + part), ratio = exp(gap);
    return larger + log1p(ratio > 0 ? ratio + ratio * lost : ratio);
}

template <class T> INLINE T whole_power(T x, uint64 exponent) {
    T result = 1;
    for (; exponent; exponent >>= 1, x = multiply(x, x)) {
        if (exponent & 1) result = multiply(result, x);
    }
    return result;
}

// CUDA's functions may miss a whole number by a last bit, and people do truncate their results.
template <class T> INLINE T power(T x, T y) {
    if constexpr (is_float<T>) {
        if (y == 2) return x * x;
        if (y == 3) return x * x * x;
        if (y == 4) return x * x * (x * x);
        if (y == 1) return x;
        if (y == -1) return 1 / x;
        T result = ::pow(x, y);
        bool is_whole = x == rint(x) && y == rint(y) && y > 0 && y < 64 && fabs(result) < 0x1p53;
        return is_whole ? (T)whole_power<float64>(x, (uint64)y) : result;
    } else {
        return whole_power(x, (Bits<T>)y);
    }
}

template <class T> INLINE T log10(T x) {
    T result = ::log10(x), whole = rint(result);
    bool is_near = whole >= 0 && whole <= 22 && fabs(result - whole) < (T)1e-5;
    return is_near && (T)whole_power(10.0, (uint64)whole) == x ? whole : result;
}

template <class T> INLINE T log2(T x) {
    bool is_power = bits_of(x) << (sizeof(T) == 4 ? 9 : 12) == 0;
    return is_power ? rint(::log2(x)) : ::log2(x);
}

template <class T> INLINE T cbrt(T x) {
    T result = ::cbrt(x), whole = rint(result);
    return whole * whole * whole == x ? whole : result;
}

// An integer divided by zero gives zero, and the smallest divided by -1 wraps around.
template <class T> INLINE T trunc_divide(T x, T y) {
    return y == 0 ? 0 : is_signed<T> && y == (T)-1 ? negative(x) : x / y;
}

template <class T> INLINE T fmod(T x, T y) {
    if constexpr (is_float<T>) return ::fmod(x, y);
    else return y == 0 || (is_signed<T> && y == (T)-1) ? 0 : x % y;
}

template <class T> INLINE bool opposes(T rest, T y) {
    if constexpr (is_float<T> || is_signed<T>) return rest != 0 && (rest < 0) != (y < 0);
    else return false;
}

template <class T> INLINE T remainder(T x, T y) {
    T rest = fmod(x, y);
    rest = opposes(rest, y) ? add(rest, y) : rest;
    if constexpr (is_float<T>) return copysign(rest, y);
    else return rest;
}

template <class T> INLINE T floor_divide(T x, T y) {
    T rest = fmod(x, y);
    if constexpr (is_float<T>) {
        if (y == 0) return x / y;
        T rough = (x - rest) / y - opposes(rest, y), whole = floor(rough);
        return rough == 0 ? copysign<T>(0, x / y) : rough - whole > (T)0.5 ? whole + 1 : whole;
    } else {
        return subtract<T>(trunc_divide(x, y), opposes(rest, y));
    }
}

template <class T> INLINE T gcd(T x, T y) {
    Bits<T> larger = absolute(x), smaller = absolute(y);
    while (smaller) {
        Bits<T> rest = larger % smaller;
        larger = smaller, smaller = rest;
    }
    return larger;
}

template <class T> INLINE T nextafter(T x, T y) {
    float64 start = cast<float64>(x), goal = cast<float64>(y);
    if (start != start) return x;
    if (start == goal) return same<T, float16> ? x : y;  // As NumPy has it for the two zeros.
    if (goal != goal) return y;
    if (start == 0) return copysign(from_bits<T>(1), y);
    return from_bits<T>(bits_of(x) + ((start < goal) != signbit(x) ? 1 : -1));
}

}  // namespace op
