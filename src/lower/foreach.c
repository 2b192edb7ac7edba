/* The `_foreach_` operators. Each is the operator that its variant names, once per result, with
 * every list among its arguments replaced by one item. */
#include "lower/rules.h"

enum { MOST_ARGUMENTS = 4 };

ValueId lower_foreach(Builder *b) {
  const Node *whole = b->node;
  Op op = b->variant;
  if (whole->argument_count > MOST_ARGUMENTS) return decline(b);
  Argument arguments[MOST_ARGUMENTS];
  Node one = *whole;
  one.arguments = arguments;
  one.result_count = 1;
  b->node = &one;
  for (int i = 0; i < whole->result_count && !b->declined; i++) {
    one.first_result = whole->first_result + i;
    for (int k = 0; k < whole->argument_count; k++) {
      const Argument *given = &whole->arguments[k];
      bool has_item = given->kind == ARGUMENT_LIST && (uint32_t)i < given->count;
      arguments[k] = has_item ? given->items[i] : *given;
    }
    if (!shape_is_empty(b, result_shape(b, 0))) result_give(b, 0, rule_apply(b, op));
  }
  b->node = whole;
  return result_first(b);
}
