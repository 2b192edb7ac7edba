/* Turns C source into a loaded library, through the cache or the system's C compiler: $CC, which
 * may have arguments, or else `cc`. */
#ifndef STATOR_EMIT_COMPILER_H
#define STATOR_EMIT_COMPILER_H

#include "base/status.h"
#include "base/text.h"
#include "kernels/instruction_set.h"

#include <stdatomic.h>

typedef struct Compilation {
  const Text *source; /* may include the embedded headers */
  InstructionSet set;
  const char *cache_root;   /* NULL: keep nothing */
  char *const *environment; /* a copy, since another thread may be changing the process's own */
  const atomic_bool *is_cancelled;
} Compilation;

typedef struct Library {
  void *handle; /* of dlopen */
  bool was_cached;
} Library;

/* Blocks while the compiler runs, at low priority and in a temporary
 * directory, and ends the compiler within milliseconds of being cancelled. A cache that cannot be
 * used is done without. Every failure but that of memory is STATUS_UNSUPPORTED. */
Status compiler_load(const Compilation *compilation, Library *library, Error *error);

#endif
