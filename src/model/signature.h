/* What a graph's inputs, outputs and symbols mean to a caller. docs/export.md specifies its JSON.
 */
#ifndef STATOR_MODEL_SIGNATURE_H
#define STATOR_MODEL_SIGNATURE_H

#include "model/ndarray.h"
#include "shape/facts.h"

#define STATOR_PORT_KINDS(X) /* identifier, spelling */                                            \
  X(USER, "user")            /* given by the caller, or to it */                                   \
  X(PARAMETER, "parameter")  /* this and the rest are the file's tensor of the same name */        \
  X(BUFFER, "buffer")                                                                              \
  X(CONSTANT, "constant")

typedef enum PortKind {
#define X(identifier, spelling) PORT_##identifier,
  STATOR_PORT_KINDS(X)
#undef X
      PORT_KIND_COUNT
} PortKind;

typedef struct Port {
  const char *name;
  PortKind kind;
  const Type *type;
  uint32_t position; /* among the graph's inputs or outputs */
  bool is_written;   /* an input that the graph overwrites */
} Port;

typedef ARRAY(Port) Ports;

/* A zeroed one is empty. */
typedef struct Signature {
  const Graph *graph; /* borrowed */
  Arena arena;
  Ports inputs, weights;     /* together the graph's inputs */
  Ports outputs;             /* those that are new tensors */
  const char **symbol_names; /* by number, as are the ranges */
  Bounds *ranges;
} Signature;

/* `graph` is verified. `signature` is to be released whether this succeeds or not. */
Status signature_parse(const char *json, const Graph *graph, Signature *signature, Error *error);
void signature_release(Signature *signature);

/* The sizes of one run. A zeroed one is empty. */
typedef struct Binding {
  int64_t *symbols; /* by number; SIZE_UNKNOWN for those that only the run can find */
  int64_t *values;  /* of each expression, as `size_pool_evaluate` gives them */
} Binding;

/* Finds the symbols from the dtypes and sizes of one array per input. If those break the signature,
 * the error names the input, what was expected and what was found. `binding` is to be released
 * either way. */
Status signature_bind(const Signature *signature, const Ndarray *inputs, Binding *binding,
                      Error *error);
/* Rewords the error of a failed run for whoever called the model, with the line of its source. */
Status signature_explain(const Signature *signature, Error *error);
void binding_release(Binding *binding);

/* These write symbols by name, as in `float32[batch, length * 2 + 1]`. */
void signature_print_size(const Signature *signature, Size size, Text *text);
void signature_print_type(const Signature *signature, const Type *type, Text *text);
/* For people. Each line is a comment of the graph's text format. */
void signature_print(const Signature *signature, Text *text);

/* Appends a name from a file with each control character spelled out. */
void name_print(const char *name, Text *text);

#endif
