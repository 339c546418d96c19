// The CPU's side of the shared kernels: a Vector is LANES adjacent values in one register.
#include <cstring>

#define MEMBER inline __attribute__((always_inline))
#define INLINE static MEMBER
#define LAMBDA __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 64")
#define ROLLED _Pragma("GCC unroll 1")

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int Integers __attribute__((vector_size(4 * LANES)));

template <class Narrow> INLINE Integers widen(const Narrow* from) {
    Integers v;
#if defined(__AVX2__) && LANES >= 4  // GCC would go through the lanes one by one
    const auto& run = *(const Narrow(*)[LANES])from;
    if (sizeof(Narrow) == 1) asm("vpmovzxbd %1, %0" : "=v"(v) : "m"(run));
    else asm("vpmovzxwd %1, %0" : "=v"(v) : "m"(run));
#else
    for (int lane = 0; lane < LANES; lane++) v[lane] = from[lane];
#endif
    return v;
}
template <class Narrow> INLINE void narrow(Narrow* to, Integers v) {
    typedef Narrow Run __attribute__((vector_size(sizeof(Narrow) * LANES)));
    const Run run = __builtin_convertvector(v, Run);
    memcpy(to, &run, sizeof run);
}

INLINE int least(int a, int b) { return a < b ? a : b; }
INLINE int most(int a, int b) { return a > b ? a : b; }

INLINE Vector splat(float value) { return value - Vector{}; }
INLINE Vector larger(Vector a, Vector b) { return a > b ? a : b; }
INLINE Vector smaller(Vector a, Vector b) { return a < b ? a : b; }
INLINE Vector load(const float* from) { Vector v; memcpy(&v, from, sizeof v); return v; }
INLINE void store(float* to, Vector v) { memcpy(to, &v, sizeof v); }
INLINE Vector load(const unsigned char* from) { return __builtin_convertvector(widen(from), Vector); }
INLINE void store(unsigned char* to, Vector v) {  // rounds down
    narrow(to, __builtin_convertvector(smaller(larger(v, splat(0.f)), splat(255.f)), Integers));
}

#if BFLOAT16
typedef unsigned short Stored;
INLINE Vector load(const Stored* from) { return (Vector)(widen(from) << 16); }
INLINE void store(Stored* to, Vector v) {
#if LANES == 16
    typedef Stored Run __attribute__((vector_size(32)));
    Run run;
    asm("vcvtneps2bf16 %1, %0" : "=v"(run) : "v"(v));
    memcpy(to, &run, sizeof run);
#else
    narrow(to, ((Integers)v + 0x8000) >> 16);
#endif
}
#else
typedef float Stored;
#endif

#if INT8_INPUT
typedef unsigned char Factor;  // what a convolution's weights multiply
#else
typedef Stored Factor;
#endif

// An int8 convolution's sums are integers. `scale` points to their steps, and `channels` further on to their offsets.
INLINE Vector dequantised(Vector sum, const float* scale, int channels) {
    return __builtin_convertvector((Integers)sum, Vector) * load(scale) + load(scale + channels);
}

INLINE Vector if_less(Vector a, Vector b, Vector yes, Vector no) { return a < b ? yes : no; }
INLINE Vector reciprocal(Vector v) { return 1.f / v; }
INLINE Vector reciprocal_root(Vector v) {
    for (int lane = 0; lane < LANES; lane++) v[lane] = __builtin_sqrtf(v[lane]);
    return 1.f / v;
}
// 2^x for -126 < x <= 0: the nearest whole power, times a Taylor polynomial for the rest.
INLINE Vector power_of_two(Vector x) {
    Integers whole = __builtin_convertvector(x - .5f, Integers);
    Vector r = (x - __builtin_convertvector(whole, Vector)) * .69314718f;
    Vector rest = 1.f + r * (1.f + r * (.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return rest * (Vector)((whole + 127) << 23);
}

// Calls item(arguments, snippet, index, that snippet's sources) for each of `items` Vectors of each snippet.
#define FOR_EACH_ITEM(item)                                                                   \
    extern "C" void kernel(const Arguments* given, int snippets, int items, int threads) {    \
        const Arguments a = *given;                                                           \
        _Pragma("omp parallel for collapse(2) schedule(static) num_threads(threads) firstprivate(a)") \
        for (int snippet = 0; snippet < snippets; snippet++)                                  \
            for (int index = 0; index < items; index++)                                       \
                item(a, snippet, index, a.sources + snippet * SPAN * SOURCES);                \
    }
