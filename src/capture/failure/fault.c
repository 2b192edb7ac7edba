#include "capture/failure/fault.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static FaultKind kind_named(const char *name) {
  static const char *const names[FAULT_COUNT] = {
#define X(identifier, spelling) [FAULT_##identifier] = (spelling),
      STATOR_FAULTS(X)
#undef X
  };
  for (int kind = FAULT_NONE + 1; kind < FAULT_COUNT; kind++) {
    if (strcmp(names[kind], name) == 0) return (FaultKind)kind;
  }
  return FAULT_NONE;
}

static bool starts_with_parts(const char *target, const char *name, size_t length) {
  return strncmp(target, name, length) == 0 && (target[length] == '.' || target[length] == '\0');
}

static bool is_named(const Node *node, const char *name, size_t length) {
  const char *target = node->op == OP_HOST ? node->target : op_info(node->op)->name;
  const char *dot = strchr(target, '.');
  return dot &&
         (starts_with_parts(target, name, length) || starts_with_parts(dot + 1, name, length));
}

/* Unlike a shift or a scale, this is not undone by a normalization that follows. */
static ValueId add_error(Graph *graph, ValueId value) {
  Type type = *graph_type(graph, value);
  Argument arguments[] = {argument_value(value), argument_integer(1), argument_integer(1)};
  if (type.dtype == DTYPE_BOOL) return graph_add(graph, OP_ATEN_LOGICAL_NOT, arguments, 1, type);
  return graph_add(graph, OP_ATEN_RSUB_SCALAR, arguments, COUNT_OF(arguments), type);
}

static Status alter(Fault *fault, const Graph *captured, const char *name, size_t length,
                    Error *error) {
  Graph *graph = fault->altered = graph_create_derived(captured);
  ValueId *map = graph ? graph_create_value_map(captured) : NULL;
  if (!map) return error_no_memory(error);
  for (uint32_t i = 0; i < captured->nodes.count; i++) {
    const Node *node = &captured->nodes.items[i];
    if (graph_copy_node(graph, captured, (NodeId)i, map) == NO_NODE) break;
    if (node->result_count == 0 || !is_named(node, name, length)) continue;
    graph->source = node->source;
    graph->origin = node->origin;
    map[node->first_result] = add_error(graph, map[node->first_result]);
  }
  for (uint32_t i = 0; i < captured->outputs.count; i++) {
    Output output = captured->outputs.items[i];
    graph_add_output(graph, map[output.value], output.into_input);
  }
  memory_free(map);
  return graph_status(graph, error);
}

static Status plant(Fault *fault, const char *setting, const Graph *captured, Error *error) {
  const char *colon = setting ? strrchr(setting, ':') : NULL;
  if (!colon) return STATUS_OK;
  size_t length = (size_t)(colon - setting);
  NodeId node = 0;
  for (; (uint32_t)node < captured->nodes.count; node++) {
    if (is_named(&captured->nodes.items[node], setting, length)) break;
  }
  if ((uint32_t)node == captured->nodes.count) return STATUS_OK;
  FaultKind kind = kind_named(colon + 1);
  if (kind == FAULT_WRONG) return alter(fault, captured, setting, length, error);
  if (kind != FAULT_LOWERING && kind != FAULT_INTERNAL) {
    *fault = (Fault){.kind = kind, .node = node};
    return STATUS_OK;
  }
  error_set(error, kind == FAULT_LOWERING ? STATUS_UNSUPPORTED : STATUS_INTERNAL,
            "the fault %s was planted", setting);
  error->origin = node;
  return error_note(error, kind == FAULT_LOWERING ? "lower" : "schedule");
}

Status fault_compile(Fault *fault, const char *setting, const Graph *captured,
                     const CompileOptions *options, Executable **executable, Error *error) {
  TRY(plant(fault, setting, captured, error));
  return executable_create(fault->altered ? fault->altered : captured, options, executable, error);
}

Status fault_strike(const Fault *fault, Error *error) {
  if (fault->kind == FAULT_CRASH) raise(SIGSEGV);
  if (fault->kind == FAULT_HANG) {
    for (;;) pause();
  }
  error_set(error, STATUS_INTERNAL, "a fault was planted in the kernel");
  error->origin = fault->node;
  return error_note(error, "run");
}

void fault_release(Fault *fault) { graph_destroy(fault->altered); }
