// Strip's way for 3x3 kernels with a step of 1, in float32. Its points are 0, 1, -1, 2, -2 and infinity, as in direct.py.

MEMBER void transform_inputs(const Arguments& a, long long snippet, int top) {
    typedef float Piece __attribute__((vector_size(4 * PIECE), aligned(4)));
    const int channels = a.input_channels, pieces = this->pieces, apart = length * WORDS, lines = pieces * apart;
    const long long size = (long long)a.input_height * a.input_width * channels;
    Inside own;
    const float* rows[LINES];
    bool present[LINES];
    UNROLL for (int slot = 0; slot < LINES; slot++) {
        const int y = top - MARGIN + slot;
        own = padded(a, slot, 0, true);
        present[slot] = y >= 0 && y < a.input_height;
        rows[slot] = images + snippet * PLANES * size + (y * a.input_width + own.origin) * channels;
    }
    Word* const start = inputs;
    for (int k = 0; k < PLANES; k++)
        for (int x = own.first; x < own.last; x++)
            for (int piece = 0; piece < pieces; piece++) {
                Piece d[LINES];
                UNROLL for (int slot = 0; slot < LINES; slot++)
                    d[slot] = present[slot] ? *(const Piece*)(rows[slot] + k * size + x * channels + piece * PIECE) : Piece{};
                const Piece even = d[4] - 4.f * d[2], odd = d[3] - 4.f * d[1], outer = d[4] - d[2], inner = d[3] - d[1];
                const Piece mixed[LINES] = {4.f * (d[0] - d[2]) + outer, even + odd,          even - odd,
                                            outer + 2.f * inner,         outer - 2.f * inner, d[5] - d[3] - 4.f * inner};
                Word* const to = start + piece * apart + (x * PLANES + k) * WORDS;
                UNROLL for (int slot = 0; slot < LINES; slot++) *(Piece*)(to + slot * lines) = mixed[slot];
            }
}

MEMBER void advance(const Arguments& a, long long snippet, int top, bool) {
    transform_inputs(a, snippet, top);
    const int apart = length * pitch;
    for (int slot = 0; slot < LINES; slot++) {
        const Word* taps[pieces * TAPS];
        for (int index = 0; index < pieces * TAPS; index++) taps[index] = tap(slot, index / TAPS, index % TAPS);
        product(taps, weights + (long)slot * pitch * pieces * TAPS * WORDS, sums + slot * apart);
    }
    for (float *at = sums, *const stop = sums + columns * PLANES * pitch; at < stop; at += WIDTH) {
        Wide s[LINES];
        UNROLL for (int slot = 0; slot < LINES; slot++) s[slot] = *(Wide*)(at + slot * apart);
        const Wide near = s[1] + s[2], near_odd = s[1] - s[2], far = s[3] + s[4], far_odd = s[3] - s[4];
        const Wide rows[TILE] = {s[0] + near + far, near_odd + 2.f * far_odd, near + 4.f * far, near_odd + 8.f * far_odd + s[5]};
        UNROLL for (int row = 0; row < TILE; row++) *(Wide*)(at + row * apart) = rows[row];
    }
}
