/* Plants the fault that `config.fault` asks for in one operator, so that each kind of failure can
 * be rehearsed. */
#ifndef STATOR_CAPTURE_TORCH_FAILURE_FAULT_H
#define STATOR_CAPTURE_TORCH_FAILURE_FAULT_H

#include "runtime/executable.h"

#define STATOR_FAULTS(X)  /* identifier, name */                                                   \
  X(LOWERING, "lowering") /* the operator cannot be lowered */                                     \
  X(INTERNAL, "internal") /* a pass finds a bug of its own */                                      \
  X(WRONG, "wrong")       /* its first result x becomes 1 - x */                                   \
  X(RUNTIME, "runtime")   /* running the graph fails */                                            \
  X(CRASH, "crash")       /* running the graph ends the process */                                 \
  X(HANG, "hang")         /* running the graph never ends */

typedef enum FaultKind {
  FAULT_NONE,
#define X(identifier, name) FAULT_##identifier,
  STATOR_FAULTS(X)
#undef X
      FAULT_COUNT
} FaultKind;

/* A zeroed Fault is none. */
typedef struct Fault {
  FaultKind kind; /* of those that strike as the graph runs */
  NodeId node;
  Graph *altered; /* owned; what was compiled in place of the given graph, or NULL */
} Fault;

/* `executable_create`, with the fault that `setting` names: NULL, or `OPERATOR:KIND`, where the
 * operator is `tanh`, `aten.tanh` or `aten.tanh.default`. `graph` is `captured`, or derived from
 * it. */
Status fault_compile(Fault *fault, const char *setting, const Graph *captured, const Graph *graph,
                     const CompileOptions *options, Executable **executable, Error *error);

/* Fails if `setting` is `backward:lowering` or `backward:internal`. */
Status fault_in_backward(const char *setting, Error *error);

/* Stands for a run of a graph whose fault's kind is not FAULT_NONE. It may not return. */
Status fault_strike(const Fault *fault, Error *error);

/* After the executable has been destroyed. */
void fault_release(Fault *fault);

#endif
