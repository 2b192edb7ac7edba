/* Chooses how a product is computed, by a rough count of cycles. Whatever decides the order of an
 * element's additions (the roles of the operands, the tail and the depth of a block) must
 * not depend on the number of workers. The shape of the tiles and the tasks do. */
#include "kernels/dense/product.h"

/* Cycles to handle one vector, where a multiply-add takes a half. */
static const double COPY_CYCLES = 2, TRANSPOSE_CYCLES = 6, ELEMENTWISE_CYCLES = 20;
static const double STREAM_CYCLES = 4, HIDDEN_CYCLES = 1, DOT_CYCLES = 0.75, REDUCE_CYCLES = 3;

/* A longer sum loses accuracy and gains no speed. */
enum { MAX_BLOCK_DEPTH = 2048 };

/* With so few rows, fetching the right operand is a large part of the work. With so many columns,
 * fetching the left one is not. */
enum { FEW_ROWS = 64, HIDING_COLUMNS = 64 };

void product_add_batch(Product *product, const BatchDimension *dimension) {
  if (dimension->size > 1) product->batch[product->batch_rank++] = *dimension;
}

int64_t product_count(const Product *product) {
  int64_t count = 1;
  for (int i = 0; i < product->batch_rank; i++) count *= product->batch[i].size;
  return count;
}

static void transpose(Product *product) {
  DenseSlot left = product->left;
  product->left = product->right;
  product->right = left;
  int64_t rows = product->rows;
  product->rows = product->columns;
  product->columns = rows;
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    product->placements[slot] = placement_transposed(product->placements[slot]);
  }
  product->is_transposed = !product->is_transposed;
}

/* Products that share their right operand are one taller product, if the strides agree. */
static bool merge_batch_into_rows(Product *product) {
  const BatchDimension *last = &product->batch[product->batch_rank - 1];
  if (last->strides[product->right] != 0) return false;
  for (int slot = 0; slot < DENSE_SLOT_COUNT && product->rows > 1; slot++) {
    if (!product->base.has_slot[slot] || slot == (int)product->right) continue;
    if (last->strides[slot] != product->placements[slot].row_stride * product->rows) return false;
  }
  for (int slot = 0; slot < DENSE_SLOT_COUNT && product->rows == 1; slot++) {
    if (slot != (int)product->right) product->placements[slot].row_stride = last->strides[slot];
  }
  product->rows *= last->size;
  product->batch_rank--;
  return true;
}

/* Only one of the two sides is merged, so that a tile can tell which. */
static void merge_batch(Product *product) {
  int rank = product->batch_rank;
  for (int side = 0; side < 2 && product->batch_rank == rank; side++) {
    while (product->batch_rank > 0 && merge_batch_into_rows(product)) continue;
    transpose(product);
  }
}

static double pack_cycles(const Product *product) {
  Placement right = product->placements[product->right];
  /* Its panels come from memory in bursts, which few rows cannot hide. */
  if (product->right_is_packed) return product->rows < FEW_ROWS ? TRANSPOSE_CYCLES : 0;
  if (product->unfolds) return TRANSPOSE_CYCLES;
  if (right.column_stride == 1) return COPY_CYCLES;
  return right.row_stride == 1 ? TRANSPOSE_CYCLES : ELEMENTWISE_CYCLES;
}

static bool has_contiguous_columns(const Product *product) {
  return !product->unfolds && product->placements[product->right].row_stride == 1;
}

/* How many more vectors a step could have taken while its narrow tiles wait for their loads. */
static double idle_vectors(const MicroKernels *micro, int64_t vectors) {
  if (micro->lanes == LINE_FLOATS && vectors <= 2) return 1 / (double)vectors;
  return vectors == 1 || (micro->tile_vectors == 2 && vectors % 2) ? 0.5 : 0;
}

static double multiply_cycles(const Product *product, double rows, double steps, int64_t vectors) {
  double multiplying = steps * ((double)vectors + idle_vectors(product->base.micro, vectors)) / 2;
  double storing = product->is_direct ? 1 : TRANSPOSE_CYCLES + COPY_CYCLES;
  return rows * (multiplying + (double)vectors * storing);
}

/* The left operand is read again for each block of columns, of which there is one until
 * `choose_blocks` has run. Weights arrive behind the work on enough columns, whoever else reads
 * them, whereas the first operand would have to come from another core. */
static double left_cycles(const Product *product, double rows, int64_t vectors) {
  const MicroKernels *micro = product->base.micro;
  int64_t block_vectors = product->block_panels * micro->tile_vectors;
  int64_t passes = block_vectors ? divide_up(vectors, block_vectors) : 1;
  bool is_hidden = product->prefetches_left && product->left == DENSE_SECOND &&
                   vectors * micro->lanes >= HIDING_COLUMNS;
  double cycles = is_hidden ? HIDDEN_CYCLES : STREAM_CYCLES;
  if (product->placements[product->left].column_stride != 1) cycles = ELEMENTWISE_CYCLES;
  return rows * (double)(passes * product->depth) / micro->lanes * cycles;
}

static double tile_cycles(const Product *product, double rows, int64_t vectors) {
  if (vectors == 0) return 0;
  double depth = (double)product->depth;
  return multiply_cycles(product, rows, depth, vectors) + left_cycles(product, rows, vectors) +
         (double)vectors * depth * (pack_cycles(product) + STREAM_CYCLES);
}

static double tail_cycles(const Product *product, double rows) {
  if (product->tail_columns == 0) return 0;
  int lanes = product->base.micro->lanes;
  double columns = (double)product->tail_columns, depth = (double)product->depth;
  double steps = (double)divide_up(product->depth, lanes);
  double reading = rows * steps * (product->vectors ? 1 : STREAM_CYCLES);
  if (product->tail_is_paired) {
    int64_t vectors = divide_up(2 * product->tail_columns, lanes);
    return multiply_cycles(product, rows, depth / 2, vectors) + reading +
           (double)vectors * depth / 2 * (TRANSPOSE_CYCLES + STREAM_CYCLES);
  }
  double packing =
      has_contiguous_columns(product) ? 0 : depth * (pack_cycles(product) + TRANSPOSE_CYCLES);
  return rows * columns * (steps * DOT_CYCLES + REDUCE_CYCLES) + reading + packing;
}

static double total_cycles(const Product *product) {
  double rows = (double)product->rows;
  return tile_cycles(product, rows, product->vectors) + tail_cycles(product, rows);
}

typedef struct Tail {
  int64_t columns;
  bool is_paired;
} Tail;

static void set_tail(Product *product, Tail tail) {
  product->tail_columns = tail.columns;
  product->tail_is_paired = tail.is_paired;
  product->vectors = divide_up(product->columns - tail.columns, product->base.micro->lanes);
}

/* A product that is one tile high has shallow blocks, so it must be higher than either tile. */
static bool may_be_broad(const Product *product) {
  return product->base.micro->broad && product->format != FORMAT_TWINS &&
         product->rows > MAX_TILE_ROWS;
}

static bool fits_paired_panel(const MicroKernels *micro, int64_t columns) {
  return 2 * columns <= (int64_t)micro->tile_vectors * micro->lanes;
}

static bool allows_tail(const Product *product, Tail tail) {
  const MicroKernels *micro = product->base.micro;
  if (tail.columns <= 0 || tail.columns > product->columns) return false;
  if (product->placements[product->left].column_stride != 1) return false;
  if (!tail.is_paired) return !product->right_is_packed;
  const MicroKernels *widest = may_be_broad(product) ? micro->broad : micro;
  return fits_paired_panel(widest, tail.columns) && product->depth % 2 == 0 &&
         has_contiguous_columns(product) && !format_is_half(product->format);
}

/* Returns the cycles of one product. */
static double choose_tail(Product *product) {
  int64_t lanes = product->base.micro->lanes, rest = product->columns % lanes;
  Tail candidates[] = {{rest, false},
                       {rest, true},
                       {rest + lanes, true},
                       {rest ? 0 : 2 * lanes, true}},
       chosen = {0};
  product->is_direct = plan_is_direct(&product->base, product->placements);
  set_tail(product, chosen);
  double best = total_cycles(product);
  for (size_t i = 0; i < sizeof candidates / sizeof *candidates; i++) {
    if (!allows_tail(product, candidates[i])) continue;
    set_tail(product, candidates[i]);
    double cycles = total_cycles(product);
    if (cycles >= best) continue;
    best = cycles;
    chosen = candidates[i];
  }
  set_tail(product, chosen);
  return best;
}

/* Halves stay as they are, since a packed copy would be twice as much to read. */
static bool may_pack_right(const DenseProblem *problem, const Product *product) {
  for (int i = 0; i < product->batch_rank; i++) {
    if (product->batch[i].strides[product->right] != 0) return false;
  }
  return problem->is_frozen[product->right] && !product->unfolds &&
         !format_is_half(product->format) && product->depth > 0;
}

static void choose_roles(const DenseProblem *problem, Product *product) {
  product->right_is_packed = may_pack_right(problem, product);
  double cycles = choose_tail(product);
  if (product->unfolds) return;
  Product other = *product;
  transpose(&other);
  other.right_is_packed = may_pack_right(problem, &other);
  bool swaps = choose_tail(&other) < cycles;
  if (swaps != (bool)(problem->variant & VARIANT_OTHER_ROLES)) *product = other;
}

/* Each step of a transposed left operand lies in another line, often of the same few places in the
 * cache, and soon of another page. */
static bool is_worth_copying_left(const Product *product) {
  enum { NEAR_FLOATS = 64, SMALL_FLOATS = 128 << 10 };
  Placement left = product->placements[product->left];
  return product->format == FORMAT_FLOAT32 && left.row_stride == 1 &&
         left.column_stride >= NEAR_FLOATS && product->rows >= LINE_FLOATS &&
         product->columns >= NEAR_FLOATS && left.column_stride * product->depth > SMALL_FLOATS;
}

static void choose_blocks(const DenseProblem *problem, Product *product) {
  enum { SHALLOW = 16, BRIEF_DEPTH = 96, STREAMED_DEPTH = 256, LEAST_DEPTH = 384 };
  enum { SMALL_FLOATS = 16 << 10 };
  const MicroKernels *micro = product->base.micro;
  Placement right = product->placements[product->right];
  int64_t depth = product->depth, panel = (int64_t)micro->tile_vectors * micro->lanes;
  int64_t width = larger(product->vectors * micro->lanes + product->tail_columns, 1);
  bool has_rows = !product->unfolds && right.column_stride == 1 && right.row_stride > 0 &&
                  !product->right_is_packed;
  bool streams_right = product->columns > product->rows && !product->unfolds;
  bool is_small = depth * product->columns <= SMALL_FLOATS / 4;
  bool is_low = product->rows <= micro->tile_rows;
  product->right_has_rows = has_rows && product->format == FORMAT_FLOAT32;
  product->reads_right_in_place = product->right_has_rows && (is_low || is_small);
  product->prefetches_right = streams_right && depth * product->columns > SMALL_FLOATS;
  product->copies_left = is_worth_copying_left(product);
  product->prefetches_left = !product->prefetches_right && !product->copies_left &&
                             depth * product->rows > 2 * SMALL_FLOATS;

  product->requests_addend = product->rows * product->columns > SMALL_FLOATS;

  if (product->prefetches_left) product->base.streamed_slot = (int)product->left;
  if (product->prefetches_right) product->base.streamed_slot = (int)product->right;

  /* The packed block shares the cache with whatever streams through it. */
  int64_t budget =
      variant_block(problem, plan_cache_floats()) * (product->prefetches_right ? 20 : 40) / 100;
  /* A result that is transposed on its way out pays that for each block of the depth. */
  int64_t limit = larger(budget / width, product->is_direct ? LEAST_DEPTH : 2 * LEAST_DEPTH);
  if (product->prefetches_right && has_rows) {
    /* A block of fewer and longer rows is fetched sooner, but its sums are added more often. */
    int64_t least = product->rows <= FEW_ROWS ? BRIEF_DEPTH : STREAMED_DEPTH;
    limit = is_low ? SHALLOW : larger(budget / width, least);
  }
  bool whole_channels = product->unfolds && !product->unfolding.taps_first;
  int64_t unit = whole_channels ? larger(product->unfolding.image.taps, 1) : LINE_FLOATS;
  product->block_depth = even_block(depth, smaller(limit, MAX_BLOCK_DEPTH), unit);
  int64_t panels = divide_up(budget, product->block_depth * panel);
  panels = smaller(panels, divide_up(product->vectors, micro->tile_vectors));

  product->block_panels = larger(smaller(panels, MAX_BLOCK_PANELS), 1);
}

static void choose_tasks(Product *product) {
  int64_t products = product_count(product);
  plan_limit_workers(&product->base, total_cycles(product) * (double)products);
  int64_t workers = product->base.workers, row_units = divide_up(product->rows, LINE_FLOATS);
  double best = 0;
  for (int64_t down = 1; down <= smaller(workers, row_units); down++) {
    for (int64_t across = 1; across <= smaller(workers / down, larger(product->vectors, 1));
         across++) {
      double rows = (double)smaller(divide_up(row_units, down) * LINE_FLOATS, product->rows);
      /* The chunk with the tail has the fewest vectors. */
      int64_t most = divide_up(product->vectors, across), fewest = product->vectors / across;
      double widest = tile_cycles(product, rows, most);
      double last = tile_cycles(product, rows, fewest) + tail_cycles(product, rows);
      double cycles =
          (widest > last ? widest : last) * (double)divide_up(products * down * across, workers);
      if (product->row_chunks && cycles >= best) continue;
      best = cycles;
      product->row_chunks = down;
      product->column_chunks = across;
    }
  }
  product->base.workers =
      (int)smaller(workers, products * product->row_chunks * product->column_chunks);
}

/* A worker joins neighbouring tasks again, so fine ones cost nothing and let its share follow its
 * speed. Few panels are rather made a multiple of the chunks, which keeps those even. A worker that
 * takes some rows of its neighbour's chunk packs that too, so they are not just a few. */
static void refine_tasks(Product *product) {
  enum { PARTS_OF_A_CHUNK = 16 };
  int64_t products = product_count(product), across = product->column_chunks;
  int64_t enough = (int64_t)BALANCED_TASKS_PER_WORKER * product->base.workers;
  int64_t row_units = divide_up(product->rows, LINE_FLOATS);
  product->panels = divide_up(product->vectors, product->base.micro->tile_vectors);
  if (across > 1 && product->row_chunks == 1 && products * product->panels >= 2 * enough) {
    product->column_chunks = product->panels;
  } else if (across > 1) {
    product->panels = smaller(round_up(product->panels, across), product->vectors);
    if (product->row_chunks == 1 && row_units >= PARTS_OF_A_CHUNK)
      product->row_chunks = PARTS_OF_A_CHUNK;
  } else if (product->row_chunks > 1 && products * row_units >= enough) {
    product->row_chunks = row_units;
  }
  product->base.tasks = products * product->row_chunks * product->column_chunks;
}

static void choose_cuts(const DenseProblem *problem, Product *product) {
  choose_blocks(problem, product);
  choose_tasks(product);
  refine_tasks(product);
}

/* Of one step through a product that has been cut, but for a tail of dots. */
static double panel_cycles(const Product *product) {
  const MicroKernels *micro = product->base.micro;
  int64_t paired = product->tail_is_paired ? divide_up(2 * product->tail_columns, micro->lanes) : 0;
  return step_cycles(micro, product->rows, product->vectors, product->panels) +
         step_cycles(micro, product->rows, paired, paired > 0) / 2;
}

static void choose_tiles(const DenseProblem *problem, Product *product) {
  const MicroKernels *micro = product->base.micro;
  if (product->tail_is_paired && !fits_paired_panel(micro, product->tail_columns))
    product->base.micro = micro->broad;
  Product broad = *product;
  choose_cuts(problem, product);
  if (!may_be_broad(product)) return;
  broad.base.micro = micro->broad;
  choose_cuts(problem, &broad);
  if (repays_broad_tiles(panel_cycles(&broad), panel_cycles(product))) *product = broad;
}

static void reserve_scratch(Product *product) {
  DensePlan *plan = &product->base;
  int64_t panels = product->block_panels + (product->tail_is_paired && product->vectors > 0);
  int64_t width = panels * plan->micro->tile_vectors * plan->micro->lanes;
  int64_t dots = product->tail_is_paired ? 0 : product->tail_columns;
  product->panels_offset =
      plan_reserve(plan, product->right_is_packed ? 0 : product->block_depth * width);
  product->buffer_offset =
      plan_reserve(plan, BUFFER_ROWS * larger(product->is_direct ? 0 : width, dots));
  product->dots_offset = plan_reserve(plan, dots * round_up(product->block_depth, LINE_FLOATS));
  int64_t left_rows = format_is_half(product->format) ? plan->micro->tile_rows : 0;
  if (product->copies_left) left_rows = BUFFER_ROWS;
  product->left_offset =
      plan_reserve(plan, left_rows * round_up(product->block_depth, LINE_FLOATS));
}

static void reserve_packed(Product *product) {
  DensePlan *plan = &product->base;
  int64_t lanes = plan->micro->lanes, tail = round_up(2 * product->tail_columns, lanes) / 2;
  plan->packed_floats = product->depth * (product->vectors * lanes + tail);
  plan->packed_slot = product->right;
  plan->pack = product_pack;
}

static bool is_matrix_times_vector(const Product *product) {
  if (product->columns != 1 || product->tail_columns != 1 || product->tail_is_paired) return false;
  if (product->format != FORMAT_FLOAT32) return false;
  if (product->batch_rank > 0 || product->prefetches_left || !has_contiguous_columns(product))
    return false;
  Product transposed = *product;
  transpose(&transposed);
  return plan_is_direct(&product->base, transposed.placements);
}

static bool is_small_batch(const Product *product) {
  enum { MOST_MULTIPLICATIONS = 4096 };
  const MicroKernels *micro = product->base.micro;
  return product->batch_rank > 0 && product->format == FORMAT_FLOAT32 && !product->unfolds &&
         product->columns <= (int64_t)micro->tile_vectors * micro->lanes &&
         product->rows * product->depth <=
             MOST_MULTIPLICATIONS / round_up(product->columns, micro->lanes) &&
         plan_is_direct(&product->base, product->placements);
}

static Status plan_small_batch(const Planning *planning, Product *product) {
  enum { CYCLES_PER_PRODUCT = 100 };
  DensePlan *plan = &product->base;
  set_tail(product, (Tail){0});
  plan->tasks = product_count(product);
  plan->run = product_run_small;
  plan_limit_workers(plan, (double)plan->tasks * (CYCLES_PER_PRODUCT + total_cycles(product)));
  product->panels_offset =
      plan_reserve(plan, product->depth * product->vectors * plan->micro->lanes);
  return plan_finish(planning, plan, sizeof *product);
}

Status product_plan(const Planning *planning, Product *product) {
  product->tile_rows = product->rows;
  product->tile_columns = product->columns;
  if (!product->unfolds && product->groups == 1) merge_batch(product);
  if (planning->problem->tensors[DENSE_RESULT].dtype == DTYPE_FLOAT64) {
    if (!product->unfolds && product->rows < product->columns && has_contiguous_columns(product))
      transpose(product);
    return wide_product_plan(planning, product);
  }
  if (is_small_batch(product)) return plan_small_batch(planning, product);
  choose_roles(planning->problem, product);
  choose_tiles(planning->problem, product);
  bool is_vector = is_matrix_times_vector(product);
  product->base.run = is_vector ? product_run_vector : product_run;
  if (!is_vector) reserve_scratch(product);
  if (product->right_is_packed) reserve_packed(product);
  return plan_finish(planning, &product->base, sizeof *product);
}

/* Whether an operand has its depth in adjacent elements, and every other stride is whole twins. */
static bool holds_twins(const DenseTensor *tensor, int depth) {
  for (int i = 0; i < tensor->rank; i++) {
    if (i != depth && tensor->sizes[i] > 1 && tensor->strides[i] % 2) return false;
  }
  return tensor->strides[depth] == 1 && tensor->sizes[depth] % 2 == 0;
}

static void count_in_twins(DenseTensor *tensor, int depth) {
  for (int i = 0; i < tensor->rank; i++) {
    *(i == depth ? &tensor->sizes[i] : &tensor->strides[i]) /= 2;
  }
}

static Format choose_format(const MicroKernels *micro, DenseTensor *first, DenseTensor *second) {
  if (first->dtype != DTYPE_BFLOAT16) return dtype_format(first->dtype);
  int last = first->rank - 1;
  if (!micro->takes_twins() || !holds_twins(first, last) || !holds_twins(second, last - 1))
    return FORMAT_BFLOAT16;
  count_in_twins(first, last);
  count_in_twins(second, last - 1);
  return FORMAT_TWINS;
}

Status matmul_plan(const Planning *planning) {
  DenseProblem problem = *planning->problem;
  DenseTensor *tensors = problem.tensors, *result = &tensors[DENSE_RESULT];
  Format format =
      choose_format(planning->base.micro, &tensors[DENSE_FIRST], &tensors[DENSE_SECOND]);
  int row = result->rank - 2, column = row + 1;
  Product product = {.base = planning->base,
                     .left = DENSE_FIRST,
                     .right = DENSE_SECOND,
                     .format = format,
                     .rows = result->sizes[row],
                     .columns = result->sizes[column],
                     .depth = tensors[DENSE_FIRST].sizes[column],
                     .groups = 1};
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const int64_t *strides = tensors[slot].strides;
    product.placements[slot] = (Placement){0, strides[row], strides[column]};
  }
  for (int i = 0; i < row; i++) {
    BatchDimension dimension = {.size = result->sizes[i]};
    for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
      dimension.strides[slot] = tensors[slot].strides[i];
    }
    product_add_batch(&product, &dimension);
  }
  return product_plan(planning, &product);
}
