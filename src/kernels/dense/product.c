/* Runs a product. A task is a rectangle of one result. Its loops, from the outside in, are over
 * blocks of columns, blocks of the depth (each packed once), strips of rows, tiles and panels.
 * Sums that are not yet complete wait in the result. */
#include "kernels/dense/product.h"

/* An epilogue gets about this many elements at once: enough to repay the call, and still cached. */
enum { EPILOGUE_FLOATS = 24 << 10 };

/* How many tiles ahead of the multiplication the left operand is requested. */
enum { PREFETCH_TILES = 2 };

typedef struct Task {
  const Product *product;
  const Assignment *assignment; /* NULL while a frozen operand is being packed */
  int64_t item;                 /* which product of the batch */
  Operand left, right;
  float *packed, *panels; /* the frozen operand, and the scratch for any other */
  Destination result;
  Span rows, own_panels;
  bool has_tail, is_last; /* of the worker's */
} Task;

/* The part of the right operand that is being multiplied. */
typedef struct RightBlock {
  Span depth, columns, dot_columns;
  Panel panels[MAX_BLOCK_PANELS + 1];
  int panel_count;
  Matrix dots;
  Prefetch usual_prefetch;       /* of a tile of the left */
  Span next_depth, next_columns; /* of the following block, or empty */
} RightBlock;

/* ---- Reporting ---- */

void product_report(const Product *product, const Assignment *assignment, int64_t index, Span rows,
                    Span columns) {
  DenseTile whole = product->is_transposed ? (DenseTile){.rows = columns, .columns = rows}
                                           : (DenseTile){.rows = rows, .columns = columns};
  int64_t all_rows = product->is_transposed ? product->columns : product->rows;
  int64_t all_columns = product->is_transposed ? product->rows : product->columns;
  bool merged_rows = all_rows > product->tile_rows;
  int64_t extent = merged_rows ? product->tile_rows : product->tile_columns;
  int64_t merged = (merged_rows ? all_rows : all_columns) / extent;
  Span span = merged_rows ? whole.rows : whole.columns;
  for (int64_t part = span.begin / extent; part * extent < span.end; part++) {
    DenseTile tile = whole;
    *(merged_rows ? &tile.rows : &tile.columns) =
        (Span){larger(span.begin - part * extent, 0), smaller(span.end - part * extent, extent)};
    int64_t item = index * merged + part, above = item % product->groups * product->tile_rows;
    tile.batch = item / product->groups;
    tile.rows = (Span){tile.rows.begin + above, tile.rows.end + above};
    assignment_report(assignment, tile);
  }
}

/* ---- Packing ---- */

static void pack_columns(const Task *task, Span depth, Span columns, float *target,
                         int64_t stride) {
  const Product *product = task->product;
  const MicroKernels *micro = product->base.micro;
  if (product->unfolds) {
    image_unfold(micro, &product->unfolding, operand_matrix(task->right).data, depth, columns,
                 target, stride);
    return;
  }
  Operand source = operand_at(task->right, depth.begin, columns.begin);
  if (format_is_half(source.format)) {
    micro->widen(target, stride, source, span_length(depth), span_length(columns));
  } else {
    micro->pack(target, stride, operand_matrix(source), span_length(depth), span_length(columns));
  }
}

/* Goes through the panels' scratch, so it comes before they are packed. */
static Matrix pack_dots(const Task *task, const RightBlock *block) {
  const Product *product = task->product;
  const MicroKernels *micro = product->base.micro;
  float *panel = task->panels;
  float *dots = task->assignment->scratch + product->dots_offset;
  int64_t depth = span_length(block->depth), stride = round_up(depth, LINE_FLOATS);
  if (!product->unfolds && task->right.row_stride == 1) {
    Operand source = operand_at(task->right, block->depth.begin, block->dot_columns.begin);
    if (!format_is_half(source.format)) return operand_matrix(source);
    source = (Operand){source.data, source.column_stride, 1, source.format};
    micro->widen(dots, stride, source, product->tail_columns, depth);
    return (Matrix){dots, 1, stride};
  }
  int64_t width = round_up(product->tail_columns, micro->lanes);
  pack_columns(task, block->depth, block->dot_columns, panel, width);
  micro->pack(dots, stride, (Matrix){panel, 1, width}, product->tail_columns, depth);
  return (Matrix){dots, 1, stride};
}

static void pack_panel(const Task *task, const RightBlock *block, Panel *panel, float *target) {
  const Product *product = task->product;
  int64_t first = block->columns.begin + panel->column, width = panel->row_stride;
  Matrix source = operand_matrix(operand_at(task->right, block->depth.begin, first));
  if (panel->is_paired) {
    product->base.micro->pack_pairs(target, source, span_length(block->depth), panel->columns);
  } else if (product->right_has_rows && panel->columns == width) {
    panel->data = source.data;
    panel->row_stride = source.row_stride;
    panel->copy = product->reads_right_in_place ? NULL : target;
  } else {
    pack_columns(task, block->depth, (Span){first, first + panel->columns}, target, width);
  }
}

/* A frozen operand lies a block of the depth after another, and in each a panel after another. So
 * any run of panels is contiguous, wherever the workers' shares meet. */
static int64_t packed_offset(const Product *product, Span depth, int64_t column) {
  return depth.begin * (product->base.packed_floats / product->depth) + column * span_length(depth);
}

static void pack_panels(const Task *task, RightBlock *block) {
  const Product *product = task->product;
  float *target = product->right_is_packed
                      ? task->packed + packed_offset(product, block->depth, block->columns.begin)
                      : task->panels;
  for (Panel *panel = block->panels; panel < block->panels + block->panel_count; panel++) {
    int64_t width = (int64_t)panel->vectors * product->base.micro->lanes;
    panel->data = target;
    panel->row_stride = width;
    if (!product->right_is_packed || !task->assignment) pack_panel(task, block, panel, target);
    target += span_length(block->depth) * width >> panel->is_paired;
  }
}

/* ---- Multiplying ---- */

/* The steps that the tiles of one row take through a block. */
static int64_t count_steps(const RightBlock *block) {
  if (block->panel_count == 0) return 0;
  int64_t depth = span_length(block->depth);
  return depth * block->panel_count -
         (block->panels[block->panel_count - 1].is_paired ? depth / 2 : 0);
}

static Task take_task(const Product *product, Span *tasks);
static Span first_columns(const Task *task);

static Operand operand_of(const Product *product, const void *data, Placement placement) {
  return placed_operand(data, placement, product->format);
}

/* Some of the equal parts of what this worker will read first in the next plan. */
static Prefetch prefetch_next_plan(const Task *task, Span parts, int64_t steps, int requests) {
  const DenseCall *call = task->assignment->call;
  const Worker *worker = task->assignment->worker;
  const Product *next = (const Product *)call->next_plan;
  if (!next || !task->is_last || worker->index >= next->base.workers) return (Prefetch){0};
  Span tasks =
      balance_share(worker, (int)smaller(worker->count, next->base.workers), next->base.tasks);
  if (span_length(tasks) == 0) return (Prefetch){0};
  Task first = take_task(next, &tasks);
  if (first.item > 0) return (Prefetch){0};
  Operand operand = operand_of(next, call->next_data, next->placements[next->base.streamed_slot]);
  Span rows = {0, next->block_depth}, columns = rows;
  if (next->prefetches_left) {
    int64_t height = (int64_t)PREFETCH_TILES * next->base.micro->tile_rows;
    rows = (Span){first.rows.begin, smaller(first.rows.begin + height, first.rows.end)};
  } else {
    columns = first_columns(&first);
  }
  if (next->prefetches_right && next->right_is_packed) {
    const float *block = (const float *)call->next_data + packed_offset(next, rows, columns.begin);
    operand = matrix_operand((Matrix){block, span_length(columns), 1});
    columns = (Span){0, span_length(columns)};
  }
  rows = span_parts(rows, parts.begin, parts.end, PREFETCH_TILES);
  return prefetch_block(operand_at(operand, rows.begin, columns.begin), span_length(rows),
                        span_length(columns), steps, requests);
}

/* So many rows from `row` on. Past the task's end, they are those at the top of the next block. */
static Prefetch prefetch_left(const Task *task, const RightBlock *block, int64_t row, int64_t rows,
                              int64_t steps, int requests) {
  Span depth = block->depth;
  if (row >= task->rows.end) {
    int64_t part = (row - task->rows.end) / rows;
    if (span_length(block->next_depth) == 0)
      return prefetch_next_plan(task, (Span){part, part + 1}, steps, requests);
    row = task->rows.begin + part * rows;
    depth = block->next_depth;
  }
  return prefetch_block(operand_at(task->left, row, depth.begin),
                        smaller(rows, task->rows.end - row), span_length(depth), steps, requests);
}

/* What the tile at `row` requests. That is mostly the same but for its address, and working it out
 * takes as long as a shallow tile. */
static Prefetch prefetch_tile(const Task *task, RightBlock *block, int64_t row) {
  int64_t height = task->product->base.micro->tile_rows, wanted = row + PREFETCH_TILES * height;
  if (wanted + height > task->rows.end)
    return prefetch_left(task, block, wanted, height, count_steps(block), 1);
  if (row == task->rows.begin)
    block->usual_prefetch = prefetch_left(task, block, wanted, height, count_steps(block), 1);
  Prefetch prefetch = block->usual_prefetch;
  prefetch.next_run = operand_at(task->left, wanted, block->depth.begin).data;
  return prefetch;
}

/* Gives the job the rows of one tile of halves as floats, under their own numbers. */
static void widen_left(const Task *task, Operand strip, Span rows, Multiplication *job) {
  float *widened = task->assignment->scratch + task->product->left_offset;
  int64_t stride = round_up(job->depth, LINE_FLOATS);
  task->product->base.micro->widen(widened, stride, operand_at(strip, rows.begin, 0),
                                   span_length(rows), job->depth);
  job->left = (Matrix){widened - rows.begin * stride, stride, 1};
}

/* Gives the job a copy of the strip whose steps lie together, and asks for the next strip. */
static void copy_left(const Task *task, const RightBlock *block, Span rows, Multiplication *job) {
  float *copy = task->assignment->scratch + task->product->left_offset;
  task->product->base.micro->pack(copy, BUFFER_ROWS, matrix_transposed(job->left), job->depth,
                                  span_length(rows));
  job->left = (Matrix){copy, 1, BUFFER_ROWS};
  bool is_last = rows.end == task->rows.end;
  int64_t row = is_last ? task->rows.begin : rows.end;
  Span depth = is_last ? block->next_depth : block->depth;
  errands_add(job->errands, operand_at(task->left, row, depth.begin),
              smaller(BUFFER_ROWS, task->rows.end - row), span_length(depth), false);
}

static void multiply_strip(const Task *task, RightBlock *block, const Destination *result,
                           Span rows, Prefetch *prefetch) {
  const Product *product = task->product;
  const MicroKernels *micro = product->base.micro;
  float *buffer = task->assignment->scratch + product->buffer_offset;
  int64_t width = round_up(span_length(block->columns), micro->lanes);
  Destination strip = *result;
  destination_move(&strip, rows.begin, block->columns.begin);
  Operand left = operand_at(task->left, rows.begin, block->depth.begin);
  Multiplication job = {.left = operand_matrix(left),
                        .depth = span_length(block->depth),
                        .destination =
                            product->is_direct ? strip : destination_plain(buffer, width),
                        .prefetch = *prefetch,
                        .requests_addend = product->requests_addend,
                        .has_twins = left.format == FORMAT_TWINS};
  Errands errands;
  errands.count = 0;
  job.errands = &errands;
  if (product->copies_left) copy_left(task, block, rows, &job);
  if (product->requests_addend && !product->is_direct) {
    int64_t height = span_length(rows), columns = span_length(block->columns);
    errands_add_result(&errands, &strip, height, columns);
    errands_add(&errands, matrix_operand(strip.terms[TERM_RESIDUAL]), height, columns, false);
  }

  for (int64_t row = 0; row < span_length(rows); row += micro->tile_rows) {
    if (product->prefetches_left) job.prefetch = prefetch_tile(task, block, rows.begin + row);
    Span tile = {row, smaller(row + micro->tile_rows, span_length(rows))};
    if (format_is_half(left.format)) widen_left(task, left, tile, &job);
    multiply_panels(micro, &job, tile, block->panels, block->panel_count);
  }
  *prefetch = job.prefetch;
  if (product->is_direct) return;
  destination_store(micro, &strip, (Matrix){buffer, width, 1}, span_length(rows),
                    span_length(block->columns));
}

static void multiply_strip_dots(const Task *task, const RightBlock *block,
                                const Destination *result, Span rows) {
  const Product *product = task->product;
  const MicroKernels *micro = product->base.micro;
  Dots job = {.left = operand_at(task->left, rows.begin, block->depth.begin),
              .right = block->dots,
              .depth = span_length(block->depth),
              .sums = task->assignment->scratch + product->buffer_offset,
              .sums_stride = BUFFER_ROWS};
  if (product->prefetches_left && block->panel_count == 0) {
    int64_t steps = job.depth / micro->lanes * divide_up(product->tail_columns, micro->dot_columns);
    job.prefetch = prefetch_left(task, block, rows.begin + (int64_t)2 * PREFETCH_TILES * DOT_ROWS,
                                 BUFFER_ROWS, steps * (BUFFER_ROWS / DOT_ROWS), DOT_ROWS);
  }
  multiply_dots(micro, &job, span_length(rows), product->tail_columns);
  Destination strip = *result;
  destination_move(&strip, rows.begin, block->dot_columns.begin);
  destination_store(micro, &strip, (Matrix){job.sums, 1, BUFFER_ROWS}, span_length(rows),
                    product->tail_columns);
}

static Prefetch prefetch_right(const Task *task, const RightBlock *block) {
  if (!task->product->prefetches_right) return (Prefetch){0};
  const MicroKernels *micro = task->product->base.micro;
  int64_t rows = span_length(task->rows),
          steps = divide_up(rows, micro->tile_rows) * count_steps(block);
  int requests = tile_requests((int)smaller(rows, micro->tile_rows), micro->tile_vectors);
  if (span_length(block->next_depth) == 0)
    return prefetch_next_plan(task, (Span){0, PREFETCH_TILES}, steps, requests);
  Operand next;
  if (task->product->right_is_packed) {
    int64_t offset = packed_offset(task->product, block->next_depth, block->next_columns.begin);
    next = matrix_operand((Matrix){task->packed + offset, span_length(block->next_columns), 1});
  } else {
    next = operand_at(task->right, block->next_depth.begin, block->next_columns.begin);
  }
  return prefetch_block(next, span_length(block->next_depth), span_length(block->next_columns),
                        steps, requests);
}

static void multiply_block(const Task *task, RightBlock *block) {
  bool has_dots = span_length(block->dot_columns) > 0;
  if (has_dots) block->dots = pack_dots(task, block);
  pack_panels(task, block);

  bool completes = block->depth.end == task->product->depth;
  Destination result = task->result;
  result.accumulates = block->depth.begin > 0;
  if (!completes) {
    result.clamps = false;
    for (int i = 0; i < TERM_COUNT; i++) result.terms[i].data = NULL;
  }
  Prefetch prefetch = prefetch_right(task, block);
  Span columns = {block->columns.begin, has_dots ? block->dot_columns.end : block->columns.end};
  int64_t reported = task->rows.begin;
  for (int64_t row = task->rows.begin; row < task->rows.end; row += BUFFER_ROWS) {
    Span rows = {row, smaller(row + BUFFER_ROWS, task->rows.end)};
    if (block->panel_count) multiply_strip(task, block, &result, rows, &prefetch);
    if (has_dots) multiply_strip_dots(task, block, &result, rows);
    bool is_enough = (rows.end - reported) * span_length(columns) >= EPILOGUE_FLOATS;
    if (completes && task->assignment->call->epilogue &&
        (is_enough || rows.end == task->rows.end)) {
      product_report(task->product, task->assignment, task->item, (Span){reported, rows.end},
                     columns);
      reported = rows.end;
    }
  }
}

/* ---- Cutting into blocks ---- */

/* Counted from the end, so that the last panels, which the tail joins, are never the wider ones. */
static Span panel_columns(const Product *product, Span chosen) {
  int64_t panels = product->panels, vectors = product->vectors;
  if (panels == 0) return (Span){0};
  Span reversed =
      span_parts((Span){0, vectors}, panels - chosen.end, panels - chosen.begin, panels);
  return span_scaled((Span){vectors - reversed.end, vectors - reversed.begin},
                     product->base.micro->lanes, product->columns - product->tail_columns);
}

static void cut_panels(const Task *task, Span chosen, RightBlock *block) {
  block->columns = panel_columns(task->product, chosen);
  block->panel_count = (int)span_length(chosen);
  for (int i = 0; i < block->panel_count; i++) {
    Span columns = panel_columns(task->product, (Span){chosen.begin + i, chosen.begin + i + 1});
    block->panels[i] = (Panel){
        .column = columns.begin - block->columns.begin,
        .columns = (int)span_length(columns),
        .vectors = (int)divide_up(span_length(columns), task->product->base.micro->lanes),
    };
  }
}

static void add_tail(const Product *product, RightBlock *block) {
  Span tail = {product->columns - product->tail_columns, product->columns};
  if (!product->tail_is_paired) {
    block->dot_columns = tail;
    return;
  }
  block->panels[block->panel_count++] = (Panel){
      .column = tail.begin - block->columns.begin,
      .columns = (int)product->tail_columns,
      .vectors = (int)divide_up(2 * product->tail_columns, product->base.micro->lanes),
      .is_paired = true,
  };
  block->columns.end = tail.end;
}

static Span depth_from(const Product *product, int64_t begin) {
  return (Span){begin, smaller(begin + product->block_depth, product->depth)};
}

static int64_t count_blocks(const Task *task) {
  int64_t panels = span_length(task->own_panels), most = task->product->block_panels;
  return panels > most ? divide_up(panels, most) : 1;
}

static Span first_columns(const Task *task) {
  return panel_columns(task->product, span_part(task->own_panels, 0, count_blocks(task)));
}

static void visit_blocks(const Task *task, void (*visit)(const Task *task, RightBlock *block)) {
  const Product *product = task->product;
  Span all = task->own_panels;
  int64_t blocks = count_blocks(task);
  for (int64_t index = 0; index < blocks; index++) {
    bool is_last = index == blocks - 1;
    RightBlock block;
    cut_panels(task, span_part(all, index, blocks), &block);
    block.dot_columns = (Span){0};
    if (is_last && task->has_tail) add_tail(product, &block);
    block.depth = depth_from(product, 0);
    while (block.depth.end < product->depth) {
      block.next_depth = depth_from(product, block.depth.end);
      block.next_columns = block.columns;
      visit(task, &block);
      block.depth = block.next_depth;
    }
    block.next_depth = is_last ? (Span){0} : depth_from(product, 0);
    block.next_columns =
        is_last ? (Span){0} : panel_columns(product, span_part(all, index + 1, blocks));
    visit(task, &block);
  }
}

void product_place_item(const Product *product, int64_t item, Placement *placements) {
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) placements[slot] = product->placements[slot];
  for (int i = product->batch_rank - 1; i >= 0; i--) {
    const BatchDimension *dimension = &product->batch[i];
    for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
      placements[slot].offset += item % dimension->size * dimension->strides[slot];
    }
    item /= dimension->size;
  }
}

static void locate_operands(Task *task) {
  const Product *product = task->product;
  const Placement *placements = product->placements;
  Placement moved[DENSE_SLOT_COUNT];
  if (task->item > 0) {
    product_place_item(product, task->item, moved);
    placements = moved;
  }
  const DenseCall *call = task->assignment->call;
  task->left = operand_of(product, call->data[product->left], placements[product->left]);
  task->right = operand_of(product, call->data[product->right], placements[product->right]);
  task->packed = call->packed;
  task->result = plan_destination(&product->base, call, placements);
}

Span product_rows(const Product *product, int64_t first_chunk, int64_t last_chunk) {
  Span units = {0, divide_up(product->rows, LINE_FLOATS)};
  return span_scaled(span_parts(units, first_chunk, last_chunk, product->row_chunks), LINE_FLOATS,
                     product->rows);
}

/* Removes the first tasks, as many as form one rectangle, and returns them as one. */
static Task take_task(const Product *product, Span *tasks) {
  int64_t down = product->row_chunks, across = product->column_chunks;
  int64_t column = tasks->begin / down % across, row = tasks->begin % down;
  int64_t width = down == 1 ? smaller(span_length(*tasks), across - column) : 1;
  int64_t height = smaller(span_length(*tasks), down - row);
  Task task = {
      .product = product,
      .item = tasks->begin / across / down,
      .rows = product_rows(product, row, row + height),
      .own_panels = span_parts((Span){0, product->panels}, column, column + width, across),
      .has_tail = column + width == across,
  };
  tasks->begin += height * width;
  return task;
}

void product_run(const DensePlan *plan, const Assignment *assignment) {
  for (Span tasks = assignment->tasks; span_length(tasks) > 0;) {
    Task task = take_task((const Product *)plan, &tasks);
    task.assignment = assignment;
    task.panels = assignment->scratch + task.product->panels_offset;
    task.is_last = span_length(tasks) == 0;
    locate_operands(&task);
    visit_blocks(&task, multiply_block);
  }
}

void product_pack(const DensePlan *plan, const DenseCall *call) {
  const Product *product = (const Product *)plan;
  Task task = {.product = product, .own_panels = {0, product->panels}, .has_tail = true};
  task.right = operand_of(product, call->data[product->right], product->placements[product->right]);
  task.packed = call->packed;
  visit_blocks(&task, pack_panels);
}
