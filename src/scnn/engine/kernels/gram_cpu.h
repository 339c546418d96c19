// Adds the exact Gram matrix of uint8 frames to a zeroed float64 [snippets, SPAN, SPAN].

extern "C" void kernel(const Arguments* a, int snippets, int, int threads) {
    const long long size = (long long)a->height * a->width * a->channels, CHUNK = 1024;
    for (int snippet = 0; snippet < snippets; snippet++) {
        const unsigned char* frames = (const unsigned char*)a->input + snippet * SPAN * size;
        double* gram = (double*)a->output + snippet * SPAN * SPAN;
#pragma omp parallel for num_threads(threads) reduction(+ : gram[:SPAN * SPAN])
        for (long long start = 0; start < size; start += CHUNK) {
            const int count = size - start < CHUNK ? size - start : CHUNK;
            short chunk[SPAN][CHUNK];  // stays in the first-level cache for all the pairs
            for (int n = 0; n < SPAN; n++)
                for (int i = 0; i < count; i++) chunk[n][i] = frames[n * size + start + i];
            for (int row = 0; row < SPAN; row++)
                for (int column = 0; column <= row; column++) {
                    int sum = 0;
                    for (int i = 0; i < count; i++) sum += chunk[row][i] * chunk[column][i];
                    gram[row * SPAN + column] += sum;
                    if (column != row) gram[column * SPAN + row] += sum;
                }
        }
    }
}
