/* Where the bridge gives Python what it needs to verify a graph, or to shrink one that failed: the
 * graph's text and its inputs. */
#ifndef STATOR_CAPTURE_TORCH_FAILURE_FAILURE_H
#define STATOR_CAPTURE_TORCH_FAILURE_FAILURE_H

#include "capture/torch/program.h"

/* Adds the functions of this folder to the extension module. */
int failure_initialize(PyObject *module);

/* A new reference to what stands for an input once the recording is over. With `config.verify` it
 * is a copy, since the recording may write to the input; a Parameter is too large for that. */
PyObject *failure_keep_input(PyObject *input, const Geometry *geometry, const char *data);

/* With `config.verify`, has the session try the program's graph before it is compiled. */
int failure_verify(const Program *program, PyObject *kept_inputs);

/* With `config.verify`, remembers a tensor of the recording without keeping it alive. */
void failure_witness(Tape *tape, TapeId id, PyObject *tensor);
/* With `config.verify`, has the session compare the graph with the tensors that the recording left.
 * Nothing may have run since the graph's last operator. */
int failure_verify_capture(const Program *program, const Tape *tape, const TapeId *live);

/* Attaches the graph and its inputs to the exception that compiling it raised. */
void failure_in_compilation(const Program *program, PyObject *kept_inputs);

/* Gives the session the exception of a run that failed. If the session suppresses it, this run and
 * all later ones are side exits. */
ProgramOutcome failure_in_run(Program *program, PyObject *const *inputs, const int64_t *symbols);

/* The same for a backward pass, given its forward graph and the tuple of that one's inputs. Returns
 * whether the exception was suppressed. */
bool failure_in_backward(PyObject *session, const Graph *captured, PyObject *inputs);

/* rerun.c and oracle.c; python/stator/_C.pyi describes them. */
PyObject *failure_compile_graph(PyObject *module, PyObject *arguments);
PyObject *failure_minify(PyObject *module, PyObject *arguments);

#endif
