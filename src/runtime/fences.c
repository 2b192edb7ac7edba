/* Opens and closes the buffers of the arena to the address sanitizer. */
#include "runtime/fences.h"

static void set(const TaskMemory *memory, int64_t offset, int64_t bytes, bool is_open) {
  const char *arena = memory->tensors[TENSOR_ARENA].data;
  (is_open ? fence_lower : fence_raise)(arena + offset, (size_t)bytes);
}

void fences_set_arena(const TaskMemory *memory, bool is_open) {
  set(memory, 0, memory->executable->plan.arena_bytes, is_open);
}

static void set_buffer(const TaskMemory *memory, BufferId id, bool is_open) {
  if (id == NO_BUFFER) return;
  const Buffer *buffer = &memory->executable->plan.buffers.items[id];
  if (buffer->kind == BUFFER_ARENA && buffer->first_step != NO_STEP)
    set(memory, buffer->offset, buffer->bytes, is_open);
}

void fences_set_step(const TaskMemory *memory, const Step *step, bool is_open) {
  if (step->is_feeder) return;
  for (int i = 0; i < step->place_count; i++) set_buffer(memory, step->places[i].buffer, is_open);
  const Step *feeder = step - step->feeder_distance;
  for (int i = 0; feeder != step && i < feeder->place_count; i++)
    set_buffer(memory, feeder->places[i].buffer, is_open);
  for (int n = 0; n < step->kernel.nest_count; n++) {
    const Nest *nest = &step->kernel.nests[n];
    for (int i = 0; i < nest->expression_count; i++) {
      const Expression *expression = &nest->expressions[i];
      if (expression_has_buffer(expression)) set_buffer(memory, expression->place.buffer, is_open);
    }
  }
}
