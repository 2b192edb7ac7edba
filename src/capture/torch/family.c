/* Makes the members of a family, and keeps those that ran of late. The GIL guards the list, but
 * making or running a member may let another thread in, so each run holds a reference. */
#include "capture/torch/family.h"

#include <string.h>

#include "capture/torch/failure/failure.h"
#include "capture/torch/training.h"
#include "shape/facts.h"

/* A member takes about six kilobytes for each captured node. */
enum { KEPT_NODES = 1 << 13, FEWEST_KEPT = 8, MOST_KEPT = 128 };

typedef struct Member {
  Program *program;
  int references;
  int64_t key[];
} Member;

typedef struct Family {
  /* By symbol. Any other may be only guarded, or not even set. */
  bool *is_in_key;
  Member *first;          /* it is never dropped */
  ARRAY(Member *) recent; /* the others, the latest first */
} Family;

/* Making a member */

typedef struct Fixing {
  const Program *whole;
  const int64_t *values; /* of the expressions of its graph */
  Graph *graph;
  Map strings; /* of the sources, by their addresses in the whole */
  bool is_unknown, out_of_memory;
} Fixing;

static void fix_size(Size *size, void *context) {
  Fixing *fixing = context;
  if (size_is_constant(*size)) return;
  *size = size_constant(size_value(*size, fixing->values));
  fixing->is_unknown |= size->hint == SIZE_UNKNOWN;
}

/* A node of autograd keeps the member's graph, perhaps for longer than the whole lives. */
static const char *keep_string(Fixing *fixing, const char *string) {
  if (!string) return NULL;
  const uint64_t *known = map_find(&fixing->strings, (uintptr_t)string);
  if (known) return (const char *)(uintptr_t)*known; // NOLINT(performance-no-int-to-ptr)
  const char *copy = arena_copy_string(&fixing->graph->arena, string);
  fixing->out_of_memory |= !copy || !map_put(&fixing->strings, (uintptr_t)string, (uintptr_t)copy);
  return copy;
}

/* Nodes and values keep their numbers. */
static void fix_graph(Fixing *fixing) {
  const Graph *from = fixing->whole->graph;
  Graph *graph = fixing->graph;
  ValueId *map = graph_create_value_map(from);
  for (NodeId id = 0; map && (uint32_t)id < from->nodes.count; id++) {
    if (graph_copy_node(graph, from, id, map) == NO_NODE) break;
    Node *node = &graph->nodes.items[id];
    node_visit_sizes(graph, node, fix_size, fixing);
    node->source.file = keep_string(fixing, node->source.file);
    node->source.function = keep_string(fixing, node->source.function);
  }
  for (uint32_t i = 0; map && i < from->outputs.count; i++)
    graph_add_output(graph, from->outputs.items[i].value, from->outputs.items[i].into_input);
  fixing->out_of_memory |= !map || graph->status != STATUS_OK;
  memory_free(map);
  map_release(&fixing->strings);
}

static bool fix_inputs(const Program *whole, Program *member) {
  const Graph *graph = member->graph;
  for (uint32_t i = 0; i < whole->inputs.count; i++) {
    ProgramInput input = whole->inputs.items[i];
    Geometry geometry = geometry_of_type(graph_type(graph, graph->inputs.items[i]));
    if (input.varying) input.span_bytes = geometry_span_bytes(&geometry);
    input.varying = NULL;
    if (!ARRAY_PUSH(&member->inputs, input)) return false;
  }
  return true;
}

static bool fix_deliveries(const Program *whole, const int64_t *symbols, Program *member) {
  if (!ARRAY_RESERVE(&member->deliveries, whole->deliveries.count)) return false;
  for (uint32_t i = 0; i < whole->deliveries.count; i++) {
    if (!delivery_fix(&whole->deliveries.items[i], whole->graph->sizes, symbols,
                      &member->deliveries.items[i]))
      return false;
    member->deliveries.count++;
  }
  return true;
}

/* Gives the member all that it takes from the whole. */
static ProgramOutcome fix_program(const Program *whole, const int64_t *symbols, Program *member) {
  const SizePool *pool = whole->graph->sizes;
  int64_t *values = memory_allocate((pool->expressions.count + 1) * sizeof *values);
  *member = (Program){.ambient = whole->ambient,
                      .graph = graph_create(),
                      .session = Py_NewRef(whole->session),
                      .restricts_inputs = whole->restricts_inputs,
                      .has_check = whole->has_check};
  Fixing fixing = {whole, values, member->graph, .out_of_memory = !values || !member->graph};
  if (!fixing.out_of_memory) fixing.is_unknown = size_pool_evaluate(pool, symbols, values) != NULL;
  if (!fixing.out_of_memory && !fixing.is_unknown) fix_graph(&fixing);
  memory_free(values);
  if (fixing.is_unknown) return PROGRAM_SIDE_EXIT;
  if (!fixing.out_of_memory && fix_inputs(whole, member) && fix_deliveries(whole, symbols, member))
    return PROGRAM_DONE;
  PyErr_NoMemory();
  return PROGRAM_FAILED;
}

static void let_go(Member *member) {
  if (!member || --member->references > 0) return;
  program_destroy(member->program);
  memory_free(member);
}

static uint32_t symbol_count(const Program *whole) { return whole->graph->sizes->symbol_count; }

/* `*made` is the caller's to let go of, whatever the outcome. */
static ProgramOutcome make_member(const Program *whole, const int64_t *symbols, Member **made) {
  Member *member = *made = memory_allocate(sizeof *member + symbol_count(whole) * sizeof *symbols);
  if (member) *member = (Member){memory_allocate(sizeof(Program)), 1};
  if (!member || !member->program) {
    PyErr_NoMemory();
    return PROGRAM_FAILED;
  }
  for (uint32_t i = 0; i < symbol_count(whole); i++)
    member->key[i] = whole->family->is_in_key[i] ? symbols[i] : SIZE_UNKNOWN;
  Program *program = member->program;
  ProgramOutcome outcome = fix_program(whole, member->key, program);
  if (outcome != PROGRAM_DONE) return outcome;
  if (training_differentiate(program, whole->demand) < 0) return PROGRAM_FAILED;
  if (program->refusal) return PROGRAM_SIDE_EXIT;
  return program_compile_natively(program, NULL) < 0 ? PROGRAM_FAILED : PROGRAM_DONE;
}

/* The family */

static void mark_symbol(int32_t symbol, void *is_in_key) { ((bool *)is_in_key)[symbol] = true; }

static void mark_size(Size *size, void *context) {
  const Program *whole = context;
  size_visit_symbols(whole->graph->sizes, *size, mark_symbol, whole->family->is_in_key);
}

static void choose_key(Program *whole) {
  for (uint32_t i = 0; i < whole->graph->nodes.count; i++)
    node_visit_sizes(whole->graph, &whole->graph->nodes.items[i], mark_size, whole);
  for (uint32_t i = 0; i < whole->deliveries.count; i++) {
    const Delivery *delivery = &whole->deliveries.items[i];
    if (!delivery->geometry || !delivery->varying) continue;
    Varying varying = *delivery->varying;
    mark_size(&varying.offset, whole);
    for (int d = 0; d < varying.rank; d++) {
      mark_size(&varying.sizes[d], whole);
      mark_size(&varying.strides[d], whole);
    }
  }
}

int family_create(Program *program) {
  const SizePool *pool = program->graph->sizes;
  Family *family = program->family = memory_allocate(sizeof *family);
  if (family) family->is_in_key = memory_allocate(pool->symbol_count * sizeof(bool));
  int64_t *hints =
      family && family->is_in_key ? memory_allocate(pool->symbol_count * sizeof *hints) : NULL;
  if (!hints) {
    PyErr_NoMemory();
    return -1;
  }
  for (uint32_t i = 0; i < pool->expressions.count; i++) {
    const SizeExpression *symbol = &pool->expressions.items[i];
    if (symbol->operation == SIZE_SYMBOL) hints[symbol->left.hint] = symbol->right.hint;
  }
  choose_key(program);
  ProgramOutcome outcome = make_member(program, hints, &family->first);
  memory_free(hints);
  if (outcome == PROGRAM_FAILED) return -1;
  program->refusal = Py_XNewRef(family->first->program->refusal);
  return 0;
}

void family_destroy(Family *family) {
  if (!family) return;
  let_go(family->first);
  for (uint32_t i = 0; i < family->recent.count; i++) let_go(family->recent.items[i]);
  ARRAY_RELEASE(&family->recent);
  memory_free(family->is_in_key);
  memory_free(family);
}

int family_traverse(const Family *family, visitproc visit, void *arg) {
  int status = family && family->first ? program_traverse(family->first->program, visit, arg) : 0;
  for (uint32_t i = 0; family && status == 0 && i < family->recent.count; i++)
    status = program_traverse(family->recent.items[i]->program, visit, arg);
  return status;
}

const Program *family_first(const Program *program) {
  return program->family ? program->family->first->program : program;
}

static void move_to_front(Family *family, uint32_t index) {
  Member **items = family->recent.items, *member = items[index];
  memmove((void *)(items + 1), (void *)items, index * sizeof(Member *));
  items[0] = member;
}

static bool has_key(const Program *whole, const Member *member, const int64_t *symbols) {
  for (uint32_t i = 0; i < symbol_count(whole); i++) {
    if (whole->family->is_in_key[i] && member->key[i] != symbols[i]) return false;
  }
  return true;
}

static Member *find(const Program *whole, const int64_t *symbols) {
  Family *family = whole->family;
  if (has_key(whole, family->first, symbols)) return family->first;
  for (uint32_t i = 0; i < family->recent.count; i++) {
    if (!has_key(whole, family->recent.items[i], symbols)) continue;
    move_to_front(family, i);
    return family->recent.items[0];
  }
  return NULL;
}

/* Without memory to keep it, a member still serves the run that made it. */
static void remember(const Program *whole, Member *member) {
  Family *family = whole->family;
  uint32_t limit = Py_MIN(Py_MAX(KEPT_NODES / whole->graph->nodes.count, FEWEST_KEPT), MOST_KEPT);
  Member *dropped =
      family->recent.count == limit ? family->recent.items[--family->recent.count] : NULL;
  if (ARRAY_PUSH(&family->recent, member)) {
    member->references++;
    move_to_front(family, family->recent.count - 1);
  }
  let_go(dropped);
}

ProgramOutcome family_run(Program *program, PyObject *const *inputs, void *const *data,
                          int64_t *symbols, PyObject **outputs) {
  if (program->is_abandoned) return PROGRAM_SIDE_EXIT;
  Member *member = find(program, symbols);
  ProgramOutcome outcome = PROGRAM_DONE;
  if (member) {
    member->references++;
  } else {
    outcome = make_member(program, symbols, &member);
    if (outcome == PROGRAM_DONE) remember(program, member);
  }
  if (outcome == PROGRAM_DONE) {
    outcome = program_run(member->program, inputs, data, NULL, outputs);
  } else if (outcome == PROGRAM_FAILED) {
    outcome = failure_in_run(program, inputs, symbols);
  }
  let_go(member);
  return outcome;
}
