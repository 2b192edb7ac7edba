/* A depthwise convolution that computes its own input, by the pointwise convolution before it.
 *
 * That input is the largest tensor of an inverted bottleneck, and would leave the cache before it
 * was read. Here only the lines under one row of windows exist, in a ring. A task is a line of one
 * image: all of it, or a chunk of its channels if the image is small. A worker's lines form bands,
 * and the lines where two bands meet are computed twice. */
#include "kernels/dense/image.h"

enum { MOST_CHUNK_CHANNELS = 192, MOST_PANELS = MOST_CHUNK_CHANNELS / 8, MOST_LINES = 16 };
enum {
  LEAST_CHUNK_CHANNELS = 48,
  LEAST_BAND_LINES = 8,
  MOST_DEPTH = 256,
  MOST_RING_FLOATS = 64 << 10
};

typedef struct Fed {
  DensePlan base, feeder; /* of the feeder, only the slots and the clamp */
  Image image;
  ImagePlacements placed, feeder_placed;
  Placement weight, feeder_weight;          /* [tap or input channel, channel] */
  int64_t depth, line_stride, pixel_stride; /* of the feeder's input */
  WindowKernel *kernel;
  int64_t channels, chunk_channels, chunks, ring_lines;
  int64_t task_chunks; /* 1, or all of them */
  int64_t weights_offset, panels_offset, ring_offset;
} Fed;

typedef struct Task {
  const Fed *plan;
  const Assignment *assignment;
  int64_t image;
  Span channels;
  Panel panels[MOST_PANELS];
  int panel_count;
  Multiplication job;
} Task;

static void pack_weights(Task *task, const DenseCall *feeder) {
  const Fed *plan = task->plan;
  const MicroKernels *micro = plan->base.micro;
  float *scratch = task->assignment->scratch;
  int64_t channels = span_length(task->channels);
  Matrix taps = call_matrix(task->assignment->call, DENSE_SECOND, plan->weight);
  micro->pack(scratch + plan->weights_offset, plan->chunk_channels,
              matrix_at(taps, 0, task->channels.begin), plan->image.taps, channels);
  task->panel_count = count_panels(micro, channels);
  for (int i = 0; i < task->panel_count; i++) {
    Panel *panel = &task->panels[i];
    *panel = panel_among(micro, scratch + plan->panels_offset, plan->depth, channels, i);
    Matrix weight = call_matrix(feeder, DENSE_SECOND, plan->feeder_weight);
    micro->pack((float *)panel->data, panel->row_stride,
                matrix_at(weight, 0, task->channels.begin + panel->column), plan->depth,
                panel->columns);
  }
}

static float *ring_line(const Task *task, int64_t line) {
  const Fed *plan = task->plan;
  int64_t floats = plan->image.axes[AXIS_WIDTH].input_size * plan->chunk_channels;
  return task->assignment->scratch + plan->ring_offset + line % plan->ring_lines * floats;
}

static void feed_line(Task *task, const float *pixels, int64_t line) {
  const Fed *plan = task->plan;
  task->job.left = (Matrix){pixels + line * plan->line_stride, plan->pixel_stride, 1};
  task->job.destination.data = ring_line(task, line);
  multiply_panels(plan->base.micro, &task->job, (Span){0, plan->image.axes[AXIS_WIDTH].input_size},
                  task->panels, task->panel_count);
}

static void convolve_line(const Task *task, int64_t y) {
  const Fed *plan = task->plan;
  const Axis *down = &plan->image.axes[AXIS_HEIGHT], *across = &plan->image.axes[AXIS_WIDTH];
  DenseTile tile = {
      task->image, task->channels, {y * across->output_size, (y + 1) * across->output_size}};
  WindowLine lines[MOST_LINES];
  WindowRow row = window_row(across, (Span){0, across->output_size}, (Span){0, across->input_size});
  row.lines = lines;
  row.pixel_stride = row.tap_stride = plan->chunk_channels;
  row.channels = span_length(task->channels);
  row.destination = image_destination(&plan->base, task->assignment->call, &plan->placed, &tile);
  const float *weights = task->assignment->scratch + plan->weights_offset;
  for (int64_t tap = 0; tap < down->window; tap++, weights += across->window * row.tap_stride) {
    int64_t line = axis_position(down, y, tap);
    if (axis_holds(down, line))
      lines[row.line_count++] = (WindowLine){ring_line(task, line), weights};
  }
  plan->kernel(&row);
  assignment_report(task->assignment, tile);
}

static void run_task(Task *task, Span ys) {
  const Fed *plan = task->plan;
  const Axis *down = &plan->image.axes[AXIS_HEIGHT];
  const DenseCall *feeder = task->assignment->call->feeder;
  pack_weights(task, feeder);
  DenseTile corner = {task->image, task->channels, {0}};
  task->job = (Multiplication){
      .depth = plan->depth,
      .destination = image_destination(&plan->feeder, feeder, &plan->feeder_placed, &corner)};
  task->job.destination.row_stride = plan->chunk_channels;
  const float *pixels = (const float *)feeder->data[DENSE_FIRST] +
                        task->image * plan->feeder_placed.image_strides[DENSE_FIRST];
  for (int64_t y = ys.begin, line = 0; y < ys.end; y++) {
    int64_t end = smaller(axis_position(down, y, down->window - 1) + 1, down->input_size);
    for (line = larger(line, axis_position(down, y, 0)); line < end; line++)
      feed_line(task, pixels, line);
    convolve_line(task, y);
  }
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const Fed *plan = (const Fed *)base;
  int64_t lines = plan->image.axes[AXIS_HEIGHT].output_size;
  for (int64_t index = assignment->tasks.begin; index < assignment->tasks.end;) {
    Span band = {index % lines, smaller(index % lines + assignment->tasks.end - index, lines)};
    int64_t first = index / lines * plan->task_chunks;
    for (int64_t plane = first; plane < first + plan->task_chunks; plane++) {
      int64_t chunk = plane % plan->chunks;
      Task task = {plan, assignment, plane / plan->chunks,
                   .channels =
                       span_scaled((Span){chunk, chunk + 1}, plan->chunk_channels, plan->channels)};
      run_task(&task, band);
    }
    index += span_length(band);
  }
}

/* ---- Planning ---- */

/* Images and terms alike. With `per_channel`, a term is the same at every pixel. */
static bool is_channels_last(const DenseProblem *problem, bool per_channel) {
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const DenseTensor *tensor = &problem->tensors[slot];
    int64_t stride = 0;
    if (tensor->rank == 0) continue;
    if (tensor->rank != 4 || tensor->dtype != DTYPE_FLOAT32) return false;
    bool is_term = slot >= DENSE_SCALE && slot < DENSE_RESULT;
    if (slot != DENSE_SECOND && tensor->strides[1] != 1 && !(is_term && tensor->strides[1] == 0))
      return false;
    if (slot != DENSE_FIRST && !tensor_flat_stride(tensor, 2, &stride)) return false;
    if (per_channel && is_term && stride != 0) return false;
  }
  return problem->kind == DENSE_CONVOLUTION;
}

bool dense_can_feed(const DenseProblem *feeder, const DenseProblem *problem) {
  if (!is_channels_last(feeder, true) || !is_channels_last(problem, false)) return false;
  if (!windows_stay_near(feeder) || !windows_stay_near(problem)) return false;
  const DenseTensor *between = &feeder->tensors[DENSE_RESULT],
                    *input = &problem->tensors[DENSE_FIRST];
  int64_t elements = 1;
  for (int i = 0; i < input->rank; i++) {
    if (input->sizes[i] != between->sizes[i] || input->strides[i] != between->strides[i])
      return false;
    elements *= input->sizes[i];
  }
  Image first = image_describe(feeder), second = image_describe(problem);
  int64_t ring_lines = axis_reach(&second.axes[AXIS_HEIGHT], 1);
  /* A small tensor stays in the cache anyway, and few pixels do not repay packing the weight. */
  return feeder->groups == 1 && image_is_pointwise(&first) && first.channels <= MOST_DEPTH &&
         convolution_is_channelwise(problem) && second.pixels > 0 && ring_lines <= MOST_LINES &&
         ring_lines * input->sizes[3] * LEAST_CHUNK_CHANNELS <= MOST_RING_FLOATS &&
         2 * first.channels <= first.pixels && elements > plan_cache_floats() * 25 / 100;
}

static void choose_tasks(Fed *plan, int64_t images) {
  const Axis *down = &plan->image.axes[AXIS_HEIGHT];
  int64_t ring_pixels = plan->ring_lines * plan->image.axes[AXIS_WIDTH].input_size;
  int64_t widest =
      smaller(MOST_RING_FLOATS / ring_pixels, MOST_CHUNK_CHANNELS) / LINE_FLOATS * LINE_FLOATS;
  plan->chunks = divide_up(plan->channels, widest);
  plan->chunk_channels = round_up(divide_up(plan->channels, plan->chunks), LINE_FLOATS);
  plan->chunks = divide_up(plan->channels, plan->chunk_channels);
  bool has_long_bands =
      images * down->output_size >= (int64_t)LEAST_BAND_LINES * plan->base.workers;
  plan->task_chunks = has_long_bands ? plan->chunks : 1;
  plan->base.tasks = images * plan->chunks / plan->task_chunks * down->output_size;
  plan->base.workers =
      (int)smaller(plan->base.workers, divide_up(plan->base.tasks, LEAST_BAND_LINES / 2));
}

Status fed_plan(const Planning *feeding, const Planning *planning) {
  const DenseProblem *problem = planning->problem;
  const DenseTensor *input = &feeding->problem->tensors[DENSE_FIRST];
  const int64_t *strides = feeding->problem->tensors[DENSE_SECOND].strides;
  Fed plan = {.base = planning->base,
              .feeder = feeding->base,
              .image = image_describe(problem),
              .weight.column_stride = problem->tensors[DENSE_SECOND].strides[0],
              .feeder_weight = {0, strides[1], strides[0]},
              .depth = input->sizes[1],
              .line_stride = input->strides[2],
              .pixel_stride = input->strides[3],
              .channels = problem->groups};
  DensePlan *base = &plan.base;
  TRY(image_place(planning, &plan.placed));
  TRY(image_place(feeding, &plan.feeder_placed));
  TRY(image_tap_stride(planning, &plan.weight.row_stride));
  const Axis *across = &plan.image.axes[AXIS_WIDTH];
  plan.kernel = base->micro->choose_window_kernel(WINDOW_CONVOLVE, across->window, across->stride,
                                                  across->dilation);
  plan.ring_lines = axis_reach(&plan.image.axes[AXIS_HEIGHT], 1);
  choose_tasks(&plan, input->sizes[0]);
  plan.weights_offset = plan_reserve(base, plan.image.taps * plan.chunk_channels);
  plan.panels_offset = plan_reserve(base, plan.depth * plan.chunk_channels);
  plan.ring_offset = plan_reserve(base, plan.ring_lines * across->input_size * plan.chunk_channels);
  base->run = run;
  return plan_finish(planning, base, sizeof plan);
}
