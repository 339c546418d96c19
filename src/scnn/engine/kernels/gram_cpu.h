// Adds the exact Gram matrix of uint8 frames to a zeroed float64 [snippets, SPAN, SPAN].

constexpr int CHUNK = 1024;                        // values of each frame that stay in the first-level cache for all the pairs
constexpr int DOWN = 4, ACROSS = 2;                // entries that are summed together, so that each load serves several
constexpr int PADDED = (SPAN + DOWN - 1) / DOWN * DOWN;

INLINE void add_block(const short (&chunk)[PADDED][CHUNK], int count, int top, int left, double* gram) {
    int sums[DOWN][ACROSS] = {};
    for (int i = 0; i < count; i++)
        UNROLL for (int down = 0; down < DOWN; down++)
            UNROLL for (int across = 0; across < ACROSS; across++)
                sums[down][across] += chunk[top + down][i] * chunk[left + across][i];
    UNROLL for (int down = 0; down < DOWN; down++)
        UNROLL for (int across = 0; across < ACROSS; across++) {
            const int row = top + down, column = left + across;
            if (row >= SPAN || column > row) continue;
            gram[row * SPAN + column] += sums[down][across];
            if (column != row) gram[column * SPAN + row] += sums[down][across];
        }
}

extern "C" void kernel(const Arguments* a, int snippets, int, int threads) {
    const long long size = (long long)a->height * a->width * a->channels;
    for (int snippet = 0; snippet < snippets; snippet++) {
        const unsigned char* frames = (const unsigned char*)a->input + snippet * SPAN * size;
        double* gram = (double*)a->output + snippet * SPAN * SPAN;
#pragma omp parallel for num_threads(threads) reduction(+ : gram[:SPAN * SPAN])
        for (long long start = 0; start < size; start += CHUNK) {
            const int count = size - start < CHUNK ? size - start : CHUNK;
            alignas(64) short chunk[PADDED][CHUNK];
            for (int n = 0; n < PADDED; n++)
                for (int i = 0; i < count; i++) chunk[n][i] = n < SPAN ? frames[n * size + start + i] : 0;
            for (int top = 0; top < SPAN; top += DOWN)
                for (int left = 0; left < top + DOWN; left += ACROSS) add_block(chunk, count, top, left, gram);
        }
    }
}
