/* The micro-kernels that multiply: tiles of outer products, and dot products. The order in which an
 * element's products are added depends on the depth alone, never on its place in a tile. */
#include "base/memory.h"
#include "kernels/dense/registers.h"

VECTOR_INLINE void prefetch_turn(Prefetch *prefetch) {
  if (prefetch->rows <= 0) return;
  const char *next = prefetch->next;
  for (int line = prefetch->rate; line > 0; line--) {
    __builtin_prefetch(next, 0, 2);
    next += MEMORY_LINE_BYTES;
    if (next < prefetch->row_end) continue;
    if (--prefetch->rows == 0) return;
    prefetch->row_end += prefetch->row_step;
    next = prefetch->row_end - prefetch->row_bytes;
  }
  prefetch->next = next;
}

/* ---- Tiles ---- */

VECTOR_INLINE void tile_step(Vector *sums, const float *const *left, int64_t at, const float *right,
                             int rows, int vectors) {
  Vector columns[TILE_VECTORS];
  VECTOR_UNROLL
  for (int vector = 0; vector < vectors; vector++) {
    columns[vector] = vector_load(right + (int64_t)vector * VECTOR_LANES);
  }
  VECTOR_UNROLL
  for (int row = 0; row < rows; row++) {
    Vector factor = vector_splat(left[row][at]);
    VECTOR_UNROLL
    for (int vector = 0; vector < vectors; vector++) {
      Vector *sum = &sums[row * vectors + vector];
      *sum = multiply_add(factor, columns[vector], *sum);
    }
  }
}

VECTOR_INLINE void multiply_tile(Multiplication *job, int64_t first_row, const Panel *panel,
                                 int rows, int vectors) {
  Vector sums[TILE_ROWS * TILE_VECTORS];
  VECTOR_UNROLL
  for (int i = 0; i < rows * vectors; i++) sums[i] = vector_zero();
  const float *left[TILE_ROWS];
  VECTOR_UNROLL
  for (int row = 0; row < rows; row++) left[row] = matrix_at(job->left, first_row + row, 0).data;

  const float *right = panel->data;
  int64_t left_step = job->left.column_stride, right_step = panel->row_stride, at = 0;
  for (int64_t steps = job->depth; steps > 0; steps -= TILE_STEPS_PER_TURN) {
    prefetch_turn(&job->prefetch);
    const float *end =
        right + (steps < TILE_STEPS_PER_TURN ? steps : TILE_STEPS_PER_TURN) * right_step;
    do {
      tile_step(sums, left, at, right, rows, vectors);
      at += left_step;
      right += right_step;
    } while (right != end);
  }

  TileShape shape = {rows, vectors, rows, panel->columns - (vectors - 1) * VECTOR_LANES};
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
    multiply_tile(job, row, panel, rows, vectors);                                                 \
  }
TILES(DEFINE_TILE)

#define LIST_TILE(rows, vectors) [(rows)-1][(vectors)-1] = tile_##rows##x##vectors,
TileKernel *const VECTOR_SYMBOL(dense_tiles)[TILE_ROWS][MAX_TILE_VECTORS] = {TILES(LIST_TILE)};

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

/* Adds neighbouring lanes of `count` vectors, which leaves half as many. */
VECTOR_INLINE int add_neighbours(Vector *sums, int count) {
  VECTOR_UNROLL
  for (int i = 0; i < count; i += 2) {
    Vector a = sums[i], b = sums[i + 1 < count ? i + 1 : i];
    sums[i / 2] = vector_evens(a, b) + vector_odds(a, b);
  }
  return (count + 1) / 2;
}

VECTOR_INLINE void store_dots(float *target, int64_t stride, Vector *sums, int columns) {
  int count = add_neighbours(sums, add_neighbours(sums, columns * DOT_ROWS));
  if (VECTOR_LANES > 4) count = add_neighbours(sums, count);
  if (VECTOR_LANES > 8) add_neighbours(sums, count);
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

  int64_t whole = job->depth & -VECTOR_LANES, at = 0;
  while (at < whole) {
    prefetch_turn(&job->prefetch);
    int64_t end = at + (int64_t)DOT_STEPS_PER_TURN * VECTOR_LANES;
    if (end > whole) end = whole;
    do {
      dot_step(sums, left, right, at, VECTOR_LANES, columns);
      at += VECTOR_LANES;
    } while (at != end);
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
