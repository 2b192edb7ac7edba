/* What an executable works out once from its frozen inputs: hoisted values and packed weights. */
#ifndef STATOR_RUNTIME_FROZEN_H
#define STATOR_RUNTIME_FROZEN_H

#include "runtime/executable.h"

/* A zeroed one stands for no freezing. */
typedef struct Frozen {
  HostTensor *inputs; /* per input of the graph, which ends with one for each hoisted value */
  uint32_t hoisted_count;
  bool *is_frozen, *is_kept; /* per input; kept means that something was made from it */
  ARRAY(void *) blocks;
} Frozen;

/* Replaces the executable's simplified graph by what is left of it to do on each run. */
Status frozen_hoist(Executable *executable, const CompileOptions *options, Error *error);
/* Gives each dense task that asks for it its own form of a frozen operand. */
Status frozen_pack(Executable *executable, Error *error);
void frozen_release(Frozen *frozen);

#endif
