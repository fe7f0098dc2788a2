// As much of CUDA as fusile's kernels use, for a host compiler. See emulator.py.

struct Triple { int x, y; };
extern "C" Triple threadIdx, blockIdx, blockDim;
extern "C" void __syncthreads();
extern "C" unsigned __shfl_sync(unsigned mask, unsigned word, int lane);

#ifdef SCHEDULER
#include <ucontext.h>

Triple threadIdx, blockIdx, blockDim;
static const int MOST_THREADS = 1024, STACK_BYTES = 1 << 17;
static ucontext_t scheduler, threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static bool is_done[MOST_THREADS];
static unsigned offered[2][MOST_THREADS], shuffles[MOST_THREADS];
static void (*entry)(long long**);
static long long** arguments;
static int current;

// Each thread of a block is a fiber, which runs until it must wait for the others.
void __syncthreads() { swapcontext(&threads[current], &scheduler); }

unsigned __shfl_sync(unsigned, unsigned word, int lane) {
    unsigned* words = offered[shuffles[current]++ % 2];
    words[current] = word;
    __syncthreads();
    return words[current / 32 * 32 + lane];
}

static void run_thread() {
    entry(arguments);
    is_done[current] = true;
}

// Blocks and threads run last to first, so that none can rely on their order.
extern "C" void launch(
    void (*kernel)(long long**), int blocks, int x, int y, long long** words, bool waits
) {
    entry = kernel, arguments = words, blockDim = {x, y};
    for (blockIdx.x = blocks - 1; blockIdx.x >= 0; blockIdx.x--) {
        for (int thread = 0; waits && thread < x * y; thread++) {
            if (!threads[thread].uc_link) getcontext(&threads[thread]);
            threads[thread].uc_stack = {stacks[thread], 0, STACK_BYTES};
            threads[thread].uc_link = &scheduler;
            makecontext(&threads[thread], run_thread, 0);
            is_done[thread] = shuffles[thread] = 0;
        }
        for (int running = 1; running;) {
            for (running = 0, current = x * y - 1; current >= 0; current--) {
                threadIdx = {current % x, current / x};
                if (!waits) entry(arguments);
                else if (!is_done[current]) swapcontext(&scheduler, &threads[current]);
                running += waits && !is_done[current];
            }
            if (running && running != x * y) __builtin_trap();  // Some left a barrier out.
        }
    }
}
#else
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define memcpy __builtin_memcpy

#define ONE(name) \
    static inline float name(float x) { return __builtin_##name##f(x); } \
    static inline double name(double x) { return __builtin_##name(x); }
#define TWO(name) \
    static inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    static inline double name(double x, double y) { return __builtin_##name(x, y); }
ONE(fabs) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(sqrt) ONE(cbrt) ONE(erf) ONE(exp) ONE(exp2)
ONE(expm1) ONE(log) ONE(log2) ONE(log10) ONE(log1p) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos)
ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh) ONE(atanh)
TWO(atan2) TWO(hypot) TWO(pow) TWO(fmod)

static inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static inline unsigned short to_float16(float x) {
    return __builtin_bit_cast(unsigned short, (_Float16)x);
}

template <class T> T atomicCAS(T* place, T old, T x) {
    T found = *place;
    if (found == old) *place = x;
    return found;
}
template <class T> void atomicAdd(T* place, T x) { *place += x; }
template <class T> void atomicMax(T* place, T x) { if (x > *place) *place = x; }
template <class T> void atomicMin(T* place, T x) { if (x < *place) *place = x; }

template <int... numbers> struct Numbers {};
template <class... Types, int... numbers>
void call(void (*kernel)(Types...), long long** words, Numbers<numbers...>) {
    kernel((Types)*words[numbers]...);
}
template <class... Types> void call(void (*kernel)(Types...), long long** words) {
    call(kernel, words, Numbers<__integer_pack(sizeof...(Types))...>());
}
#endif
