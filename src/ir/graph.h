/* The graph: a flat list of nodes in SSA form, in program order, with indices as operands.
 *
 * A captured graph holds ATen operators; a lowered one holds primitives. Both also hold `input`,
 * `constant`, `check` and `host` nodes. Every node but `host` is pure: a view is a value like any
 * other, and a write to an input is an output that names that input.
 *
 * Building is sticky: once `status` is set, every builder does nothing and returns NO_VALUE, so a
 * sequence of calls is checked once, at its end. */
#ifndef STATOR_IR_GRAPH_H
#define STATOR_IR_GRAPH_H

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"
#include "base/dtype.h"
#include "base/memory.h"
#include "base/status.h"
#include "ir/operators.h"
#include "shape/size.h"

enum { MAX_RANK = 12 };

typedef int32_t ValueId;
typedef int32_t NodeId;
enum { NO_VALUE = -1, NO_NODE = -1 };

typedef struct Type {
  DType dtype;
  int rank;
  const Size *sizes;
  /* Eager's strides, in elements, which say nothing of the layout that a plan chooses. Inputs,
   * outputs, and a host operator's operands and results have them; other lowered values may have
   * NULL. An output's elements do not overlap. Where one value is wanted with two sets of strides,
   * a `reshape` to the same sizes carries the second. Never NULL in a graph if the rank is 0. */
  const Size *strides;
  /* A Python number (0-d bool, int64, float64 or complex128), which promotes as a number does. */
  bool is_number;
} Type;

typedef struct Value {
  Type type;
  NodeId producer;
  /* The first value that shared this one's storage in eager; itself if that is a new storage. */
  ValueId alias_set;
} Value;

typedef enum ArgumentKind {
  ARGUMENT_NONE,
  ARGUMENT_VALUE,
  ARGUMENT_BOOLEAN,
  ARGUMENT_INTEGER,
  ARGUMENT_FLOAT,
  ARGUMENT_DTYPE,
  ARGUMENT_STRING,
  ARGUMENT_SYMBOL, /* a device, layout or memory format: "cpu", "strided", "channels_last" */
  ARGUMENT_BYTES,
  ARGUMENT_LIST,
} ArgumentKind;

typedef struct Argument {
  ArgumentKind kind;
  uint32_t count; /* of a list's items, or of bytes */
  union {
    ValueId value;
    bool boolean;
    Size integer;
    double real;
    DType dtype;
    const char *string; /* also a symbol */
    const void *bytes;
    const struct Argument *items;
  };
} Argument;

/* A line of the user's program. */
typedef struct Source {
  const char *file; /* NULL if unknown */
  const char *function;
  int line;
} Source;

/* An ATen node has all of its schema's arguments, defaults filled in; a Python number may stand
 * where the schema says Tensor. Its results are the tensors that it returns, lists flattened. */
typedef struct Node {
  Op op;
  const char *target; /* of a host node: "aten.fft_rfft.default", "library.name.overload" */
  const Argument *arguments;
  int argument_count;
  ValueId first_result; /* results are consecutive */
  int result_count;
  Source source;
  NodeId origin; /* the captured node that this one came from; itself in a captured graph */
} Node;

typedef struct Output {
  ValueId value;
  int32_t into_input; /* the position of the input that it overwrites, or -1 for a new tensor */
} Output;

typedef struct Graph {
  Arena arena;     /* owns all that types, arguments and sources point to */
  SizePool *sizes; /* shared with the graphs derived from this one */
  bool owns_sizes;
  ARRAY(Node) nodes;
  ARRAY(Value) values;
  ARRAY(ValueId) inputs;
  ARRAY(Output) outputs;
  Source source; /* given to each new node; its strings must outlive the graph or be in `arena` */
  NodeId origin; /* given to each new node, unless NO_NODE */
  /* The nodes from this one on are not merged with earlier ones, whose results can then die sooner.
   * It is a hint, which only lowering hands on. */
  NodeId first_afresh;
  Status status;
  Error error;
} Graph;

Graph *graph_create(void);
/* An empty graph for a pass to fill. It borrows the sizes and sources of `parent`'s first
 * ancestor, which must outlive it. */
Graph *graph_create_derived(const Graph *parent);
void graph_destroy(Graph *graph);

/* These copy what their arguments point to. `graph_add_node` returns the node; the others, its
 * only result. An `input` node may come at any place, and appends to `inputs`. */
NodeId graph_add_node(Graph *graph, Op op, const char *target, const Argument *arguments,
                      int argument_count, const Type *results, int result_count);
ValueId graph_add(Graph *graph, Op op, const Argument *arguments, int argument_count, Type result);
ValueId graph_add_input(Graph *graph, Type type);
void graph_add_output(Graph *graph, ValueId value, int32_t into_input);

/* Appends a node of `from` with its source and origin. `map` takes each value of `from` to one of
 * `graph`: operands are read through it, and the results are written to it. */
NodeId graph_copy_node(Graph *graph, const Graph *from, NodeId node, ValueId *map);
/* Such a map, filled with NO_VALUE, for `memory_free`. NULL when memory runs out. */
ValueId *graph_create_value_map(const Graph *from);

/* Ends a build: evaluates to `graph->status`, and on failure copies the graph's error. */
Status graph_status(Graph *graph, Error *error);

/* Drops the nodes from `node_count` on, with their values and inputs. */
void graph_truncate(Graph *graph, uint32_t node_count);

/* Borrowed until the next node is added; what a Type points to lasts as long as the graph. */
static inline const Type *graph_type(const Graph *graph, ValueId value) {
  return &graph->values.items[value].type;
}
static inline const Node *graph_producer(const Graph *graph, ValueId value) {
  return &graph->nodes.items[graph->values.items[value].producer];
}

/* Calls `visit` on each value among a node's arguments, in order, lists included. */
void node_visit_operands(const Node *node, void (*visit)(ValueId operand, void *context),
                         void *context);

int node_operand_count(const Node *node); /* how many that visits */

/* Calls `visit` on each size in a node's arguments and in its results' types. The graph owns them,
 * so whoever is building it may change them. */
void node_visit_sizes(const Graph *graph, const Node *node,
                      void (*visit)(Size *size, void *context), void *context);

int64_t type_element_count(const Type *type); /* from the hints */
/* Of a type with strides. Deciding this for any strides is hard, so it finds the evident cases. */
bool type_overlaps_itself(const Type *type);

static inline Argument argument_none(void) { return (Argument){.kind = ARGUMENT_NONE}; }
static inline Argument argument_value(ValueId value) {
  return (Argument){.kind = ARGUMENT_VALUE, .value = value};
}
static inline Argument argument_boolean(bool boolean) {
  return (Argument){.kind = ARGUMENT_BOOLEAN, .boolean = boolean};
}
static inline Argument argument_size(Size size) {
  return (Argument){.kind = ARGUMENT_INTEGER, .integer = size};
}
static inline Argument argument_integer(int64_t integer) {
  return argument_size(size_constant(integer));
}
static inline Argument argument_float(double real) {
  return (Argument){.kind = ARGUMENT_FLOAT, .real = real};
}
static inline Argument argument_string(const char *string) {
  return (Argument){.kind = ARGUMENT_STRING, .string = string};
}
static inline Argument argument_list(const Argument *items, uint32_t count) {
  return (Argument){.kind = ARGUMENT_LIST, .count = count, .items = items};
}

#endif
