/* The micro-kernels that multiply by outer products. The order in which an element's products are
 * added depends on the depth alone, never on its place in a tile. */
#include "kernels/dense/multiply.h"

/* A core whose sibling is busy issues half as many instructions, and those of the loop itself then
 * cost a tile of twelve sums a quarter of its speed. So an unrolled tile takes UNROLLED_STEPS at
 * once, from a packed panel. Its left has adjacent steps, unless it is also strided. */
enum { TILE_PLAIN = 0, TILE_PAIRED = 1, TILE_PACKING = 2, TILE_UNROLLED = 4, TILE_STRIDED = 8 };
typedef unsigned TileForm;

/* Where a vector is a whole line, a panel is used up faster than the processor fetches it. A tile
 * of two vectors has no loads to spare for that. */
enum { PANEL_STEPS_AHEAD = sizeof(Vector) == LINE_BYTES ? 8 : 0 };

/* Two bfloat16 are read as one float, from wherever the first of them lies. */
typedef float LooseFloat __attribute__((aligned(2), may_alias));

VECTOR_INLINE Vector broadcast(const float *source, bool is_paired) {
  if (is_paired) return (Vector)((VectorPairs){0} + *(const Pair *)source);
  return vector_splat(*(const LooseFloat *)source);
}

/* The rows of the left operand, each one addressing mode away from one of two pointers. */
typedef struct LeftRows {
  const char *upper, *lower;
  int64_t stride, double_stride, triple_stride; /* in bytes */
} LeftRows;

VECTOR_INLINE const float *left_row(LeftRows left, int row) {
  int half = TILE_ROWS / 2, within = row % half;
  int64_t offset = within == 3   ? left.triple_stride
                   : within == 2 ? left.double_stride
                                 : within * left.stride;
  return (const float *)(const void *)((row < half ? left.upper : left.lower) + offset);
}

/* Between unrolled steps, or the compiler spends instructions on sharing parts of the addresses. */
VECTOR_INLINE void hide_addresses(LeftRows *left, TileForm form) {
  OPAQUE(left->stride);
  OPAQUE(left->double_stride);
  if (!(form & TILE_STRIDED)) return;
  OPAQUE(left->upper);
  OPAQUE(left->lower);
}

VECTOR_INLINE void tile_step(Vector *sums, LeftRows left, const float *right, float *copy, int rows,
                             int vectors, TileForm form, Format format) {
  Vector columns[MAX_TILE_VECTORS];
  VECTOR_UNROLL
  for (int vector = 0; vector < vectors; vector++) {
    columns[vector] = vector_load(right + (int64_t)vector * VECTOR_LANES);
    if (PANEL_STEPS_AHEAD > 0 && vectors > 2 && form & TILE_UNROLLED)
      __builtin_prefetch(right + (int64_t)(PANEL_STEPS_AHEAD * vectors + vector) * VECTOR_LANES);
    if (form == TILE_PACKING) vector_store(copy + (int64_t)vector * VECTOR_LANES, columns[vector]);
  }
  VECTOR_UNROLL
  for (int row = 0; row < rows; row++) {
    Vector factor = broadcast(left_row(left, row), form & TILE_PAIRED);
    VECTOR_UNROLL
    for (int vector = 0; vector < vectors; vector++) {
      Vector *sum = &sums[row * vectors + vector];
      *sum = form & TILE_UNROLLED ? accumulate_in_order(factor, columns[vector], *sum)
                                  : accumulate(factor, columns[vector], *sum, format);
    }
  }
}

/* Asks for what the tile will add at its end, so that it arrives during the multiplication. */
VECTOR_INLINE void request_addend(const Destination *destination, int64_t first_row, int64_t column,
                                  int rows, int vectors) {
  Matrix addend = destination->terms[TERM_RESIDUAL];
  if (destination->accumulates) addend = (Matrix){destination->data, destination->row_stride, 1};
  if (!addend.data) return;
  const float *source = matrix_at(addend, first_row, column).data;
  VECTOR_UNROLL
  for (int row = 0; row < rows; row++, source += addend.row_stride) {
    OPAQUE(source);
    request((const char *)source, LINE_BYTES,
            (vectors * VECTOR_LANES * 4 + LINE_BYTES - 1) / LINE_BYTES);
  }
}

VECTOR_INLINE void multiply_tile(Multiplication *job, int64_t first_row, const Panel *panel,
                                 int rows, int vectors, TileForm form, Format format) {
  bool is_paired = form & TILE_PAIRED;
  if (job->requests_addend)
    request_addend(&job->destination, first_row, panel->column, rows, vectors);
  Vector sums[TILE_ROWS * TILE_VECTORS];
  VECTOR_UNROLL
  for (int i = 0; i < rows * vectors; i++) sums[i] = vector_zero();
  int64_t stride = job->left.row_stride * (int64_t)sizeof(float);
  const char *first = (const char *)job->left.data + first_row * stride;
  LeftRows left = {first, first + TILE_ROWS / 2 * stride, stride, 2 * stride, 3 * stride};
  int64_t left_step = (is_paired ? 2 : job->left.column_stride) * (int64_t)sizeof(float);
  const float *right = panel->data;
  float *copy = panel->copy;
  int64_t right_step = panel->row_stride;
  if (form == TILE_UNROLLED) left_step = sizeof(float);
  if (form & TILE_UNROLLED) right_step = (int64_t)vectors * VECTOR_LANES;
  const int unrolled = form & TILE_UNROLLED ? UNROLLED_STEPS : 1;
  const int rounds = form & TILE_UNROLLED ? UNROLLED_STEPS / STEPS_PER_REQUEST : 1;

  int64_t steps = job->depth >> is_paired;
  for (; steps % unrolled; steps--) {
    tile_step(sums, left, right, copy, rows, vectors, form, format);
    left.upper += left_step;
    left.lower += left_step;
    right += right_step;
  }
  while (steps > 0) {
    int64_t count = form & TILE_UNROLLED ? run_errand(job->errands, steps) : steps;
    count = take_steps(&job->prefetch, count);
    int64_t advance = job->prefetch.advance;
    Streams wanted = job->prefetch.at;
    const float *end = right + count * right_step;
    do {
      OPAQUE(left.upper);
      OPAQUE(left.lower);
      wanted = request_in_turn(wanted, advance * (unrolled / rounds),
                               rounds * tile_requests(rows, vectors));
      VECTOR_UNROLL
      for (int step = 0; step < UNROLLED_STEPS; step++) {
        if (step >= unrolled) continue;
        if (form & TILE_UNROLLED) hide_addresses(&left, form);
        tile_step(sums, left, right, copy, rows, vectors, form, format);
        if (form == TILE_PACKING) copy += (int64_t)vectors * VECTOR_LANES;
        left.upper += left_step;
        left.lower += left_step;
        right += right_step;
      }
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
#else
#define TILES_OF_HEIGHT(X, rows) X(rows, 1) X(rows, 2)
#define TALL_TILES(X)
#endif

// clang-format off
#define TILES(X) \
  TILES_OF_HEIGHT(X, 1) TILES_OF_HEIGHT(X, 2) TILES_OF_HEIGHT(X, 3) TILES_OF_HEIGHT(X, 4) \
  TILES_OF_HEIGHT(X, 5) TILES_OF_HEIGHT(X, 6) TALL_TILES(X)
// clang-format on

#define DEFINE_TILE(name, rows, vectors, form, format)                                             \
  __attribute__((noinline)) static void name##_##rows##x##vectors(                                 \
      Multiplication *job, int64_t row, const Panel *panel) {                                      \
    multiply_tile(job, row, panel, rows, vectors, form, format);                                   \
  }

/* Where requests must come more often than an unrolled tile makes them, memory sets the pace. */
VECTOR_INLINE bool suits_unrolling(const Multiplication *job, const Panel *panel, int rows,
                                   int vectors) {
  (void)rows; /* where no tile is unrolled */
  return HAS_UNROLLED_TILE(rows, vectors) && job->prefetch.steps_left % UNROLLED_STEPS == 0 &&
         panel->row_stride == (int64_t)vectors * VECTOR_LANES &&
         job->prefetch.advance <= LINE_BYTES / STEPS_PER_REQUEST;
}

#define DEFINE_TILES(rows, vectors)                                                                \
  DEFINE_TILE(plain, rows, vectors, TILE_PLAIN, FORMAT_FLOAT32)                                    \
  DEFINE_TILE(unrolled, rows, vectors, TILE_UNROLLED, FORMAT_FLOAT32)                              \
  DEFINE_TILE(strided, rows, vectors, TILE_UNROLLED | TILE_STRIDED, FORMAT_FLOAT32)                \
  DEFINE_TILE(plain_pairs, rows, vectors, TILE_PAIRED, FORMAT_FLOAT32)                             \
  DEFINE_TILE(unrolled_pairs, rows, vectors, TILE_PAIRED | TILE_UNROLLED, FORMAT_FLOAT32)          \
  static void tile_##rows##x##vectors(Multiplication *job, int64_t row, const Panel *panel) {      \
    if (!suits_unrolling(job, panel, rows, vectors)) {                                             \
      plain_##rows##x##vectors(job, row, panel);                                                   \
    } else if (job->left.column_stride == 1) {                                                     \
      unrolled_##rows##x##vectors(job, row, panel);                                                \
    } else {                                                                                       \
      strided_##rows##x##vectors(job, row, panel);                                                 \
    }                                                                                              \
  }                                                                                                \
  static void pairs_##rows##x##vectors(Multiplication *job, int64_t row, const Panel *panel) {     \
    if (suits_unrolling(job, panel, rows, vectors)) {                                              \
      unrolled_pairs_##rows##x##vectors(job, row, panel);                                          \
    } else {                                                                                       \
      plain_pairs_##rows##x##vectors(job, row, panel);                                             \
    }                                                                                              \
  }
TILES(DEFINE_TILES)

#if HAS_BROAD_TILES
_Static_assert(BROAD_ROWS == 6 && BROAD_VECTORS == 4, "the lists of tiles spell these out");
_Static_assert(BROAD_ROWS *BROAD_VECTORS <= TILE_ROWS * TILE_VECTORS, "the sums have room");
#define BROAD_TILES(X) X(4, 4) X(5, 4) X(6, 4)
BROAD_TILES(DEFINE_TILES)

/* The rare low tiles of a broad panel take it in two halves, which needs no code of their own. */
static void multiply_halves(Multiplication *job, int64_t row, const Panel *panel, int rows) {
  enum { HALF = BROAD_VECTORS / 2 };
  TileKernel *tile = VECTOR_SYMBOL(dense_tiles)[rows - 1][panel->is_paired][HALF - 1];
  Panel half = *panel;
  half.vectors = HALF;
  half.columns = HALF * VECTOR_LANES >> panel->is_paired;
  tile(job, row, &half);
  half.data += (int64_t)HALF * VECTOR_LANES;
  half.column += half.columns;
  half.columns = panel->columns - half.columns;
  tile(job, row, &half);
}

#define HALVED_TILES(X) X(1, 4) X(2, 4) X(3, 4)
#define DEFINE_HALVED_TILE(rows, vectors)                                                          \
  static void halved_##rows(Multiplication *job, int64_t row, const Panel *panel) {                \
    multiply_halves(job, row, panel, rows);                                                        \
  }
HALVED_TILES(DEFINE_HALVED_TILE)
#else
#define BROAD_TILES(X)
#define HALVED_TILES(X)
#endif

#define LIST_HALVED_TILE(rows, vectors)                                                            \
  [(rows)-1][false][(vectors)-1] = halved_##rows, [(rows)-1][true][(vectors)-1] = halved_##rows,
#define LIST_TILES(rows, vectors)                                                                  \
  [(rows)-1][false][(vectors)-1] = tile_##rows##x##vectors,                                        \
  [(rows)-1][true][(vectors)-1] = pairs_##rows##x##vectors,
TileKernel *const VECTOR_SYMBOL(dense_tiles)[TILE_ROWS][2][MAX_TILE_VECTORS] = {
    TILES(LIST_TILES) BROAD_TILES(LIST_TILES) HALVED_TILES(LIST_HALVED_TILE)};

#if HAS_TWINS
#define DEFINE_TWIN_TILES(rows, vectors)                                                           \
  DEFINE_TILE(twin_tile, rows, vectors, TILE_PLAIN, FORMAT_TWINS)                                  \
  DEFINE_TILE(twin_pairs, rows, vectors, TILE_PAIRED, FORMAT_TWINS)
TILES(DEFINE_TWIN_TILES)

#define LIST_TWIN_TILES(rows, vectors)                                                             \
  [(rows)-1][false][(vectors)-1] = twin_tile_##rows##x##vectors,                                   \
  [(rows)-1][true][(vectors)-1] = twin_pairs_##rows##x##vectors,
TileKernel *const VECTOR_SYMBOL(dense_twin_tiles)[TILE_ROWS][2][MAX_TILE_VECTORS] = {
    TILES(LIST_TWIN_TILES)};
#endif

#define DEFINE_PACKING_TILE(rows, vectors)                                                         \
  DEFINE_TILE(packing_tile, rows, vectors, TILE_PACKING, FORMAT_FLOAT32)
TILES_OF_HEIGHT(DEFINE_PACKING_TILE, TILE_ROWS)

#define PACKING_TILE(rows, vectors) packing_tile_##rows##x##vectors,
TileKernel *const VECTOR_SYMBOL(dense_packing_tiles)[TILE_VECTORS] = {
    TILES_OF_HEIGHT(PACKING_TILE, TILE_ROWS)};

/* ---- Tiles whose left operand has its columns at listed offsets ---- */

VECTOR_INLINE void multiply_indexed(Multiplication *job, int64_t first_row, const Panel *panel,
                                    int rows, int vectors) {
  Vector sums[TILE_ROWS * TILE_VECTORS];
  VECTOR_UNROLL
  for (int i = 0; i < rows * vectors; i++) sums[i] = vector_zero();
  int64_t stride = job->left.row_stride * (int64_t)sizeof(float);
  const char *upper = (const char *)job->left.data + first_row * stride,
             *lower = upper + TILE_ROWS / 2 * stride;
  const float *right = panel->data;
  for (const int32_t *offset = job->offsets, *end = offset + job->depth; offset < end; offset++) {
    LeftRows left = {upper + *offset, lower + *offset, stride, 2 * stride, 3 * stride};
    OPAQUE(left.upper);
    OPAQUE(left.lower);
    tile_step(sums, left, right, NULL, rows, vectors, TILE_PLAIN, FORMAT_FLOAT32);
    right += (int64_t)vectors * VECTOR_LANES;
  }
  TileShape shape = {rows, vectors, rows, panel->columns - (vectors - 1) * VECTOR_LANES};
  tile_store(sums, shape, &job->destination, first_row, panel->column);
}

#define DEFINE_INDEXED_TILE(rows, vectors)                                                         \
  static void indexed_tile_##rows##x##vectors(Multiplication *job, int64_t row,                    \
                                              const Panel *panel) {                                \
    multiply_indexed(job, row, panel, rows, vectors);                                              \
  }
TILES_OF_HEIGHT(DEFINE_INDEXED_TILE, TILE_ROWS)

#define INDEXED_TILE(rows, vectors) indexed_tile_##rows##x##vectors,
TileKernel *const VECTOR_SYMBOL(dense_indexed_tiles)[TILE_VECTORS] = {
    TILES_OF_HEIGHT(INDEXED_TILE, TILE_ROWS)};

#if HAS_BROAD_TILES
#define BROAD_HIGH_TILES(X) TILES_OF_HEIGHT(X, 6) X(6, 4)
BROAD_HIGH_TILES(DEFINE_PACKING_TILE)
BROAD_HIGH_TILES(DEFINE_INDEXED_TILE)
TileKernel *const VECTOR_SYMBOL(dense_broad_packing_tiles)[] = {BROAD_HIGH_TILES(PACKING_TILE)};
TileKernel *const VECTOR_SYMBOL(dense_broad_indexed_tiles)[] = {BROAD_HIGH_TILES(INDEXED_TILE)};
#endif
