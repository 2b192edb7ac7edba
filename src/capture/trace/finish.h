/* Turns a recorder's log into a segment. */
#ifndef STATOR_CAPTURE_TRACE_FINISH_H
#define STATOR_CAPTURE_TRACE_FINISH_H

#include "capture/trace/recorder.h"

/* Keeps the steps that the guards, the stores and the frames need, and compiles the tensor program.
 * Returns NULL without an exception if something needed cannot be rebuilt; the cache then knows
 * where the next recording must end. */
Segment *segment_finish(Machine *machine, Ending ending);

#endif
