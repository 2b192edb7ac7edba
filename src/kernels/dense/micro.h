/* The micro-kernels: all the vector code of the dense kernels, built once per instruction set.
 * They know nothing of tensors, blocks or threads. None touches an element that it is not given. */
#ifndef STATOR_KERNELS_DENSE_MICRO_H
#define STATOR_KERNELS_DENSE_MICRO_H

#include "base/team.h"
#include "kernels/instruction_set.h"

#include <stddef.h>

/* Limits over all instruction sets. */
enum { MAX_LANES = 16, MAX_TILE_ROWS = 8, MAX_TILE_VECTORS = 4, MAX_DOT_COLUMNS = 6 };
enum { MAX_PANEL_COLUMNS = MAX_TILE_VECTORS * MAX_LANES, DOT_ROWS = 4 };
enum { UNROLLED_STEPS = 4, STEPS_PER_REQUEST = 2 }; /* of an unrolled tile */

typedef struct Matrix {
  const float *data;
  int64_t row_stride, column_stride;
} Matrix;

static inline Matrix matrix_at(Matrix matrix, int64_t row, int64_t column) {
  matrix.data += row * matrix.row_stride + column * matrix.column_stride;
  return matrix;
}

static inline Matrix matrix_transposed(Matrix matrix) {
  return (Matrix){matrix.data, matrix.column_stride, matrix.row_stride};
}

/* How an operand's elements are stored. Twins are two bfloat16 that are neighbours along the depth:
 * they move as one float would, and some CPUs multiply them as they are. */
typedef enum Format { FORMAT_FLOAT32, FORMAT_TWINS, FORMAT_FLOAT16, FORMAT_BFLOAT16 } Format;
enum { FORMAT_COUNT = FORMAT_BFLOAT16 + 1 };

static inline bool format_is_half(Format format) { return format >= FORMAT_FLOAT16; }
static inline int64_t format_bytes(Format format) { return format_is_half(format) ? 2 : 4; }

/* A matrix of any format. */
typedef struct Operand {
  const char *data;
  int64_t row_stride, column_stride;
  Format format;
} Operand;

static inline Operand operand_at(Operand operand, int64_t row, int64_t column) {
  operand.data +=
      (row * operand.row_stride + column * operand.column_stride) * format_bytes(operand.format);
  return operand;
}

static inline Operand matrix_operand(Matrix matrix) {
  return (Operand){(const char *)matrix.data, matrix.row_stride, matrix.column_stride,
                   FORMAT_FLOAT32};
}

/* Not for halves. */
static inline Matrix operand_matrix(Operand operand) {
  return (Matrix){(const float *)(const void *)operand.data, operand.row_stride,
                  operand.column_stride};
}

enum { TERM_SCALE, TERM_SHIFT, TERM_RESIDUAL, TERM_COUNT };

/* Where values go, and what happens to them on the way: what is there already is added, then the
 * terms are applied in order, then the clamp. A micro-kernel takes only a direct destination: its
 * column stride is 1, and that of each term is 0 or 1. */
typedef struct Destination {
  float *data;
  int64_t row_stride, column_stride;
  Matrix terms[TERM_COUNT]; /* absent where the data is NULL */
  bool accumulates, clamps;
  float lowest, highest;
} Destination;

/* The next request's address, and that of the one after it. */
typedef struct Streams {
  const char *due, *other;
} Streams;

/* Memory that will be needed soon: evenly spaced runs of bytes, which a kernel requests as it goes.
 * In each step along the depth it makes a fixed number of requests. They take turns between two
 * halves of the memory, since a processor runs only so far ahead in one stream, and are `advance`
 * bytes apart in each. There is no branch for this in the innermost loop, where one cost a tenth of
 * the time. Zeroed: nothing. */
typedef struct Prefetch {
  Streams at;
  const char *next_run;
  int64_t apart;            /* the halves */
  int64_t runs, run_stride; /* that are yet to begin, in each half */
  int64_t run_steps,
      steps_left; /* a run is whole UNROLLED_STEPS, if an unrolled tile can keep up */
  int64_t advance;
} Prefetch;

/* A low tile gets through its right operand sooner, and has loads to spare. */
static inline int tile_requests(int rows, int vectors) { return rows <= DOT_ROWS ? vectors : 1; }

/* Short runs of bytes, far apart, that will be needed after the job, and that no processor would
 * foresee. Unrolled tiles request a line of ERRAND_RUNS of them every ERRAND_STEPS: a core with too
 * many requests open stops loading anything. */
enum { ERRAND_RUNS = 8, ERRAND_STEPS = 32, MAX_ERRANDS = 16 };

typedef struct Errand {
  const char *at;
  int64_t runs, stride, bytes;
  int64_t requested_bytes; /* of the first runs */
  bool writes;             /* so the lines are taken from the other cores too */
} Errand;

typedef struct Errands {
  int count; /* the last is run first */
  Errand items[MAX_ERRANDS];
} Errands;

/* destination = left [rows, depth] times a right operand [depth, columns]. */
typedef struct Multiplication {
  Matrix left;
  int64_t depth;
  Destination destination;
  Prefetch prefetch;
  Errands *errands;       /* or NULL */
  const int32_t *offsets; /* for indexed tiles: of each column of the left, in bytes */
  bool requests_addend;   /* the residual, or what is accumulated, is not in a near cache */
  bool has_twins;         /* on both sides */
} Multiplication;

/* A few columns of a right operand. Each row is contiguous, and can be read in whole vectors.
 *
 * A paired panel holds two steps of the depth in each row, side by side in every column, so half as
 * many columns fill a vector. Its depth is even, and the left is contiguous along the depth. */
typedef struct Panel {
  const float *data;
  int64_t row_stride; /* positive */
  int64_t column;     /* of the destination */
  int columns, vectors;
  bool is_paired;
  float *copy; /* where a packing tile puts the rows as it reads them */
} Panel;

/* One tile of a product, held in registers: each element of the left is broadcast as it lies. */
typedef void TileKernel(Multiplication *job, int64_t row, const Panel *panel);

/* Dot products of rows of the left and columns of the right, both contiguous along the depth. */
typedef struct Dots {
  Operand left;
  Matrix right; /* twins if the left is */
  int64_t depth;
  float *sums; /* [column][row], with room for DOT_ROWS at the end of each column */
  int64_t sums_stride;
  Prefetch prefetch;
} Dots;

typedef void DotKernel(Dots *job, int64_t row, int rows, int64_t column);

/* A product of float64, with one panel of `tile_vectors` vectors on the right. */
typedef struct WideTile {
  const double *left;
  int64_t row_stride, column_stride; /* of the left */
  const double *panel;
  int64_t rows, depth; /* at most `tile_rows` rows */
  double *sums;        /* [tile_rows][the panel's width], which are added to */
} WideTile;

/* Lanes [begin, end) of a vector of pixels, whose lane 0 would lie at `offset`. */
typedef struct PixelRun {
  int64_t offset;
  int begin, end;
} PixelRun;

/* One vector of pixels from each of several channels, on each of several lines. Lanes in no run
 * become zero. */
typedef struct PixelGather {
  const float *source;
  int64_t channels, channel_stride, lane_stride;
  PixelRun runs[MAX_LANES];
  int run_count;
  float *target;
  int64_t target_stride; /* between channels */
  int64_t lines, line_stride, target_line_stride;
} PixelGather;

/* A line of the input that a row of windows covers. Channels are contiguous and can be read in
 * whole vectors, in the pixels and in the weights. */
typedef struct WindowLine {
  const float *pixels;  /* where position 0 would lie */
  const float *weights; /* of the line's first tap */
} WindowLine;

/* A row of the result of an operation that treats each channel alone. */
typedef struct WindowRow {
  const WindowLine *lines;
  int64_t line_count, pixel_stride, tap_stride;
  Span inside;   /* the positions that exist on a line */
  int64_t start; /* the position of the first window's first tap */
  int64_t window, stride, dilation;
  int64_t pixels, channels;
  Destination destination; /* [pixel, channel] */
  /* The next row reads so many new lines, each this far below the last, and is prefetched. */
  int64_t lines_ahead, line_stride;
} WindowRow;

typedef enum WindowOperation { WINDOW_CONVOLVE, WINDOW_SUM, WINDOW_MAXIMUM } WindowOperation;
typedef void WindowKernel(const WindowRow *row);

enum { WINOGRAD_STEP = 4, WINOGRAD_SIDE = 6, WINOGRAD_TAPS = 9 };

/* A tile of pixels and its 36 points. Both have their channels in whole, contiguous vectors. */
typedef struct WinogradTile {
  float *pixels;
  int64_t line_stride, pixel_stride;
  Span ys, xs; /* the lines and pixels that exist, counted from the tile's corner */
  float *points;
  int64_t point_stride, channels;
} WinogradTile;

/* One step of a streaming softmax, with a query in each column of every matrix. */
typedef struct SoftmaxStep {
  float *scores; /* [keys][width]: become weights relative to the new peaks */
  int64_t keys, width;
  float *peaks, *totals; /* [width] */
  float *outputs;        /* [output_rows][width]: rescaled to the new peaks */
  int64_t output_rows;
  int64_t diagonal; /* key k is hidden from query q if k > q + diagonal */
} SoftmaxStep;

typedef struct MicroKernels {
  int lanes, tile_rows, tile_vectors, dot_columns;
  /* The same kernels with a lower and wider tile, or NULL. Those lack the members for twins and
   * float64. */
  const struct MicroKernels *broad;
  TileKernel *const (*tiles)[2][MAX_TILE_VECTORS];      /* [rows - 1][is_paired][vectors - 1] */
  TileKernel *const (*twin_tiles)[2][MAX_TILE_VECTORS]; /* likewise */
  TileKernel *const *packing_tiles;                     /* [vectors - 1], of tile_rows */
  TileKernel *const *indexed_tiles;                     /* likewise */
  DotKernel *const (*dots)[MAX_DOT_COLUMNS];            /* [format][columns - 1] */
  bool (*takes_twins)(void);

  /* The destination's one row gets the dot products of `vector` and each of the left's rows. */
  void (*multiply_vector)(Multiplication *job, const float *vector, int64_t rows);

  void (*multiply_wide)(const WideTile *tile);
  double (*dot_wide)(const double *a, const double *b, int64_t depth);

  /* Packs a paired panel, from a source whose row stride is 1. */
  void (*pack_pairs)(float *target, Matrix source, int64_t rows, int64_t columns);
  /* Copies with any strides, and pads each row of the target with zeros to whole vectors. */
  void (*pack)(float *target, int64_t target_stride, Matrix source, int64_t rows, int64_t columns);
  /* The same, from halves. */
  void (*widen)(float *target, int64_t target_stride, Operand source, int64_t rows,
                int64_t columns);
  /* One of the source's strides is 1. */
  void (*store)(const Destination *destination, Matrix source, int64_t rows, int64_t columns);
  void (*gather_pixels)(const PixelGather *gather);

  WindowKernel *(*choose_window_kernel)(WindowOperation operation, int64_t window, int64_t stride,
                                        int64_t dilation);

  /* Makes each total its sum or maximum with a value. */
  void (*combine)(float *totals, const float *values, int64_t count, bool takes_maximum);

  /* From [channel][tap][width] to [point][channel][width]. */
  void (*winograd_weights)(float *points, int64_t point_stride, const float *taps, int64_t channels,
                           int64_t width);
  void (*winograd_input)(const WinogradTile *tile);
  bool (*winograd_output)(const WinogradTile *tile); /* whether every pixel is finite */

  void (*softmax_step)(const SoftmaxStep *step);
  /* Turns scores into weights relative to their peak, and returns the total. */
  float (*softmax_row)(float *scores, int64_t count);
  /* 0 for true, and minus infinity for false. */
  void (*mask_to_bias)(float *bias, const uint8_t *mask, int64_t count);
} MicroKernels;

INSTRUCTION_SET_DECLARE(const MicroKernels, dense_micro_kernels);

#endif
