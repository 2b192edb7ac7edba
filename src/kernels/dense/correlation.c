/* A convolution whose window is larger than its result, which is what a weight's gradient is.
 *
 * The pixels of such a result would not fill a vector. But taps and pixels can change places in an
 * image's geometry, and then unfolding gives [image and pixel, tap]: a left operand. The weight is
 * packed as the right one. A task is a block of images and output channels in one group, whose sums
 * stay in scratch until they are complete. */
#include "kernels/dense/image.h"

enum { BLOCK_ROWS = 288, BLOCK_PANELS = 4, BLOCK_DEPTH = 384, STRIP_ROWS = 72, LEAST_TAPS = 32 };

/* Unfolding writes whole vectors, so a row has room for one more. */
enum { UNFOLDED_STRIDE = BLOCK_DEPTH + MAX_LANES };

typedef struct Correlation {
  DensePlan base;
  Image image;
  Unfolding exchanged; /* its channels are the images */
  ImagePlacements placed;
  int64_t output_stride, channel_stride, tap_stride; /* of the weight */
  int64_t outputs;                                   /* of one group */
  int64_t image_blocks, output_blocks, block_images, block_outputs, strip_images;
  int64_t panels_offset, unfolded_offset, sums_offset;
} Correlation;

typedef struct Task {
  const Correlation *plan;
  float *scratch;
  const float *input, *weight; /* of the group, and of the first output */
  Span images, outputs;
  Panel panels[BLOCK_PANELS];
  int panel_count;
} Task;

/* The depth counts channels and their taps. This is the part of it that lies in one channel. */
static Span taps_from(const Correlation *plan, int64_t at, int64_t end) {
  int64_t first = at % plan->image.taps;
  return (Span){first, smaller(first + end - at, plan->image.taps)};
}

static void pack_weights(Task *task, Span depth) {
  const Correlation *plan = task->plan;
  const MicroKernels *micro = plan->base.micro;
  task->panel_count = count_panels(micro, span_length(task->outputs));
  for (int i = 0; i < task->panel_count; i++) {
    Panel *panel = &task->panels[i];
    *panel = panel_among(micro, task->scratch + plan->panels_offset, span_length(depth),
                         span_length(task->outputs), i);
    float *target = (float *)panel->data;
    int64_t width = panel->row_stride;
    for (int64_t at = depth.begin; at < depth.end;) {
      Span taps = taps_from(plan, at, depth.end);
      Matrix channel = {task->weight + at / plan->image.taps * plan->channel_stride,
                        plan->tap_stride, plan->output_stride};
      micro->pack(target + (at - depth.begin) * width, width,
                  matrix_at(channel, taps.begin, panel->column), span_length(taps), panel->columns);
      at += span_length(taps);
    }
  }
}

static void multiply_strip(Task *task, Span images, Span depth) {
  const Correlation *plan = task->plan;
  float *unfolded = task->scratch + plan->unfolded_offset;
  Span rows = {images.begin * plan->image.pixels, images.end * plan->image.pixels};
  for (int64_t at = depth.begin; at < depth.end;) {
    Span taps = taps_from(plan, at, depth.end);
    image_unfold(plan->base.micro, &plan->exchanged,
                 task->input + at / plan->image.taps * plan->image.channel_stride, rows, taps,
                 unfolded + (at - depth.begin), UNFOLDED_STRIDE);
    at += span_length(taps);
  }
  int64_t above = rows.begin - task->images.begin * plan->image.pixels;
  Multiplication job = {.left = {unfolded, UNFOLDED_STRIDE, 1},
                        .depth = span_length(depth),
                        .destination = destination_plain(task->scratch + plan->sums_offset +
                                                             above * plan->block_outputs,
                                                         plan->block_outputs)};
  job.destination.accumulates = depth.begin > 0;
  multiply_panels(plan->base.micro, &job, (Span){0, span_length(rows)}, task->panels,
                  task->panel_count);
}

static void run_task(Task *task, const Assignment *assignment) {
  const Correlation *plan = task->plan;
  int64_t whole_depth = plan->image.channels * plan->image.taps, pixels = plan->image.pixels;
  for (int64_t at = 0; at < whole_depth; at += BLOCK_DEPTH) {
    Span depth = {at, smaller(at + BLOCK_DEPTH, whole_depth)};
    pack_weights(task, depth);
    for (int64_t image = task->images.begin; image < task->images.end;
         image += plan->strip_images) {
      multiply_strip(task, (Span){image, smaller(image + plan->strip_images, task->images.end)},
                     depth);
    }
  }
  Matrix sums = {task->scratch + plan->sums_offset, plan->block_outputs, 1};
  for (int64_t image = task->images.begin; image < task->images.end; image++) {
    DenseTile tile = {image, task->outputs, {0, pixels}};
    Destination result = image_destination(&plan->base, assignment->call, &plan->placed, &tile);
    destination_store(plan->base.micro, &result, sums, pixels, span_length(task->outputs));
    assignment_report(assignment, tile);
    sums = matrix_at(sums, pixels, 0);
  }
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const Correlation *plan = (const Correlation *)base;
  for (int64_t index = assignment->tasks.begin; index < assignment->tasks.end; index++) {
    int64_t across = index % plan->output_blocks,
            down = index / plan->output_blocks % plan->image_blocks;
    int64_t group = index / plan->output_blocks / plan->image_blocks,
            before = group * plan->outputs;
    Span outputs = span_scaled((Span){across, across + 1}, plan->block_outputs, plan->outputs);
    Task task = {.plan = plan,
                 .scratch = assignment->scratch,
                 .images = span_scaled((Span){down, down + 1}, plan->block_images,
                                       plan->exchanged.image.channels),
                 .outputs = {before + outputs.begin, before + outputs.end}};
    task.input = (const float *)assignment->call->data[DENSE_FIRST] +
                 group * plan->image.channels * plan->image.channel_stride;
    task.weight = (const float *)assignment->call->data[DENSE_SECOND] +
                  task.outputs.begin * plan->output_stride;
    run_task(&task, assignment);
  }
}

/* ---- Planning ---- */

bool convolution_is_correlation(const DenseProblem *problem) {
  Image image = image_describe(problem);
  return problem->tensors[DENSE_RESULT].dtype == DTYPE_FLOAT32 && image.channels > 0 &&
         image.taps >= LEAST_TAPS && image.taps >= 4 * image.pixels && image.pixels <= BLOCK_ROWS;
}

static Image exchange(Image image, const DenseTensor *input) {
  for (Axis *axis = image.axes; axis < image.axes + AXIS_COUNT; axis++) {
    Axis given = *axis;
    axis->window = given.output_size;
    axis->output_size = given.window;
    axis->stride = given.dilation;
    axis->dilation = given.stride;
  }
  int64_t taps = image.taps;
  image.taps = image.pixels;
  image.pixels = taps;
  image.channels = input->sizes[0];
  image.channel_stride = input->strides[0];
  return image;
}

static void choose_blocks(Correlation *plan, int64_t groups) {
  const MicroKernels *micro = plan->base.micro;
  int64_t images = plan->exchanged.image.channels, pixels = plan->image.pixels;
  int64_t most_outputs = (int64_t)BLOCK_PANELS * micro->tile_vectors * micro->lanes;
  plan->block_outputs = round_up(even_block(plan->outputs, most_outputs, 1), micro->lanes);
  plan->output_blocks = divide_up(plan->outputs, plan->block_outputs);
  int64_t others = groups * plan->output_blocks, down = divide_up(images, BLOCK_ROWS / pixels);
  while (others * down % plan->base.workers && down < images) down++;
  plan->block_images = divide_up(images, down);
  plan->image_blocks = divide_up(images, plan->block_images);
  plan->strip_images = smaller(larger(STRIP_ROWS / pixels, 2), plan->block_images);
  plan->base.tasks = others * plan->image_blocks;
}

Status correlation_plan(const Planning *planning) {
  const DenseProblem *problem = planning->problem;
  const DenseTensor *input = &problem->tensors[DENSE_FIRST],
                    *weight = &problem->tensors[DENSE_SECOND];
  Correlation plan = {.base = planning->base,
                      .image = image_describe(problem),
                      .output_stride = weight->strides[0],
                      .channel_stride = weight->strides[1],
                      .outputs = weight->sizes[0] / problem->groups};
  DensePlan *base = &plan.base;
  TRY(image_place(planning, &plan.placed));
  TRY(image_tap_stride(planning, &plan.tap_stride));
  plan.exchanged.image = exchange(plan.image, input);
  double results = (double)(input->sizes[0] * weight->sizes[0] * plan.image.pixels);
  plan_limit_workers(base, results * (double)(plan.image.channels * plan.image.taps) /
                               base->micro->lanes);
  choose_blocks(&plan, problem->groups);
  plan.panels_offset = plan_reserve(base, BLOCK_DEPTH * plan.block_outputs);
  plan.unfolded_offset =
      plan_reserve(base, plan.strip_images * plan.image.pixels * UNFOLDED_STRIDE);
  plan.sums_offset = plan_reserve(base, plan.block_images * plan.image.pixels * plan.block_outputs);
  base->run = run;
  return plan_finish(planning, base, sizeof plan);
}
