/* The C source of a plan's fused kernels and epilogues. */
#ifndef STATOR_EMIT_SOURCE_H
#define STATOR_EMIT_SOURCE_H

#include "kernels/instruction_set.h"
#include "schedule/plan.h"

/* Appends a translation unit that defines BUILD_SYMBOL as one NativeStep per step, and gives the
 * number of nests in it. The others are left to the block executor: those with a gather, a libm
 * function or a reduction that is not of float32, and those that a very large plan has no time for.
 */
int source_write(const Plan *plan, InstructionSet set, Text *text);

#endif
