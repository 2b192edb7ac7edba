/* A convolution of few input channels into a channels-last result, as at the start of a network.
 *
 * Unfolding would cost as much as multiplying, and leave every tile to be transposed. Here the
 * small weight is the packed operand, and a tile's rows are neighbouring pixels of a line, each tap
 * of which is found through a table of offsets. A task is a band of one image, copied with its
 * padding. */
#include "kernels/dense/image.h"

#include <string.h>

enum { MOST_CHANNELS = 8, MOST_WEIGHTS = 32 << 10, BAND_WIDTH = 256, BAND_FLOATS = 16 << 10 };

typedef struct Shallow {
  DensePlan base;
  Image image;
  ImagePlacements placed;
  Placement weight; /* [channel and tap, output channel] */
  int64_t depth, outputs, panels;
  Bands bands;
  int64_t line_stride, channel_stride; /* of the copy */
  int64_t weights_offset, offsets_offset, copy_offset;
} Shallow;

static Panel find_panel(const Shallow *plan, const float *scratch, int64_t index) {
  return panel_among(plan->base.micro, scratch + plan->weights_offset, plan->depth, plan->outputs,
                     (int)index);
}

static const int32_t *prepare_worker(const Shallow *plan, const Assignment *assignment) {
  Matrix weight = call_matrix(assignment->call, DENSE_SECOND, plan->weight);
  for (int64_t i = 0; i < plan->panels; i++) {
    Panel panel = find_panel(plan, assignment->scratch, i);
    plan->base.micro->pack((float *)panel.data, panel.row_stride,
                           matrix_at(weight, 0, panel.column), plan->depth, panel.columns);
  }
  const Axis *down = &plan->image.axes[AXIS_HEIGHT], *across = &plan->image.axes[AXIS_WIDTH];
  int32_t *offsets = (int32_t *)(void *)(assignment->scratch + plan->offsets_offset),
          *next = offsets;
  for (int64_t channel = 0; channel < plan->image.channels; channel++) {
    for (int64_t y = 0; y < down->window; y++) {
      int64_t line = channel * plan->channel_stride + y * down->dilation * plan->line_stride;
      for (int64_t x = 0; x < across->window; x++) {
        *next++ = (int32_t)((line + x * across->dilation) * (int64_t)sizeof(float));
      }
    }
  }
  return offsets;
}

static void copy_padded(const Shallow *plan, const Patch *patch, float *copy) {
  const Image *image = &plan->image;
  Span ys = patch->inputs[AXIS_HEIGHT], xs = patch->inputs[AXIS_WIDTH];
  int64_t top = axis_position(&image->axes[AXIS_HEIGHT], patch->outputs[AXIS_HEIGHT].begin, 0);
  int64_t left = axis_position(&image->axes[AXIS_WIDTH], patch->outputs[AXIS_WIDTH].begin, 0);
  memset(copy, 0, (size_t)(image->channels * plan->channel_stride) * sizeof *copy);
  if (span_length(xs) == 0) return;
  for (int64_t channel = 0; channel < image->channels; channel++) {
    Matrix plane = {patch->pixels + channel * image->channel_stride, patch->strides[AXIS_HEIGHT],
                    patch->strides[AXIS_WIDTH]};
    float *target = copy + channel * plan->channel_stride + (ys.begin - top) * plan->line_stride +
                    (xs.begin - left);
    plan->base.micro->pack(target, plan->line_stride, matrix_at(plane, ys.begin, xs.begin),
                           span_length(ys), span_length(xs));
  }
}

static void multiply_line(const Shallow *plan, const float *scratch, Multiplication *job,
                          int64_t pixels) {
  const MicroKernels *micro = plan->base.micro;
  for (int64_t i = 0; i < plan->panels; i++) {
    Panel panel = find_panel(plan, scratch, i);
    /* The last tile overlaps the one before it. */
    for (int64_t pixel = 0; pixel < pixels; pixel += micro->tile_rows) {
      micro->indexed_tiles[panel.vectors - 1](job, smaller(pixel, pixels - micro->tile_rows),
                                              &panel);
    }
  }
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const Shallow *plan = (const Shallow *)base;
  const Axis *down = &plan->image.axes[AXIS_HEIGHT], *across = &plan->image.axes[AXIS_WIDTH];
  float *copy = assignment->scratch + plan->copy_offset;
  Multiplication job = {.depth = plan->depth, .offsets = prepare_worker(plan, assignment)};
  for (int64_t task = assignment->tasks.begin; task < assignment->tasks.end; task++) {
    int64_t image = task / plan->bands.count;
    const float *pixels = (const float *)assignment->call->data[DENSE_FIRST] +
                          image * plan->placed.image_strides[DENSE_FIRST];
    Patch patch = image_patch(&plan->image, &plan->bands, task % plan->bands.count, pixels);
    copy_padded(plan, &patch, copy);
    Span ys = patch.outputs[AXIS_HEIGHT], xs = patch.outputs[AXIS_WIDTH];
    job.left = (Matrix){copy, across->stride, 0};
    for (int64_t y = ys.begin; y < ys.end; y++) {
      int64_t above = y * across->output_size;
      DenseTile tile = {image, {0, plan->outputs}, {above + xs.begin, above + xs.end}};
      job.destination = image_destination(base, assignment->call, &plan->placed, &tile);
      multiply_line(plan, assignment->scratch, &job, span_length(xs));
      assignment_report(assignment, tile);
      job.left.data += down->stride * plan->line_stride;
    }
  }
}

/* ---- Planning ---- */

bool convolution_is_shallow(const DenseProblem *problem) {
  const DenseTensor *weight = &problem->tensors[DENSE_SECOND];
  if (weight->rank > 4 || weight->dtype != DTYPE_FLOAT32 || problem->groups != 1) return false;
  Image image = image_describe(problem);
  int64_t stride = 0, depth = image.channels * image.taps;
  int64_t width = even_block(image.axes[AXIS_WIDTH].output_size, BAND_WIDTH, 1);
  int64_t last_width = (image.axes[AXIS_WIDTH].output_size - 1) % width + 1;
  int64_t line_floats =
      axis_reach(&image.axes[AXIS_HEIGHT], 1) * axis_reach(&image.axes[AXIS_WIDTH], width);
  return depth > 0 && image.channels <= MOST_CHANNELS && weight->sizes[0] >= MAX_LANES &&
         depth * weight->sizes[0] <= MOST_WEIGHTS && last_width >= MAX_TILE_ROWS &&
         line_floats <= BAND_FLOATS && tensor_flat_stride(weight, 1, &stride);
}

bool shallow_takes_result(const Planning *planning) {
  ImagePlacements placed = {0};
  return image_place(planning, &placed) == STATUS_OK &&
         plan_is_direct(&planning->base, placed.placements);
}

static void choose_bands(Shallow *plan, int64_t images) {
  const Axis *down = &plan->image.axes[AXIS_HEIGHT], *across = &plan->image.axes[AXIS_WIDTH];
  int64_t width = even_block(across->output_size, BAND_WIDTH, 1);
  /* Packing pads a line with zeros, up to a vector beyond its end. */
  plan->line_stride = round_up(axis_reach(across, width) + MAX_LANES, LINE_FLOATS);
  int64_t height =
      larger(BAND_FLOATS / (plan->line_stride * down->stride * plan->image.channels), 1);
  int64_t bands = round_up(divide_up(down->output_size, height), plan->base.workers);
  height = divide_up(down->output_size, bands);
  plan->bands = image_bands(&plan->image, height, width);
  plan->channel_stride = axis_reach(down, height) * plan->line_stride;
  plan->base.tasks = images * plan->bands.count;
}

Status shallow_plan(const Planning *planning) {
  const DenseTensor *weight = &planning->problem->tensors[DENSE_SECOND];
  Shallow plan = {.base = planning->base,
                  .image = image_describe(planning->problem),
                  .weight.column_stride = weight->strides[0],
                  .outputs = weight->sizes[0]};
  DensePlan *base = &plan.base;
  base->micro = fitting_kernels(base->micro, plan.image.pixels, plan.outputs);
  TRY(image_place(planning, &plan.placed));
  tensor_flat_stride(weight, 1, &plan.weight.row_stride);
  plan.depth = plan.image.channels * plan.image.taps;
  int64_t vectors = divide_up(plan.outputs, base->micro->lanes);
  int64_t images = planning->problem->tensors[DENSE_RESULT].sizes[0];
  plan.panels = count_panels(base->micro, plan.outputs);
  plan_limit_workers(base,
                     (double)(images * plan.image.pixels) * (double)(plan.depth * vectors) / 2);
  choose_bands(&plan, images);
  plan.weights_offset = plan_reserve(base, plan.depth * vectors * base->micro->lanes);
  plan.offsets_offset = plan_reserve(base, plan.depth);
  plan.copy_offset = plan_reserve(base, plan.image.channels * plan.channel_stride);
  base->run = run;
  return plan_finish(planning, base, sizeof plan);
}
