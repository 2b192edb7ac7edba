/* What the *.simd.c files of the dense kernels share: the shape of a tile of registers, and its way
 * out to a Destination. A tile is an array of `rows` times `vectors` Vectors in row-major order. */
#ifndef STATOR_KERNELS_DENSE_REGISTERS_H
#define STATOR_KERNELS_DENSE_REGISTERS_H

#include "kernels/dense/micro.h"
#include "kernels/vector.h"

/* As many sums as leave registers for one row of the right operand and one broadcast. */
#if VECTOR_REGISTERS == 32
#define TILE_ROWS 8
#define TILE_VECTORS 3
#define DOT_COLUMNS 6
#else
#define TILE_ROWS 6
#define TILE_VECTORS 2
#define DOT_COLUMNS 3
#endif

/* Some CPUs broadcast to a vector of a whole line only once in a cycle, so a panel of two such
 * vectors has four fifths of the speed of a wider one. A broad tile takes two of those at once. */
#if defined(STATOR_VECTOR_AVX512)
#define HAS_TWINS 1
#define HAS_BROAD_TILES 1
#define BROAD_ROWS 6
#define BROAD_VECTORS 4
#else
#define HAS_TWINS 0
#define HAS_BROAD_TILES 0
#endif

/* Nothing here has to match another executor bit for bit, so FMA is not emulated. */
VECTOR_INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  return vector_fma(a, b, c);
#else
  return a * b + c;
#endif
}

/* After a pointer moves on to the next row. It keeps the compiler from working out the address of
 * every row in advance and spilling them all, which made a transposition five times as slow. */
#define OPAQUE(variable) __asm__ volatile("" : "+r"(variable))

/* Two neighbouring floats as one element. */
typedef uint64_t Pair __attribute__((aligned(4), may_alias));
typedef uint64_t VectorPairs __attribute__((vector_size(VECTOR_LANES * 4)));

VECTOR_INLINE int lanes_within(int64_t count) {
  return count < VECTOR_LANES ? (int)count : VECTOR_LANES;
}

VECTOR_INLINE Vector load_elements(const void *source, int lanes, Format format) {
  if (format == FORMAT_FLOAT16) return vector_load_float16(source, lanes);
  if (format == FORMAT_BFLOAT16) return vector_load_bfloat16(source, lanes);
  return vector_load_partial(source, lanes);
}

VECTOR_INLINE bool is_inside(Span inside, int64_t position) {
  return (uint64_t)(position - inside.begin) < (uint64_t)(inside.end - inside.begin);
}

typedef struct TileShape {
  int rows, vectors; /* constants */
  int live_rows;     /* the others are never stored */
  int last_lanes;    /* the live ones of each row's last vector */
} TileShape;

VECTOR_INLINE int tile_lanes(TileShape shape, int vector) {
  return vector == shape.vectors - 1 ? shape.last_lanes : VECTOR_LANES;
}

VECTOR_INLINE Vector tile_combine(Vector value, Vector term, bool multiplies) {
  return multiplies ? value * term : value + term;
}

VECTOR_INLINE void tile_apply_rows(Vector *tile, TileShape shape, Matrix term, bool multiplies) {
  const float *source = term.data;
  OPAQUE(source);
  VECTOR_UNROLL
  for (int row = 0; row < shape.rows; row++) {
    if (row >= shape.live_rows) continue;
    Vector value = vector_splat(*source);
    VECTOR_UNROLL
    for (int vector = 0; vector < shape.vectors; vector++) {
      Vector *sum = &tile[row * shape.vectors + vector];
      *sum = tile_combine(*sum, value, multiplies);
    }
    source += term.row_stride;
    OPAQUE(source);
  }
}

VECTOR_INLINE void tile_apply_elements(Vector *tile, TileShape shape, Matrix term,
                                       bool multiplies) {
  const float *source = term.data;
  OPAQUE(source);
  VECTOR_UNROLL
  for (int row = 0; row < shape.rows; row++) {
    if (row >= shape.live_rows) continue;
    VECTOR_UNROLL
    for (int vector = 0; vector < shape.vectors; vector++) {
      Vector value =
          vector_load_partial(source + (int64_t)vector * VECTOR_LANES, tile_lanes(shape, vector));
      Vector *sum = &tile[row * shape.vectors + vector];
      *sum = tile_combine(*sum, value, multiplies);
    }
    source += term.row_stride;
    OPAQUE(source);
  }
}

VECTOR_INLINE void tile_apply_columns(Vector *tile, TileShape shape, const float *source,
                                      bool multiplies) {
  VECTOR_UNROLL
  for (int vector = 0; vector < shape.vectors; vector++) {
    Vector value =
        vector_load_partial(source + (int64_t)vector * VECTOR_LANES, tile_lanes(shape, vector));
    VECTOR_UNROLL
    for (int row = 0; row < shape.rows; row++) {
      Vector *sum = &tile[row * shape.vectors + vector];
      *sum = tile_combine(*sum, value, multiplies);
    }
  }
}

VECTOR_INLINE void tile_apply_term(Vector *tile, TileShape shape, const Matrix *term, int64_t row,
                                   int64_t column, bool multiplies) {
  if (!term->data) return;
  if (term->column_stride == 0) {
    tile_apply_rows(tile, shape, matrix_at(*term, row, 0), multiplies);
  } else if (term->row_stride == 0) {
    tile_apply_columns(tile, shape, term->data + column, multiplies);
  } else {
    tile_apply_elements(tile, shape, matrix_at(*term, row, column), multiplies);
  }
}

VECTOR_INLINE void tile_clamp(Vector *tile, TileShape shape, float lowest, float highest) {
  Vector low = vector_splat(lowest), high = vector_splat(highest);
  VECTOR_UNROLL
  for (int i = 0; i < shape.rows * shape.vectors; i++) {
    tile[i] = vector_min(high, vector_max(low, tile[i]));
  }
}

VECTOR_INLINE void tile_store(Vector *tile, TileShape shape, const Destination *destination,
                              int64_t first_row, int64_t column) {
  int64_t stride = destination->row_stride;
  float *target = destination->data + first_row * stride + column;
  if (destination->accumulates)
    tile_apply_elements(tile, shape, (Matrix){target, stride, 1}, false);
  tile_apply_term(tile, shape, &destination->terms[TERM_SCALE], first_row, column, true);
  tile_apply_term(tile, shape, &destination->terms[TERM_SHIFT], first_row, column, false);
  tile_apply_term(tile, shape, &destination->terms[TERM_RESIDUAL], first_row, column, false);
  if (destination->clamps) tile_clamp(tile, shape, destination->lowest, destination->highest);
  VECTOR_UNROLL
  for (int row = 0; row < shape.rows; row++) {
    if (row >= shape.live_rows) continue;
    VECTOR_UNROLL
    for (int vector = 0; vector < shape.vectors; vector++) {
      vector_store_partial(target + (int64_t)vector * VECTOR_LANES,
                           tile[row * shape.vectors + vector], tile_lanes(shape, vector));
    }
    target += stride;
    OPAQUE(target);
  }
}

/* The members of MicroKernels, from the files that define them. */
extern TileKernel *const VECTOR_SYMBOL(dense_tiles)[TILE_ROWS][2][MAX_TILE_VECTORS];
extern TileKernel *const VECTOR_SYMBOL(dense_packing_tiles)[TILE_VECTORS];
extern TileKernel *const VECTOR_SYMBOL(dense_twin_tiles)[TILE_ROWS][2][MAX_TILE_VECTORS];
extern TileKernel *const VECTOR_SYMBOL(dense_indexed_tiles)[TILE_VECTORS];
extern TileKernel *const VECTOR_SYMBOL(dense_broad_packing_tiles)[MAX_TILE_VECTORS];
extern TileKernel *const VECTOR_SYMBOL(dense_broad_indexed_tiles)[MAX_TILE_VECTORS];
extern DotKernel *const VECTOR_SYMBOL(dense_dots)[FORMAT_COUNT][MAX_DOT_COLUMNS];
void VECTOR_SYMBOL(dense_multiply_vector)(Multiplication *job, const float *vector, int64_t rows);
void VECTOR_SYMBOL(dense_multiply_wide)(const WideTile *tile);
double VECTOR_SYMBOL(dense_dot_wide)(const double *a, const double *b, int64_t depth);
void VECTOR_SYMBOL(dense_pack_pairs)(float *target, Matrix source, int64_t rows, int64_t columns);
void VECTOR_SYMBOL(dense_pack)(float *target, int64_t target_stride, Matrix source, int64_t rows,
                               int64_t columns);
void VECTOR_SYMBOL(dense_widen)(float *target, int64_t target_stride, Operand source, int64_t rows,
                                int64_t columns);
void VECTOR_SYMBOL(dense_store)(const Destination *destination, Matrix source, int64_t rows,
                                int64_t columns);
void VECTOR_SYMBOL(dense_gather_pixels)(const PixelGather *gather);
WindowKernel *VECTOR_SYMBOL(dense_choose_window_kernel)(WindowOperation operation, int64_t window,
                                                        int64_t stride, int64_t dilation);
void VECTOR_SYMBOL(dense_combine)(float *totals, const float *values, int64_t count,
                                  bool takes_maximum);
void VECTOR_SYMBOL(dense_winograd_weights)(float *points, int64_t point_stride, const float *taps,
                                           int64_t channels, int64_t width);
void VECTOR_SYMBOL(dense_winograd_input)(const WinogradTile *tile);
bool VECTOR_SYMBOL(dense_winograd_output)(const WinogradTile *tile);
void VECTOR_SYMBOL(dense_softmax_step)(const SoftmaxStep *step);
float VECTOR_SYMBOL(dense_softmax_row)(float *scores, int64_t count);
void VECTOR_SYMBOL(dense_mask_to_bias)(float *bias, const uint8_t *mask, int64_t count);

#endif
