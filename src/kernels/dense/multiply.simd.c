/* The micro-kernels that multiply: tiles of outer products, and dot products. The order in which an
 * element's products are added depends on the depth alone, never on its place in a tile. */
#include "kernels/dense/registers.h"

/* How many of the steps that a kernel has left lie in the current run. */
VECTOR_INLINE int64_t take_steps(Prefetch *prefetch, int64_t steps) {
  if (prefetch->steps_left == 0) {
    if (prefetch->runs == 0) {
      prefetch->at = (const char *)prefetch;
      prefetch->advance = 0;
      return steps;
    }
    prefetch->runs--;
    prefetch->at = prefetch->next_run;
    prefetch->next_run += prefetch->run_stride;
    prefetch->steps_left = prefetch->run_steps;
  }
  if (steps > prefetch->steps_left) steps = prefetch->steps_left;
  prefetch->steps_left -= steps;
  return steps;
}

VECTOR_INLINE const char *request(const char *at, int64_t advance, int requests) {
  VECTOR_UNROLL
  for (int i = 0; i < requests; i++, at += advance) __builtin_prefetch(at, 0, 2);
  return at;
}

/* Keeps the compiler from deriving one variable per row, for which there are no registers. */
#define OPAQUE(variable) __asm__("" : "+r"(variable))

/* Adds neighbouring lanes of `count` vectors, which leaves half as many. */
VECTOR_INLINE int add_neighbours(Vector *halved, const Vector *sums, int count) {
  VECTOR_UNROLL
  for (int i = 0; i < count; i += 2) {
    Vector a = sums[i], b = sums[i + 1 < count ? i + 1 : i];
    halved[i / 2] = vector_evens(a, b) + vector_odds(a, b);
  }
  return (count + 1) / 2;
}

/* Leaves the total of each vector in one lane, in order. */
VECTOR_INLINE void add_all_lanes(Vector *sums, int count) {
  count = add_neighbours(sums, sums, count);
  count = add_neighbours(sums, sums, count);
  if (VECTOR_LANES > 4) count = add_neighbours(sums, sums, count);
  if (VECTOR_LANES > 8) add_neighbours(sums, sums, count);
}

/* ---- Tiles ---- */

typedef enum TileForm { TILE_PLAIN, TILE_PAIRED, TILE_PACKING } TileForm;

VECTOR_INLINE Vector broadcast(const float *source, bool is_paired) {
  return is_paired ? (Vector)((VectorPairs){0} + *(const Pair *)source) : vector_splat(*source);
}

/* The rows of the left operand, each one addressing mode away from one of two pointers. */
typedef struct LeftRows {
  const char *upper, *lower;
  int64_t stride, triple_stride; /* in bytes */
} LeftRows;

VECTOR_INLINE const float *left_row(LeftRows left, int row) {
  int half = TILE_ROWS / 2, within = row % half;
  int64_t offset = within == 3 ? left.triple_stride : within * left.stride;
  return (const float *)(const void *)((row < half ? left.upper : left.lower) + offset);
}

VECTOR_INLINE void tile_step(Vector *sums, LeftRows left, const float *right, float *copy, int rows,
                             int vectors, TileForm form) {
  Vector columns[TILE_VECTORS];
  VECTOR_UNROLL
  for (int vector = 0; vector < vectors; vector++) {
    columns[vector] = vector_load(right + (int64_t)vector * VECTOR_LANES);
    if (form == TILE_PACKING) vector_store(copy + (int64_t)vector * VECTOR_LANES, columns[vector]);
  }
  VECTOR_UNROLL
  for (int row = 0; row < rows; row++) {
    Vector factor = broadcast(left_row(left, row), form == TILE_PAIRED);
    VECTOR_UNROLL
    for (int vector = 0; vector < vectors; vector++) {
      Vector *sum = &sums[row * vectors + vector];
      *sum = multiply_add(factor, columns[vector], *sum);
    }
  }
}

VECTOR_INLINE void multiply_tile(Multiplication *job, int64_t first_row, const Panel *panel,
                                 int rows, int vectors, TileForm form) {
  bool is_paired = form == TILE_PAIRED;
  Vector sums[TILE_ROWS * TILE_VECTORS];
  VECTOR_UNROLL
  for (int i = 0; i < rows * vectors; i++) sums[i] = vector_zero();
  int64_t stride = job->left.row_stride * (int64_t)sizeof(float);
  const char *first = (const char *)job->left.data + first_row * stride;
  LeftRows left = {first, first + TILE_ROWS / 2 * stride, stride, 3 * stride};
  int64_t left_step = (is_paired ? 2 : job->left.column_stride) * (int64_t)sizeof(float);
  const float *right = panel->data;
  float *copy = panel->copy;
  int64_t right_step = panel->row_stride;

  for (int64_t steps = job->depth >> is_paired; steps > 0;) {
    int64_t count = take_steps(&job->prefetch, steps), advance = job->prefetch.advance;
    const char *wanted = job->prefetch.at;
    const float *end = right + count * right_step;
    do {
      OPAQUE(left.upper);
      OPAQUE(left.lower);
      wanted = request(wanted, advance, tile_requests(rows, vectors));
      tile_step(sums, left, right, copy, rows, vectors, form);
      if (form == TILE_PACKING) copy += (int64_t)vectors * VECTOR_LANES;
      left.upper += left_step;
      left.lower += left_step;
      right += right_step;
    } while (right != end);
    job->prefetch.at = wanted;
    steps -= count;
  }

  int width = is_paired ? (vectors + 1) / 2 : vectors;
  VECTOR_UNROLL
  for (int64_t row = 0; row < rows; row++) {
    if (is_paired) add_neighbours(sums + row * width, sums + row * vectors, vectors);
  }
  TileShape shape = {rows, width, rows, panel->columns - (width - 1) * VECTOR_LANES};
  tile_store(sums, shape, &job->destination, first_row, panel->column);
}

#if VECTOR_REGISTERS == 32
#define TILES_OF_HEIGHT(X, rows) X(rows, 1) X(rows, 2) X(rows, 3)
#define TALL_TILES(X) TILES_OF_HEIGHT(X, 7) TILES_OF_HEIGHT(X, 8)
#define WIDE_DOTS(X) X(4) X(5) X(6)
#else
#define TILES_OF_HEIGHT(X, rows) X(rows, 1) X(rows, 2)
#define TALL_TILES(X)
#define WIDE_DOTS(X)
#endif

// clang-format off
#define TILES(X) \
  TILES_OF_HEIGHT(X, 1) TILES_OF_HEIGHT(X, 2) TILES_OF_HEIGHT(X, 3) TILES_OF_HEIGHT(X, 4) \
  TILES_OF_HEIGHT(X, 5) TILES_OF_HEIGHT(X, 6) TALL_TILES(X)
// clang-format on

#define DEFINE_TILE(rows, vectors)                                                                 \
  static void tile_##rows##x##vectors(Multiplication *job, int64_t row, const Panel *panel) {      \
    multiply_tile(job, row, panel, rows, vectors, TILE_PLAIN);                                     \
  }                                                                                                \
  static void pairs_##rows##x##vectors(Multiplication *job, int64_t row, const Panel *panel) {     \
    multiply_tile(job, row, panel, rows, vectors, TILE_PAIRED);                                    \
  }
TILES(DEFINE_TILE)

#define LIST_TILE(rows, vectors)                                                                   \
  [(rows)-1][false][(vectors)-1] = tile_##rows##x##vectors,                                        \
  [(rows)-1][true][(vectors)-1] = pairs_##rows##x##vectors,
TileKernel *const VECTOR_SYMBOL(dense_tiles)[TILE_ROWS][2][MAX_TILE_VECTORS] = {TILES(LIST_TILE)};

#define DEFINE_PACKING_TILE(rows, vectors)                                                         \
  static void packing_tile_##vectors(Multiplication *job, int64_t row, const Panel *panel) {       \
    multiply_tile(job, row, panel, rows, vectors, TILE_PACKING);                                   \
  }
TILES_OF_HEIGHT(DEFINE_PACKING_TILE, TILE_ROWS)

#define LIST_PACKING_TILE(rows, vectors) packing_tile_##vectors,
TileKernel *const VECTOR_SYMBOL(dense_packing_tiles)[TILE_VECTORS] = {
    TILES_OF_HEIGHT(LIST_PACKING_TILE, TILE_ROWS)};

/* ---- Dots ---- */

VECTOR_INLINE void dot_step(Vector *sums, const float *const *left, const float *const *right,
                            int64_t at, int lanes, int columns) {
  Vector factors[DOT_COLUMNS];
  VECTOR_UNROLL
  for (int column = 0; column < columns; column++) {
    factors[column] = vector_load_partial(right[column] + at, lanes);
  }
  VECTOR_UNROLL
  for (int row = 0; row < DOT_ROWS; row++) {
    Vector values = vector_load_partial(left[row] + at, lanes);
    VECTOR_UNROLL
    for (int column = 0; column < columns; column++) {
      Vector *sum = &sums[column * DOT_ROWS + row];
      *sum = multiply_add(values, factors[column], *sum);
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
                            int columns) {
  Vector sums[DOT_ROWS * DOT_COLUMNS];
  VECTOR_UNROLL
  for (int i = 0; i < DOT_ROWS * columns; i++) sums[i] = vector_zero();
  const float *left[DOT_ROWS], *right[DOT_COLUMNS];
  VECTOR_UNROLL
  for (int row = 0; row < DOT_ROWS; row++) {
    left[row] = matrix_at(job->left, first_row + (row < rows ? row : 0), 0).data;
  }
  VECTOR_UNROLL
  for (int column = 0; column < columns; column++) {
    right[column] = matrix_at(job->right, 0, first_column + column).data;
  }

  int64_t at = 0;
  while (at + VECTOR_LANES <= job->depth) {
    int64_t end = at + take_steps(&job->prefetch, (job->depth - at) / VECTOR_LANES) * VECTOR_LANES;
    int64_t advance = job->prefetch.advance;
    const char *wanted = job->prefetch.at;
    do {
      wanted = request(wanted, advance, DOT_ROWS);
      dot_step(sums, left, right, at, VECTOR_LANES, columns);
      at += VECTOR_LANES;
    } while (at != end);
    job->prefetch.at = wanted;
  }
  if (at < job->depth) dot_step(sums, left, right, at, (int)(job->depth - at), columns);
  store_dots(job->sums + first_column * job->sums_stride + first_row, job->sums_stride, sums,
             columns);
}

#define DOTS(X) X(1) X(2) X(3) WIDE_DOTS(X)

#define DEFINE_DOTS(columns)                                                                       \
  static void dots_##columns(Dots *job, int64_t row, int rows, int64_t column) {                   \
    dot_tile(job, row, rows, column, columns);                                                     \
  }
DOTS(DEFINE_DOTS)

#define LIST_DOTS(columns) dots_##columns,
DotKernel *const VECTOR_SYMBOL(dense_dots)[DOT_COLUMNS] = {DOTS(LIST_DOTS)};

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
