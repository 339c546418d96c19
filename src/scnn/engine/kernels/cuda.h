// The GPU's side of the shared kernels: a Vector is the LANES adjacent values that one thread holds.
#define INLINE __device__ __forceinline__
#define MEMBER INLINE
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define EACH_LANE(value) { Vector out; UNROLL for (int i = 0; i < LANES; i++) out.lane[i] = (value); return out; }

struct Vector { float lane[LANES]; };
template <class Element> struct __align__(sizeof(Element) * LANES) Run { Element lane[LANES]; };

INLINE Vector splat(float value) EACH_LANE(value)
#define OPERATOR(op)                                                                \
    INLINE Vector operator op(Vector a, Vector b) EACH_LANE(a.lane[i] op b.lane[i]) \
    INLINE Vector operator op(Vector a, float b) EACH_LANE(a.lane[i] op b)          \
    INLINE Vector operator op(float a, Vector b) EACH_LANE(a op b.lane[i])
OPERATOR(+) OPERATOR(-) OPERATOR(*)

INLINE float fast_exp2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }
INLINE Vector larger(Vector a, Vector b) EACH_LANE(fmaxf(a.lane[i], b.lane[i]))
INLINE Vector smaller(Vector a, Vector b) EACH_LANE(fminf(a.lane[i], b.lane[i]))
INLINE Vector if_less(Vector a, Vector b, Vector yes, Vector no) EACH_LANE(a.lane[i] < b.lane[i] ? yes.lane[i] : no.lane[i])
INLINE Vector reciprocal(Vector v) EACH_LANE(__fdividef(1.f, v.lane[i]))
INLINE Vector reciprocal_root(Vector v) EACH_LANE(rsqrtf(v.lane[i]))
INLINE Vector power_of_two(Vector x) EACH_LANE(fast_exp2(x.lane[i]))

template <class Element> INLINE Vector load(const Element* from) {
    const Run<Element> run = *(const Run<Element>*)from;
    EACH_LANE(run.lane[i])
}
INLINE void store(float* to, Vector v) {
    Run<float> run;
    UNROLL for (int i = 0; i < LANES; i++) run.lane[i] = v.lane[i];
    *(Run<float>*)to = run;
}

#if BFLOAT16  // two values to a word, so LANES is even
typedef unsigned short Stored;
struct __align__(2 * LANES) Words { unsigned word[LANES / 2]; };
INLINE Vector load(const Stored* from) {
    const Words words = *(const Words*)from;
    EACH_LANE(__uint_as_float(i % 2 ? words.word[i / 2] & 0xffff0000u : words.word[i / 2] << 16))
}
INLINE void store(Stored* to, Vector v) {
    Words words;
    UNROLL for (int i = 0; i < LANES; i += 2)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words.word[i / 2]) : "f"(v.lane[i + 1]), "f"(v.lane[i]));
    *(Words*)to = words;
}
#else
typedef float Stored;
#endif

// Calls item(arguments, snippet, index, that snippet's sources) for each of `items` Vectors of each snippet.
#define FOR_EACH_ITEM(item)                                                                          \
    extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) kernel(const Arguments a, int items) { \
        __shared__ __align__(16) float sources[SPAN * SOURCES + 1];                                  \
        for (int i = threadIdx.x; a.sources && i < SPAN * SOURCES; i += THREADS)                     \
            sources[i] = a.sources[blockIdx.y * SPAN * SOURCES + i];                                 \
        __syncthreads();                                                                             \
        const int index = blockIdx.x * THREADS + threadIdx.x;                                        \
        if (index < items) item(a, blockIdx.y, index, sources);                                      \
    }
