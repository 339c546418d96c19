// Mirrored by Arguments in native.py. Planes are [snippets, 1 + SOURCES, height, width, channels], the mean first.
struct Arguments {
    const void* input;
    const Stored* noise;
    const Stored* residual;
    const Stored* residual_noise;
    const float* scale;
    const float* shift;
    const float* sources;  // [snippets, SPAN, SOURCES]
    void* output;
    Stored* output_noise;
    int height, width, channels, output_height, output_width;
};

struct Form {
    Vector plane[1 + SOURCES];
    Vector noise;
};

INLINE void store_form(const Arguments& a, long long snippet, long long size, int offset, const Form& form) {
    Stored* planes = (Stored*)a.output + snippet * (1 + SOURCES) * size + offset;
    UNROLL for (int k = 0; k <= SOURCES; k++) store(planes + k * size, form.plane[k]);
    if (MOMENTS) store(a.output_noise + snippet * size + offset, form.noise);
}
