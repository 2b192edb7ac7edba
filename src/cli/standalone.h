/* What the `model.c` of `stator emit-c` defines. */
#ifndef STATOR_CLI_STANDALONE_H
#define STATOR_CLI_STANDALONE_H

#include <string.h>

#include "base/map.h"
#include "emit/interface.h"

/* The fused kernels of one plan, known by the hash of their source. */
typedef struct LinkedKernels {
  uint64_t source_hash;
  const NativeStep *steps;
} LinkedKernels;

extern const LinkedKernels linked_kernels[]; /* up to one without steps */

#define STANDALONE_MODEL "model.stator" /* beside the program */

static inline uint64_t standalone_hash(const char *source) {
  return hash_bytes(0, source, strlen(source));
}

#endif
