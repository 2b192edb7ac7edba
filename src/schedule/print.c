/* Prints a plan for people: one line for each step, then the expressions of its kernel. */
#include <inttypes.h>
#include <math.h>

#include "ir/format.h"
#include "schedule/plan.h"

static void print_place(const Plan *plan, const Placement *place, int count, Text *text) {
  static const char *const KIND_NAMES[] = {"arena", "constant", "input", "host", "host"};
  if (place->buffer != NO_BUFFER) {
    text_append(text, "%s%" PRId32, KIND_NAMES[plan->buffers.items[place->buffer].kind],
                place->buffer);
  }
  if (place->at.offset != 0) text_append(text, "%+" PRId64, place->at.offset);
  text_append(text, "{");
  for (int k = 0; k < count; k++)
    text_append(text, "%s%" PRId64, k ? ", " : "", place->at.steps[k]);
  text_append(text, "}");
}

static void print_number(const Argument *number, Text *text) {
  if (number->kind == ARGUMENT_FLOAT) {
    text_append(text, "%g", number->real);
  } else {
    text_append(text, "%" PRId64,
                number->kind == ARGUMENT_INTEGER ? number->integer.hint : number->boolean);
  }
}

static const char *expression_name(const Expression *expression) {
  switch (expression->kind) {
  case EXPRESSION_NUMBER: return "number";
  case EXPRESSION_IOTA: return "iota";
  case EXPRESSION_LOAD: return "load";
  case EXPRESSION_INDEX: return "index";
  case EXPRESSION_GATHER: return "gather";
  case EXPRESSION_STORE: return "store";
  default: return op_info(expression->op)->name;
  }
}

static void print_nest(const Plan *plan, const Nest *nest, Text *text) {
  text_append(text, "    loops");
  for (int k = 0; k < nest->loops.count; k++) {
    text_append(text, " %" PRId64 "%s", nest->loops.sizes[k],
                nest->reduced & loop_bit(k) ? "r" : "");
  }
  text_append(text, ", tile %" PRId64 " x %" PRId64 "\n", nest->tile_rows, nest->tile_columns);
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    text_append(text, "      $%" PRId32 ": %s = %s", id, dtype_name(expression->dtype),
                expression_name(expression));
    for (int i = 0; i < expression->operand_count; i++) {
      text_append(text, " $%" PRId32, expression->operands[i]);
    }
    if (expression_has_place(expression)) {
      text_append(text, " ");
      print_place(plan, &expression->place, nest->loops.count, text);
    } else if (expression->kind == EXPRESSION_NUMBER) {
      text_append(text, " ");
      print_number(&expression->number, text);
    }
    text_append(text, "\n");
  }
}

static void print_dense(const Plan *plan, const Step *step, Text *text) {
  static const char *const TERM_NAMES[] = {"scale", "shift", "residual"};
  const Node *node = &plan->graph->nodes.items[step->node];
  const Type *result = graph_type(plan->graph, node->first_result);
  for (int i = 0; i < 2 && node->arguments[i].kind == ARGUMENT_VALUE; i++) {
    const Type *type = graph_type(plan->graph, i == 0 ? step->value : node->arguments[i].value);
    text_append(text, " ");
    graph_print_type(plan->graph, &(Type){type->dtype, type->rank, .sizes = type->sizes}, text);
    print_place(plan, &step->places[i], type->rank, text);
  }
  text_append(text, " -> ");
  print_place(plan, &step->places[PLACE_RESULT], result->rank, text);
  for (int place = PLACE_SCALE; place <= PLACE_RESIDUAL; place++) {
    if (step->places[place].buffer == NO_BUFFER) continue;
    text_append(text, " +%s", TERM_NAMES[place - PLACE_SCALE]);
  }
  if (isfinite(step->lowest) || isfinite(step->highest)) text_append(text, " +clamp");
  if (step->kernel.nest_count > 0) text_append(text, " +epilogue");
}

void plan_print_step(const Plan *plan, const Step *step, Text *text) {
  static const char *const KIND_NAMES[] = {"fused", "dense", "evaluate", "copy",
                                           "check", "save",  "host"};
  const Node *node = &plan->graph->nodes.items[step->node];
  text_append(text, "%s %s", KIND_NAMES[step->kind],
              node->op == OP_HOST ? node->target : op_info(node->op)->name);
  if (step->kind == STEP_DENSE) {
    print_dense(plan, step, text);
    if (step->is_feeder) text_append(text, ", inside the next dense step");
  } else if (node->result_count > 0) {
    text_append(text, " %%%" PRId32 ": ", node->first_result);
    graph_print_type(plan->graph, graph_type(plan->graph, node->first_result), text);
  }
}

void plan_print(const Plan *plan, Text *text) {
  text_append(text, "%" PRIu32 " steps, %" PRId64 " bytes of arena\n", plan->steps.count,
              plan->arena_bytes);
  for (uint32_t index = 0; index < plan->steps.count; index++) {
    const Step *step = &plan->steps.items[index];
    text_append(text, "  %" PRIu32 ": ", index);
    plan_print_step(plan, step, text);
    text_append(text, "\n");
    for (int n = 0; n < step->kernel.nest_count; n++)
      print_nest(plan, &step->kernel.nests[n], text);
  }
}
