/* The native executor of one plan: decides when the plan is worth building, and hands the runtime
 * the code once it is loaded. Until then, or if that never happens, the block executor runs. */
#ifndef STATOR_EMIT_NATIVE_H
#define STATOR_EMIT_NATIVE_H

#include "emit/build.h"
#include "emit/interface.h"
#include "schedule/plan.h"

#include <stdatomic.h>

/* A zeroed one never builds. */
typedef struct Native {
  Build *build;
  const NativeStep *linked;  /* code that was built beforehand, instead */
  _Atomic int64_t cold_runs; /* that are left before the build starts */
} Native;

/* `plan` and `cache_root` are borrowed. `nanoseconds` is a guess at the time of one run. False
 * when memory runs out. */
bool native_enable(Native *native, const Plan *plan, const char *cache_root, double nanoseconds);
void native_release(Native *native);

/* Starts the build, hot or not. */
void native_start(Native *native);

/* The code of each step, or NULL while it is not loaded. */
const NativeStep *native_steps(const Native *native);

/* The same, and counts a run. Many threads may call it at once. */
const NativeStep *native_enter(Native *native);

#endif
