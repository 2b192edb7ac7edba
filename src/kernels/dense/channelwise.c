/* Depthwise convolution and pooling, with channels in the lanes of a vector.
 *
 * A task is a chunk of channels in a band of one image: some whole lines of the result, or a piece
 * of one long line. A channels-last tensor is read or written in place. Any other input is first
 * copied, as far as the band needs it, and any other result goes through a buffer. */
#include "kernels/dense/image.h"

enum { MAX_BAND_WIDTH = 512, BAND_FLOATS = 24 << 10 };
enum { NARROW_CHUNK = 2 * MAX_LANES, WIDE_CHUNK = 256, SMALL_IMAGE_PIXELS = 512 };

typedef struct Channelwise {
  DensePlan base;
  Image image;
  WindowKernel *kernel;
  int64_t channels;
  int64_t image_strides[DENSE_SLOT_COUNT];
  Placement placements[DENSE_SLOT_COUNT]; /* [pixel, channel], and the weight's [tap, channel] */
  bool is_direct;
  int64_t in_place_channels; /* the others are copied */
  int64_t chunk_channels, chunks, in_place_chunks;
  int64_t band_sizes[AXIS_COUNT], band_counts[AXIS_COUNT], bands;
  int64_t weights_offset, copy_offset, buffer_offset, lines_offset;
} Channelwise;

typedef struct Band {
  int64_t image;
  Span channels;
  Span outputs[AXIS_COUNT], inputs[AXIS_COUNT];
  const float *pixels; /* where position 0 of every axis would lie */
  int64_t strides[AXIS_COUNT];
} Band;

static Span chunk_span(const Channelwise *plan, int64_t chunk) {
  if (chunk < plan->in_place_chunks) {
    return span_scaled((Span){chunk, chunk + 1}, plan->chunk_channels, plan->in_place_channels);
  }
  int64_t begin = plan->in_place_channels + (chunk - plan->in_place_chunks) * NARROW_CHUNK;
  return (Span){begin, lesser(begin + NARROW_CHUNK, plan->channels)};
}

static Band locate_band(const Channelwise *plan, const DenseCall *call, int64_t task) {
  Band band = {.image = task / plan->bands / plan->chunks,
               .channels = chunk_span(plan, task / plan->bands % plan->chunks)};
  band.pixels = (const float *)call->data[DENSE_FIRST] +
                band.image * plan->image_strides[DENSE_FIRST] +
                band.channels.begin * plan->image.channel_stride;
  int64_t rest = task % plan->bands;
  for (int i = AXIS_WIDTH; i >= 0; i--) {
    const Axis *axis = &plan->image.axes[i];
    int64_t index = rest % plan->band_counts[i];
    rest /= plan->band_counts[i];
    Span outputs = span_scaled((Span){index, index + 1}, plan->band_sizes[i], axis->output_size);
    int64_t begin = greater(axis_position(axis, outputs.begin, 0), 0);
    int64_t end = axis_position(axis, outputs.end - 1, axis->window - 1) + 1;
    band.outputs[i] = outputs;
    band.inputs[i] = (Span){begin, greater(lesser(end, axis->input_size), begin)};
    band.strides[i] = axis->input_stride;
  }
  return band;
}

static void copy_input(const Channelwise *plan, Band *band, float *copy) {
  const Span *inputs = band->inputs;
  int64_t strides[AXIS_COUNT], origin = 0;
  int64_t stride = round_up(span_length(band->channels), plan->base.micro->lanes);
  for (int i = AXIS_WIDTH; i >= 0; i--) {
    strides[i] = stride;
    origin -= inputs[i].begin * stride;
    stride *= span_length(inputs[i]);
  }
  /* Lines that follow each other are copied as one, which fills the squares of a transposition. */
  int64_t width = span_length(inputs[AXIS_WIDTH]), height = span_length(inputs[AXIS_HEIGHT]);
  int64_t lines = band->strides[AXIS_HEIGHT] == width * band->strides[AXIS_WIDTH] ? height : 1;
  float *target = copy;
  for (int64_t z = inputs[AXIS_DEPTH].begin; z < inputs[AXIS_DEPTH].end; z++) {
    for (int64_t y = inputs[AXIS_HEIGHT].begin; y < inputs[AXIS_HEIGHT].end; y += lines) {
      Matrix line = {band->pixels + z * band->strides[AXIS_DEPTH] + y * band->strides[AXIS_HEIGHT],
                     band->strides[AXIS_WIDTH], plan->image.channel_stride};
      plan->base.micro->pack(target, strides[AXIS_WIDTH],
                             matrix_at(line, inputs[AXIS_WIDTH].begin, 0), lines * width,
                             span_length(band->channels));
      target += lines * strides[AXIS_HEIGHT];
    }
  }
  band->pixels = copy + origin;
  for (int i = 0; i < AXIS_COUNT; i++) band->strides[i] = strides[i];
}

static int64_t list_lines(const Channelwise *plan, const Band *band, int64_t y,
                          const float *weights, WindowLine *lines) {
  const Axis *deep = &plan->image.axes[AXIS_DEPTH], *down = &plan->image.axes[AXIS_HEIGHT];
  int64_t count = 0, line_taps = plan->image.axes[AXIS_WIDTH].window;
  for (int64_t i = 0; i < deep->window; i++) {
    int64_t plane = axis_position(deep, band->outputs[AXIS_DEPTH].begin, i);
    for (int64_t j = 0; j < down->window && axis_holds(deep, plane); j++) {
      int64_t line = axis_position(down, y, j);
      if (!axis_holds(down, line)) continue;
      lines[count++] = (WindowLine){
          band->pixels + (plane * band->strides[AXIS_DEPTH] + line * band->strides[AXIS_HEIGHT]),
          weights + (i * down->window + j) * line_taps * plan->chunk_channels};
    }
  }
  return count;
}

static Destination locate_result(const Channelwise *plan, const DenseCall *call, const Band *band,
                                 int64_t pixel) {
  Placement placements[DENSE_SLOT_COUNT];
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    placements[slot] = plan->placements[slot];
    placements[slot].offset = band->image * plan->image_strides[slot];
  }
  Destination result = plan_destination(&plan->base, call, placements);
  destination_move(&result, pixel, band->channels.begin);
  return result;
}

static void compute_band(const Channelwise *plan, const Assignment *assignment, const Band *band) {
  const Axis *across = &plan->image.axes[AXIS_WIDTH];
  Span ys = band->outputs[AXIS_HEIGHT], xs = band->outputs[AXIS_WIDTH];
  int64_t lines_above = band->outputs[AXIS_DEPTH].begin * plan->image.axes[AXIS_HEIGHT].output_size;
  int64_t first = (lines_above + ys.begin) * across->output_size + xs.begin;
  int64_t pixels = span_length(ys) * span_length(xs);
  Destination result = locate_result(plan, assignment->call, band, first);
  float *buffer = assignment->scratch + plan->buffer_offset;
  WindowLine *lines = (WindowLine *)(void *)(assignment->scratch + plan->lines_offset);
  WindowRow row = {
      .lines = lines,
      .pixel_stride = band->strides[AXIS_WIDTH],
      .tap_stride = plan->chunk_channels,
      .inside = band->inputs[AXIS_WIDTH],
      .start = axis_position(across, xs.begin, 0),
      .window = across->window,
      .stride = across->stride,
      .dilation = across->dilation,
      .pixels = span_length(xs),
      .channels = span_length(band->channels),
      .destination = plan->is_direct ? result : destination_plain(buffer, plan->chunk_channels),
  };
  for (int64_t y = ys.begin; y < ys.end; y++) {
    row.line_count = list_lines(plan, band, y, assignment->scratch + plan->weights_offset, lines);
    plan->kernel(&row);
    destination_move(&row.destination, row.pixels, 0);
  }
  if (!plan->is_direct) {
    destination_store(plan->base.micro, &result, (Matrix){buffer, plan->chunk_channels, 1}, pixels,
                      row.channels);
  }
  assignment_report(assignment, (DenseTile){band->image, band->channels, {first, first + pixels}});
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const Channelwise *plan = (const Channelwise *)base;
  int64_t packed_channel = -1;
  for (int64_t task = assignment->tasks.begin; task < assignment->tasks.end; task++) {
    Band band = locate_band(plan, assignment->call, task);
    if (base->has_slot[DENSE_SECOND] && packed_channel != band.channels.begin) {
      packed_channel = band.channels.begin;
      Matrix weights = call_matrix(assignment->call, DENSE_SECOND, plan->placements[DENSE_SECOND]);
      base->micro->pack(assignment->scratch + plan->weights_offset, plan->chunk_channels,
                        matrix_at(weights, 0, packed_channel), plan->image.taps,
                        span_length(band.channels));
    }
    if (band.channels.begin >= plan->in_place_channels) {
      copy_input(plan, &band, assignment->scratch + plan->copy_offset);
    }
    compute_band(plan, assignment, &band);
  }
}

/* ---- Planning ---- */

/* A small image is shared out by channels, so that no weight is packed twice. */
static void choose_chunks(Channelwise *plan) {
  int lanes = plan->base.micro->lanes;
  plan->in_place_channels = plan->image.channel_stride == 1 ? plan->channels / lanes * lanes : 0;
  plan->chunk_channels = NARROW_CHUNK;
  if (plan->in_place_channels > NARROW_CHUNK) {
    int64_t parts = divide_up(plan->in_place_channels, WIDE_CHUNK);
    if (plan->image.pixels < SMALL_IMAGE_PIXELS) parts = round_up(parts, plan->base.workers);
    int64_t chunk = round_up(divide_up(plan->in_place_channels, parts), LINE_FLOATS);
    plan->chunk_channels = greater(chunk, NARROW_CHUNK);
  }
  plan->in_place_chunks = divide_up(plan->in_place_channels, plan->chunk_channels);
  plan->chunks =
      plan->in_place_chunks + divide_up(plan->channels - plan->in_place_channels, NARROW_CHUNK);
}

static void choose_bands(Channelwise *plan, int64_t images) {
  const Axis *axes = plan->image.axes;
  int64_t width = axes[AXIS_WIDTH].output_size, height = axes[AXIS_HEIGHT].output_size;
  int64_t planes = images * plan->chunks * axes[AXIS_DEPTH].output_size;
  int64_t bands = divide_up(height, greater(BAND_FLOATS / (width * plan->chunk_channels), 1));
  while (planes * bands % plan->base.workers && bands < height) bands++;
  plan->band_sizes[AXIS_DEPTH] = 1;
  plan->band_sizes[AXIS_HEIGHT] = width > MAX_BAND_WIDTH ? 1 : divide_up(height, bands);
  plan->band_sizes[AXIS_WIDTH] = even_block(width, MAX_BAND_WIDTH, LINE_FLOATS);
  plan->bands = 1;
  for (int i = 0; i < AXIS_COUNT; i++) {
    plan->band_counts[i] = divide_up(axes[i].output_size, plan->band_sizes[i]);
    plan->bands *= plan->band_counts[i];
  }
  plan->base.tasks = images * plan->chunks * plan->bands;
}

static void reserve_scratch(Channelwise *plan) {
  const Image *image = &plan->image;
  int64_t inputs = 1, outputs = 1;
  for (int i = 0; i < AXIS_COUNT; i++) {
    const Axis *axis = &image->axes[i];
    int64_t reach = axis_position(axis, plan->band_sizes[i] - 1, axis->window - 1) + axis->padding;
    inputs *= lesser(reach + 1, axis->input_size);
    outputs *= plan->band_sizes[i];
  }
  DensePlan *base = &plan->base;
  int64_t lines = image->axes[AXIS_DEPTH].window * image->axes[AXIS_HEIGHT].window;
  int64_t copied = lesser(plan->channels - plan->in_place_channels, NARROW_CHUNK);
  plan->weights_offset =
      plan_reserve(base, base->has_slot[DENSE_SECOND] ? image->taps * plan->chunk_channels : 0);
  plan->copy_offset = plan_reserve(base, inputs * round_up(copied, base->micro->lanes));
  plan->buffer_offset = plan_reserve(base, plan->is_direct ? 0 : outputs * plan->chunk_channels);
  plan->lines_offset = plan_reserve(base, lines * (int64_t)(sizeof(WindowLine) / sizeof(float)));
}

static Status place_tensors(const Planning *planning, Channelwise *plan) {
  const DenseTensor *tensors = planning->problem->tensors;
  TRY(image_place_result(planning, plan->placements));
  plan->placements[DENSE_SECOND].row_stride = tensors[DENSE_SECOND].strides[0];
  TRY(image_tap_stride(planning, &plan->placements[DENSE_SECOND].column_stride));
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    plan->placements[slot] = placement_transposed(plan->placements[slot]);
    plan->image_strides[slot] = tensors[slot].strides[0];
  }
  plan->is_direct = plan_is_direct(&plan->base, plan->placements);
  return STATUS_OK;
}

Status channelwise_plan(const Planning *planning) {
  const DenseProblem *problem = planning->problem;
  const int64_t *sizes = problem->tensors[DENSE_RESULT].sizes;
  Channelwise plan = {
      .base = planning->base, .image = image_describe(problem), .channels = sizes[1]};
  plan.base.run = run;
  TRY(place_tensors(planning, &plan));

  WindowOperation operation = problem->takes_maximum ? WINDOW_MAXIMUM : WINDOW_SUM;
  if (problem->kind == DENSE_CONVOLUTION) operation = WINDOW_CONVOLVE;
  const Axis *across = &plan.image.axes[AXIS_WIDTH];
  plan.kernel = plan.base.micro->choose_window_kernel(operation, across->window, across->stride,
                                                      across->dilation);
  int64_t vectors = sizes[0] * plan.image.pixels * divide_up(plan.channels, plan.base.micro->lanes);
  plan_limit_workers(&plan.base, (double)vectors * (double)plan.image.taps);
  choose_chunks(&plan);
  choose_bands(&plan, sizes[0]);
  reserve_scratch(&plan);
  return plan_finish(planning, &plan.base, sizeof plan);
}
