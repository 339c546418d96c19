// Max-pooling of ordinary frames in int8, whose levels rise with their values. An item is a row of the output.

INLINE void pool(const Arguments& a, int frame, int row, const float*) {
    typedef unsigned char Run __attribute__((vector_size(RUN), aligned(1)));
    const int height = a.height, width = a.width, runs = a.channels / RUN, top = row * STRIDE - PADDING;
    const Run* image = (const Run*)a.input + (long long)frame * height * width * runs;
    Run* __restrict out = (Run*)a.output + ((long long)frame * a.output_height + row) * a.output_width * runs;
    for (int left = -PADDING, stop = a.output_width * STRIDE - PADDING; left < stop; left += STRIDE)
        for (int run = 0; run < runs; run++) {
            Run best = {};
            UNROLL for (int down = 0; down < WINDOW; down++)
                UNROLL for (int across = 0; across < WINDOW; across++) {
                    const unsigned y = top + down, x = left + across;
                    const Run own = y < height && x < width ? image[(y * width + x) * runs + run] : best;
                    best = own > best ? own : best;
                }
            *out++ = best;
        }
}

FOR_EACH_ITEM(pool)
