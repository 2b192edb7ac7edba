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
  ImagePlacements placed;
  Placement weight; /* [tap, channel] */
  bool is_direct, prefetches;
  int64_t in_place_channels; /* the others are copied */
  int64_t chunk_channels, chunks, in_place_chunks;
  Bands bands;
  int64_t weights_offset, copy_offset, buffer_offset, lines_offset;
} Channelwise;

static Span chunk_span(const Channelwise *plan, int64_t chunk) {
  if (chunk < plan->in_place_chunks) {
    return span_scaled((Span){chunk, chunk + 1}, plan->chunk_channels, plan->in_place_channels);
  }
  int64_t begin = plan->in_place_channels + (chunk - plan->in_place_chunks) * NARROW_CHUNK;
  return (Span){begin, smaller(begin + NARROW_CHUNK, plan->channels)};
}

static int64_t list_lines(const Channelwise *plan, const Patch *patch, int64_t y,
                          const float *weights, WindowLine *lines) {
  const Axis *deep = &plan->image.axes[AXIS_DEPTH], *down = &plan->image.axes[AXIS_HEIGHT];
  int64_t count = 0, line_taps = plan->image.axes[AXIS_WIDTH].window;
  for (int64_t i = 0; i < deep->window; i++) {
    int64_t plane = axis_position(deep, patch->outputs[AXIS_DEPTH].begin, i);
    for (int64_t j = 0; j < down->window && axis_holds(deep, plane); j++) {
      int64_t line = axis_position(down, y, j);
      if (!axis_holds(down, line)) continue;
      lines[count++] = (WindowLine){
          patch->pixels + (plane * patch->strides[AXIS_DEPTH] + line * patch->strides[AXIS_HEIGHT]),
          weights + (i * down->window + j) * line_taps * plan->chunk_channels};
    }
  }
  return count;
}

static void compute_band(const Channelwise *plan, const Assignment *assignment, const Patch *patch,
                         int64_t image, Span channels) {
  const Axis *across = &plan->image.axes[AXIS_WIDTH];
  Span ys = patch->outputs[AXIS_HEIGHT], xs = patch->outputs[AXIS_WIDTH];
  int64_t lines_above =
      patch->outputs[AXIS_DEPTH].begin * plan->image.axes[AXIS_HEIGHT].output_size;
  int64_t first = (lines_above + ys.begin) * across->output_size + xs.begin;
  int64_t pixels = span_length(ys) * span_length(xs);
  DenseTile tile = {image, channels, {first, first + pixels}};
  Destination result = image_destination(&plan->base, assignment->call, &plan->placed, &tile);
  float *buffer = assignment->scratch + plan->buffer_offset;
  WindowLine *lines = (WindowLine *)(void *)(assignment->scratch + plan->lines_offset);
  WindowRow row = window_row(across, xs, patch->inputs[AXIS_WIDTH]);
  row.lines = lines;
  row.pixel_stride = patch->strides[AXIS_WIDTH];
  row.line_stride = patch->strides[AXIS_HEIGHT];
  row.lines_ahead = plan->prefetches ? plan->image.axes[AXIS_HEIGHT].stride : 0;
  row.tap_stride = plan->chunk_channels;
  row.channels = span_length(channels);
  row.destination = plan->is_direct ? result : destination_plain(buffer, plan->chunk_channels);
  for (int64_t y = ys.begin; y < ys.end; y++) {
    row.line_count = list_lines(plan, patch, y, assignment->scratch + plan->weights_offset, lines);
    plan->kernel(&row);
    destination_move(&row.destination, row.pixels, 0);
  }
  if (!plan->is_direct) {
    destination_store(plan->base.micro, &result, (Matrix){buffer, plan->chunk_channels, 1}, pixels,
                      row.channels);
  }
  assignment_report(assignment, tile);
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const Channelwise *plan = (const Channelwise *)base;
  int64_t packed_channel = -1;
  for (int64_t task = assignment->tasks.begin; task < assignment->tasks.end; task++) {
    int64_t image = task / plan->bands.count / plan->chunks;
    Span channels = chunk_span(plan, task / plan->bands.count % plan->chunks);
    if (base->has_slot[DENSE_SECOND] && packed_channel != channels.begin) {
      packed_channel = channels.begin;
      Matrix weights = call_matrix(assignment->call, DENSE_SECOND, plan->weight);
      base->micro->pack(assignment->scratch + plan->weights_offset, plan->chunk_channels,
                        matrix_at(weights, 0, packed_channel), plan->image.taps,
                        span_length(channels));
    }
    const float *pixels = (const float *)assignment->call->data[DENSE_FIRST] +
                          image * plan->placed.image_strides[DENSE_FIRST] +
                          channels.begin * plan->image.channel_stride;
    Patch patch = image_patch(&plan->image, &plan->bands, task % plan->bands.count, pixels);
    if (channels.begin >= plan->in_place_channels) {
      patch_copy(base->micro, &plan->image, &patch, span_length(channels),
                 assignment->scratch + plan->copy_offset);
    }
    compute_band(plan, assignment, &patch, image, channels);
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
    plan->chunk_channels = larger(chunk, NARROW_CHUNK);
  }
  plan->in_place_chunks = divide_up(plan->in_place_channels, plan->chunk_channels);
  plan->chunks =
      plan->in_place_chunks + divide_up(plan->channels - plan->in_place_channels, NARROW_CHUNK);
}

static void choose_bands(Channelwise *plan, int64_t images) {
  const Axis *axes = plan->image.axes;
  int64_t width = axes[AXIS_WIDTH].output_size, height = axes[AXIS_HEIGHT].output_size;
  int64_t planes = images * plan->chunks * axes[AXIS_DEPTH].output_size;
  int64_t bands = divide_up(height, larger(BAND_FLOATS / (width * plan->chunk_channels), 1));
  while (planes * bands % plan->base.workers && bands < height) bands++;
  plan->bands = image_bands(&plan->image, width > MAX_BAND_WIDTH ? 1 : divide_up(height, bands),
                            even_block(width, MAX_BAND_WIDTH, LINE_FLOATS));
  plan->base.tasks = images * plan->chunks * plan->bands.count;
}

static void reserve_scratch(Channelwise *plan) {
  const Image *image = &plan->image;
  int64_t outputs = plan->bands.sizes[AXIS_HEIGHT] * plan->bands.sizes[AXIS_WIDTH];
  DensePlan *base = &plan->base;
  int64_t lines = image->axes[AXIS_DEPTH].window * image->axes[AXIS_HEIGHT].window;
  int64_t copied = smaller(plan->channels - plan->in_place_channels, NARROW_CHUNK);
  plan->weights_offset =
      plan_reserve(base, base->has_slot[DENSE_SECOND] ? image->taps * plan->chunk_channels : 0);
  plan->copy_offset =
      plan_reserve(base, plan->bands.input_pixels * round_up(copied, base->micro->lanes));
  plan->buffer_offset = plan_reserve(base, plan->is_direct ? 0 : outputs * plan->chunk_channels);
  plan->lines_offset = plan_reserve(base, lines * (int64_t)(sizeof(WindowLine) / sizeof(float)));
}

Status channelwise_plan(const Planning *planning) {
  const DenseProblem *problem = planning->problem;
  const int64_t *sizes = problem->tensors[DENSE_RESULT].sizes;
  Channelwise plan = {
      .base = planning->base, .image = image_describe(problem), .channels = sizes[1]};
  plan.base.run = run;
  TRY(image_place(planning, &plan.placed));
  TRY(image_tap_stride(planning, &plan.weight.row_stride));
  plan.weight.column_stride = problem->tensors[DENSE_SECOND].strides[0];
  plan.is_direct = plan_is_direct(&plan.base, plan.placed.placements);

  WindowOperation operation = problem->takes_maximum ? WINDOW_MAXIMUM : WINDOW_SUM;
  if (problem->kind == DENSE_CONVOLUTION) operation = WINDOW_CONVOLVE;
  const Axis *across = &plan.image.axes[AXIS_WIDTH];
  plan.kernel = plan.base.micro->choose_window_kernel(operation, across->window, across->stride,
                                                      across->dilation);
  int64_t vectors = sizes[0] * plan.image.pixels * divide_up(plan.channels, plan.base.micro->lanes);
  plan_limit_workers(&plan.base, (double)vectors * (double)plan.image.taps);
  choose_chunks(&plan);
  choose_bands(&plan, sizes[0]);
  double stride = (double)across->stride;
  double share = (double)vectors * plan.base.micro->lanes * stride * stride / plan.base.workers;
  plan.prefetches = plan.in_place_channels > 0 && share > (double)plan_cache_floats() / 2;
  reserve_scratch(&plan);
  return plan_finish(planning, &plan.base, sizeof plan);
}
