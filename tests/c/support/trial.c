#include "support/trial.h"

#include <string.h>

#include "ir/format.h"
#include "ir/verify.h"
#include "support/graph_data.h"

enum { MOST_BYTES = 1 << 20, MOST_WORK = 1 << 20, MOST_PASSES = 24, THREADED_ONE_IN = 16 };

/* ---- Caps ---- */

static double terms_per_result(const Graph *graph, const Node *node) {
  if (op_info(node->op)->class != CLASS_DENSE) return 1;
  const Argument *second = &node->arguments[1];
  double terms = 1;
  if (node->op == OP_POOL) {
    for (uint32_t i = 0; i < second->count; i++) terms *= (double)second->items[i].integer.hint;
    return terms;
  }
  const Type *type = graph_type(graph, second->value);
  if (node->op != OP_CONVOLUTION) return (double)type->sizes[type->rank - 2].hint;
  for (int d = 1; d < type->rank; d++) terms *= (double)type->sizes[d].hint;
  return terms;
}

/* An empty tensor counts too, since a loop may walk its other dimensions. */
static bool is_little_work(const Graph *graph) {
  double work = 0;
  for (ValueId value = 0; (uint32_t)value < graph->values.count; value++) {
    const Type *type = graph_type(graph, value);
    double elements = 1;
    for (int d = 0; d < type->rank; d++)
      elements *= type->sizes[d].hint > 0 ? (double)type->sizes[d].hint : 1;
    work += elements * (1 + terms_per_result(graph, graph_producer(graph, value)) / 16);
  }
  return work <= MOST_WORK;
}

bool trial_is_small(const Executable *executable) {
  for (int i = 0; i < executable_part_count(executable); i++) {
    if (!is_little_work(executable_graph(executable_part(executable, i)))) return false;
  }
  return true;
}

static bool allocate_small(Ndarray *array) {
  return ndarray_count(array) <= MOST_BYTES && ndarray_span_bytes(array) <= MOST_BYTES &&
         ndarray_allocate(array);
}

/* ---- Inputs ---- */

int64_t trial_resize(int64_t recorded, uint32_t symbol, int sizing) {
  if (sizing == 0 || recorded < 1 || recorded > MOST_BYTES) return recorded;
  if (sizing == TRIAL_SIZINGS - 1) return symbol % 2;
  return (symbol + (uint32_t)sizing) % 2 ? recorded + 3 : recorded - 1;
}

/* Integers are mostly good indices, and at times bad ones. */
bool trial_fill(Ndarray *array, Dice *dice) {
  if (!allocate_small(array)) return false;
  size_t span = ndarray_span_bytes(array);
  memset(array->data, 0, span);
  bool is_tame = !dtype_is_floating(array->dtype) && !dice_one_in(dice, 4);
  for (size_t at = 0; at < span && dtype_category(array->dtype) != DTYPE_OPAQUE;
       at += dtype_bytes(array->dtype)) {
    Element element = is_tame ? (Element){.integer = dice_below(dice, 2)}
                              : graph_data_element(dice, array->dtype);
    element_store(array->dtype, array->data + at, element);
  }
  return true;
}

/* ---- A host with no operators ---- */

typedef struct TrialHost {
  const Graph *graph;
  int passes;
} TrialHost;

static bool allocate(void *context, ValueId value, HostTensor *tensor) {
  Ndarray array;
  if (!ndarray_of_type(graph_type(((TrialHost *)context)->graph, value), NULL, &array) ||
      !allocate_small(&array)) {
    return false;
  }
  *tensor = (HostTensor){array.data, array.data};
  return true;
}

static bool view(void *context, ValueId value, HostTensor base, int64_t offset,
                 HostTensor *tensor) {
  (void)context, (void)value, (void)base, (void)offset, (void)tensor;
  return false;
}

static bool call(void *context, NodeId node, const HostTensor *operands, HostTensor *results) {
  (void)context, (void)node, (void)operands, (void)results;
  return false;
}

static void release(void *context, HostTensor tensor) {
  (void)context;
  memory_free(tensor.handle);
}

static void do_nothing(void *context) { (void)context; }

static bool select_graph(void *context, const Graph *graph, void **state) {
  (void)state;
  ((TrialHost *)context)->graph = graph;
  return is_little_work(graph);
}

static bool count_pass(void *context) { return ++((TrialHost *)context)->passes < MOST_PASSES; }

/* ---- Runs ---- */

static void choose_symbols(const SizePool *pool, int sizing, int64_t *symbols) {
  for (uint32_t i = 0; i < pool->expressions.count; i++) {
    const SizeExpression *symbol = &pool->expressions.items[i];
    if (symbol->operation != SIZE_SYMBOL) continue;
    int64_t number = symbol->left.hint;
    symbols[number] = trial_resize(symbol->right.hint, (uint32_t)number, sizing);
  }
}

static Status run_once(const Graph *graph, Executable *executable, int sizing, Dice *dice,
                       Error *error) {
  Arena arena = {0};
  int64_t *symbols = ARENA_NEW(&arena, int64_t, graph->sizes->symbol_count);
  int64_t *values = ARENA_NEW(&arena, int64_t, graph->sizes->expressions.count);
  HostTensor *inputs = ARENA_NEW(&arena, HostTensor, graph->inputs.count);
  HostTensor *outputs = ARENA_NEW(&arena, HostTensor, graph->outputs.count);
  if (!symbols || !values || !inputs || !outputs) {
    arena_release(&arena);
    return error_no_memory(error);
  }
  choose_symbols(graph->sizes, sizing, symbols);
  bool can_run = !size_pool_evaluate(graph->sizes, symbols, values);
  for (uint32_t i = 0; can_run && i < graph->inputs.count; i++) {
    Ndarray array;
    can_run = ndarray_of_type(graph_type(graph, graph->inputs.items[i]), values, &array) &&
              trial_fill(&array, dice);
    inputs[i].data = can_run ? array.data : NULL;
  }
  TrialHost state = {.graph = executable_graph(executable)};
  Host host = {&state,       allocate,          view, call, release, do_nothing, do_nothing,
               select_graph, .poll = count_pass};
  int threads = dice_one_in(dice, THREADED_ONE_IN) ? 3 : 1;
  Status status =
      can_run ? executable_run_sized(executable, symbols, inputs, outputs, &host, threads, error)
              : STATUS_HOST_FAILED;
  for (uint32_t i = 0; status == STATUS_OK && i < graph->outputs.count; i++)
    release(NULL, outputs[i]);
  for (uint32_t i = 0; i < graph->inputs.count; i++) memory_free(inputs[i].data);
  arena_release(&arena);
  return status == STATUS_HOST_FAILED ? STATUS_OK : status;
}

static Status compile_and_run(const Graph *graph, Dice *dice, Error *error) {
  Executable *executable = NULL;
  TRY(executable_create(graph, &(CompileOptions){.stands_alone = true}, &executable, error));
  Text text = {0};
  executable_print(executable, &text);
  for (int i = 0; i < executable_part_count(executable); i++)
    executable_print_source(executable_part(executable, i), &text);
  text_release(&text);
  int sizings = !trial_is_small(executable) ? 0 : graph->sizes->symbol_count ? TRIAL_SIZINGS : 1;
  Status status = STATUS_OK;
  for (int sizing = 0; sizing < sizings; sizing++) {
    Error own;
    Status found = run_once(graph, executable, sizing, dice, &own);
    if (found == STATUS_OK || (status != STATUS_OK && found != STATUS_INTERNAL)) continue;
    status = found;
    *error = own;
  }
  executable_destroy(executable);
  return status;
}

static Status check_round_trip(const Graph *graph, Error *error) {
  Text first = {0}, second = {0};
  Graph *again = NULL;
  graph_print(graph, &first);
  Status status = graph_parse(text_string(&first), &again, error);
  if (status == STATUS_OK) graph_print(again, &second);
  if (first.failed || second.failed || status == STATUS_NO_MEMORY) {
    status = error_no_memory(error);
  } else if (status != STATUS_OK || strcmp(text_string(&first), text_string(&second)) != 0) {
    status = error_set(error, STATUS_INTERNAL, "it does not read back as it was printed");
  }
  graph_destroy(again);
  text_release(&first);
  text_release(&second);
  return status;
}

Status trial_of_graph(const char *text, Error *error) {
  Graph *graph = NULL;
  TRY(graph_parse(text, &graph, error));
  Dice dice = {.seed = hash_bytes(0, text, strlen(text))};
  Status status = graph_verify(graph, error);
  if (status == STATUS_OK) status = check_round_trip(graph, error);
  if (status == STATUS_OK) status = compile_and_run(graph, &dice, error);
  graph_destroy(graph);
  return status;
}
