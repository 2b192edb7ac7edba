/* The minifier for tensors in plain memory, for a program that has no PyTorch. In every call there
 * is one buffer per input or output, laid out with the eager strides of its value. */
#ifndef STATOR_MINIFY_BUFFERS_H
#define STATOR_MINIFY_BUFFERS_H

#include "ir/strided.h"
#include "minify/minify.h"

typedef struct BufferOracle {
  void *context;
  /* Computes the outputs the trusted way, of a graph that verifies, has no symbols and
   * overwrites no input. Any failure but STATUS_NO_MEMORY means that the graph does not run, which
   * rejects one candidate. */
  Status (*run)(void *context, const Graph *graph, const Strided *inputs, const Strided *outputs,
                Error *error);
  /* As in Oracle. The inputs are copies, which may be written. */
  Status (*fails)(void *context, const Graph *graph, const Strided *inputs, bool *fails,
                  Error *error);
  Status (*checkpoint)(void *context, const Graph *graph, const Strided *inputs,
                       const MinifyProgress *progress, Error *error);
} BufferOracle;

/* The given inputs may have any strides. The graph's regions give the options' `owners`. */
Status minify_buffers(const Graph *graph, const Strided *inputs, const BufferOracle *oracle,
                      const MinifyOptions *options, MinifyProgress *progress, Error *error);

#endif
