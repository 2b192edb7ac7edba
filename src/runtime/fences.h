/* The arena is one block of the heap, inside which the address sanitizer sees no bounds. These
 * show it a step's own buffers and nothing else. They are for one worker, under FENCE_BYTES > 0. */
#ifndef STATOR_RUNTIME_FENCES_H
#define STATOR_RUNTIME_FENCES_H

#include "base/sanitizers.h"
#include "runtime/task.h"

void fences_set_arena(const TaskMemory *memory, bool is_open);
void fences_set_step(const TaskMemory *memory, const Step *step, bool is_open);

#endif
