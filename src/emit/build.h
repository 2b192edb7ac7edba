/* Builds in the background. One thread, which lives while there is work, takes each build in turn
 * from writing its source to loading its library, so the caller never pauses. Exit cancels all. */
#ifndef STATOR_EMIT_BUILD_H
#define STATOR_EMIT_BUILD_H

#include "base/status.h"
#include "base/text.h"
#include "kernels/instruction_set.h"

#define BUILD_SYMBOL "stator_kernels"

typedef struct BuildRequest {
  /* Called on the builder's thread, and never after `build_release` has returned. The source must
   * define BUILD_SYMBOL. False if there is nothing worth building. */
  bool (*write)(const struct BuildRequest *request, Text *source);
  const void *context;
  InstructionSet set;
  const char *cache_root; /* borrowed until `build_start`; NULL keeps nothing on disk */
} BuildRequest;

typedef struct Build Build;

Build *build_create(const BuildRequest *request); /* NULL when memory runs out */

/* A build does nothing until it is started. Starting it again does nothing either. */
void build_start(Build *build);
void build_start_all(void);

/* The address of BUILD_SYMBOL once it is loaded, and why it never will be once that is known; until
 * then NULL. Both are borrowed from the build, and cost one atomic load. */
const void *build_result(const Build *build);
const char *build_failure(const Build *build);

/* Cancels the build or unloads its library. Takes NULL. */
void build_release(Build *build);

/* Whether every build that was started has ended, after waiting at most this long. */
bool build_wait(double seconds);

/* Of this process. A build that was cancelled, or had nothing worth building, is in no count. */
typedef struct BuildTotals {
  int compiled, cached, failed;
  char last_failure[ERROR_MESSAGE_BYTES];
} BuildTotals;

BuildTotals build_totals(void);

#endif
