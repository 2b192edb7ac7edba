/* Finds the values that a kernel should compute beside its root, though the root does not need
 * them: those that are about to be stored too, have its sizes, and read something large that it
 * reads. Two sums over one gradient, or the moments of an optimizer, then make one pass. */
#include <string.h>

#include "schedule/fusion.h"

/* These keep planning linear. */
enum { MAX_CANDIDATES = 96, MAX_WALKED = 1024 };

typedef struct Walk {
  Planner *planner;
  uint32_t root_stamp, stamp;
  int64_t large; /* elements */
  int budget;
  bool shares, meets_pending;
} Walk;

static void walk_below(Walk *walk, ValueId value) {
  Planner *planner = walk->planner;
  ValueInfo *info = &planner->values[value];
  if (info->walk_stamp == walk->stamp || walk->budget-- <= 0) return;
  walk->meets_pending |= info->state == VALUE_PENDING;
  bool is_lazy = info->state == VALUE_LAZY;
  bool is_free = is_lazy && !fusion_is_computed(planner, value);
  if (info->walk_stamp == walk->root_stamp && !is_free) {
    walk->shares |= planner_count(planner, value) >= walk->large;
    return;
  }
  info->walk_stamp = walk->stamp;
  Operands operands = planner_operands(planner, planner_node(planner, value));
  for (int i = 0; is_lazy && i < operands.count; i++) walk_below(walk, operands.items[i]);
}

/* Takes work, or is only a reshape of what does, as a sum without its dimension is. */
static bool is_computed(const Planner *planner, ValueId value) {
  const Node *node = graph_producer(planner->graph, value);
  bool is_reshape = node->op == OP_RESHAPE && planner->values[value].state == VALUE_LAZY;
  return fusion_is_computed(planner, is_reshape ? node->arguments[0].value : value);
}

static bool is_candidate(const Planner *planner, ValueId value, const Extents *shape) {
  const ValueInfo *info = &planner->values[value];
  bool outlives =
      info->last_user > planner->current || info->is_output || info->written_input != NO_INPUT;
  if (!outlives || !is_computed(planner, value)) return false;
  Extents own = planner_shape(planner, value);
  return own.count == shape->count && memcmp(own.sizes, shape->sizes, sizeof own.sizes) == 0;
}

void companions_find(Planner *planner, ValueId root, Companions *companions) {
  companions->count = 0;
  if (!is_computed(planner, root)) return;
  Extents shape = planner_shape(planner, root);
  Walk of_root = {planner, .budget = MAX_WALKED};
  const ValueList *open = &planner->open;
  uint32_t first = open->count > MAX_CANDIDATES ? open->count - MAX_CANDIDATES : 0;
  for (uint32_t i = open->count; i-- > first && companions->count < MAX_COMPANIONS;) {
    ValueId value = open->items[i];
    if (value == root || !is_candidate(planner, value, &shape)) continue;
    if (of_root.stamp == 0) {
      of_root.stamp = of_root.root_stamp = ++planner->stamp;
      walk_below(&of_root, root);
    }
    if (planner->values[value].walk_stamp == of_root.stamp) continue;
    Walk walk = {planner, of_root.stamp, ++planner->stamp, extents_total(&shape),
                 .budget = MAX_WALKED};
    walk_below(&walk, value);
    /* Of two values of which only one reads the pending result, that one may be its epilogue. */
    if (walk.shares && walk.meets_pending == of_root.meets_pending) {
      companions->values[companions->count++] = value;
    }
  }
}
