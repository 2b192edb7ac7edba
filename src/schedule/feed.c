/* Lets a dense step compute its first operand itself, a piece at a time, in place of the dense step
 * before it. That operand then needs no memory, and the earlier step's operands live longer. */
#include "schedule/planner.h"

/* Between the two there may be only a few fused steps, such as those that prepare a norm's terms.
 */
enum { MOST_BETWEEN = 4 };

static bool step_places(const Step *step, BufferId buffer, int first_place) {
  for (int i = first_place; i < step->place_count; i++) {
    if (step->places[i].buffer == buffer) return true;
  }
  return false;
}

/* Whether a kernel leaves the feeder's buffers alone. */
static bool keeps_away(const Kernel *kernel, const Step *feeder) {
  for (int n = 0; n < kernel->nest_count; n++) {
    const Nest *nest = &kernel->nests[n];
    for (int i = 0; i < nest->expression_count; i++) {
      const Expression *expression = &nest->expressions[i];
      if (expression_has_buffer(expression) && step_places(feeder, expression->place.buffer, 0))
        return false;
    }
  }
  return true;
}

/* An input may overlap another, so only a write to the arena is known to leave the others alone. */
static bool writes_to_arena(const Plan *plan, const Kernel *kernel) {
  for (int n = 0; n < kernel->nest_count; n++) {
    const Nest *nest = &kernel->nests[n];
    for (int i = 0; i < nest->expression_count; i++) {
      const Expression *expression = &nest->expressions[i];
      if (expression->kind == EXPRESSION_STORE &&
          plan->buffers.items[expression->place.buffer].kind != BUFFER_ARENA)
        return false;
    }
  }
  return true;
}

static bool can_feed(const Plan *plan, const Target *target, int32_t first, int32_t second) {
  const Step *feeder = &plan->steps.items[first], *step = &plan->steps.items[second];
  if (feeder->kind != STEP_DENSE || feeder->kernel.nest_count > 0 || feeder->feeder_distance)
    return false;
  const Placement *between = &feeder->places[PLACE_RESULT];
  const Buffer *buffer = &plan->buffers.items[between->buffer];
  BufferId result = step->places[PLACE_RESULT].buffer;
  if (step->places[0].buffer != between->buffer || step->places[0].at.offset != between->at.offset)
    return false;
  if (buffer->kind != BUFFER_ARENA || buffer->last_step != second ||
      step_places(step, between->buffer, 1))
    return false;
  if (plan->buffers.items[result].kind == BUFFER_INPUT || step_places(feeder, result, 0))
    return false;
  for (int32_t index = first + 1; index <= second; index++) {
    const Kernel *kernel = &plan->steps.items[index].kernel;
    if (!keeps_away(kernel, feeder) || (index < second && !writes_to_arena(plan, kernel)))
      return false;
  }
  return target->feeds(plan->graph, feeder, step);
}

void feed_link(Plan *plan, const Target *target) {
  Step *steps = plan->steps.items;
  for (int32_t second = 1; second < (int32_t)plan->steps.count; second++) {
    if (steps[second].kind != STEP_DENSE) continue;
    int32_t first = second - 1;
    while (first > 0 && second - first <= MOST_BETWEEN && steps[first].kind == STEP_FUSED) first--;
    if (steps[first].kind != STEP_DENSE) continue;
    Buffer *between = &plan->buffers.items[steps[first].places[PLACE_RESULT].buffer];
    if (between->first_step != first || !can_feed(plan, target, first, second)) continue;
    steps[first].is_feeder = true;
    steps[second].feeder_distance = second - first;
    between->first_step = between->last_step = NO_STEP;
    for (int i = 0; i < PLACE_RESULT; i++) {
      BufferId id = steps[first].places[i].buffer;
      if (id != NO_BUFFER && plan->buffers.items[id].last_step < second)
        plan->buffers.items[id].last_step = second;
    }
  }
}
