/* The tracer records one whole graph from a call that CPython runs.
 *
 * An exported program has no guards and replays no side effects, so it needs no interpreter. What
 * it must not do is keep a decision that the example happened to make. So the model is given
 * tensors with no data of their own, whose sizes are `torch.SymInt`s over our expressions: to
 * branch on either, Python and PyTorch must ask the tracer. Behind each such tensor stands a
 * Shadow, with a real tensor on which every operator also runs. That gives dtypes, aliasing and
 * eager's errors, and checks each rule for sizes.
 *
 * Failure is reported as CPython does. `stator._export.tracing.Session` derives from the tracer,
 * and supplies what is called on it here by name. */
#ifndef STATOR_CAPTURE_EXPORT_TRACER_H
#define STATOR_CAPTURE_EXPORT_TRACER_H

#include <Python.h>

#include "capture/torch/geometry.h"
#include "capture/torch/overload.h"
#include "ir/infer.h"

/* The first three are the sizes of inputs, as `torch.export.Dim` declares them. */
typedef enum SymbolOrigin {
  ORIGIN_NAMED,    /* must take every value of its range */
  ORIGIN_DYNAMIC,  /* may be narrowed, but not to one value */
  ORIGIN_AUTO,     /* may be whatever the model needs */
  ORIGIN_COMPUTED, /* through floats, from the sizes of inputs alone */
  ORIGIN_DATA,
  ORIGIN_TRUTH, /* data too: a bool, as 0 or 1 */
} SymbolOrigin;

typedef struct SymbolRecord {
  SymbolOrigin origin;
  ValueId value; /* the int64 of rank 0 that defines it, or NO_VALUE */
  Size basis;    /* of a computed one: a size that mentions every symbol on which it depends */
} SymbolRecord;

typedef struct Tracer Tracer;

/* Tensors that share memory form a tree of views. Only the root's value is ever replaced; a view
 * whose value is older than that is made again from its parent's. */
typedef struct Shadow {
  PyObject_HEAD
  Tracer *tracer;
  PyObject *real;
  struct Shadow *parent; /* owned; NULL for a root */
  NodeId view;           /* the node that first made it from its parent */
  ValueId value;
  int32_t region;   /* in which `value` was made; a root stays in its own */
  uint32_t version; /* of a root: how often it was written. Of a view: its root's, for `value` */
  bool is_constant; /* the same in every run, if its parent is */
  bool is_input;
  bool is_exact; /* no shortcut has reached it, if none has its root: it is made of weights alone */
} Shadow;

typedef struct TracedInput {
  PyObject *object; /* a tensor that was found in the model, or None for one of the caller's */
  Shadow *shadow;
  ValueId value;
} TracedInput;

/* What the checks in a region teach about data holds only there. */
typedef struct OpenRegion {
  int32_t serial;
  uint32_t known_count, symbol_count;
  Bounds *ranges; /* of the symbols at its start; in the graph's arena */
} OpenRegion;

/* A decision of the model's that may go the other way where a size is below `least`, 1 or 2. */
typedef struct Doubt {
  SizeAssumption condition;
  int64_t least;
} Doubt;

struct Tracer {
  PyObject_HEAD
  Graph *graph; /* NULL once it is closed */
  SizeFacts facts;
  ARRAY(SymbolRecord) symbols;
  ARRAY(const char *) symbol_names;
  ARRAY(SizeAssumption) kept; /* on the sizes of inputs, for each run to check */
  ARRAY(Doubt) doubts;
  uint32_t settled_count; /* of the pool's assumptions, which rules add */
  const char *pinner;     /* the operator for whose lack of a rule sizes are being pinned */
  ARRAY(TracedInput) inputs;
  Map found; /* the positions of the model's tensors among the inputs, by address */
  ARRAY(OpenRegion) regions;
  int32_t region_serial;
  Map strings;
  PyObject *tensor_type, *rewrites, *hidden_folders;
  PyObject *samples; /* see shortcut.c: a dict of results by their calls' types, or NULL */
  char took_shortcut;
  PyObject *source;     /* (file, line, function) for all that is recorded now, or None or NULL */
  char data_is_made_up; /* so an operator that refuses its operands may be given others */
};

/* tracer.c */

extern PyTypeObject tracer_type;

/* Raises what the session makes of it, and returns NULL. The format is PyUnicode_FromFormat's. */
PyObject *tracer_refuse(Tracer *tracer, const char *kind, const char *format, ...);
/* Raises and returns false if the tracer is closed, or its graph has failed. */
bool tracer_is_sound(Tracer *tracer);
/* Gives the nodes that follow the user's line that is running. */
bool tracer_locate(Tracer *tracer);
const char *tracer_keep_string(Tracer *tracer, const char *string); /* NULL if memory runs out */

/* An ATen node with one result, whose row is `op`. Failure is the graph's. */
#define TRACER_ADD(tracer, op, type, ...)                                                          \
  graph_add((tracer)->graph, op, (Argument[]){__VA_ARGS__}, COUNT_OF(((Argument[]){__VA_ARGS__})), \
            type)

static inline Type scalar_type(DType dtype) { return (Type){.dtype = dtype}; }
static inline Argument argument_dtype(DType dtype) {
  return (Argument){.kind = ARGUMENT_DTYPE, .dtype = dtype};
}

/* symbols.c */

typedef enum Demand {
  DEMAND_USER,    /* Python decides by it */
  DEMAND_LIBRARY, /* PyTorch chooses by it between ways to the same result */
  DEMAND_CHECK,   /* a run in which it fails is an error */
} Demand;

/* `name` is copied; without one it is numbered. Failure is the graph's. */
Size symbols_add(Tracer *tracer, SymbolRecord record, const char *name, int64_t hint, Bounds range);
/* A new symbol for the one element of `value`, an int64 of rank 0. */
Size symbols_define(Tracer *tracer, SymbolRecord record, int64_t hint, Bounds range);
SymbolOrigin symbols_origin(const Tracer *tracer, Size size); /* the last in order among its own */
/* Relies on a condition, which holds at the hints unless it is a check. */
bool symbols_assume(Tracer *tracer, SizeAssumption condition, Demand demand);
bool symbols_pin(Tracer *tracer, Size size); /* each symbol in it */
bool symbols_settle(Tracer *tracer);         /* takes what the rules have assumed as checks */
/* These compute in the graph: an int64 and a bool of rank 0. */
ValueId symbols_compute(Tracer *tracer, Size size);
ValueId symbols_compute_truth(Tracer *tracer, SizeAssumption condition);

/* violation.c */

/* Raises and returns false if declared sizes are found that break the condition. */
bool violation_rule_out(Tracer *tracer, SizeAssumption condition);

/* number.c: the node inside a torch.SymInt, SymBool or SymFloat. */

typedef enum NumberKind { NUMBER_INTEGER, NUMBER_TRUTH, NUMBER_REAL } NumberKind;

typedef struct Number {
  PyObject_HEAD
  Tracer *tracer;
  NumberKind kind;
  Size size;                /* of a real: as the `basis` of a computed symbol */
  SizeAssumption condition; /* of a truth */
  /* Of a real. */
  double hint;
  ValueId value;               /* a float64 of rank 0, or NO_VALUE for a constant */
  Size numerator, denominator; /* if it is their quotient; otherwise the second is 0 */
} Number;

int number_initialize(PyObject *module);
Number *number_find(PyObject *object); /* borrowed from a Sym object of ours, or else NULL */
PyObject *number_hint(const Number *number);
ValueId number_compute(const Number *number); /* of rank 0 */
/* Python's own number for a constant, and otherwise a Sym object. */
PyObject *number_wrap_size(Tracer *tracer, Size size);
PyObject *number_from_element(Tracer *tracer, ValueId element, PyObject *hint);
bool number_read_size(PyObject *object, Size *size); /* raises unless it is an int or a SymInt */
bool number_read_sizes(PyObject *sequence, Dimensions *sizes);

/* shadow.c */

extern PyTypeObject shadow_type;

bool shadow_inspect(Tracer *tracer, PyObject *real, Geometry *geometry, const char **memory);
/* A type with these sizes, whose strides are dense and in the order of the real tensor's. */
Type shadow_make_type(Tracer *tracer, const Geometry *real, const Dimensions *sizes,
                      TypeBuffer *buffer);
/* A view, if it has a parent. */
Shadow *shadow_create(Tracer *tracer, PyObject *real, ValueId value, Shadow *parent);
PyObject *shadow_wrap(Shadow *shadow); /* consumes it, and gives the model's tensor */
/* Adds an input. `sizes` may be NULL for the real ones. The shadow is borrowed. */
Shadow *shadow_add_input(Tracer *tracer, PyObject *real, const Dimensions *sizes, bool is_found);
/* Borrowed from the tensor. One that the tracer did not make becomes an input. */
Shadow *shadow_of(Tracer *tracer, PyObject *tensor);
Shadow *shadow_root(Shadow *shadow);
bool shadow_is_constant(const Shadow *shadow);
ValueId shadow_read(Shadow *shadow);       /* NO_VALUE with an exception on failure */
bool shadow_prepare_write(Shadow *shadow); /* before the real tensor is written */
bool shadow_write(Shadow *shadow, ValueId value, bool is_constant);

/* dispatch.c */
PyObject *dispatch_operator(Tracer *tracer, PyObject *target, PyObject *arguments,
                            PyObject *keywords);

/* regions.c */
static inline int32_t regions_current(const Tracer *tracer) {
  return tracer->regions.count ? tracer->regions.items[tracer->regions.count - 1].serial : 0;
}
bool regions_is_open(const Tracer *tracer, int32_t serial);
PyObject *regions_add_bracket(Tracer *tracer, PyObject *arguments);

/* result.c: (the graph's text, its inputs, its symbols, the positions of the inputs that it
 * writes). */
PyObject *tracer_finish(Tracer *tracer, PyObject *outputs);

#endif
