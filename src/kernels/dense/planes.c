/* Pooling of too few channels to fill a vector, with the pixels of a line in the lanes.
 *
 * A task is one line of the result. The lines that its windows cover are combined into one, and
 * that one with itself, shifted by each tap. */
#include "kernels/dense/image.h"

#include <math.h>

typedef struct Planes {
  DensePlan base;
  Image image;
  ImagePlacements placed;
  bool takes_maximum;
  int64_t channels;
  int64_t starts, reach; /* the positions at which a window may start, and those that any covers */
  int64_t column_offset, line_offset;
} Planes;

static void fill_identity(const Planes *plan, float *values, int64_t count) {
  float identity = plan->takes_maximum ? -INFINITY : 0;
  for (int64_t i = 0; i < count; i++) values[i] = identity;
}

static void combine_lines(const Planes *plan, const float *pixels, int64_t line, float *columns) {
  const Axis *deep = &plan->image.axes[AXIS_DEPTH], *down = &plan->image.axes[AXIS_HEIGHT];
  const Axis *across = &plan->image.axes[AXIS_WIDTH];
  int64_t count = smaller(across->input_size, plan->reach - across->padding);
  fill_identity(plan, columns, plan->reach);
  for (int64_t i = 0; i < deep->window; i++) {
    int64_t z = axis_position(deep, line / down->output_size, i);
    for (int64_t j = 0; j < down->window && axis_holds(deep, z); j++) {
      int64_t y = axis_position(down, line % down->output_size, j);
      if (!axis_holds(down, y)) continue;
      plan->base.micro->combine(columns + across->padding,
                                pixels + (z * deep->input_stride + y * down->input_stride), count,
                                plan->takes_maximum);
    }
  }
}

static void run(const DensePlan *base, const Assignment *assignment) {
  const Planes *plan = (const Planes *)base;
  const Axis *across = &plan->image.axes[AXIS_WIDTH];
  int64_t width = across->output_size, lines = plan->image.pixels / width;
  float *columns = assignment->scratch + plan->column_offset,
        *values = assignment->scratch + plan->line_offset;
  for (int64_t task = assignment->tasks.begin; task < assignment->tasks.end; task++) {
    int64_t line = task % lines, channel = task / lines % plan->channels,
            image = task / lines / plan->channels;
    const float *pixels =
        (const float *)assignment->call->data[DENSE_FIRST] +
        (image * plan->placed.image_strides[DENSE_FIRST] + channel * plan->image.channel_stride);
    combine_lines(plan, pixels, line, columns);
    base->micro->pack(values, 0, (Matrix){columns, 0, 1}, 1, plan->starts);
    for (int64_t tap = 1; tap < across->window; tap++) {
      base->micro->combine(values, columns + tap * across->dilation, plan->starts,
                           plan->takes_maximum);
    }
    for (int64_t x = 1; x < width && across->stride > 1; x++)
      values[x] = values[x * across->stride];
    DenseTile tile = {image, {channel, channel + 1}, {line * width, (line + 1) * width}};
    Destination result = image_destination(base, assignment->call, &plan->placed, &tile);
    destination_store(base->micro, &result, (Matrix){values, 1, width}, width, 1);
    assignment_report(assignment, tile);
  }
}

bool pool_has_few_channels(const DenseProblem *problem) {
  const DenseTensor *input = &problem->tensors[DENSE_FIRST];
  return input->sizes[1] <= MAX_LANES / 2 &&
         input->sizes[input->rank - 1] >= (int64_t)2 * MAX_LANES;
}

Status pool_plan(const Planning *planning) {
  const DenseProblem *problem = planning->problem;
  const int64_t *sizes = problem->tensors[DENSE_RESULT].sizes;
  Planes plan = {.base = planning->base,
                 .image = image_describe(problem),
                 .takes_maximum = problem->takes_maximum,
                 .channels = sizes[1]};
  const Axis *across = &plan.image.axes[AXIS_WIDTH];
  if (!pool_has_few_channels(problem) || across->input_stride != 1)
    return channelwise_plan(planning);
  TRY(image_place(planning, &plan.placed));
  plan.starts = (across->output_size - 1) * across->stride + 1;
  plan.reach = plan.starts + (across->window - 1) * across->dilation;
  plan.column_offset = plan_reserve(&plan.base, plan.reach);
  plan.line_offset = plan_reserve(&plan.base, plan.starts);
  plan.base.tasks = sizes[0] * sizes[1] * plan.image.pixels / across->output_size;
  plan.base.run = run;
  plan_limit_workers(&plan.base, (double)plan.base.tasks * (double)plan.reach);
  return plan_finish(planning, &plan.base, sizeof plan);
}
