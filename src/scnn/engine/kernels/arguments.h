// An int8 value is (level - zero) * step. The mean has levels of its own, and the sensitivities share theirs.
struct Quantisation { float step, zero; };

// Mirrored by Arguments in native.py. Planes are [snippets, 1 + SOURCES, height, width, channels], the mean first.
struct Arguments {
    const void* input;
    const Stored* noise;
    const void* residual;
    const Stored* residual_noise;
    const void* weights;
    const float* scale;
    const float* shift;
    const float* sources;  // [snippets, SPAN, SOURCES]
    void* output;
    Stored* output_noise;
    int height, width, channels, output_height, output_width, input_height, input_width, input_channels;
    Quantisation input_levels[2], residual_levels[2], output_levels[2];
};

struct Form {
    Vector plane[1 + SOURCES];
    Vector noise;
};

INLINE void store_form(const Arguments& a, long long snippet, long long size, int offset, const Form& form) {
    const long long first = snippet * (1 + SOURCES) * size + offset;
    UNROLL for (int k = 0; k <= SOURCES; k++) {
#if INT8_OUTPUT
        const Quantisation levels = a.output_levels[k > 0];
        store((unsigned char*)a.output + first + k * size, form.plane[k] * (1.f / levels.step) + (levels.zero + .5f));
#else
        store((Stored*)a.output + first + k * size, form.plane[k]);
#endif
    }
    if (MOMENTS) store(a.output_noise + snippet * size + offset, form.noise);
}
