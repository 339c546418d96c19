// principal_sources of canonical/extraction.py by parallel Jacobi rotations, up to the sources' signs.
// torch's eigh waits for the host, which a CUDA graph forbids. One block a snippet, one thread a matrix entry.

constexpr int SIZE = SPAN + SPAN % 2;

// A round-robin tournament: over SIZE - 1 rounds each index meets every other once.
INLINE int partner(int index, int round) {
    if (index == SIZE - 1) return round;
    return index == round ? SIZE - 1 : (2 * round - index + SIZE - 1) % (SIZE - 1);
}

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Arguments a, int) {
    __shared__ double matrix[SIZE][SIZE], vectors[SIZE][SIZE], cosine[SIZE], sine[SIZE], means[SIZE];
    const int i = threadIdx.x / SIZE, j = threadIdx.x % SIZE;
    const bool real = i < SPAN && j < SPAN;
    const double* gram = (const double*)a.input + blockIdx.y * SPAN * SPAN;
    matrix[i][j] = real ? gram[i * SPAN + j] - gram[i * SPAN] - gram[j] + gram[0] : 0;  // exactly 0 if frozen
    vectors[i][j] = i == j;
    __syncthreads();
    if (i == 0) {
        double sum = 0;
        for (int n = 0; n < SPAN; n++) sum += matrix[n][j];
        means[j] = sum / SPAN;
    }
    __syncthreads();
    double grand = 0, trace = 0;
    for (int n = 0; n < SPAN; n++) grand += means[n] / SPAN, trace += matrix[n][n] - means[n];
    const double centred = matrix[i][j] - means[i] - means[j] + grand;
    __syncthreads();
    matrix[i][j] = real ? centred / (trace > 0 ? trace : 1) - 1. / SPAN : i == j ? -2 : 0;

    for (int sweep = 0; sweep < 30; sweep++) {
        if (!__syncthreads_or(i != j && fabs(matrix[i][j]) > 1e-11)) break;
        for (int round = 0; round < SIZE - 1; round++) {
            const int other_i = partner(i, round), other_j = partner(j, round);
            if (i == 0) {
                const int low = min(j, other_j), high = max(j, other_j);
                const double off = 2 * matrix[low][high], gap = matrix[high][high] - matrix[low][low];
                const double tangent = fabs(off) < 1e-30 ? 0 : off / (gap + copysign(sqrt(gap * gap + off * off), gap));
                cosine[j] = rsqrt(1 + tangent * tangent);
                sine[j] = (j == low ? -tangent : tangent) * cosine[j];
            }
            __syncthreads();
            const double entry = cosine[i] * (cosine[j] * matrix[i][j] + sine[j] * matrix[i][other_j]) +
                                 sine[i] * (cosine[j] * matrix[other_i][j] + sine[j] * matrix[other_i][other_j]);
            const double component = cosine[j] * vectors[i][j] + sine[j] * vectors[i][other_j];
            __syncthreads();
            matrix[i][j] = entry;
            vectors[i][j] = component;
            __syncthreads();
        }
    }
    int rank = 0;
    for (int n = 0; n < SIZE; n++) rank += matrix[n][n] > matrix[j][j] || (matrix[n][n] == matrix[j][j] && n < j);
    if (i < SPAN && rank < SOURCES)
        ((float*)a.output)[(blockIdx.y * SPAN + i) * SOURCES + rank] = vectors[i][j] * sqrt((double)SPAN);
}
