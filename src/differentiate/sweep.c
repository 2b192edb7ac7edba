/* Visits the captured nodes from last to first, adds up the gradients of each value, and assigns
 * each node to a piece by the set of outputs that it reaches. Those sets only shrink along the flow
 * of data, so the pieces form no cycle.
 *
 * A long pass is also cut into eras. Autograd frees what a piece saved, and hands its gradients on
 * to hooks, as soon as it has run. A checkpoint is an era of its own. */
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "differentiate/pullback.h"

enum { ERA_BYTES = 64 << 20, MOST_ERAS = 8, WEIGHT_FACTOR = 4, WORD_BITS = 64, NONE = -1 };

typedef int32_t SetId;

/* What one piece has added to the gradient of one value. */
typedef struct Partial {
  int32_t piece, next;
  ValueId total;
} Partial;

typedef struct PieceKey {
  int32_t era, size, piece;
  SetId set;
} PieceKey;

typedef struct Sweep {
  Joint *joint;
  Pullback pullback;
  size_t words;         /* of a set */
  int32_t member_count; /* the outputs, and the views so far that sets have beside them */
  ARRAY(uint64_t) sets;
  Map set_by_hash, piece_by_key;
  ARRAY(PieceKey) keys; /* by piece */
  ARRAY(Partial) partials;
  /* By captured value. */
  int32_t *first_partial, *position;
  bool out_of_memory;
} Sweep;

#define PUSH(sweep, array, ...) ((sweep)->out_of_memory |= !ARRAY_PUSH(array, __VA_ARGS__))

/* Sets of outputs */

static uint64_t *set_words(const Sweep *sweep, SetId set) {
  return sweep->sets.items + (size_t)set * sweep->words;
}

/* The union of two sets, either of which may be NONE, and of `output` unless that is. */
static SetId unite(Sweep *sweep, SetId first, SetId second, int32_t output) {
  if (output == NONE && (first == second || second == NONE)) return first;
  if (output == NONE && first == NONE) return second;
  sweep->out_of_memory |= !ARRAY_RESERVE(&sweep->sets, sweep->sets.count + sweep->words);
  if (sweep->out_of_memory) return NONE;
  SetId set = (SetId)(sweep->sets.count / sweep->words);
  uint64_t *words = set_words(sweep, set);
  for (size_t i = 0; i < sweep->words; i++) {
    words[i] = (first == NONE ? 0 : set_words(sweep, first)[i]) |
               (second == NONE ? 0 : set_words(sweep, second)[i]);
  }
  if (output != NONE) words[output / WORD_BITS] |= (uint64_t)1 << (output % WORD_BITS);
  size_t bytes = sweep->words * sizeof *words;
  for (uint64_t hash = hash_bytes(0, words, bytes);; hash++) {
    const uint64_t *known = map_find(&sweep->set_by_hash, hash);
    if (known && memcmp(set_words(sweep, (SetId)*known), words, bytes) == 0) return (SetId)*known;
    if (known) continue;
    sweep->out_of_memory |= !map_put(&sweep->set_by_hash, hash, (uint64_t)set);
    sweep->sets.count += (uint32_t)sweep->words;
    return set;
  }
}

static SetId outputs_reached(Sweep *sweep, const Node *node) {
  SetId set = NONE;
  for (ValueId v = node->first_result; v < node->first_result + node->result_count; v++) {
    for (int32_t at = sweep->first_partial[v]; at != NONE; at = sweep->partials.items[at].next)
      set = unite(sweep, set, sweep->keys.items[sweep->partials.items[at].piece].set, NONE);
    set = unite(sweep, set, NONE, sweep->position[v]);
    if (sweep->joint->request->views[v] && sweep->first_partial[v] != NONE)
      set = unite(sweep, set, NONE, sweep->member_count++);
  }
  return set;
}

/* Pieces */

static int32_t find_piece(Sweep *sweep, SetId set, int32_t era) {
  uint64_t key = (uint64_t)set << 32U | (uint64_t)era;
  const uint64_t *known = map_find(&sweep->piece_by_key, key);
  if (known) return (int32_t)*known;
  PieceKey added = {era, 0, (int32_t)sweep->keys.count, set};
  for (size_t i = 0; i < sweep->words; i++)
    added.size += __builtin_popcountll(set_words(sweep, set)[i]);
  PUSH(sweep, &sweep->keys, added);
  PUSH(sweep, &sweep->joint->ends, (PieceEnds){0});
  PUSH(sweep, &sweep->joint->derivative->pieces, (Piece){0});
  sweep->out_of_memory |= !map_put(&sweep->piece_by_key, key, (uint64_t)added.piece);
  return added.piece;
}

static void add_partial(Sweep *sweep, int32_t piece, Gift gift) {
  int32_t *first = &sweep->first_partial[gift.operand];
  for (int32_t at = *first; at != NONE; at = sweep->partials.items[at].next) {
    Partial *partial = &sweep->partials.items[at];
    if (partial->piece != piece) continue;
    partial->total = gradient_add(&sweep->joint->builder, partial->total, gift.gradient);
    return;
  }
  PUSH(sweep, &sweep->partials, (Partial){piece, *first, gift.gradient});
  if (!sweep->out_of_memory) *first = (int32_t)sweep->partials.count - 1;
}

/* Makes the value an entry of every other piece that reads it, and gives `piece`'s own share. */
static ValueId collect_partials(Sweep *sweep, Crossing crossing, int32_t piece, bool *crosses) {
  Joint *joint = sweep->joint;
  ValueId own = NO_VALUE;
  for (int32_t at = sweep->first_partial[crossing.value]; at != NONE;) {
    Partial partial = sweep->partials.items[at];
    if (partial.piece == piece) {
      own = partial.total;
    } else {
      PUSH(sweep, &joint->derivative->pieces.items[partial.piece].entries, crossing);
      PUSH(sweep, &joint->ends.items[partial.piece].gradients, partial.total);
      *crosses = true;
    }
    at = partial.next;
  }
  return own;
}

static ValueId total_gradient(Sweep *sweep, ValueId value, int32_t piece) {
  Joint *joint = sweep->joint;
  Builder *b = &joint->builder;
  Crossing crossing = {value, joint->derivative->link_count, sweep->position[value]};
  bool crosses = crossing.position != NONE;
  ValueId own = collect_partials(sweep, crossing, piece, &crosses);
  if (!crosses) return own;
  Size strides[MAX_RANK];
  ValueId seed = graph_add_input(b->graph, joint_gradient_type(joint, crossing, strides));
  joint->derivative->link_count++;
  PUSH(sweep, &joint->derivative->pieces.items[piece].exits, crossing);
  PUSH(sweep, &joint->ends.items[piece].seeds, seed);
  return gradient_add(b, own, seed);
}

static void visit_node(Sweep *sweep, NodeId id, int32_t era) {
  Joint *joint = sweep->joint;
  Builder *b = &joint->builder;
  const Node *node = b->node = &b->captured->nodes.items[id];
  SetId set = outputs_reached(sweep, node);
  if (set == NONE) return;
  int32_t piece = find_piece(sweep, set, era);
  ValueId *seeds = ARENA_NEW(&joint->scratch, ValueId, node->result_count);
  sweep->out_of_memory |= !seeds;
  if (sweep->out_of_memory) return;
  for (NodeId own = region_partner(b->captured, id); own <= id; own++)
    joint->derivative->piece_of_node[own] = piece;
  joint->derivative->pieces.items[piece].checkpoint = joint_checkpoint(joint, id);
  b->graph->source = node->source;
  b->graph->origin = id;
  b->declined = false;
  for (int i = 0; i < node->result_count; i++)
    seeds[i] = total_gradient(sweep, node->first_result + i, piece);
  sweep->pullback.seeds = seeds;
  sweep->out_of_memory |= !pullback_node(&sweep->pullback);
  for (uint32_t i = 0; i < sweep->pullback.gifts.count; i++)
    add_partial(sweep, piece, sweep->pullback.gifts.items[i]);
}

/* Of a floating result that has memory of its own in eager. A weight counts for more, since a piece
 * allocates all its gradients before it frees anything, and they stay. */
static int64_t fresh_bytes(const Joint *joint, const Node *node) {
  const Graph *captured = joint->builder.captured;
  ValueId value = node->first_result;
  if (node->result_count == 0 || !joint->carries[value]) return 0;
  const Type *type = graph_type(captured, value);
  bool is_fresh = captured->values.items[value].alias_set == value;
  int64_t bytes = is_fresh ? type_element_count(type) * (int64_t)dtype_bytes(type->dtype) : 0;
  return node->op == OP_INPUT ? bytes * WEIGHT_FACTOR : bytes;
}

static void visit_nodes(Sweep *sweep) {
  const Joint *joint = sweep->joint;
  const Graph *captured = joint->builder.captured;
  int64_t left = 0;
  for (uint32_t i = 0; i < captured->nodes.count; i++)
    left += fresh_bytes(joint, &captured->nodes.items[i]);
  int64_t eras = left / ERA_BYTES < MOST_ERAS ? left / ERA_BYTES + 1 : MOST_ERAS;
  int64_t era_bytes = left / eras + 1;
  int64_t latest_share = INT64_MAX;
  NodeId era = 0;          /* is known by its last node */
  NodeId head = INT32_MAX; /* of the latest region, which is visited whole at its end */
  for (NodeId id = (NodeId)captured->nodes.count - 1; id >= 0 && !sweep->out_of_memory; id--) {
    const Node *node = &captured->nodes.items[id];
    int32_t checkpoint = joint_checkpoint(joint, id);
    int64_t share = checkpoint ? -checkpoint : left / era_bytes;
    if (share != latest_share) era = id;
    latest_share = share;
    if (node->op != OP_INPUT && id < head) {
      visit_node(sweep, id, era);
      head = region_partner(captured, id);
    }
    left -= fresh_bytes(joint, node);
  }
  for (uint32_t i = 0; i < captured->inputs.count && !sweep->out_of_memory; i++) {
    bool crosses;
    Crossing crossing = {captured->inputs.items[i], NO_POSITION, (int32_t)i};
    collect_partials(sweep, crossing, NONE, &crosses);
  }
}

static int compare_keys(const void *first, const void *second) {
  const PieceKey *x = first, *y = second;
  if (x->era != y->era) return x->era - y->era;
  return x->size != y->size ? y->size - x->size : y->piece - x->piece;
}

/* Puts the pieces in the order of the forward pass. */
static void order_pieces(Sweep *sweep) {
  Joint *joint = sweep->joint;
  Derivative *derivative = joint->derivative;
  uint32_t count = sweep->keys.count;
  if (count == 0) return;
  Piece *pieces = arena_copy(&joint->scratch, derivative->pieces.items, count * sizeof *pieces);
  PieceEnds *ends = arena_copy(&joint->scratch, joint->ends.items, count * sizeof *ends);
  int32_t *renamed = ARENA_NEW(&joint->scratch, int32_t, count);
  sweep->out_of_memory |= !pieces || !ends || !renamed;
  if (!pieces || !ends || !renamed) return;
  qsort(sweep->keys.items, count, sizeof(PieceKey), compare_keys);
  for (uint32_t i = 0; i < count; i++) {
    int32_t old = sweep->keys.items[i].piece;
    derivative->pieces.items[i] = pieces[old];
    joint->ends.items[i] = ends[old];
    renamed[old] = (int32_t)i;
  }
  for (uint32_t i = 0; i < joint->builder.captured->nodes.count; i++) {
    int32_t *piece = &derivative->piece_of_node[i];
    if (*piece != NONE) *piece = renamed[*piece];
  }
}

static int32_t *filled_with_none(int32_t *items, uint32_t count) {
  for (uint32_t i = 0; items && i < count; i++) items[i] = NONE;
  return items;
}

static Status run_sweep(Sweep *sweep, Error *error) {
  Joint *joint = sweep->joint;
  const Graph *captured = joint->builder.captured;
  uint32_t values = captured->values.count + 1, nodes = captured->nodes.count + 1;
  uint32_t lowered = joint->forward_values + 1;
  sweep->first_partial = filled_with_none(ARENA_NEW(&joint->scratch, int32_t, values), values);
  sweep->position = filled_with_none(ARENA_NEW(&joint->scratch, int32_t, values), values);
  sweep->pullback.totals = filled_with_none(ARENA_NEW(&joint->scratch, ValueId, lowered), lowered);
  sweep->pullback.flows = ARENA_NEW(&joint->scratch, bool, lowered);
  joint->derivative->piece_of_node =
      filled_with_none(memory_allocate(nodes * sizeof(int32_t)), nodes);
  if (!sweep->first_partial || !sweep->position || !sweep->pullback.totals ||
      !sweep->pullback.flows || !joint->derivative->piece_of_node ||
      !ARRAY_RESERVE(&sweep->partials, values) || !ARRAY_RESERVE(&sweep->keys, 1))
    return error_no_memory(error);
  for (uint32_t i = 0; i < captured->outputs.count; i++) {
    ValueId value = captured->outputs.items[i].value;
    if (!joint->request->outputs[i]) continue;
    if (!joint->carries[value] || graph_producer(captured, value)->op == OP_INPUT ||
        sweep->position[value] != NONE)
      return error_set(error, STATUS_UNSUPPORTED, "a result has no history of its own");
    sweep->position[value] = (int32_t)i;
  }
  visit_nodes(sweep);
  if (!sweep->out_of_memory) order_pieces(sweep);
  return sweep->out_of_memory ? error_no_memory(error) : graph_status(joint->builder.graph, error);
}

Status joint_sweep(Joint *joint, Error *error) {
  const Graph *captured = joint->builder.captured;
  size_t most_members = captured->outputs.count;
  for (uint32_t v = 0; v < captured->values.count; v++) most_members += joint->request->views[v];
  Sweep sweep = {.joint = joint,
                 .pullback = {.b = &joint->builder, .joint = joint},
                 .words = most_members / WORD_BITS + 1,
                 .member_count = (int32_t)captured->outputs.count};
  Status status = run_sweep(&sweep, error);
  ARRAY_RELEASE(&sweep.sets);
  ARRAY_RELEASE(&sweep.keys);
  ARRAY_RELEASE(&sweep.partials);
  ARRAY_RELEASE(&sweep.pullback.gifts);
  map_release(&sweep.set_by_hash);
  map_release(&sweep.piece_by_key);
  return status;
}
