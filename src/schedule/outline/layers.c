/* Finds the layers of a model whose every node depends on a size that varies. Cut apart, they are
 * one part, so new sizes cost the planning of one layer. */
#include "schedule/outline/cutter.h"

enum { MIN_LAYERS = 3, MIN_LAYER_NODES = 12, PERIODS_TRIED = 64 };

/* The nodes that do work, in order. */
typedef struct Work {
  NodeId *nodes;
  uint64_t *hashes;
  int32_t count;
} Work;

/* Work [begin, end) repeats itself with this period. */
typedef struct Repetition {
  int32_t begin, end, period;
} Repetition;

static uint64_t hash_node(const Graph *graph, const Node *node) {
  uint64_t hash = node->op;
  for (int i = 0; i < node->result_count; i++) {
    hash =
        hash_combine(hash, (uint64_t)type_element_count(graph_type(graph, node->first_result + i)));
  }
  return hash;
}

static Repetition extend(const Work *work, int32_t at, int32_t period) {
  Repetition found = {at, at + period, period};
  const uint64_t *hashes = work->hashes;
  while (found.begin > 0 && hashes[found.begin - 1] == hashes[found.begin - 1 + period])
    found.begin--;
  while (found.end < work->count && hashes[found.end] == hashes[found.end - period]) found.end++;
  return found;
}

/* Layers that make up half of the work nearly always include the end of its first third. */
static Repetition find_repetition(const Work *work) {
  Repetition best = {0};
  int32_t at = work->count / 3;
  int tried = 0;
  for (int32_t period = MIN_LAYER_NODES;
       period * MIN_LAYERS <= work->count && tried < PERIODS_TRIED; period++) {
    if (work->hashes[at] != work->hashes[at + period]) continue;
    tried++;
    Repetition found = extend(work, at, period);
    int32_t repeated = found.end - found.begin - period;
    if (repeated >= (MIN_LAYERS - 1) * period && repeated > best.end - best.begin - best.period)
      best = found;
  }
  return 2 * (best.end - best.begin) >= work->count ? best : (Repetition){0};
}

/* The place in the first layer where the fewest of its bytes are live: the last of the first such
 * places that follow each other, so that an activation stays with what it follows. */
static int32_t find_narrowest(const Cutter *cutter, const Work *work, Repetition layers,
                              int64_t *dying) {
  const Graph *graph = cutter->graph;
  NodeId last = work->nodes[layers.begin + layers.period];
  NodeId passed = 0;
  int64_t live = 0;
  int64_t least = INT64_MAX;
  int32_t best = 0;
  for (int32_t i = 0; i < layers.begin + layers.period; i++) {
    const Node *node = &graph->nodes.items[work->nodes[i]];
    for (ValueId value = node->first_result; value < node->first_result + node->result_count;
         value++) {
      const Type *type = graph_type(graph, value);
      int64_t bytes = type_element_count(type) * (int64_t)dtype_bytes(type->dtype);
      NodeId user = cutter->last_users[value];
      if (user <= work->nodes[i]) continue;
      live += bytes;
      dying[user < last ? user : last] += bytes;
    }
    for (; passed <= work->nodes[i]; passed++) live -= dying[passed];
    if (i + 1 >= layers.begin && (live < least || (live == least && best == i))) {
      least = live;
      best = i + 1;
    }
  }
  return best;
}

void layers_mark_cuts(Cutter *cutter, NodeId begin, NodeId end, bool *is_cut) {
  size_t room = (size_t)(end - begin) + 1;
  if (room < (size_t)MIN_LAYERS * MIN_LAYER_NODES) return;
  Work work = {ARENA_NEW(&cutter->arena, NodeId, room), ARENA_NEW(&cutter->arena, uint64_t, room),
               0};
  if (!cutter_check(cutter, work.nodes && work.hashes)) return;
  for (NodeId id = begin; id < end; id++) {
    if (!cutter_is_work(cutter, id)) continue;
    work.hashes[work.count] = hash_node(cutter->graph, &cutter->graph->nodes.items[id]);
    work.nodes[work.count++] = id;
  }
  Repetition layers = find_repetition(&work);
  if (layers.period == 0) return;
  int64_t *dying = memory_allocate(((size_t)end + 1) * sizeof *dying);
  if (!cutter_check(cutter, dying != NULL)) return;
  for (int32_t i = find_narrowest(cutter, &work, layers, dying); i <= layers.end && i < work.count;
       i += layers.period) {
    is_cut[work.nodes[i]] = true;
  }
  memory_free(dying);
}
