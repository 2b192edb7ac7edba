/* The micro-kernels that multiply by dot products, for a right operand too narrow to fill a vector.
 * Halves are widened in registers, so the left is read once, at the speed of memory. */
#include "kernels/dense/multiply.h"

/* Leaves the total of each vector in one lane, in order. */
VECTOR_INLINE void add_all_lanes(Vector *sums, int count) {
  VECTOR_UNROLL
  for (int round = 0; round < __builtin_ctz(VECTOR_LANES); round++)
    count = add_neighbours(sums, sums, count);
}

VECTOR_INLINE void dot_step(Vector *sums, const char *const *left, const float *const *right,
                            int64_t at, int lanes, int columns, Format format) {
  Vector factors[DOT_COLUMNS];
  VECTOR_UNROLL
  for (int column = 0; column < columns; column++) {
    factors[column] = vector_load_partial(right[column] + at, lanes);
  }
  VECTOR_UNROLL
  for (int row = 0; row < DOT_ROWS; row++) {
    Vector values = load_elements(left[row] + at * format_bytes(format), lanes, format);
    VECTOR_UNROLL
    for (int column = 0; column < columns; column++) {
      Vector *sum = &sums[column * DOT_ROWS + row];
      *sum = accumulate(values, factors[column], *sum, format);
    }
  }
}

VECTOR_INLINE void store_dots(float *target, int64_t stride, Vector *sums, int columns) {
  add_all_lanes(sums, columns * DOT_ROWS);
  typedef float Quad __attribute__((vector_size(DOT_ROWS * sizeof(float)), aligned(4)));
  VECTOR_UNROLL
  for (int column = 0; column < columns; column++) {
    Vector totals = sums[column * DOT_ROWS / VECTOR_LANES];
    int lane = column * DOT_ROWS % VECTOR_LANES;
    *(Quad *)(target + column * stride) =
        (Quad){totals[lane], totals[lane + 1], totals[lane + 2], totals[lane + 3]};
  }
}

VECTOR_INLINE void dot_tile(Dots *job, int64_t first_row, int rows, int64_t first_column,
                            int columns, Format format) {
  Vector sums[DOT_ROWS * DOT_COLUMNS];
  VECTOR_UNROLL
  for (int i = 0; i < DOT_ROWS * columns; i++) sums[i] = vector_zero();
  const char *left[DOT_ROWS];
  const float *right[DOT_COLUMNS];
  VECTOR_UNROLL
  for (int row = 0; row < DOT_ROWS; row++) {
    left[row] = operand_at(job->left, first_row + (row < rows ? row : 0), 0).data;
  }
  VECTOR_UNROLL
  for (int column = 0; column < columns; column++) {
    right[column] = matrix_at(job->right, 0, first_column + column).data;
  }

  int64_t at = 0;
  while (at + VECTOR_LANES <= job->depth) {
    int64_t end = at + take_steps(&job->prefetch, (job->depth - at) / VECTOR_LANES) * VECTOR_LANES;
    int64_t advance = job->prefetch.advance;
    Streams wanted = job->prefetch.at;
    do {
      wanted = request_in_turn(wanted, advance, DOT_ROWS);
      dot_step(sums, left, right, at, VECTOR_LANES, columns, format);
      at += VECTOR_LANES;
    } while (at != end);
    job->prefetch.at = wanted;
  }
  if (at < job->depth) dot_step(sums, left, right, at, (int)(job->depth - at), columns, format);
  store_dots(job->sums + first_column * job->sums_stride + first_row, job->sums_stride, sums,
             columns);
}

#if DOT_COLUMNS == 6
#define DOTS_OF(X, format)                                                                         \
  X(format, 1) X(format, 2) X(format, 3) X(format, 4) X(format, 5) X(format, 6)
#else
#define DOTS_OF(X, format) X(format, 1) X(format, 2) X(format, 3)
#endif
#if HAS_TWINS
#define TWIN_DOTS(X) DOTS_OF(X, TWINS)
#else
#define TWIN_DOTS(X)
#endif
#define DOTS(X) DOTS_OF(X, FLOAT32) DOTS_OF(X, FLOAT16) DOTS_OF(X, BFLOAT16) TWIN_DOTS(X)

#define DEFINE_DOTS(format, columns)                                                               \
  static void dots_##format##_##columns(Dots *job, int64_t row, int rows, int64_t column) {        \
    dot_tile(job, row, rows, column, columns, FORMAT_##format);                                    \
  }
DOTS(DEFINE_DOTS)

#define LIST_DOTS(format, columns) [FORMAT_##format][(columns)-1] = dots_##format##_##columns,
DotKernel *const VECTOR_SYMBOL(dense_dots)[FORMAT_COUNT][MAX_DOT_COLUMNS] = {DOTS(LIST_DOTS)};

/* ---- A matrix times one vector ---- */

VECTOR_INLINE void vector_step(Vector *sums, const float *left, int64_t stride, const float *vector,
                               int rows, int lanes) {
  Vector factors = vector_load_partial(vector, lanes);
  VECTOR_UNROLL
  for (int row = 0; row < VECTOR_LANES; row++) {
    sums[row] = multiply_add(vector_load_partial(left, lanes), factors, sums[row]);
    left += row + 1 < rows ? stride : 0;
    OPAQUE(left);
  }
}

VECTOR_INLINE void multiply_rows(Multiplication *job, const float *vector, int64_t row, int rows) {
  Vector sums[VECTOR_LANES];
  VECTOR_UNROLL
  for (int i = 0; i < VECTOR_LANES; i++) sums[i] = vector_zero();
  const float *left = matrix_at(job->left, row, 0).data;
  int64_t stride = job->left.row_stride, depth = job->depth, at = 0;
  for (; at + VECTOR_LANES <= depth; at += VECTOR_LANES) {
    vector_step(sums, left + at, stride, vector + at, rows, VECTOR_LANES);
  }
  if (at < depth) vector_step(sums, left + at, stride, vector + at, rows, (int)(depth - at));
  add_all_lanes(sums, VECTOR_LANES);
  tile_store(sums, (TileShape){1, 1, 1, rows}, &job->destination, 0, row);
}

void VECTOR_SYMBOL(dense_multiply_vector)(Multiplication *job, const float *vector, int64_t rows) {
  int64_t row = 0;
  for (; row + VECTOR_LANES <= rows; row += VECTOR_LANES)
    multiply_rows(job, vector, row, VECTOR_LANES);
  if (row < rows) multiply_rows(job, vector, row, (int)(rows - row));
}
