/* The inside of a Program. Nothing in it changes once it is built but caches, under the GIL, and
 * the executable, if a frozen weight does. */
#ifndef STATOR_CAPTURE_TORCH_PROGRAM_H
#define STATOR_CAPTURE_TORCH_PROGRAM_H

#include "capture/torch/delivery.h"
#include "capture/torch/failure/fault.h"
#include "capture/torch/freezing.h"
#include "capture/torch/host.h"
#include "capture/torch/recording.h"

typedef struct ProgramInput {
  size_t span_bytes; /* 0 for a number */
  const Varying *varying;
  bool is_number, is_written, pins_offset;
  int32_t version_bumps;
  DType dtype;
  int64_t storage_offset;
} ProgramInput;

struct Program {
  Ambient ambient;
  Graph *graph;              /* NULL if the program only guards */
  struct Training *training; /* if an output has a history; it owns both graphs */
  const Graph *forward;
  struct GradientDemand *demand; /* what is to be differentiated */
  struct Family *family;         /* in place of all that runs, if that has symbolic sizes */
  PyObject *refusal;
  bool is_over_limit; /* which is then the reason for `refusal` */
  PyObject *session;
  /* At most one of these two; neither if the graph has no operator. */
  Executable *executable;
  PyObject *runner; /* of another backend */
  Fault fault;
  HostTable host;
  Freezing freezing;
  ARRAY(ProgramInput) inputs;
  ARRAY(Delivery) deliveries;
  bool restricts_inputs; /* some input is written or has its offset pinned */
  bool has_check;
  bool runs_under_autograd; /* its runner must leave the outputs a history */
  bool is_abandoned;        /* a run failed, and that was suppressed */
  double backend_seconds;
};

/* The graph that the executable is made from. Its first outputs are the captured graph's. */
static inline const Graph *program_running_graph(const Program *program) {
  return program->forward ? program->forward : program->graph;
}

/* finish.c */

/* Gives the program an executable, in place of any that it has. It must have its graph and its
 * session. Without `inputs` nothing is frozen. */
int program_compile_natively(Program *program, PyObject *const *inputs);

/* An executable for a graph that is derived from `captured`, with the session's options. */
Executable *program_create_executable(PyObject *session, const Graph *captured, const Graph *graph);

/* program.c */
int program_thread_count(const Executable *executable);

/* report.c */
PyObject *report_graph(const Graph *graph); /* its text */
PyObject *report_source(const Node *node);  /* (file, line, function), or None */
const char *report_target(const Node *node);
/* Raises what the session makes of an error in compiling or running `graph`. */
void report_error(PyObject *session, const Graph *graph, const Error *error);

#endif
