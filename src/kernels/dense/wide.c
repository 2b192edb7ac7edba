/* Products of float64. A task is a block of one result, whose sums stay in scratch until they are
 * complete. The right operand is packed an element at a time, whatever its strides, and the rows of
 * a block are many enough to repay that. */
#include "kernels/dense/product.h"

#include <string.h>

enum { BLOCK_ROWS = 480, BLOCK_PANELS = 4, BLOCK_DEPTH = 256, MOST_DOT_COLUMNS = 2 };
enum { FLOATS_PER_DOUBLE = 2 };

typedef struct WideProduct {
  Product product;
  int64_t panel_width, block_rows, block_columns;
  bool uses_dots;
} WideProduct;

typedef struct Block {
  const WideProduct *plan;
  Placement placements[DENSE_SLOT_COUNT];
  const double *left, *right;
  double *result;
  Span rows, columns;
} Block;

static double *result_at(const Block *block, int64_t row, int64_t column) {
  Placement result = block->placements[DENSE_RESULT];
  return block->result + (row * result.row_stride + column * result.column_stride);
}

/* Splits a number into its places along the three axes, whose sizes are the windows' or results'.
 */
static void split_axes(const Image *image, int64_t number, bool is_tap, int64_t *places) {
  for (int i = AXIS_WIDTH; i >= 0; i--) {
    int64_t size = is_tap ? image->axes[i].window : image->axes[i].output_size;
    places[i] = number % size;
    number /= size;
  }
}

static void unfold_panel(const Block *block, Span depth, Span columns, double *target) {
  const Unfolding *unfolding = &block->plan->product.unfolding;
  const Image *image = &unfolding->image;
  int64_t pixels[MAX_PANEL_COLUMNS][AXIS_COUNT], taps[AXIS_COUNT];
  for (int64_t i = 0; i < span_length(columns); i++)
    split_axes(image, columns.begin + i, false, pixels[i]);
  for (int64_t row = depth.begin; row < depth.end; row++, target += block->plan->panel_width) {
    int64_t channel = unfolding->taps_first ? row % image->channels : row / image->taps;
    split_axes(image, unfolding->taps_first ? row / image->channels : row % image->taps, true,
               taps);
    for (int64_t i = 0; i < span_length(columns); i++) {
      int64_t offset = channel * image->channel_stride;
      bool is_inside = true;
      for (int axis = 0; axis < AXIS_COUNT; axis++) {
        int64_t position = axis_position(&image->axes[axis], pixels[i][axis], taps[axis]);
        is_inside &= axis_holds(&image->axes[axis], position);
        offset += position * image->axes[axis].input_stride;
      }
      target[i] = is_inside ? block->right[offset] : 0;
    }
  }
}

static void pack_panel(const Block *block, Span depth, Span columns, double *target) {
  const Product *product = &block->plan->product;
  int64_t width = block->plan->panel_width;
  if (span_length(columns) < width)
    memset(target, 0, (size_t)(span_length(depth) * width) * sizeof *target);
  if (product->unfolds) {
    unfold_panel(block, depth, columns, target);
    return;
  }
  Placement right = block->placements[product->right];
  for (int64_t row = depth.begin; row < depth.end; row++, target += width) {
    const double *source =
        block->right + (row * right.row_stride + columns.begin * right.column_stride);
    for (int64_t i = 0; i < span_length(columns); i++) target[i] = source[i * right.column_stride];
  }
}

static Span panel_columns(const Block *block, int64_t panel) {
  int64_t width = block->plan->panel_width, first = block->columns.begin + panel * width;
  return (Span){first, smaller(first + width, block->columns.end)};
}

/* The sums are [panel][row][column]. */
static void multiply_block(const Block *block, double *panels, double *sums) {
  const WideProduct *plan = block->plan;
  const MicroKernels *micro = plan->product.base.micro;
  Placement left = block->placements[plan->product.left];
  int64_t width = plan->panel_width, count = divide_up(span_length(block->columns), width);
  memset(sums, 0, (size_t)(count * plan->block_rows * width) * sizeof *sums);
  for (int64_t first = 0; first < plan->product.depth; first += BLOCK_DEPTH) {
    Span depth = {first, smaller(first + BLOCK_DEPTH, plan->product.depth)};
    int64_t panel_size = span_length(depth) * width;
    for (int64_t i = 0; i < count; i++)
      pack_panel(block, depth, panel_columns(block, i), panels + i * panel_size);
    for (int64_t row = block->rows.begin; row < block->rows.end; row += micro->tile_rows) {
      WideTile tile = {block->left + (row * left.row_stride + first * left.column_stride),
                       left.row_stride, left.column_stride,
                       .rows = smaller(block->rows.end - row, micro->tile_rows),
                       .depth = span_length(depth)};
      for (int64_t i = 0; i < count; i++) {
        tile.panel = panels + i * panel_size;
        tile.sums = sums + (i * plan->block_rows + row - block->rows.begin) * width;
        micro->multiply_wide(&tile);
      }
    }
  }
}

static void store_block(const Block *block, const double *sums) {
  int64_t width = block->plan->panel_width;
  for (int64_t panel = 0; panel * width < span_length(block->columns); panel++) {
    Span columns = panel_columns(block, panel);
    const double *source = sums + panel * block->plan->block_rows * width;
    for (int64_t row = block->rows.begin; row < block->rows.end; row++, source += width) {
      for (int64_t i = 0; i < span_length(columns); i++)
        *result_at(block, row, columns.begin + i) = source[i];
    }
  }
}

static void multiply_by_dots(const Block *block) {
  const Product *product = &block->plan->product;
  int64_t row_stride = block->placements[product->left].row_stride;
  int64_t column_stride = block->placements[product->right].column_stride;
  for (int64_t row = block->rows.begin; row < block->rows.end; row++) {
    for (int64_t column = block->columns.begin; column < block->columns.end; column++) {
      *result_at(block, row, column) = product->base.micro->dot_wide(
          block->left + row * row_stride, block->right + column * column_stride, product->depth);
    }
  }
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const WideProduct *plan = (const WideProduct *)base;
  const Product *product = &plan->product;
  void *const *data = assignment->call->data;
  double *panels = (double *)(void *)(assignment->scratch + product->panels_offset);
  double *sums = (double *)(void *)(assignment->scratch + product->buffer_offset);
  for (int64_t task = assignment->tasks.begin; task < assignment->tasks.end; task++) {
    int64_t across = task % product->column_chunks,
            down = task / product->column_chunks % product->row_chunks;
    int64_t item = task / product->column_chunks / product->row_chunks;
    Block block = {
        plan, .rows = span_scaled((Span){down, down + 1}, plan->block_rows, product->rows),
        .columns = span_scaled((Span){across, across + 1}, plan->block_columns, product->columns)};
    product_place_item(product, item, block.placements);
    block.left = (const double *)data[product->left] + block.placements[product->left].offset;
    block.right = (const double *)data[product->right] + block.placements[product->right].offset;
    block.result = (double *)data[DENSE_RESULT] + block.placements[DENSE_RESULT].offset;
    if (plan->uses_dots) {
      multiply_by_dots(&block);
    } else {
      multiply_block(&block, panels, sums);
      store_block(&block, sums);
    }
    if (assignment->call->epilogue)
      product_report(product, assignment, item, block.rows, block.columns);
  }
}

Status wide_product_plan(const Planning *planning, const Product *described) {
  WideProduct plan = {.product = *described};
  Product *product = &plan.product;
  DensePlan *base = &product->base;
  const MicroKernels *micro = base->micro;
  int64_t products = product_count(product);
  plan_limit_workers(base, (double)(products * product->rows) * (double)product->depth *
                               (double)divide_up(product->columns, micro->lanes));
  plan.uses_dots = product->columns <= MOST_DOT_COLUMNS && !product->unfolds &&
                   product->placements[product->left].column_stride == 1 &&
                   product->placements[product->right].row_stride == 1;
  plan.panel_width = micro->tile_vectors * micro->lanes / FLOATS_PER_DOUBLE;
  plan.block_columns =
      round_up(even_block(product->columns, BLOCK_PANELS * plan.panel_width, 1), plan.panel_width);
  product->column_chunks = divide_up(product->columns, plan.block_columns);
  int64_t others = products * product->column_chunks, down = divide_up(product->rows, BLOCK_ROWS);
  while (others < 4 * (int64_t)base->workers && others * down % base->workers) down++;
  plan.block_rows = round_up(divide_up(product->rows, down), micro->tile_rows);
  product->row_chunks = divide_up(product->rows, plan.block_rows);

  int64_t row_floats = plan.uses_dots ? 0 : plan.block_columns * FLOATS_PER_DOUBLE;
  product->panels_offset = plan_reserve(base, smaller(product->depth, BLOCK_DEPTH) * row_floats);
  product->buffer_offset = plan_reserve(base, plan.block_rows * row_floats);
  base->tasks = others * product->row_chunks;
  base->run = run;
  return plan_finish(planning, base, sizeof plan);
}
