/* A plan's build is started once the plan has run long enough to be expected to go on running. */
#include "emit/native.h"

#include "emit/source.h"

enum { LEAST_HOT_RUNS = 3, CALL_NANOSECONDS = 1000, HOT_NANOSECONDS = 100000000 };

static bool write_plan(const BuildRequest *request, Text *source) {
  return source_write(request->context, request->set, source);
}

bool native_enable(Native *native, const Plan *plan, const char *cache_root, double nanoseconds) {
  bool has_nests = false;
  for (uint32_t i = 0; i < plan->steps.count; i++)
    has_nests |= plan->steps.items[i].kernel.nest_count > 0;
  if (!has_nests) return true;
  native->build =
      build_create(&(BuildRequest){write_plan, plan, instruction_set_current(), cache_root});
  if (!native->build) return false;
  native->cold_runs =
      LEAST_HOT_RUNS + (int64_t)(HOT_NANOSECONDS / (nanoseconds + CALL_NANOSECONDS));
  return true;
}

void native_release(Native *native) { build_release(native->build); }

void native_start(Native *native) {
  native->cold_runs = 0;
  if (native->build) build_start(native->build);
}

const NativeStep *native_steps(const Native *native) {
  return native->build ? build_result(native->build) : native->linked;
}

const NativeStep *native_enter(Native *native) {
  if (native->cold_runs > 0 && --native->cold_runs == 0) native_start(native);
  return native_steps(native);
}
