/* Whole files: mapped for reading, and replaced atomically for writing. A failure's message does
 * not name the file; `error_prefix` adds that. */
#ifndef STATOR_MODEL_DISK_H
#define STATOR_MODEL_DISK_H

#include "base/status.h"
#include "base/text.h"

/* A zeroed Mapping is empty. */
typedef struct Mapping {
  const char *bytes;
  size_t length;
  Text copy; /* holds what cannot be mapped, such as a pipe's contents */
} Mapping;

Status mapping_open(const char *path, Mapping *mapping, Error *error);
void mapping_release(Mapping *mapping);

/* A file that takes the place of another only once it is whole. Failure is sticky. What is not a
 * regular file, such as a pipe, is written directly. */
typedef struct Draft {
  int descriptor;
  int failure;            /* an errno */
  Text target, temporary; /* the second is empty if the target is written directly */
} Draft;

Draft draft_begin(const char *path);
void draft_write(Draft *draft, const void *bytes, size_t count);
/* Ends every draft. After a failure the target is as it was, and nothing is left beside it. */
Status draft_commit(Draft *draft, Error *error);

#endif
