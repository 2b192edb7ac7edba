/* Blocks of matrices, one level above the micro-kernels: how columns are cut into panels, and the
 * loops that cover a block with tiles. Shared by every dense kernel. */
#ifndef STATOR_KERNELS_DENSE_BLOCKS_H
#define STATOR_KERNELS_DENSE_BLOCKS_H

#include "base/arithmetic.h"
#include "kernels/dense/micro.h"

enum { LINE_FLOATS = MEMORY_LINE_BYTES / sizeof(float) };

static inline int64_t span_length(Span span) { return span.end - span.begin; }

/* Parts [first, last) of `parts` nearly equal ones. */
static inline Span span_parts(Span whole, int64_t first, int64_t last, int64_t parts) {
  if (parts == 1) return whole;
  int64_t length = span_length(whole);
  return (Span){whole.begin + length * first / parts, whole.begin + length * last / parts};
}

static inline Span span_part(Span whole, int64_t part, int64_t parts) {
  return span_parts(whole, part, part + 1, parts);
}

/* From a span of units to one of elements, of which there are only `limit`. */
static inline Span span_scaled(Span units, int64_t unit, int64_t limit) {
  return (Span){smaller(units.begin * unit, limit), smaller(units.end * unit, limit)};
}

/* The size of the fewest equal blocks, of about `limit` at most, that cover `count`. */
static inline int64_t even_block(int64_t count, int64_t limit, int64_t unit) {
  if (count <= limit) return larger(count, 1);
  return round_up(divide_up(count, divide_up(count, larger(limit, 1))), unit);
}

/* An odd number of lines, which spreads rows of so many floats over the whole cache. */
static inline int64_t spread_stride(int64_t floats) {
  return (divide_up(floats, LINE_FLOATS) | 1) * LINE_FLOATS;
}

static inline Destination destination_plain(float *data, int64_t row_stride) {
  return (Destination){.data = data, .row_stride = row_stride, .column_stride = 1};
}

/* A plain panel for the first columns of a destination. */
static inline Panel panel_of(const MicroKernels *micro, const float *data, int64_t row_stride,
                             int64_t columns) {
  return (Panel){.data = data,
                 .row_stride = row_stride,
                 .columns = (int)columns,
                 .vectors = (int)divide_up(columns, micro->lanes)};
}

static inline int count_panels(const MicroKernels *micro, int64_t columns) {
  return (int)divide_up(columns, (int64_t)micro->tile_vectors * micro->lanes);
}

/* The cycles of one step through so many vectors, in so many nearly equal panels. */
double step_cycles(const MicroKernels *micro, int64_t rows, int64_t vectors, int64_t panels);

/* Broad tiles read more of a panel for the same work, so they must save some of the cycles. */
static inline bool repays_broad_tiles(double cycles, double usual_cycles) {
  return cycles < 0.97 * usual_cycles;
}

/* The kernels whose tiles cover a block sooner: these or their broad ones. */
const MicroKernels *fitting_kernels(const MicroKernels *micro, int64_t rows, int64_t columns);

/* One of the nearly equal panels of a block that is packed at `block`. */
Panel panel_among(const MicroKernels *micro, const float *block, int64_t depth, int64_t columns,
                  int index);

void destination_move(Destination *destination, int64_t row, int64_t column);
void destination_transpose(Destination *destination);
bool destination_is_direct(const Destination *destination);

/* Stores into any destination. One of the source's strides is 1. */
void destination_store(const MicroKernels *micro, const Destination *destination, Matrix source,
                       int64_t rows, int64_t columns);

/* A block, spread over steps of so many requests. Nothing, unless one of its strides is 1. */
Prefetch prefetch_block(Operand block, int64_t rows, int64_t columns, int64_t steps, int requests);

/* Adds a block to be run before the others. Nothing, unless one of its strides is 1 and there is
 * room. */
void errands_add(Errands *errands, Operand block, int64_t rows, int64_t columns, bool writes);

static inline void errands_add_result(Errands *errands, const Destination *result, int64_t rows,
                                      int64_t columns) {
  Matrix block = {result->data, result->row_stride, result->column_stride};
  errands_add(errands, matrix_operand(block), rows, columns, true);
}

/* Multiplies some rows of the left by the panels. A panel that has a `copy` is packed by the first
 * whole tile, and then refers to the copy. */
void multiply_panels(const MicroKernels *micro, Multiplication *job, Span rows, Panel *panels,
                     int panel_count);

void multiply_dots(const MicroKernels *micro, Dots *job, int64_t rows, int64_t columns);

#endif
