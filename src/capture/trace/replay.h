/* Runs segments. */
#ifndef STATOR_CAPTURE_TRACE_REPLAY_H
#define STATOR_CAPTURE_TRACE_REPLAY_H

#include "capture/trace/cache.h"

typedef enum Replay {
  REPLAY_DONE,      /* the frames now stand at the segment's end */
  REPLAY_MISMATCH,  /* a guard failed; nothing has changed, as after the next two */
  REPLAY_SIDE_EXIT, /* a branch on data went the other way */
  REPLAY_DECLINED,  /* the tensor program met something that eager has to answer */
  REPLAY_FAILED,    /* with an exception */
} Replay;

Replay segment_replay(const Segment *segment, Machine *machine);

/* Says why the guards fail, as a str, or gives None if they hold. Notes in the cache each number
 * and string that has changed, so that the next recording treats it as a variable. */
PyObject *segment_diagnose(const Segment *segment, Machine *machine);

#endif
