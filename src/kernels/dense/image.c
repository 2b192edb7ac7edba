/* Windows over an image, and unfolding them into a panel. The unfolded matrix never exists as a
 * whole: a panel is gathered right before it is multiplied. */
#include "kernels/dense/image.h"

Image image_describe(const DenseProblem *problem) {
  const DenseTensor *input = &problem->tensors[DENSE_FIRST];
  bool is_pool = problem->kind == DENSE_POOL;
  const int64_t *window = is_pool ? problem->window : problem->tensors[DENSE_SECOND].sizes + 2;
  Image image = {.channels = is_pool ? 1 : input->sizes[1] / problem->groups,
                 .channel_stride = input->strides[1],
                 .taps = 1,
                 .pixels = 1};
  int missing = AXIS_COUNT - (input->rank - 2);
  for (int i = 0; i < AXIS_COUNT; i++) {
    Axis *axis = &image.axes[i];
    *axis = (Axis){.input_size = 1, .output_size = 1, .window = 1, .stride = 1, .dilation = 1};
    if (i < missing) continue;
    int given = i - missing;
    *axis = (Axis){.input_size = input->sizes[2 + given],
                   .input_stride = input->strides[2 + given],
                   .output_size = problem->tensors[DENSE_RESULT].sizes[2 + given],
                   .window = window[given],
                   .stride = problem->stride[given],
                   .padding = problem->padding[given],
                   .dilation = problem->dilation[given]};
    image.taps *= axis->window;
    image.pixels *= axis->output_size;
  }
  return image;
}

Status image_place_result(const Planning *planning, Placement *placements) {
  for (int slot = DENSE_SCALE; slot <= DENSE_RESULT; slot++) {
    const DenseTensor *tensor = &planning->problem->tensors[slot];
    placements[slot] = (Placement){.row_stride = tensor->strides[1]};
    if (tensor_flat_stride(tensor, 2, &placements[slot].column_stride)) continue;
    return error_set(planning->error, STATUS_UNSUPPORTED,
                     "the pixels of a result or a term are not evenly spaced");
  }
  return STATUS_OK;
}

Status image_tap_stride(const Planning *planning, int64_t *stride) {
  if (tensor_flat_stride(&planning->problem->tensors[DENSE_SECOND], 2, stride)) return STATUS_OK;
  return error_set(planning->error, STATUS_UNSUPPORTED,
                   "the taps of a weight are not evenly spaced");
}

Status image_place(const Planning *planning, ImagePlacements *placed) {
  TRY(image_place_result(planning, placed->placements));
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    placed->placements[slot] = placement_transposed(placed->placements[slot]);
    placed->image_strides[slot] = planning->problem->tensors[slot].strides[0];
  }
  return STATUS_OK;
}

Destination image_destination(const DensePlan *plan, const DenseCall *call,
                              const ImagePlacements *placed, const DenseTile *tile) {
  Placement placements[DENSE_SLOT_COUNT];
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    placements[slot] = placed->placements[slot];
    placements[slot].offset = tile->batch * placed->image_strides[slot];
  }
  Destination result = plan_destination(plan, call, placements);
  destination_move(&result, tile->columns.begin, tile->rows.begin);
  return result;
}

/* ---- Patches ---- */

Bands image_bands(const Image *image, int64_t height, int64_t width) {
  Bands bands = {.sizes = {1, height, width}, .count = 1, .input_pixels = 1};
  for (int i = 0; i < AXIS_COUNT; i++) {
    const Axis *axis = &image->axes[i];
    bands.counts[i] = divide_up(axis->output_size, bands.sizes[i]);
    bands.count *= bands.counts[i];
    int64_t reach = axis_position(axis, bands.sizes[i] - 1, axis->window - 1) + axis->padding;
    bands.input_pixels *= lesser(reach + 1, axis->input_size);
  }
  return bands;
}

Patch image_patch(const Image *image, const Bands *bands, int64_t band, const float *pixels) {
  Patch patch = {.pixels = pixels};
  for (int i = AXIS_WIDTH; i >= 0; i--) {
    const Axis *axis = &image->axes[i];
    int64_t index = band % bands->counts[i];
    band /= bands->counts[i];
    Span outputs = span_scaled((Span){index, index + 1}, bands->sizes[i], axis->output_size);
    int64_t begin = greater(axis_position(axis, outputs.begin, 0), 0);
    int64_t end = axis_position(axis, outputs.end - 1, axis->window - 1) + 1;
    patch.outputs[i] = outputs;
    patch.inputs[i] = (Span){begin, greater(lesser(end, axis->input_size), begin)};
    patch.strides[i] = axis->input_stride;
  }
  return patch;
}

void patch_copy(const MicroKernels *micro, const Image *image, Patch *patch, int64_t channels,
                float *copy) {
  const Span *inputs = patch->inputs;
  int64_t strides[AXIS_COUNT], origin = 0;
  int64_t stride = round_up(channels, micro->lanes);
  for (int i = AXIS_WIDTH; i >= 0; i--) {
    strides[i] = stride;
    origin -= inputs[i].begin * stride;
    stride *= span_length(inputs[i]);
  }
  /* Lines that follow each other are copied as one, which fills the squares of a transposition. */
  int64_t width = span_length(inputs[AXIS_WIDTH]), height = span_length(inputs[AXIS_HEIGHT]);
  int64_t lines = patch->strides[AXIS_HEIGHT] == width * patch->strides[AXIS_WIDTH] ? height : 1;
  float *target = copy;
  for (int64_t z = inputs[AXIS_DEPTH].begin; z < inputs[AXIS_DEPTH].end; z++) {
    for (int64_t y = inputs[AXIS_HEIGHT].begin; y < inputs[AXIS_HEIGHT].end; y += lines) {
      Matrix line = {patch->pixels + z * patch->strides[AXIS_DEPTH] +
                         y * patch->strides[AXIS_HEIGHT],
                     patch->strides[AXIS_WIDTH], image->channel_stride};
      micro->pack(target, strides[AXIS_WIDTH], matrix_at(line, inputs[AXIS_WIDTH].begin, 0),
                  lines * width, channels);
      target += lines * strides[AXIS_HEIGHT];
    }
  }
  patch->pixels = copy + origin;
  for (int i = 0; i < AXIS_COUNT; i++) patch->strides[i] = strides[i];
}

/* ---- Unfolding ---- */

/* Lanes of a vector whose pixels are neighbours on a line of the result. */
typedef struct LineRun {
  int64_t positions[AXIS_COUNT]; /* of the first tap, for the first of the lanes */
  int begin, end;
} LineRun;

static int split_into_lines(const Image *image, int64_t pixel, int lanes, LineRun *runs) {
  const Axis *axes = image->axes;
  int64_t width = axes[AXIS_WIDTH].output_size, height = axes[AXIS_HEIGHT].output_size;
  int64_t x = pixel % width, y = pixel / width % height, z = pixel / width / height;
  int count = 0;
  for (int lane = 0; lane < lanes; lane = runs[count++].end) {
    runs[count] = (LineRun){
        .positions = {axis_position(&axes[AXIS_DEPTH], z, 0),
                      axis_position(&axes[AXIS_HEIGHT], y, 0),
                      axis_position(&axes[AXIS_WIDTH], x, 0)},
        .begin = lane,
        .end = (int)lesser(lanes, lane + width - x),
    };
    x = 0;
    if (++y == height) {
      y = 0;
      z++;
    }
  }
  return count;
}

/* Keeps the lanes whose tap, `shifts` away from the first, lies inside the input. */
static void clip_runs(const Axis *axes, const LineRun *lines, int line_count, const int64_t *shifts,
                      PixelGather *gather) {
  const Axis *across = &axes[AXIS_WIDTH];
  gather->run_count = 0;
  for (int i = 0; i < line_count; i++) {
    const LineRun *line = &lines[i];
    int64_t z = line->positions[AXIS_DEPTH] + shifts[AXIS_DEPTH];
    int64_t y = line->positions[AXIS_HEIGHT] + shifts[AXIS_HEIGHT];
    if (!axis_holds(&axes[AXIS_DEPTH], z) || !axis_holds(&axes[AXIS_HEIGHT], y)) continue;
    int64_t x = line->positions[AXIS_WIDTH] + shifts[AXIS_WIDTH] - line->begin * across->stride;
    int begin = line->begin, end = line->end;
    while (begin < end && x + begin * across->stride < 0) begin++;
    while (begin < end && x + (end - 1) * across->stride >= across->input_size) end--;
    if (begin == end) continue;
    int64_t offset = z * axes[AXIS_DEPTH].input_stride + y * axes[AXIS_HEIGHT].input_stride +
                     x * across->input_stride;
    gather->runs[gather->run_count++] = (PixelRun){offset, begin, end};
  }
}

static void shift_to_next_tap(const Axis *axes, int64_t *shifts) {
  for (int i = AXIS_WIDTH; i >= 0; i--) {
    shifts[i] += axes[i].dilation;
    if (shifts[i] < axes[i].window * axes[i].dilation) return;
    shifts[i] = 0;
  }
}

void image_unfold(const MicroKernels *micro, const Unfolding *unfolding, const float *input,
                  Span rows, Span pixels, float *target, int64_t target_stride) {
  const Image *image = &unfolding->image;
  int64_t channel_step = unfolding->taps_first ? 1 : image->taps;
  int64_t tap_step = unfolding->taps_first ? image->channels : 1;
  Span channels = {rows.begin / channel_step, rows.end / channel_step};
  PixelGather gather;
  gather.channel_stride = image->channel_stride;
  gather.lane_stride = image->axes[AXIS_WIDTH].stride * image->axes[AXIS_WIDTH].input_stride;
  gather.target_stride = channel_step * target_stride;

  for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += micro->lanes) {
    LineRun lines[MAX_LANES];
    int lanes = (int)lesser(pixels.end - pixel, micro->lanes);
    int line_count = split_into_lines(image, pixel, lanes, lines);
    int64_t shifts[AXIS_COUNT] = {0};
    for (int64_t tap = 0; tap < image->taps; tap++, shift_to_next_tap(image->axes, shifts)) {
      if (unfolding->taps_first) {
        channels = (Span){greater(rows.begin - tap * tap_step, 0),
                          lesser(rows.end - tap * tap_step, image->channels)};
      }
      gather.channels = span_length(channels);
      if (gather.channels <= 0) continue;
      int64_t row = channels.begin * channel_step + tap * tap_step - rows.begin;
      gather.source = input + channels.begin * image->channel_stride;
      gather.target = target + row * target_stride + (pixel - pixels.begin);
      clip_runs(image->axes, lines, line_count, shifts, &gather);
      micro->gather_pixels(&gather);
    }
  }
}
