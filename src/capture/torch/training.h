/* A program whose outputs have histories. Its forward graph runs as any other; then each piece of
 * the backward pass becomes a node of autograd, which may outlive the program. */
#ifndef STATOR_CAPTURE_TORCH_TRAINING_H
#define STATOR_CAPTURE_TORCH_TRAINING_H

#include "capture/torch/program.h"
#include "differentiate/differentiate.h"

typedef struct CompiledPiece {
  Executable *executable; /* made when the piece first runs */
  HostTable host;
  /* By exit: None for an output, the number of a view's delivery, or a stand-in's packed geometry.
   */
  PyObject *placeholders;
  PyObject *eager;   /* made when first needed */
  bool is_abandoned; /* it failed, and that was suppressed */
} CompiledPiece;

typedef struct Training {
  PyObject_HEAD
  Graph *captured;
  PyObject *session;
  Derivative derivative;
  CompiledPiece *pieces;
} Training;

/* What one forward call leaves to its nodes, as a tuple. The last three serve the eager path. */
enum { CALL_TRAINING, CALL_INPUTS, CALL_VERSIONS, CALL_RANDOM_STATE, CALL_LENGTH };

int training_initialize(PyObject *module);

/* If an output requires grad, gives the program its `demand`, and if its sizes are fixed also
 * differentiates it. The tape has been finished into the program, and still has the graph's
 * history.
 */
int training_prepare(Program *program, const Tape *tape);
void training_destroy_demand(struct GradientDemand *demand); /* takes NULL */

/* Gives a program of fixed sizes its `training`, which takes over its graph, or else its `refusal`.
 */
int training_differentiate(Program *program, const struct GradientDemand *demand);

/* `host_adopt` for an output of another backend, which keeps its history if eager's has one. */
bool training_adopt(const Program *program, uint32_t output, PyObject *tensor,
                    const Occupied *occupied, size_t occupied_count, HostTensor *adopted);

/* Gives the forward graph's outputs their histories; it may replace their handles, and make some
 * of the results. `random_state` is the generator's before the run, or NULL. */
bool training_attach(const Program *program, const Results *results, PyObject *random_state);

Training *training_of_call(PyObject *call); /* NULL if it is no such tuple */

/* backward.c: (node, *gradients of the exits), as `torch.autograd.Function.backward` takes them. */
PyObject *training_run_backward(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

#endif
