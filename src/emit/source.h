/* The C source of a plan's fused kernels and epilogues. */
#ifndef STATOR_EMIT_SOURCE_H
#define STATOR_EMIT_SOURCE_H

#include "kernels/instruction_set.h"
#include "schedule/plan.h"

/* Appends a translation unit that defines BUILD_SYMBOL as one NativeStep per step. Some nests are
 * left to the block executor: those with a libm function, and those that a very large plan has no
 * time for. False, with nothing appended, if all are. */
bool source_write(const Plan *plan, InstructionSet set, Text *text);

#endif
