#include "capture/torch/failure/fault.h"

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

/* Where a fault is to go. */
typedef struct Site {
  const Graph *captured;
  const char *name;
  size_t length;
} Site;

static bool is_named(const Site *site, const Node *derived) {
  if ((uint32_t)derived->origin >= site->captured->nodes.count) return false;
  const Node *node = &site->captured->nodes.items[derived->origin];
  const char *target = node->op == OP_HOST ? node->target : op_info(node->op)->name;
  const char *dot = strchr(target, '.');
  return dot && (starts_with_parts(target, site->name, site->length) ||
                 starts_with_parts(dot + 1, site->name, site->length));
}

/* Unlike a shift or a scale, this is not undone by a normalization that follows. */
static ValueId add_error(Graph *graph, ValueId value) {
  Type type = *graph_type(graph, value);
  Argument arguments[] = {argument_value(value), argument_integer(1), argument_integer(1)};
  if (type.dtype == DTYPE_BOOL) return graph_add(graph, OP_ATEN_LOGICAL_NOT, arguments, 1, type);
  return graph_add(graph, OP_ATEN_RSUB_SCALAR, arguments, COUNT_OF(arguments), type);
}

/* An operator that was decomposed has its result in the last of its nodes. */
static Status alter(Fault *fault, const Site *site, const Graph *from, Error *error) {
  Graph *graph = fault->altered = graph_create_derived(from);
  ValueId *map = graph ? graph_create_value_map(from) : NULL;
  if (!map) return error_no_memory(error);
  NodeId latest = NO_NODE;
  for (uint32_t i = 0; i < from->nodes.count; i++) {
    const Node *node = &from->nodes.items[i];
    if (graph_copy_node(graph, from, (NodeId)i, map) == NO_NODE) break;
    bool is_last = i + 1 == from->nodes.count || node[1].origin != node->origin;
    if (!is_last || node->origin <= latest || node->result_count == 0 || !is_named(site, node))
      continue;
    graph->source = node->source;
    graph->origin = latest = node->origin;
    map[node->first_result] = add_error(graph, map[node->first_result]);
  }
  for (uint32_t i = 0; i < from->outputs.count; i++) {
    Output output = from->outputs.items[i];
    graph_add_output(graph, map[output.value], output.into_input);
  }
  memory_free(map);
  return graph_status(graph, error);
}

static Status refuse(FaultKind kind, const char *setting, NodeId origin, Error *error) {
  if (kind != FAULT_LOWERING && kind != FAULT_INTERNAL) return STATUS_OK;
  error_set(error, kind == FAULT_LOWERING ? STATUS_UNSUPPORTED : STATUS_INTERNAL,
            "the fault %s was planted", setting);
  error->origin = origin;
  return error_note(error, kind == FAULT_LOWERING ? "lower" : "schedule");
}

static Status plant(Fault *fault, const char *setting, const Graph *captured, const Graph *graph,
                    Error *error) {
  const char *colon = setting ? strrchr(setting, ':') : NULL;
  if (!colon) return STATUS_OK;
  Site site = {captured, setting, (size_t)(colon - setting)};
  FaultKind kind = kind_named(colon + 1);
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (!is_named(&site, node)) continue;
    if (kind == FAULT_WRONG) return alter(fault, &site, graph, error);
    TRY(refuse(kind, setting, node->origin, error));
    *fault = (Fault){.kind = kind, .node = node->origin};
    break;
  }
  return STATUS_OK;
}

Status fault_compile(Fault *fault, const char *setting, const Graph *captured, const Graph *graph,
                     const CompileOptions *options, Executable **executable, Error *error) {
  TRY(plant(fault, setting, captured, graph, error));
  return executable_create(fault->altered ? fault->altered : graph, options, executable, error);
}

Status fault_in_backward(const char *setting, Error *error) {
  static const char prefix[] = "backward:";
  if (!setting || strncmp(setting, prefix, strlen(prefix)) != 0) return STATUS_OK;
  return refuse(kind_named(setting + strlen(prefix)), setting, NO_NODE, error);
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
