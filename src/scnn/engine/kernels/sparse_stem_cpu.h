// The first convolution, straight from the frames, so that only the pixels under its windows are normalised.
//
// A tap is one line of a window: KERNEL pixels of three colours. With a GAIN, the lines of change follow as more taps.
#define UNROLL_WORDS UNROLL
#include "multiply_cpu.h"
#include "sparse_epilogue.h"

constexpr int CHUNK = 96;                                            // rows whose pixels are normalised together
constexpr int TAPS = GAIN ? 2 * KERNEL : KERNEL;
constexpr int SLACK = 48;                                            // for what whole registers write beyond a run
constexpr int PITCH = CHUNK * 3 * (KERNEL > STEP ? KERNEL : STEP) + SLACK;  // the values of one line of a chunk

// Writes `count` pixels from `pixels` on, and perhaps some values beyond. `totals` are the sums of their snippet.
INLINE void normalise(const SparseArguments& a, const Pixel* pixels, const unsigned short* totals, int count,
                      Stored* line) {
    for (int i = 0, colour = 0; i < 3 * count; i += LANES, colour = (colour + LANES) % 3) {
        const Vector values = load(pixels + i), scale = load(a.scale + colour);
        store(line + i, values * scale + load(a.shift + colour));
        if (!GAIN) continue;
        const Vector mean = __builtin_convertvector(widen(totals + i), Vector) * (1.f / a.span);
        store(line + KERNEL * PITCH + i, (values - mean) * scale * (float)GAIN);
    }
}

INLINE void clear(Stored* line, int count) {
    if (count <= 0) return;
    memset(line, 0, 3 * count * sizeof(Stored));
    if (GAIN) memset(line + KERNEL * PITCH, 0, 3 * count * sizeof(Stored));
}

// Fills each line with the pixels under a run's windows, padded with zeros. Returns how many pixels that is.
INLINE int gather(const SparseArguments& a, Run run, Stored* lines, const Pixel* end_of_frames) {
    const int snippet = run.image / (1 + a.span), frame = run.image % (1 + a.span) - 1;
    const long long size = 3LL * a.input_height * a.input_width;
    const Pixel* image = frame < 0 ? a.median + snippet * size : a.frames + (snippet * a.span + frame) * size;
    const int left = run.x * STEP - MARGIN, count = (run.length - 1) * STEP + KERNEL;
    const int first = least(count, most(0, -left)), last = most(first, least(count, a.input_width - left));
    for (int down = 0; down < KERNEL; down++) {
        Stored* line = lines + down * PITCH;
        const int y = run.y * STEP - MARGIN + down;
        if (y < 0 || y >= a.input_height) {
            clear(line, count);
            continue;
        }
        const long long offset = 3LL * (y * a.input_width + left + first);
        const Pixel* pixels = image + offset;
        Pixel copy[PITCH];  // the frames are the caller's, so nothing beyond their end may be read
        const bool is_near_the_end = frame >= 0 && pixels + 3 * count + LANES > end_of_frames;
        if (is_near_the_end) pixels = (Pixel*)memcpy(memset(copy, 0, sizeof copy), pixels, 3 * (last - first) * sizeof(Pixel));
        clear(line, first);
        normalise(a, pixels, a.total + snippet * size + offset, last - first, line + 3 * first);
        clear(line + 3 * last, count - last);
    }
    return count;
}

extern "C" void kernel(const SparseArguments* given, int snippets, int, int threads) {
#pragma omp parallel num_threads(threads)
    {
        const SparseArguments a = *given;
        const Pixel* end_of_frames = a.frames + 3LL * snippets * a.span * a.input_height * a.input_width;
        alignas(64) Stored lines[TAPS * PITCH] = {};
#pragma omp for schedule(static) nowait
        for (int first = 0; first < a.rows; first += CHUNK) {
            const int stop = least(first + CHUNK, a.rows);
            const Stored* windows[CHUNK];
            for (int row = first, used = 0; row < stop;) {
                const Run run = run_from(a, row, stop);
                for (int i = 0; i < run.length; i++) windows[row++ - first] = lines + 3 * (used + i * STEP);
                used += gather(a, run, lines + 3 * used, end_of_frames);
            }
            for (int channel = 0; channel < a.channels; channel += BLOCK) {
                const Wide* weights = (const Wide*)((const Word*)a.weights + channel * TAPS * WORDS);
                for (int row = first; row < stop; row += ROWS)
                    multiply<ROWS>(
                        TAPS, weights,
                        [&](int tap, int r) LAMBDA { return (const Word*)(windows[row - first + r] + tap * PITCH); },
                        [&](int r, int v, Wide sums) LAMBDA { finish_outputs(a, row + r, channel + v * WIDTH, sums); });
            }
        }
    }
}
