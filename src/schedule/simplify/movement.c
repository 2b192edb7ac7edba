/* Movement that moves nothing, and indexing by indices that are known. */
#include <string.h>

#include "schedule/simplify/simplifier.h"

static int64_t count_of(const Simplifier *simplifier, const Argument *argument) {
  return type_element_count(graph_type(simplifier->graph, argument->value));
}

static ValueId drop_empty_parts(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *parts = &candidate->arguments[0];
  Argument *kept = ARENA_NEW(&simplifier->arena, Argument, parts->count);
  if (!simplifier_allocated(simplifier, kept != NULL)) return NO_VALUE;
  uint32_t count = 0;
  for (uint32_t i = 0; i < parts->count; i++) {
    if (count_of(simplifier, &parts->items[i]) > 0) kept[count++] = parts->items[i];
  }
  if (count == 1) return kept[0].value;
  if (count == parts->count) return NO_VALUE;
  return simplify_offer(simplifier, CANDIDATE(OP_CONCATENATE, candidate->type,
                                              argument_list(kept, count), candidate->arguments[1]));
}

/* Whether the starts and steps, used with `type`, address the same place as `map` does with `part`.
 */
static bool is_same_place(const Argument *starts_and_steps, const Type *type, const IndexMap *map,
                          const Type *part) {
  IndexMap other = index_map_read(starts_and_steps, type);
  return types_have_same_sizes(type, part) && index_map_equal(&other, map);
}

static ValueId simplify_update(Simplifier *simplifier, ValueId x, ValueId part, const IndexMap *map,
                               Type type) {
  Type part_type = simplifier_type(simplifier, part);
  if (index_map_keeps_order(map, &part_type, &type))
    return simplify_reshape(simplifier, part, type);
  const Argument *read = simplifier_match(simplifier, part, OP_REINDEX);
  if (read && read[0].value == x && is_same_place(&read[1], &part_type, map, &part_type)) return x;
  const Argument *earlier = simplifier_match(simplifier, x, OP_UPDATE);
  if (earlier && is_same_place(&earlier[2], graph_type(simplifier->graph, earlier[1].value), map,
                               &part_type)) {
    x = earlier[0].value; /* what the earlier update wrote is all overwritten */
  }
  Argument items[INDEX_MAP_MAX_ITEMS];
  Argument arguments[4] = {argument_value(x), argument_value(part)};
  index_map_write(map, &part_type, items, &arguments[2]);
  return simplify_fold_or_intern(simplifier, &(Candidate){OP_UPDATE, arguments, 4, type});
}

/* The indices of a `gather` or `scatter` as one map, if they are affine and all in range. */
static bool find_index_map(const Simplifier *simplifier, const Argument *arguments,
                           const Type *walked, IndexMap *map) {
  *map = (IndexMap){.count = (int)arguments[1].count};
  for (int d = 0; d < map->count; d++) {
    const Affine *index = simplifier->facts.items[arguments[1].items[d].value].affine;
    if (!index) return false;
    map->rows[d] = *index;
  }
  return index_map_stays_inside(map, walked, graph_type(simplifier->graph, arguments[0].value));
}

static ValueId simplify_scatter(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *arguments = candidate->arguments;
  Type source = simplifier_type(simplifier, arguments[2].value);
  if (type_element_count(&source) == 0) return arguments[0].value;
  IndexMap map;
  if (strcmp(arguments[3].string, "set") != 0 ||
      !find_index_map(simplifier, arguments, &source, &map) ||
      !index_map_is_one_to_one(&map, &source)) {
    return NO_VALUE;
  }
  return simplify_update(simplifier, arguments[0].value, arguments[2].value, &map, candidate->type);
}

/* If a reindex only broadcasts, turns indices into it into indices into its operand. */
static bool index_broadcast(Simplifier *simplifier, const Argument *broadcast, Type whole,
                            Argument *indices) {
  Type small = simplifier_type(simplifier, broadcast[0].value);
  IndexMap map = index_map_read(&broadcast[1], &whole);
  IndexMap plain = index_map_identity(&small);
  if (small.rank != whole.rank || !index_map_equal(&map, &plain)) return false;
  for (int d = 0; d < whole.rank; d++) {
    if (small.sizes[d].hint == whole.sizes[d].hint) continue;
    if (small.sizes[d].hint != 1) return false;
    indices[d].value =
        simplify_fill(simplifier, simplifier_type(simplifier, indices[d].value), (Element){0});
  }
  return type_element_count(&small) < type_element_count(&whole);
}

/* A few elements of x - broadcast(y) are the differences of a few of each, so the log-softmax under
 * a loss is never stored. The gather from x still tests every index. */
static ValueId gather_before_subtraction(Simplifier *simplifier, const Candidate *candidate) {
  enum { FEW = 8 };
  const Argument *arguments = candidate->arguments;
  if (simplifier->facts.items[arguments[0].value].is_output) return NO_VALUE;
  Type whole = simplifier_type(simplifier, arguments[0].value);
  const Argument *difference = simplifier_match(simplifier, arguments[0].value, OP_SUBTRACT);
  if (!difference || type_element_count(&candidate->type) > type_element_count(&whole) / FEW)
    return NO_VALUE;
  const Argument *broadcast = simplifier_match(simplifier, difference[1].value, OP_REINDEX);
  Argument indices[MAX_RANK] = {0};
  memcpy(indices, arguments[1].items, arguments[1].count * sizeof *indices);
  if (!broadcast || !index_broadcast(simplifier, broadcast, whole, indices)) return NO_VALUE;
  Type type = candidate->type;
  ValueId x = simplify_offer(simplifier, CANDIDATE(OP_GATHER, type, difference[0], arguments[1]));
  ValueId y = simplify_offer(simplifier, CANDIDATE(OP_GATHER, type, broadcast[0],
                                                   argument_list(indices, arguments[1].count)));
  return simplify_offer(simplifier,
                        CANDIDATE(OP_SUBTRACT, type, argument_value(x), argument_value(y)));
}

ValueId simplify_movement(Simplifier *simplifier, const Candidate *candidate) {
  const Argument *arguments = candidate->arguments;
  IndexMap map;
  switch (candidate->op) {
  case OP_PAD:
    if (count_of(simplifier, &arguments[0]) < type_element_count(&candidate->type)) return NO_VALUE;
    return arguments[0].value;
  case OP_CONCATENATE: return drop_empty_parts(simplifier, candidate);
  case OP_UPDATE:
    if (count_of(simplifier, &arguments[1]) == 0) return arguments[0].value;
    map = index_map_read(&arguments[2], graph_type(simplifier->graph, arguments[1].value));
    return simplify_update(simplifier, arguments[0].value, arguments[1].value, &map,
                           candidate->type);
  case OP_GATHER:
    if (!find_index_map(simplifier, arguments, &candidate->type, &map))
      return gather_before_subtraction(simplifier, candidate);
    return simplify_reindex(simplifier, arguments[0].value, map, candidate->type);
  case OP_SCATTER: return simplify_scatter(simplifier, candidate);
  default: return NO_VALUE;
  }
}
