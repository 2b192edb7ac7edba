/* The weights from which a frozen program has made values of its own, and how they were then. */
#ifndef STATOR_CAPTURE_TORCH_FREEZING_H
#define STATOR_CAPTURE_TORCH_FREEZING_H

#include <Python.h>

#include "runtime/executable.h"

typedef struct KeptWeight {
  uint32_t input;
  PyObject *tensor; /* owned */
  const void *data;
  int64_t version;
  size_t element_bytes, last_offset;
  uint64_t ends[2]; /* the bits of its first element and its last */
} KeptWeight;

/* A zeroed one keeps nothing. */
typedef struct Freezing {
  ARRAY(KeptWeight) weights;
  int compile_count;
  int busy_count;    /* calls that are using the executable, perhaps without the GIL */
  bool is_compiling; /* the executable is about to be replaced */
} Freezing;

/* Asks the session which of the inputs are frozen. Gives what CompileOptions.frozen takes, for
 * `memory_free`, or NULL if none is. */
int freezing_choose(Freezing *freezing, PyObject *session, PyObject *const *inputs, uint32_t count,
                    HostTensor **frozen);
/* Replaces the weights by those that `executable` has kept. */
int freezing_note(Freezing *freezing, const Executable *executable, const HostTensor *frozen,
                  uint32_t count);
bool freezing_holds(const Freezing *freezing, const HostTensor *inputs); /* never raises */
void freezing_release(Freezing *freezing);

#endif
