/* The few operations on files that building and caching need. On failure errno says why. */
#ifndef STATOR_EMIT_FILES_H
#define STATOR_EMIT_FILES_H

#include "base/text.h"

#include <limits.h>

typedef struct Path {
  char text[PATH_MAX];
} Path;

/* directory/name; false if that is too long. */
bool path_join(Path *path, const char *directory, const char *name);

/* Makes, for the user alone, each missing directory that leads to `path`. */
bool file_make_parents(const char *path);

bool file_read(const char *path, Text *contents); /* appends */

/* Writes everything and closes the descriptor, which may be that of a failed open. */
bool file_write_and_close(int descriptor, const char *bytes, size_t count);

/* A new file, in directories that are made as needed. */
bool file_create(const char *directory, const char *name, const char *text);

/* Removes a directory with all that is in it, and follows no link. */
void file_remove_tree(const char *path);

#endif
