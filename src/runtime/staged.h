/* An executable that runs an outline: see schedule/outline.h. */
#ifndef STATOR_RUNTIME_STAGED_H
#define STATOR_RUNTIME_STAGED_H

#include "runtime/variants.h"

typedef struct Staged {
  Outline outline;
  Variants *variants; /* per part */
  uint32_t variants_count;
  int64_t *recorded_symbols;
  size_t most_operands, most_parameters; /* of any stage */
} Staged;

/* `options` is borrowed, with what it points to. To be released whether this succeeds or not. */
Status staged_create(const Graph *captured, const CompileOptions *options, Staged *staged,
                     Error *error);
void staged_release(Staged *staged);

/* As `executable_run_sized`. Without `symbols`, it runs at the recorded sizes. */
Status staged_run(Staged *staged, int64_t *symbols, const HostTensor *inputs, HostTensor *outputs,
                  const Host *host, int threads, Error *error);

#endif
