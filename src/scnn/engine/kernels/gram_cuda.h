// Adds the exact Gram matrix of uint8 frames to a zeroed float64 [snippets, SPAN, SPAN].
// The sums are whole numbers, so the order of the atomic additions does not matter.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Arguments a, int) {
    const long long words = (long long)a.height * a.width * a.channels / 4;
    const unsigned* frames = (const unsigned*)a.input + blockIdx.y * SPAN * words;
    unsigned sums[SPAN][SPAN] = {};
    for (long long word = blockIdx.x * THREADS + threadIdx.x; word < words; word += gridDim.x * THREADS) {
        unsigned packed[SPAN];
        UNROLL for (int n = 0; n < SPAN; n++) packed[n] = frames[n * words + word];
        UNROLL for (int row = 0; row < SPAN; row++)
            UNROLL for (int column = 0; column <= row; column++)
                sums[row][column] = __dp4a(packed[row], packed[column], sums[row][column]);
    }
    double* gram = (double*)a.output + blockIdx.y * SPAN * SPAN;
    UNROLL for (int row = 0; row < SPAN; row++)
        UNROLL for (int column = 0; column <= row; column++) {
            unsigned sum = sums[row][column];
            UNROLL for (int lane = 16; lane; lane /= 2) sum += __shfl_xor_sync(~0u, sum, lane);
            if (threadIdx.x % 32 == 0) atomicAdd(gram + row * SPAN + column, (double)sum);
            if (threadIdx.x % 32 == 1 && column != row) atomicAdd(gram + column * SPAN + row, (double)sum);
        }
}
