/* What emitted code is built with, copied into the library by emit.cmake, so that the code shares
 * its source with the block primitives and an installation needs no files beside the library. */
#ifndef STATOR_EMIT_EMBEDDED_H
#define STATOR_EMIT_EMBEDDED_H

#include "kernels/instruction_set.h"

typedef struct EmbeddedFile {
  const char *path; /* as it is included */
  const char *text;
} EmbeddedFile;

extern const EmbeddedFile embedded_headers[];                   /* up to one whose path is NULL */
extern const char *const embedded_flags[INSTRUCTION_SET_COUNT]; /* separated by spaces */

#endif
