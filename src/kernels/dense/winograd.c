/* 3x3 convolution by Winograd's F(4x4, 3x3): 36 products of transformed operands give 16 pixels,
 * with a quarter of the multiplications.
 *
 * A task is one panel of output channels in one band of an image, or in several small images. A
 * worker transforms a band's input once for all its tasks, and a task's weights a block at a time,
 * so nothing is kept between calls. The transforms would smear an infinity or a NaN over a whole
 * tile, so an element that comes out as either is computed again by the direct method. */
#include "kernels/dense/image.h"

#include <math.h>

enum { POINTS = WINOGRAD_SIDE * WINOGRAD_SIDE, PANEL_VECTORS = 2 };
enum { BLOCK_CHANNELS = 64, BAND_TILES = 56, LEAST_BAND_TILES = 8 };

/* Of the input. This leaves to the direct method the small filters on masks and counts, whose
 * results are expected to be exact. */
enum { LEAST_CHANNELS = 16 };

typedef struct Winograd {
  DensePlan base;
  Unfolding unfolding;
  ImagePlacements placed;
  Placement weight;
  int64_t outputs, panel_width, panels;
  Bands bands;
  int64_t images, joined_images; /* more than one are joined only if each is a single band */
  bool reads_in_place;
  int64_t block_channels;
  int64_t input_stride, weight_stride, product_stride; /* from point to point */
  int64_t inputs_offset, weights_offset, products_offset, staging_offset, repairs_offset;
} Winograd;

typedef struct Task {
  const Winograd *plan;
  float *scratch;
  const float *input;
  Span images;
  int64_t band, tiles; /* those of all the images */

  /* Of the image in view. */
  const float *image;
  Patch patch;
  int64_t down, across, first_tile;
  Matrix weight; /* [output channel, channel and tap] */
  Span outputs, next_outputs;
  Errands *errands;
} Task;

static void view_image(Task *task, int64_t image) {
  const Winograd *plan = task->plan;
  task->image = task->input + image * plan->placed.image_strides[DENSE_FIRST];
  task->patch = image_patch(&plan->unfolding.image, &plan->bands, task->band, task->image);
  task->down = divide_up(span_length(task->patch.outputs[AXIS_HEIGHT]), WINOGRAD_STEP);
  task->across = divide_up(span_length(task->patch.outputs[AXIS_WIDTH]), WINOGRAD_STEP);
  task->first_tile = (image - task->images.begin) * task->down * task->across;
  task->tiles = span_length(task->images) * task->down * task->across;
}

static Span channel_block(const Winograd *plan, int64_t first) {
  return (Span){first, smaller(first + plan->block_channels, plan->unfolding.image.channels)};
}

static float *input_points(const Task *task, Span channels) {
  const Winograd *plan = task->plan;
  int64_t block = channels.begin / plan->block_channels;
  return task->scratch + plan->inputs_offset + block * POINTS * plan->input_stride;
}

static Span span_from(Span span, int64_t origin) {
  return (Span){span.begin - origin, span.end - origin};
}

static void transform_inputs(const Task *task, Span channels) {
  const Winograd *plan = task->plan;
  const Image *image = &plan->unfolding.image;
  Patch patch = task->patch;
  patch.pixels += channels.begin * image->channel_stride;
  if (!plan->reads_in_place) {
    patch_copy(plan->base.micro, image, &patch, span_length(channels),
               task->scratch + plan->staging_offset);
  }
  WinogradTile tile = {.line_stride = patch.strides[AXIS_HEIGHT],
                       .pixel_stride = patch.strides[AXIS_WIDTH],
                       .points =
                           input_points(task, channels) + task->first_tile * plan->block_channels,
                       .point_stride = plan->input_stride,
                       .channels = span_length(channels)};
  int64_t top = axis_position(&image->axes[AXIS_HEIGHT], patch.outputs[AXIS_HEIGHT].begin, 0);
  int64_t left = axis_position(&image->axes[AXIS_WIDTH], patch.outputs[AXIS_WIDTH].begin, 0);
  for (int64_t y = top; y < top + task->down * WINOGRAD_STEP; y += WINOGRAD_STEP) {
    for (int64_t x = left; x < left + task->across * WINOGRAD_STEP; x += WINOGRAD_STEP) {
      tile.pixels = (float *)patch.pixels + (y * tile.line_stride + x * tile.pixel_stride);
      tile.ys = span_from(patch.inputs[AXIS_HEIGHT], y);
      tile.xs = span_from(patch.inputs[AXIS_WIDTH], x);
      plan->base.micro->winograd_input(&tile);
      tile.points += plan->block_channels;
    }
  }
}

static void transform_weights(const Task *task, Span channels, int64_t width) {
  const Winograd *plan = task->plan;
  float *taps = task->scratch + plan->staging_offset;
  for (int64_t first = channels.begin; first < channels.end; first += MAX_LANES) {
    int64_t count = smaller(channels.end - first, MAX_LANES);
    Matrix source = matrix_at(task->weight, task->outputs.begin, first * WINOGRAD_TAPS);
    plan->base.micro->pack(taps, width, matrix_transposed(source), count * WINOGRAD_TAPS,
                           span_length(task->outputs));
    float *points = task->scratch + plan->weights_offset + (first - channels.begin) * width;
    plan->base.micro->winograd_weights(points, plan->weight_stride, taps, count, width);
  }
}

static Prefetch prefetch_weights(const Task *task, Span channels) {
  const Winograd *plan = task->plan;
  bool is_last = channels.end == plan->unfolding.image.channels;
  Span outputs = is_last ? task->next_outputs : task->outputs;
  Span next = channel_block(plan, is_last ? 0 : channels.end);
  int64_t tiles = divide_up(task->tiles, plan->base.micro->tile_rows);
  return prefetch_block(
      operand_at(matrix_operand(task->weight), outputs.begin, next.begin * WINOGRAD_TAPS),
      span_length(outputs), span_length(next) * WINOGRAD_TAPS,
      POINTS * tiles * span_length(channels), 1);
}

static void multiply_points(const Task *task, Span channels, int64_t width) {
  const Winograd *plan = task->plan;
  Multiplication job = {
      .left = {input_points(task, channels), plan->block_channels, 1},
      .depth = span_length(channels),
      .destination = destination_plain(task->scratch + plan->products_offset, width),
      .prefetch = prefetch_weights(task, channels),
      .errands = task->errands,
  };
  job.destination.accumulates = channels.begin > 0;
  Panel panel = panel_of(plan->base.micro, task->scratch + plan->weights_offset, width, width);
  for (int point = 0; point < POINTS; point++) {
    multiply_panels(plan->base.micro, &job, (Span){0, task->tiles}, &panel, 1);
    job.left.data += plan->input_stride;
    job.destination.data += plan->product_stride;
    panel.data += plan->weight_stride;
  }
}

/* Leaves the band in the staging area as [pixel][width], and returns whether it is all finite. */
static bool transform_outputs(const Task *task, int64_t width) {
  const Winograd *plan = task->plan;
  int64_t lines = span_length(task->patch.outputs[AXIS_HEIGHT]);
  int64_t length = span_length(task->patch.outputs[AXIS_WIDTH]);
  WinogradTile tile = {.line_stride = length * width,
                       .pixel_stride = width,
                       .points = task->scratch + plan->products_offset + task->first_tile * width,
                       .point_stride = plan->product_stride,
                       .channels = width};
  bool is_finite = true;
  for (int64_t y = 0; y < lines; y += WINOGRAD_STEP) {
    for (int64_t x = 0; x < length; x += WINOGRAD_STEP) {
      tile.pixels = task->scratch + plan->staging_offset + (y * length + x) * width;
      tile.ys.end = lines - y;
      tile.xs.end = length - x;
      is_finite &= plan->base.micro->winograd_output(&tile);
      tile.points += width;
    }
  }
  return is_finite;
}

/* The direct method for one vector of pixels, whose sums it leaves as [output channel][lane]. */
static const float *convolve_directly(const Task *task, Span pixels) {
  const Winograd *plan = task->plan;
  const MicroKernels *micro = plan->base.micro;
  float *unfolded = task->scratch + plan->weights_offset;
  float *sums = task->scratch + plan->repairs_offset;
  Panel panel = panel_of(micro, unfolded, micro->lanes, micro->lanes);
  Multiplication job = {.destination = destination_plain(sums, micro->lanes)};
  for (Span block = channel_block(plan, 0); block.begin < block.end;
       block = channel_block(plan, block.end)) {
    Span rows = {block.begin * WINOGRAD_TAPS, block.end * WINOGRAD_TAPS};
    image_unfold(micro, &plan->unfolding, task->image, rows, pixels, unfolded, micro->lanes);
    job.left = matrix_at(task->weight, task->outputs.begin, rows.begin);
    job.depth = span_length(rows);
    multiply_panels(micro, &job, (Span){0, span_length(task->outputs)}, &panel, 1);
    job.destination.accumulates = true;
  }
  return sums;
}

static void repair(const Task *task, Span pixels, float *values, int64_t width) {
  int lanes = task->plan->base.micro->lanes;
  for (int64_t first = pixels.begin; first < pixels.end; first += lanes) {
    Span part = {first, smaller(first + lanes, pixels.end)};
    const float *sums = convolve_directly(task, part);
    for (int64_t lane = 0; lane < span_length(part); lane++, values += width) {
      for (int64_t channel = 0; channel < span_length(task->outputs); channel++) {
        if (!isfinite(values[channel])) values[channel] = sums[channel * lanes + lane];
      }
    }
  }
}

static void store_outputs(const Task *task, const Assignment *assignment, int64_t image,
                          int64_t width) {
  const Winograd *plan = task->plan;
  bool is_finite = transform_outputs(task, width);
  Span ys = task->patch.outputs[AXIS_HEIGHT], xs = task->patch.outputs[AXIS_WIDTH];
  int64_t line = plan->unfolding.image.axes[AXIS_WIDTH].output_size;
  int64_t lines_at_once = span_length(xs) == line ? span_length(ys) : 1;
  float *values = task->scratch + plan->staging_offset;
  for (int64_t y = ys.begin; y < ys.end; y += lines_at_once) {
    Span pixels = {y * line + xs.begin, (y + lines_at_once - 1) * line + xs.end};
    if (!is_finite) repair(task, pixels, values, width);
    DenseTile tile = {image, task->outputs, pixels};
    Destination result = image_destination(&plan->base, assignment->call, &plan->placed, &tile);
    destination_store(plan->base.micro, &result, (Matrix){values, width, 1}, span_length(pixels),
                      span_length(task->outputs));
    assignment_report(assignment, tile);
    values += span_length(pixels) * width;
  }
}

/* `pixels` is [pixel, channel], from the first of `lines` lines of `length` pixels. */
static void request_box(Errands *errands, Matrix pixels, int64_t line_stride, int64_t lines,
                        int64_t length, int64_t channels, bool writes) {
  int64_t lines_at_once = line_stride == length * pixels.row_stride ? lines : 1;
  for (int64_t line = 0; line < lines && pixels.data; line += lines_at_once) {
    Matrix part = {pixels.data + line * line_stride, pixels.row_stride, pixels.column_stride};
    errands_add(errands, matrix_operand(part), lines_at_once * length, channels, writes);
  }
}

static void request_result(const Task *task, const Assignment *assignment) {
  const Winograd *plan = task->plan;
  Span ys = task->patch.outputs[AXIS_HEIGHT], xs = task->patch.outputs[AXIS_WIDTH];
  int64_t line = plan->unfolding.image.axes[AXIS_WIDTH].output_size;
  DenseTile corner = {task->images.begin, task->outputs, {ys.begin * line + xs.begin, 0}};
  Destination result = image_destination(&plan->base, assignment->call, &plan->placed, &corner);
  Matrix boxes[] = {result.terms[TERM_RESIDUAL],
                    {result.data, result.row_stride, result.column_stride}};
  for (int writes = 0; writes < 2; writes++) {
    request_box(task->errands, boxes[writes], line * boxes[writes].row_stride, span_length(ys),
                span_length(xs), span_length(task->outputs), writes);
  }
}

static void request_band(const Task *task, int64_t index) {
  const Winograd *plan = task->plan;
  const Image *image = &plan->unfolding.image;
  int64_t first_image = index / plan->bands.count * plan->joined_images;
  Patch patch = image_patch(image, &plan->bands, index % plan->bands.count,
                            task->input + first_image * plan->placed.image_strides[DENSE_FIRST]);
  Span ys = patch.inputs[AXIS_HEIGHT], xs = patch.inputs[AXIS_WIDTH];
  Matrix pixels = {patch.pixels + ys.begin * patch.strides[AXIS_HEIGHT], patch.strides[AXIS_WIDTH],
                   image->channel_stride};
  request_box(task->errands, matrix_at(pixels, xs.begin, 0), patch.strides[AXIS_HEIGHT],
              span_length(ys), span_length(xs), image->channels, false);
}

static void run_task(Task *task, const Assignment *assignment) {
  const Winograd *plan = task->plan;
  int64_t width = round_up(span_length(task->outputs), plan->base.micro->lanes);
  int earlier_errands = task->errands->count;
  request_result(task, assignment);
  for (Span block = channel_block(plan, 0); block.begin < block.end;
       block = channel_block(plan, block.end)) {
    transform_weights(task, block, width);
    multiply_points(task, block, width);
  }
  task->errands->count = (int)smaller(task->errands->count, earlier_errands);
  for (int64_t image = task->images.begin; image < task->images.end; image++) {
    if (span_length(task->images) > 1) view_image(task, image);
    store_outputs(task, assignment, image, width);
  }
}

static void begin_band(Task *task, int64_t index) {
  const Winograd *plan = task->plan;
  int64_t group = index / plan->bands.count;
  task->band = index % plan->bands.count;
  task->images = span_scaled((Span){group, group + 1}, plan->joined_images, plan->images);
  for (int64_t image = task->images.begin; image < task->images.end; image++) {
    view_image(task, image);
    for (Span block = channel_block(plan, 0); block.begin < block.end;
         block = channel_block(plan, block.end)) {
      transform_inputs(task, block);
    }
  }
}

static Span panel_outputs(const Winograd *plan, int64_t task) {
  int64_t panel = task % plan->panels;
  return span_scaled((Span){panel, panel + 1}, plan->panel_width, plan->outputs);
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const Winograd *plan = (const Winograd *)base;
  const DenseCall *call = assignment->call;
  Errands errands = {0};
  Task task = {.plan = plan,
               .errands = &errands,
               .scratch = assignment->scratch,
               .input = call->data[DENSE_FIRST],
               .weight = call_matrix(call, DENSE_SECOND, plan->weight)};
  for (int64_t index = assignment->tasks.begin; index < assignment->tasks.end; index++) {
    if (index == assignment->tasks.begin || index % plan->panels == 0) {
      int64_t band = index / plan->panels;
      begin_band(&task, band);
      errands.count = 0;
      if ((band + 1) * plan->panels < assignment->tasks.end) request_band(&task, band + 1);
    }
    task.outputs = panel_outputs(plan, index);
    task.next_outputs =
        index + 1 < assignment->tasks.end ? panel_outputs(plan, index + 1) : (Span){0};
    run_task(&task, assignment);
  }
}

/* ---- Planning ---- */

bool convolution_suits_winograd(const DenseProblem *problem) {
  const DenseTensor *weight = &problem->tensors[DENSE_SECOND];
  const int64_t *result = problem->tensors[DENSE_RESULT].sizes;
  if (weight->rank != 4 || weight->dtype != DTYPE_FLOAT32 || problem->groups != 1) return false;
  int64_t tiles = 1, stride = 0, lanes = instruction_set_lanes(instruction_set_current());
  /* The transforms have channels in their lanes. */
  if (weight->sizes[0] < lanes || weight->sizes[1] < larger(2 * lanes, LEAST_CHANNELS))
    return false;
  for (int i = 0; i < 2; i++) {
    if (weight->sizes[2 + i] != 3 || problem->stride[i] != 1 || problem->dilation[i] != 1)
      return false;
    if (problem->padding[i] > 1) return false;
    tiles *= divide_up(result[2 + i], WINOGRAD_STEP);
  }
  bool fills_tiles = 2 * result[2] * result[3] >= tiles * WINOGRAD_STEP * WINOGRAD_STEP;
  /* Few tiles do not repay transforming the weights, which gains less from wide vectors. */
  int64_t least_tiles = larger(lanes / 2, 4);
  return tiles * result[0] >= least_tiles && tiles > 1 && fills_tiles &&
         tensor_flat_stride(weight, 1, &stride);
}

/* Smaller bands make more tasks, and each transforms its weights anew. */
static void choose_bands(Winograd *plan) {
  const Image *image = &plan->unfolding.image;
  int64_t down = divide_up(image->axes[AXIS_HEIGHT].output_size, WINOGRAD_STEP);
  int64_t across = divide_up(image->axes[AXIS_WIDTH].output_size, WINOGRAD_STEP);
  for (int64_t tiles = BAND_TILES; tiles >= LEAST_BAND_TILES; tiles /= 2) {
    int64_t width = even_block(across, tiles, 1), height = even_block(down, tiles / width, 1);
    plan->bands = image_bands(image, height * WINOGRAD_STEP, width * WINOGRAD_STEP);
    plan->joined_images = even_block(plan->images, larger(tiles / (down * across), 1), 1);
    plan->base.tasks =
        divide_up(plan->images, plan->joined_images) * plan->bands.count * plan->panels;
    if (plan->base.tasks >= plan->base.workers) return;
  }
}

static void reserve_scratch(Winograd *plan) {
  DensePlan *base = &plan->base;
  const Image *image = &plan->unfolding.image;
  int64_t pixels = plan->bands.sizes[AXIS_HEIGHT] * plan->bands.sizes[AXIS_WIDTH];
  int64_t tiles = pixels / WINOGRAD_STEP / WINOGRAD_STEP * plan->joined_images;
  plan->input_stride = spread_stride(tiles * plan->block_channels);
  plan->weight_stride = spread_stride(plan->block_channels * plan->panel_width);
  plan->product_stride = spread_stride(tiles * plan->panel_width);
  int64_t blocks = divide_up(image->channels, plan->block_channels);
  plan->inputs_offset = plan_reserve(base, blocks * POINTS * plan->input_stride);
  plan->weights_offset = plan_reserve(base, POINTS * plan->weight_stride);
  plan->products_offset = plan_reserve(base, POINTS * plan->product_stride);
  int64_t copy = plan->reads_in_place ? 0 : plan->bands.input_pixels * plan->block_channels;
  int64_t staged = larger(pixels, (int64_t)MAX_LANES * WINOGRAD_TAPS) * plan->panel_width;
  plan->staging_offset = plan_reserve(base, larger(copy, staged));
  plan->repairs_offset = plan_reserve(base, plan->panel_width * base->micro->lanes);
}

Status winograd_plan(const Planning *planning) {
  const DenseTensor *weight = &planning->problem->tensors[DENSE_SECOND];
  int64_t lanes = planning->base.micro->lanes;
  Winograd plan = {.base = planning->base,
                   .unfolding = {.image = image_describe(planning->problem)},
                   .weight = {0, weight->strides[0], weight->strides[3]},
                   .outputs = weight->sizes[0],
                   .images = planning->problem->tensors[DENSE_RESULT].sizes[0],
                   .panel_width = PANEL_VECTORS * lanes};
  const Image *image = &plan.unfolding.image;
  TRY(image_place(planning, &plan.placed));
  plan.base.run = run;
  plan.panels = divide_up(plan.outputs, plan.panel_width);
  plan.reads_in_place = image->channel_stride == 1 && image->channels % lanes == 0;
  plan.block_channels =
      round_up(even_block(image->channels, variant_block(planning->problem, BLOCK_CHANNELS), 1),
               LINE_FLOATS);
  choose_bands(&plan);
  reserve_scratch(&plan);
  return plan_finish(planning, &plan.base, sizeof plan);
}
