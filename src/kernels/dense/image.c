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

bool image_is_pointwise(const Image *image) {
  for (int i = 0; i < AXIS_COUNT; i++) {
    const Axis *axis = &image->axes[i];
    if (axis->window != 1 || axis->stride != 1 || axis->padding != 0) return false;
    if (axis->input_size != axis->output_size) return false;
  }
  return true;
}

WindowRow window_row(const Axis *across, Span outputs, Span inside) {
  return (WindowRow){.inside = inside,
                     .start = axis_position(across, outputs.begin, 0),
                     .window = across->window,
                     .stride = across->stride,
                     .dilation = across->dilation,
                     .pixels = span_length(outputs)};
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
    bands.input_pixels *= smaller(reach + 1, axis->input_size);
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
    int64_t begin = larger(axis_position(axis, outputs.begin, 0), 0);
    int64_t end = axis_position(axis, outputs.end - 1, axis->window - 1) + 1;
    patch.outputs[i] = outputs;
    patch.inputs[i] = (Span){begin, larger(smaller(end, axis->input_size), begin)};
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
        .end = (int)smaller(lanes, lane + width - x),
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

/* One vector of pixels on its way into a panel. */
typedef struct Unfolder {
  const MicroKernels *micro;
  const Unfolding *unfolding;
  const float *input;
  Span rows;
  float *target; /* of row 0 */
  int64_t target_stride;
  LineRun lines[MAX_LANES];
  int line_count;
} Unfolder;

/* The taps along an axis that lie inside the input for every lane. */
static Span taps_inside(const Unfolder *unfolder, int index) {
  const Axis *axis = &unfolder->unfolding->image.axes[index];
  int64_t lowest = INT64_MAX, highest = INT64_MIN;
  for (int i = 0; i < unfolder->line_count; i++) {
    const LineRun *line = &unfolder->lines[i];
    int64_t along = index == AXIS_WIDTH ? (line->end - line->begin - 1) * axis->stride : 0;
    lowest = smaller(lowest, line->positions[index]);
    highest = larger(highest, line->positions[index] + along);
  }
  Span taps = {0, axis->window};
  while (taps.begin < taps.end && lowest + taps.begin * axis->dilation < 0) taps.begin++;
  while (taps.begin < taps.end && highest + (taps.end - 1) * axis->dilation >= axis->input_size)
    taps.end--;
  return taps;
}

/* Gathers some lines of taps in one plane of the window, in which the same lanes exist. A long
 * stride is crossed by transposing whatever is contiguous: the channels, or else a line's taps. */
static void unfold_lines(const Unfolder *unfolder, int64_t plane, Span lines, bool along_taps) {
  const Image *image = &unfolder->unfolding->image;
  const Axis *axes = image->axes, *down = &axes[AXIS_HEIGHT], *across = &axes[AXIS_WIDTH];
  bool taps_first = unfolder->unfolding->taps_first;
  int64_t channel_step = (taps_first ? 1 : image->taps) * unfolder->target_stride;
  int64_t tap_step = (taps_first ? image->channels : 1) * unfolder->target_stride;
  int64_t first_tap = (plane * down->window + lines.begin) * across->window;
  Span rows = unfolder->rows, channels = {0};
  if (!taps_first) channels = (Span){rows.begin / image->taps, rows.end / image->taps};
  PixelGather gather;
  gather.channel_stride = along_taps ? 1 : image->channel_stride;
  gather.target_stride = along_taps ? tap_step : channel_step;
  gather.lane_stride = across->stride * across->input_stride;
  gather.lines = span_length(lines);
  gather.line_stride = down->dilation * down->input_stride;
  gather.target_line_stride = across->window * tap_step;

  for (int64_t x = 0; x < (along_taps ? 1 : across->window); x++) {
    int64_t tap = first_tap + x, above = tap * image->channels;
    if (taps_first)
      channels = (Span){larger(rows.begin - above, 0), smaller(rows.end - above, image->channels)};
    int64_t shifts[] = {plane * axes[AXIS_DEPTH].dilation, lines.begin * down->dilation,
                        x * across->dilation};
    clip_runs(axes, unfolder->lines, unfolder->line_count, shifts, &gather);
    gather.channels = along_taps ? across->window : span_length(channels);
    for (int64_t channel = channels.begin; channel < channels.end;
         channel += along_taps ? 1 : gather.channels) {
      gather.source = unfolder->input + channel * image->channel_stride;
      gather.target = unfolder->target + (channel * channel_step + tap * tap_step);
      unfolder->micro->gather_pixels(&gather);
    }
  }
}

static void unfold_vector(const Unfolder *unfolder) {
  const Image *image = &unfolder->unfolding->image;
  const Axis *across = &image->axes[AXIS_WIDTH];
  bool has_all_taps = !unfolder->unfolding->taps_first ||
                      span_length(unfolder->rows) == image->channels * image->taps;
  bool along_taps = has_all_taps && across->stride > 2 &&
                    across->input_stride * across->dilation == 1 &&
                    span_length(taps_inside(unfolder, AXIS_WIDTH)) == across->window;
  Span inner = has_all_taps ? taps_inside(unfolder, AXIS_HEIGHT) : (Span){0};
  for (int64_t plane = 0; plane < image->axes[AXIS_DEPTH].window; plane++) {
    for (Span lines = {0}; lines.end < image->axes[AXIS_HEIGHT].window;) {
      lines.begin = lines.end;
      lines.end = larger(lines.begin == inner.begin ? inner.end : 0, lines.begin + 1);
      unfold_lines(unfolder, plane, lines, along_taps);
    }
  }
}

void image_unfold(const MicroKernels *micro, const Unfolding *unfolding, const float *input,
                  Span rows, Span pixels, float *target, int64_t target_stride) {
  Unfolder unfolder = {micro, unfolding, input, rows, .target_stride = target_stride};
  for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += micro->lanes) {
    int lanes = (int)smaller(pixels.end - pixel, micro->lanes);
    unfolder.line_count = split_into_lines(&unfolding->image, pixel, lanes, unfolder.lines);
    unfolder.target = target + (pixel - pixels.begin - rows.begin * target_stride);
    unfold_vector(&unfolder);
  }
}
