/* Where the bridge gives Python what it needs to verify a graph, or to shrink one that failed: the
 * graph's text and its inputs. */
#ifndef STATOR_CAPTURE_FAILURE_FAILURE_H
#define STATOR_CAPTURE_FAILURE_FAILURE_H

#include "capture/torch/program.h"

/* Adds the functions of this folder to the extension module. */
int failure_initialize(PyObject *module);

/* A new reference to what stands for an input once the recording is over. With `config.verify` it
 * is a copy, since the recording may write to the input; a Parameter is too large for that. */
PyObject *failure_keep_input(PyObject *input, const Geometry *geometry, const char *data);

/* With `config.verify`, has the session try the program's graph before it is compiled. */
int failure_verify(const Program *program, PyObject *kept_inputs);

/* Attaches the graph and its inputs to the exception that compiling it raised. */
void failure_in_compilation(const Program *program, PyObject *kept_inputs);

/* Gives the session the exception of a run that failed. If the session suppresses it, this run and
 * all later ones are side exits. */
ProgramOutcome failure_in_run(Program *program, PyObject *const *inputs, const int64_t *symbols);

/* The same for a backward pass. Returns whether the exception was suppressed. */
bool failure_in_backward(PyObject *session);

/* rerun.c and oracle.c; python/stator/_C.pyi describes them. */
PyObject *failure_compile_graph(PyObject *module, PyObject *arguments);
PyObject *failure_minify(PyObject *module, PyObject *arguments);

#endif
