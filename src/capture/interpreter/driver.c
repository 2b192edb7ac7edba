/* One call, from site to site: replay a segment if one matches, else record one; then execute the
 * instruction at which it ended, and look again. */
#include "capture/cpython/internals.h"
#include "capture/interpreter/interpreter.h"
#include "capture/trace/replay.h"
#include "capture/trace/report.h"

enum {
  /* With more ways than this through a segment's branches, each wrong guess costing a run up to
   * the branch, it is cheaper to end segments at the branches. */
  MAX_GUESSES = 2,
  /* Recordings in a row that may come to nothing before a site is given up. */
  MAX_WASTED = 16,
  /* A loop is unrolled until the log or the tape has grown this long. */
  MAX_STEPS = 200000,
  MAX_TAPE = 30000,
};

CallCounts call_counts;

typedef struct Driver {
  Machine *machine;
  bool has_replayed, has_recorded;
  bool has_raised; /* out of the root frame */
} Driver;

static bool is_over(const Driver *driver) {
  const Machine *machine = driver->machine;
  return driver->has_raised || (machine->depth == 1 && machine->top->position == 1);
}

static void step_as_eager(Driver *driver) {
  driver->has_raised = interpreter_advance(driver->machine, 1) != FLOW_ON;
}

/* Leaves the top frame's function to eager. Its caller may have segments again. */
static void finish_frame_as_eager(Driver *driver) {
  int depth = driver->machine->depth;
  while (!is_over(driver) && driver->machine->depth >= depth) step_as_eager(driver);
}

static void check_limits(Machine *machine) {
  const Recorder *recorder = machine->recorder;
  const Frame *frame = machine->top;
  const Instruction *instruction = &frame->code->instructions[frame->position];
  bool is_loop = instruction->opcode >= DO_JUMP && instruction->opcode <= DO_JUMP_IF_NOT_NONE &&
                 instruction->argument <= frame->position;
  if (is_loop && (recorder->steps.count > MAX_STEPS || recorder->tensors.count > MAX_TAPE))
    recorder_stop(machine, STOP_QUIET, "a long loop");
  if (machine->recording && instruction_ends_a_life(machine))
    recorder_stop(machine, STOP_QUIET, "an object dies");
  if (instruction->may_be_avoided && map_find(&machine->cache->avoided, frames_location(frame)))
    recorder_stop(machine, STOP_QUIET, "an exception or a generator that outlives the segment");
}

static void record(Driver *driver, uint64_t key, int variant_count) {
  Machine *machine = driver->machine;
  if (machine->depth == 1) report_record(machine);
  if (machine->failure || recorder_start(machine, key, variant_count) < 0) {
    machine->is_eager = true;
    return;
  }
  driver->has_recorded = true;
  while (machine->recording && !driver->has_raised) {
    recorder_mark(machine);
    if (is_over(driver)) {
      recorder_stop(machine, STOP_QUIET, "the call returns");
    } else {
      check_limits(machine);
      step_as_eager(driver);
    }
  }
  recorder_destroy(machine);
  frames_show_locals(machine, false);
  /* An error of the program's own is no fault of this site. */
  Site *site = driver->has_raised ? site_find(machine->cache, key) : NULL;
  if (site && site->wasted_count) site->wasted_count--;
}

/* Tries each segment of a site, and moves the one that runs to the front. */
static Replay replay_site(Machine *machine, uint64_t key, int *side_exit_count) {
  Replay worst = REPLAY_MISMATCH;
  for (uint32_t i = 0;; i++) {
    Site *site = site_find(machine->cache, key);
    if (!site || i >= site->segments.count) return worst;
    Segment *segment = site->segments.items[i];
    segment->references++;
    Replay replay = segment_replay(segment, machine);
    if (replay == REPLAY_DONE) {
      machine->is_eager = segment->ending == ENDING_EAGER;
      if (i > 0) site_promote(site_find(machine->cache, key), segment);
    }
    segment->has_missed_branch |= replay == REPLAY_SIDE_EXIT;
    segment_release(segment);
    if (replay == REPLAY_DONE || replay == REPLAY_FAILED) return replay;
    *side_exit_count += replay == REPLAY_SIDE_EXIT;
    if (replay > worst) worst = replay;
  }
}

static void stop_guessing(Cache *cache, Site *site) {
  cache->ends_at_branches = true;
  Segment *guesses[MAX_GUESSES];
  size_t count = 0;
  for (uint32_t i = 0; i < site->segments.count && count < MAX_GUESSES; i++)
    if (site->segments.items[i]->has_missed_branch) guesses[count++] = site->segments.items[i];
  for (size_t i = 0; i < count; i++) site_remove(site, guesses[i]);
  for (size_t i = 0; i < count; i++) segment_release(guesses[i]);
}

/* A list with the reason why each segment of the site failed. */
static PyObject *diagnose_site(Machine *machine, uint64_t key) {
  PyObject *reasons = PyList_New(0);
  for (uint32_t i = 0; reasons; i++) {
    const Site *site = site_find(machine->cache, key);
    if (!site || i >= site->segments.count) break;
    Segment *segment = site->segments.items[i];
    segment->references++;
    PyObject *reason = segment_diagnose(segment, machine);
    segment_release(segment);
    if (reason == Py_None)
      Py_SETREF(reason, PyUnicode_FromString("the tensors' data took another path"));
    if (!reason || PyList_Append(reasons, reason) < 0) Py_CLEAR(reasons);
    Py_XDECREF(reason);
  }
  return reasons;
}

/* Asks the session whether one more variant is wanted, and closes the site if none ever is. */
static bool may_recompile(Machine *machine, uint64_t key, int variant_count) {
  PyObject *reasons = diagnose_site(machine, key);
  if (!reasons) {
    report_own_error(machine);
    return false;
  }
  Permission permission = report_recompile(machine, reasons, variant_count);
  Py_DECREF(reasons);
  Site *site = site_find(machine->cache, key);
  if (site && permission == PERMISSION_NEVER) site->is_closed = true;
  if (site && permission == PERMISSION_NOT_NOW) site->wasted_count = 0;
  return permission == PERMISSION_GIVEN;
}

static void give_up(Machine *machine, const char *kind, const char *reason) {
  PyObject *text = PyUnicode_FromString(reason);
  if (text) {
    report_fallback(machine, kind, text);
    Py_DECREF(text);
  } else {
    report_own_error(machine);
  }
}

static void handle_miss(Driver *driver, uint64_t key, Replay replay, int side_exit_count) {
  Machine *machine = driver->machine;
  Site *site = site_open(machine->cache, key);
  if (!site || site->is_closed) {
    finish_frame_as_eager(driver);
    return;
  }
  int variant_count = site->recording_count;
  /* Bad data is recorded only to be raised by eager, and leaves no new variant. */
  bool is_variant = site->segments.count > 0 && replay != REPLAY_DECLINED;
  if (replay != REPLAY_DECLINED && site->wasted_count++ >= MAX_WASTED) {
    site->is_closed = true;
    give_up(machine, "limit", "its recordings could not be kept");
    return;
  }
  if (is_variant && !may_recompile(machine, key, variant_count)) {
    finish_frame_as_eager(driver);
    return;
  }
  site = site_find(machine->cache, key);
  if (site && side_exit_count >= MAX_GUESSES) stop_guessing(machine->cache, site);
  record(driver, key, variant_count);
}

static const char *find_obstacle(void) {
  return thread_is_traced(PyThreadState_Get()) ? "a debugger or trace function is active"
                                               : bridge_obstacle();
}

static void advance(Driver *driver) {
  Machine *machine = driver->machine;
  const char *obstacle = machine->is_eager ? NULL : find_obstacle();
  if (obstacle && obstacle != machine->cache->last_obstacle) {
    give_up(machine, "ambient", obstacle);
    if (!machine->failure) machine->cache->last_obstacle = obstacle;
  }
  if (obstacle || machine->is_eager) {
    step_as_eager(driver);
    return;
  }
  uint64_t key = cache_key(machine);
  int side_exit_count = 0;
  Replay replay = replay_site(machine, key, &side_exit_count);
  if (replay == REPLAY_DONE) {
    driver->has_replayed |= !machine->is_eager;
    if (!is_over(driver)) step_as_eager(driver);
  } else if (replay == REPLAY_FAILED) {
    report_own_error(machine);
    /* The frames may be half rewritten, so no handler can be trusted to run. */
    while (machine->depth > 1) frame_destroy(frame_pop(machine));
    driver->has_raised = true;
  } else {
    handle_miss(driver, key, replay, side_exit_count);
  }
}

PyObject *driver_run(Machine *machine) {
  Driver driver = {.machine = machine};
  while (!is_over(&driver)) advance(&driver);
  if (driver.has_recorded && !machine->is_eager) {
    call_counts.recorded++;
  } else if (driver.has_replayed && !machine->is_eager) {
    call_counts.compiled++;
  } else {
    call_counts.eager++;
  }
  PyObject *result = driver.has_raised ? NULL : frame_take(machine->top).object;
  if (machine->has_reported) {
    PyObject *pending = exception_take();
    report_finish(machine);
    exception_restore(pending);
  }
  if (machine->failure) {
    Py_CLEAR(result);
    exception_restore(machine->failure);
  }
  return result;
}
