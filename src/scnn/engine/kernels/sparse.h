// What the kernels of `scheme=sparse` share. engine/sparse/layout.py explains tables, places and neighbours.

#if FLOAT_PIXELS  // as a user's own model takes them
typedef float Pixel;
typedef float Level;
#else
typedef unsigned char Pixel;
typedef int Level;
#endif

// Mirrored by Arguments in sparse/arguments.py. An image is a snippet's background or one of its frames.
struct SparseArguments {
    const Pixel* frames;          // [snippets, span, input_height, input_width, 3]
    Pixel* median;                // [snippets, input_height, input_width, 3]
    unsigned short* total;        // the same for the frames' sum
    unsigned char* cells;         // [snippets, span, cell_rows, cell_columns]
    int* index;                   // [images, height, width] of a map: each place's row
    int* places;                  // [rows]: each row's place, counted through all images
    int* neighbours;              // [taps, rows]: the input's rows that an output row reads, or -1 for padding
    const Factor* input;          // [input's rows, input_channels]
    const Factor* zeros;          // [input_channels]
    const void* residual;         // [rows, channels]
    const void* weights;
    const float* bias;
    const float* scale;           // with `shift`, it normalises pixels. Both repeat the three colours 16 times
    const float* shift;
    const float* dequantisation;  // [2, channels]: the steps and the offsets of an int8 convolution's sums
    void* output;
    int span, rows, channels, height, width, input_channels, input_height, input_width, cell_rows, cell_columns;
    int margin;
    float threshold;
    Quantisation residual_levels, output_levels;
};

// Rows of a table whose places lie side by side.
struct Run { int image, y, x, length; };

INLINE Run run_from(const SparseArguments& a, int row, int stop) {
    const int place = a.places[row], line = place / a.width;
    Run run = {line / a.height, line % a.height, place % a.width, 1};
    const int longest = least(stop - row, a.width - run.x);
    while (run.length < longest && a.places[row + run.length] == place + run.length) run.length++;
    return run;
}
