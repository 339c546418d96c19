// The core of the dense and the sparse convolution: a few rows times a block of output channels, summed in registers.

constexpr int WORDS = (PIECE * sizeof(Factor) + 3) / 4;  // that hold the PIECE adjacent values of one tap
constexpr int BLOCK = VECTORS * WIDTH;                   // output channels that are summed together

typedef float Word __attribute__((may_alias, aligned(1)));  // one float32, two bfloat16 or four int8
typedef float Wide __attribute__((vector_size(4 * WIDTH), aligned(4)));

template <int REGISTERS>
INLINE void accumulate(Wide (&sums)[REGISTERS], const Wide (&weights)[REGISTERS], const Word* value) {
#if INT8_INPUT  // the sums are then integers, which `dequantised` reads
    const Wide levels = *value - Wide{};
    UNROLL for (int v = 0; v < REGISTERS; v++) asm("vpdpbusd %2, %1, %0" : "+v"(sums[v]) : "v"(levels), "v"(weights[v]));
#elif BFLOAT16
    const Wide pair = *value - Wide{};
    UNROLL for (int v = 0; v < REGISTERS; v++)
        if (REGISTERS == 1) asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sums[v]) : "v"(weights[v]), "m"(*value));
        else asm("vdpbf16ps %2, %1, %0" : "+v"(sums[v]) : "v"(weights[v]), "v"(pair));
#else
    UNROLL for (int v = 0; v < REGISTERS; v++) sums[v] += weights[v] * *value;
#endif
}

// `values_at(tap, row)` points to what a row meets at a tap, and `finish(row, vector, sum)` takes each result.
template <int COUNT, int REGISTERS = VECTORS, int TAP_WORDS = WORDS, class Values, class Finish>
INLINE void multiply(int taps, const Wide* weights, Values values_at, Finish finish) {
    Wide sums[COUNT][REGISTERS] = {};
    ROLLED for (int tap = 0; tap < taps; tap++) {
        const Word* values[COUNT];
        UNROLL for (int r = 0; r < COUNT; r++) values[r] = values_at(tap, r);
        UNROLL_WORDS for (int word = 0; word < TAP_WORDS; word++, weights += REGISTERS) {
            Wide loaded[REGISTERS];
            UNROLL for (int v = 0; v < REGISTERS; v++) loaded[v] = weights[v];
            UNROLL for (int r = 0; r < COUNT; r++) accumulate(sums[r], loaded, values[r] + word);
        }
    }
    UNROLL for (int r = 0; r < COUNT; r++)
        UNROLL for (int v = 0; v < REGISTERS; v++) finish(r, v, sums[r][v]);
}
