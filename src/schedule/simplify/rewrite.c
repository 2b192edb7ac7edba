/* The order in which rules are tried on a candidate, and the rules about broadcasts. */
#include "schedule/simplify/simplifier.h"

enum { MAX_POINTWISE_OPERANDS = 3 };

/* Gives `type` size 1 along those dimensions, and returns whether that makes it smaller. */
static bool shrink(Type *type, unsigned dimensions, Size *sizes) {
  bool is_smaller = false;
  for (int d = 0; d < type->rank; d++) {
    sizes[d] = dimensions >> d & 1 ? size_constant(1) : type->sizes[d];
    is_smaller |= sizes[d].hint < type->sizes[d].hint;
  }
  type->sizes = sizes;
  type->strides = NULL;
  return is_smaller;
}

/* The corner of x that has the sizes of `small`. */
static ValueId take_corner(Simplifier *simplifier, ValueId x, Type small) {
  small.dtype = simplifier_type(simplifier, x).dtype;
  return simplify_reindex(simplifier, x, index_map_identity(&small), small);
}

/* f(broadcast a, broadcast b) is broadcast f(a, b) along the dimensions where all are broadcast. */
static ValueId hoist_before_broadcast(Simplifier *simplifier, const Candidate *candidate) {
  unsigned uniform = ~0U;
  for (int i = 0; i < candidate->argument_count; i++) {
    uniform &= simplify_uniform_dimensions(simplifier, candidate->arguments[i].value);
  }
  Size sizes[MAX_RANK];
  Argument arguments[MAX_POINTWISE_OPERANDS];
  Candidate small = {candidate->op, arguments, candidate->argument_count, candidate->type};
  if (!shrink(&small.type, uniform, sizes)) return NO_VALUE;
  for (int i = 0; i < candidate->argument_count; i++) {
    arguments[i] =
        argument_value(take_corner(simplifier, candidate->arguments[i].value, small.type));
  }
  return simplify_reindex(simplifier, simplify_offer(simplifier, &small),
                          index_map_identity(&small.type), candidate->type);
}

/* A fill goes on the right, and otherwise the later value, so that a + b meets b + a. */
static bool is_out_of_order(const Simplifier *simplifier, const Candidate *candidate) {
  if (!(op_info(candidate->op)->flags & OP_COMMUTES)) return false;
  ValueId left = candidate->arguments[0].value;
  ValueId right = candidate->arguments[1].value;
  bool left_is_fill = simplifier_match(simplifier, left, OP_FILL) != NULL;
  bool right_is_fill = simplifier_match(simplifier, right, OP_FILL) != NULL;
  return left_is_fill == right_is_fill ? left > right : left_is_fill;
}

static ValueId rewrite_pointwise(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *arguments = candidate->arguments;
  if (is_out_of_order(simplifier, candidate)) {
    return simplify_offer(simplifier,
                          CANDIDATE(candidate->op, candidate->type, arguments[1], arguments[0]));
  }
  ValueId value = simplify_algebra(simplifier, candidate);
  if (value != NO_VALUE || simplifier->graph->status != STATUS_OK) return value;
  return hoist_before_broadcast(simplifier, candidate);
}

/* A reduction of a broadcast is the broadcast of a reduction, along the dimensions that it keeps.
 */
static ValueId reduce_before_broadcast(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *dimensions = &candidate->arguments[1];
  ValueId x = candidate->arguments[0].value;
  unsigned uniform = simplify_uniform_dimensions(simplifier, x);
  for (uint32_t i = 0; i < dimensions->count; i++)
    uniform &= ~(1U << dimensions->items[i].integer.hint);
  Size sizes[2][MAX_RANK];
  Type operand = simplifier_type(simplifier, x);
  Type result = candidate->type;
  if (type_element_count(&operand) == 0 || !shrink(&operand, uniform, sizes[0])) return NO_VALUE;
  shrink(&result, uniform, sizes[1]);
  Argument corner = argument_value(take_corner(simplifier, x, operand));
  ValueId small = simplify_offer(simplifier, CANDIDATE(candidate->op, result, corner, *dimensions));
  return simplify_reindex(simplifier, small, index_map_identity(&result), candidate->type);
}

/* A floating sum starts from 0.0, so even that of one element may change it. */
static ValueId rewrite_reduction(Simplifier *simplifier, const Candidate *candidate) {
  ValueId x = candidate->arguments[0].value;
  Type type = simplifier_type(simplifier, x);
  bool is_real_sum = candidate->op == OP_REDUCE_SUM && dtype_is_floating(type.dtype);
  if (!is_real_sum && types_have_same_sizes(&type, &candidate->type)) return x;
  Element element;
  bool selects = candidate->op == OP_REDUCE_MAXIMUM || candidate->op == OP_REDUCE_MINIMUM;
  if (!selects || type_element_count(&type) == 0 || !simplify_is_uniform(simplifier, x, &element)) {
    return reduce_before_broadcast(simplifier, candidate);
  }
  return simplify_fill(simplifier, candidate->type, element);
}

static ValueId rewrite(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *arguments = candidate->arguments;
  Type type = candidate->type;
  if (type_element_count(&type) == 0 && candidate->op != OP_SCATTER) {
    return simplify_fill(simplifier, type, (Element){0});
  }
  switch (candidate->op) {
  case OP_FILL: return simplify_fill(simplifier, type, element_from_number(type.dtype, arguments));
  case OP_CONSTANT: return simplify_constant(simplifier, type, arguments[0].bytes);
  case OP_RESHAPE: return simplify_reshape(simplifier, arguments[0].value, type);
  case OP_REINDEX:
    return simplify_reindex(simplifier, arguments[0].value, index_map_read(&arguments[1], &type),
                            type);
  default: break;
  }
  switch (op_info(candidate->op)->class) {
  case CLASS_POINTWISE: return rewrite_pointwise(simplifier, candidate);
  case CLASS_MOVEMENT: return simplify_movement(simplifier, candidate);
  case CLASS_REDUCTION: return rewrite_reduction(simplifier, candidate);
  default: return NO_VALUE;
  }
}

ValueId simplify_offer(Simplifier *simplifier, const Candidate *candidate) {
  if (simplifier->graph->status != STATUS_OK) return NO_VALUE;
  if (!simplify_is_static(simplifier, candidate)) return simplify_intern(simplifier, candidate);
  simplifier->depth++;
  ValueId value =
      simplifier->depth <= SIMPLIFY_MAX_DEPTH ? rewrite(simplifier, candidate) : NO_VALUE;
  simplifier->depth--;
  return value != NO_VALUE ? value : simplify_fold_or_intern(simplifier, candidate);
}

/* A test that repeats an earlier one cannot fail, so interning it is enough to drop it. */
void simplify_offer_test(Simplifier *simplifier, const Candidate *candidate) {
  Argument arguments[2] = {candidate->arguments[0],
                           candidate->arguments[candidate->argument_count - 1]};
  ValueId condition = arguments[0].value;
  if (simplify_is_static(simplifier, candidate)) {
    Type type = simplifier_type(simplifier, condition);
    Element truth = {0};
    if (type_element_count(&type) == 0) return;
    if (simplify_is_uniform(simplifier, condition, &truth) && truth.integer) return;
    Size sizes[MAX_RANK];
    if (shrink(&type, simplify_uniform_dimensions(simplifier, condition), sizes)) {
      arguments[0].value = take_corner(simplifier, condition, type);
    }
  }
  simplify_intern(simplifier,
                  &(Candidate){candidate->op, arguments, candidate->argument_count, {0}});
}
