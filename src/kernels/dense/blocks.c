/* The loops that cover a block with micro-kernels. */
#include "kernels/dense/blocks.h"

/* A tile waits for its multiply-adds, two in a cycle, or for its loads, or for their latency. */
static double tile_step_cycles(int64_t rows, int64_t vectors) {
  enum { LATENCY = 4 };
  return rows ? (double)larger(rows * vectors, 2 * larger(rows + vectors, LATENCY)) / 2 : 0;
}

static double panel_step_cycles(const MicroKernels *micro, int64_t rows, int64_t vectors) {
  int64_t tiles = rows / micro->tile_rows;
  return (double)tiles * tile_step_cycles(micro->tile_rows, vectors) +
         tile_step_cycles(rows % micro->tile_rows, vectors);
}

double step_cycles(const MicroKernels *micro, int64_t rows, int64_t vectors, int64_t panels) {
  if (panels == 0) return 0;
  int64_t narrow = vectors / panels, wider = vectors % panels;
  return (double)wider * panel_step_cycles(micro, rows, narrow + 1) +
         (double)(panels - wider) * panel_step_cycles(micro, rows, narrow);
}

const MicroKernels *fitting_kernels(const MicroKernels *micro, int64_t rows, int64_t columns) {
  const MicroKernels *broad = micro->broad;
  if (!broad) return micro;
  int64_t vectors = divide_up(columns, micro->lanes);
  double cycles = step_cycles(broad, rows, vectors, count_panels(broad, columns));
  double usual_cycles = step_cycles(micro, rows, vectors, count_panels(micro, columns));
  return repays_broad_tiles(cycles, usual_cycles) ? broad : micro;
}

Panel panel_among(const MicroKernels *micro, const float *block, int64_t depth, int64_t columns,
                  int index) {
  Span vectors =
      span_part((Span){0, divide_up(columns, micro->lanes)}, index, count_panels(micro, columns));
  Span own = span_scaled(vectors, micro->lanes, columns);
  Panel panel = panel_of(micro, block + own.begin * depth, span_length(vectors) * micro->lanes,
                         span_length(own));
  panel.column = own.begin;
  return panel;
}

void destination_move(Destination *destination, int64_t row, int64_t column) {
  destination->data += row * destination->row_stride + column * destination->column_stride;
  for (int i = 0; i < TERM_COUNT; i++) {
    Matrix *term = &destination->terms[i];
    if (term->data) *term = matrix_at(*term, row, column);
  }
}

void destination_transpose(Destination *destination) {
  int64_t row_stride = destination->row_stride;
  destination->row_stride = destination->column_stride;
  destination->column_stride = row_stride;
  for (int i = 0; i < TERM_COUNT; i++) {
    destination->terms[i] = matrix_transposed(destination->terms[i]);
  }
}

static bool term_is_direct(Matrix term) {
  return !term.data || term.column_stride == 0 || term.column_stride == 1;
}

bool destination_is_direct(const Destination *destination) {
  for (int i = 0; i < TERM_COUNT; i++) {
    if (!term_is_direct(destination->terms[i])) return false;
  }
  return destination->column_stride == 1;
}

enum { STAGE_ROWS = MAX_LANES, STAGE_COLUMNS = 4 * MAX_LANES };

/* Makes a small destination direct, with copies of the parts that are not. */
static void store_staged(const MicroKernels *micro, const Destination *destination, Matrix source,
                         int64_t rows, int64_t columns) {
  _Alignas(MEMORY_LINE_BYTES) float stages[TERM_COUNT + 1][STAGE_ROWS * STAGE_COLUMNS];
  Destination direct = *destination;
  for (int i = 0; i < TERM_COUNT; i++) {
    if (term_is_direct(direct.terms[i])) continue;
    micro->pack(stages[i], STAGE_COLUMNS, direct.terms[i], rows, columns);
    direct.terms[i] = (Matrix){stages[i], STAGE_COLUMNS, 1};
  }
  if (direct.column_stride == 1) {
    micro->store(&direct, source, rows, columns);
    return;
  }
  Matrix target = {direct.data, direct.row_stride, direct.column_stride};
  direct.data = stages[TERM_COUNT];
  direct.row_stride = STAGE_COLUMNS;
  direct.column_stride = 1;
  if (direct.accumulates) micro->pack(direct.data, STAGE_COLUMNS, target, rows, columns);
  micro->store(&direct, source, rows, columns);
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t column = 0; column < columns; column++) {
      destination->data[row * target.row_stride + column * target.column_stride] =
          direct.data[row * STAGE_COLUMNS + column];
    }
  }
}

static void store_along_rows(const MicroKernels *micro, const Destination *destination,
                             Matrix source, int64_t rows, int64_t columns) {
  if (destination_is_direct(destination)) {
    micro->store(destination, source, rows, columns);
    return;
  }
  for (int64_t row = 0; row < rows; row += STAGE_ROWS) {
    for (int64_t column = 0; column < columns; column += STAGE_COLUMNS) {
      Destination part = *destination;
      destination_move(&part, row, column);
      store_staged(micro, &part, matrix_at(source, row, column), smaller(rows - row, STAGE_ROWS),
                   smaller(columns - column, STAGE_COLUMNS));
    }
  }
}

void destination_store(const MicroKernels *micro, const Destination *destination, Matrix source,
                       int64_t rows, int64_t columns) {
  if (destination->row_stride == 1 && (destination->column_stride != 1 || columns == 1)) {
    Destination transposed = *destination;
    destination_transpose(&transposed);
    int64_t transposed_rows = columns, transposed_columns = rows;
    store_along_rows(micro, &transposed, matrix_transposed(source), transposed_rows,
                     transposed_columns);
  } else {
    store_along_rows(micro, destination, source, rows, columns);
  }
}

/* A block as runs of adjacent bytes: none, unless one of its strides is 1. */
typedef struct Runs {
  int64_t count, stride, bytes;
} Runs;

static Runs runs_of(Operand block, int64_t rows, int64_t columns) {
  int64_t each = format_bytes(block.format);
  if (rows <= 0 || columns <= 0) return (Runs){0};
  if (block.column_stride == 1) return (Runs){rows, block.row_stride * each, columns * each};
  if (block.row_stride == 1) return (Runs){columns, block.column_stride * each, rows * each};
  return (Runs){0};
}

void errands_add(Errands *errands, Operand block, int64_t rows, int64_t columns, bool writes) {
  Runs runs = runs_of(block, rows, columns);
  if (!block.data || runs.count < ERRAND_RUNS || runs.stride == 0) return;
  if (errands->count == MAX_ERRANDS) return;
  errands->items[errands->count++] =
      (Errand){block.data, runs.count, runs.stride, runs.bytes, .writes = writes};
}

Prefetch prefetch_block(Operand block, int64_t rows, int64_t columns, int64_t steps, int requests) {
  Runs all = runs_of(block, rows, columns);
  if (all.count == 0) return (Prefetch){0};
  Runs half = {divide_up(all.count, 2), all.stride, all.bytes};
  int64_t apart = all.count / 2 * all.stride;
  if (all.stride == all.bytes || all.count == 1) {
    apart = divide_up(all.count * all.bytes, 2);
    half = (Runs){1, 0, apart};
  }
  int64_t runs = half.count, bytes = 2 * half.bytes;
  int64_t advance =
      smaller(divide_up(runs * bytes, larger(steps * requests, 1)), MEMORY_LINE_BYTES);
  int64_t whole = advance <= MEMORY_LINE_BYTES / STEPS_PER_REQUEST ? UNROLLED_STEPS : 1;
  return (Prefetch){.next_run = block.data,
                    .apart = apart,
                    .runs = runs,
                    .run_stride = all.stride,
                    .run_steps = round_up(divide_up(bytes, advance * requests), whole),
                    .advance = advance};
}

void multiply_panels(const MicroKernels *micro, Multiplication *job, Span rows, Panel *panels,
                     int panel_count) {
  int64_t full = micro->tile_rows, height = 0;
  TileKernel *const(*tiles)[2][MAX_TILE_VECTORS] =
      job->has_twins ? micro->twin_tiles : micro->tiles;
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    /* Two half tiles beat a whole one and a sliver, whose few sums would wait for each other. */
    int64_t left = rows.end - row;
    height = left > full && left < full + DOT_ROWS ? (left + 1) / 2 : smaller(left, full);
    for (Panel *panel = panels; panel < panels + panel_count; panel++) {
      if (!panel->copy || height < full) {
        tiles[height - 1][panel->is_paired][panel->vectors - 1](job, row, panel);
        continue;
      }
      micro->packing_tiles[panel->vectors - 1](job, row, panel);
      panel->data = panel->copy;
      panel->row_stride = panel->columns;
      panel->copy = NULL;
    }
  }
}

void multiply_dots(const MicroKernels *micro, Dots *job, int64_t rows, int64_t columns) {
  int64_t width = even_block(columns, micro->dot_columns, 1);
  for (int64_t row = 0; row < rows; row += DOT_ROWS) {
    int height = (int)smaller(rows - row, DOT_ROWS);
    for (int64_t column = 0; column < columns; column += width) {
      micro->dots[job->left.format][smaller(columns - column, width) - 1](job, row, height, column);
    }
  }
}
