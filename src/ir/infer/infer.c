/* Finds an operator's rule for sizes, and holds its answer to the real run. */
#include <string.h>

#include "ir/infer/rules.h"

/* ---- Sizes ---- */

Size quotient_of(Inference *in, Size a, Size b) {
  if (b.hint != 0) return facts_apply(in->facts, SIZE_FLOOR_DIVIDE, a, b);
  infer_decline(in);
  return size_constant(0);
}

Size quotient_rounded_up(Inference *in, Size a, Size b) {
  return quotient_of(in, sum_of(in, a, difference_of(in, b, size_constant(1))), b);
}

bool infer_equal(Inference *in, Size a, Size b) {
  if (in->declined) return false;
  Verdict verdict = facts_decide(in->facts, (SizeAssumption){RELATION_EQUAL, a, b});
  return verdict == VERDICT_OPEN ? size_equal(in->facts->pool, a, b) : verdict == VERDICT_TRUE;
}

bool infer_less(Inference *in, Size a, Size b) {
  if (in->declined) return false;
  Verdict verdict = facts_decide(in->facts, (SizeAssumption){RELATION_LESS, a, b});
  return verdict == VERDICT_OPEN ? size_less(in->facts->pool, a, b) : verdict == VERDICT_TRUE;
}

int64_t infer_pin(Inference *in, Size size) {
  infer_equal(in, size, size_constant(size.hint));
  return size.hint;
}

/* ---- Arguments ---- */

const Argument *given_at(const Inference *in, int position) {
  static const Argument NONE = {.kind = ARGUMENT_NONE};
  return position < in->call->argument_count ? &in->call->arguments[position] : &NONE;
}

Size given_size(Inference *in, const Argument *argument) {
  if (argument->kind == ARGUMENT_INTEGER) return facts_normalize(in->facts, argument->integer);
  infer_decline(in);
  return size_constant(1);
}

Size given_size_or(Inference *in, int position, int64_t otherwise) {
  const Argument *argument = given_at(in, position);
  return argument->kind == ARGUMENT_NONE ? size_constant(otherwise) : given_size(in, argument);
}

int given_axis(Inference *in, const Argument *argument, int rank) {
  int64_t axis = infer_pin(in, given_size(in, argument));
  if (rank == 0) return 0;
  if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
  return infer_decline(in).rank;
}

Dimensions given_tensor(Inference *in, const Argument *argument) {
  if (argument->kind != ARGUMENT_VALUE) return infer_decline(in);
  const Type *type = graph_type(in->graph, argument->value);
  Dimensions dimensions = {.rank = type->rank};
  for (int d = 0; d < type->rank; d++)
    dimensions.sizes[d] = facts_normalize(in->facts, type->sizes[d]);
  return dimensions;
}

Dimensions given_list(Inference *in, int position) {
  const Argument *list = given_at(in, position);
  if (list->kind != ARGUMENT_LIST || list->count > MAX_RANK) return infer_decline(in);
  Dimensions dimensions = {.rank = (int)list->count};
  for (int d = 0; d < dimensions.rank; d++) dimensions.sizes[d] = given_size(in, &list->items[d]);
  return dimensions;
}

/* ---- Lists of sizes ---- */

Dimensions dimensions_part(Inference *in, Dimensions whole, int first, int end) {
  if (first < 0 || end < first || end > whole.rank) return infer_decline(in);
  Dimensions part = {.rank = end - first};
  memcpy(part.sizes, whole.sizes + first, (size_t)part.rank * sizeof(Size));
  return part;
}

Dimensions dimensions_join(Inference *in, Dimensions front, Dimensions back) {
  if (front.rank + back.rank > MAX_RANK) return infer_decline(in);
  memcpy(front.sizes + front.rank, back.sizes, (size_t)back.rank * sizeof(Size));
  front.rank += back.rank;
  return front;
}

Dimensions dimensions_splice(Inference *in, Dimensions whole, int first, int end,
                             Dimensions middle) {
  Dimensions front = dimensions_join(in, dimensions_part(in, whole, 0, first), middle);
  return dimensions_join(in, front, dimensions_part(in, whole, end, whole.rank));
}

/* Of two sizes that must be equal, the plainer one stands for both. */
static Size broadcast_size(Inference *in, Size a, Size b) {
  Size one = size_constant(1);
  if (size_identical(a, one)) return b;
  if (size_identical(b, one)) return a;
  if (a.hint != b.hint) return infer_equal(in, a.hint == 1 ? a : b, one) && a.hint == 1 ? b : a;
  infer_equal(in, a, b);
  return a.expression <= b.expression ? a : b;
}

Dimensions dimensions_broadcast(Inference *in, Dimensions a, Dimensions b) {
  if (a.rank < b.rank) return dimensions_broadcast(in, b, a);
  for (int d = 0; d < b.rank; d++) {
    Size *size = &a.sizes[a.rank - b.rank + d];
    *size = broadcast_size(in, *size, b.sizes[d]);
  }
  return a;
}

Size dimensions_count(Inference *in, Dimensions dimensions) {
  Size count = size_constant(1);
  for (int d = 0; d < dimensions.rank; d++) count = product_of(in, count, dimensions.sizes[d]);
  return count;
}

Size dimensions_from_end(Inference *in, Dimensions dimensions, int distance) {
  return dimensions_part(in, dimensions, dimensions.rank - distance, dimensions.rank).sizes[0];
}

/* ---- Rules ---- */

/* A view's `_copy` form shares its rule. */
static bool has_name(const char *names, const char *name) {
  static const char COPY[] = "_copy";
  for (const char *at = names; *at; at += strspn(at, " ")) {
    size_t length = strcspn(at, " ");
    if (strncmp(at, name, length) == 0 && (!name[length] || strcmp(name + length, COPY) == 0)) {
      return true;
    }
    at += length;
  }
  return false;
}

static const SizeRule *find_rule(const InferredCall *call) {
  const SizeRule *const tables[] = {ARITHMETIC_SIZE_RULES, MOVEMENT_SIZE_RULES};
  if (call->is_pointwise) return &ARITHMETIC_SIZE_RULES[0];
  for (size_t i = 0; i < COUNT_OF(tables); i++) {
    for (const SizeRule *rule = tables[i]; rule->names; rule++) {
      if (has_name(rule->names, call->name)) return rule;
    }
  }
  return NULL;
}

bool infer_has_rule(const InferredCall *call) { return find_rule(call) != NULL; }

static bool has_hints_of(const Dimensions *inferred, const Dimensions *real) {
  for (int d = 0; d < real->rank; d++) {
    if (inferred->sizes[d].hint != real->sizes[d].hint) return false;
  }
  return inferred->rank == real->rank;
}

bool infer_sizes(const Graph *graph, SizeFacts *facts, const InferredCall *call,
                 Dimensions *results, int result_count) {
  const SizeRule *rule = find_rule(call);
  if (!rule) return false;
  Inference in = {graph, facts, call, rule->variant, results, 0, result_count, false};
  for (; !in.declined && in.index < result_count; in.index++) {
    Dimensions inferred = rule->infer(&in);
    in.declined |= !has_hints_of(&inferred, &results[in.index]);
    if (!in.declined) results[in.index] = inferred;
  }
  for (int i = 0; in.declined && i < result_count; i++) {
    for (int d = 0; d < results[i].rank; d++) results[i].sizes[d].expression = 0;
  }
  return !in.declined;
}
