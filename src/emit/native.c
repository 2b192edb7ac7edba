/* A plan's build is created by its first run, so that `build_start_all` finds the plans in use, and
 * is started once the plan has run for about as long as the build will take to pay for itself. */
#include "emit/native.h"

#include "emit/source.h"

enum { LEAST_HOT_RUNS = 3, CALL_NANOSECONDS = 1000, HOT_NANOSECONDS = 100000000 };

static bool write_plan(const BuildRequest *request, Text *source) {
  return source_write(request->context, request->set, source);
}

void native_enable(Native *native, const Plan *plan, const char *cache_root, double nanoseconds) {
  bool has_nests = false;
  for (uint32_t i = 0; i < plan->steps.count; i++)
    has_nests |= plan->steps.items[i].kernel.nest_count > 0;
  if (!has_nests) return;
  native->request = (BuildRequest){write_plan, plan, instruction_set_current(), cache_root};
  native->hot_runs = LEAST_HOT_RUNS + (int64_t)(HOT_NANOSECONDS / (nanoseconds + CALL_NANOSECONDS));
}

void native_release(Native *native) { build_release(native->build); }

void native_build_at_once(Native *native) {
  if (native->hot_runs == 0) return;
  native->runs = native->hot_runs;
  native->build = build_create(&native->request);
  if (native->build) build_finish(native->build);
}

const NativeStep *native_steps(const Native *native) {
  const Build *build = native->build;
  return build ? build_result(build) : NULL;
}

const NativeStep *native_enter(Native *native) {
  if (native->runs < native->hot_runs) {
    int64_t runs = ++native->runs;
    if (runs == 1) native->build = build_create(&native->request);
    /* Other threads may have made it hot while the first was creating the build. */
    if (native->runs >= native->hot_runs && native->build) build_start(native->build);
  }
  return native_steps(native);
}
