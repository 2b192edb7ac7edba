/* A replay drops what its frames held only at its end. Where a program could tell, because a
 * finalizer runs or a weak reference is cleared, a segment must end before the drop. */
#include "capture/interpreter/interpreter.h"

/* An object with more references than this is not searched for among the recorder's. */
enum { MAX_HOLDERS = 8 };

static bool has_visible_death(PyObject *object) {
  PyTypeObject *type = Py_TYPE(object);
  return type->tp_finalize ||
         (PyType_SUPPORTS_WEAKREFS(type) && *PyObject_GET_WEAKREFS_LISTPTR(object));
}

static bool is_held_only_by(const Machine *machine, Slot slot, const Slot *dropped, int count) {
  if (!slot.object || !slot.ref || Py_REFCNT(slot.object) > MAX_HOLDERS ||
      slot_is_late(machine, slot) || !has_visible_death(slot.object))
    return false;
  const Recorder *recorder = machine->recorder;
  Py_ssize_t holders = 0;
  for (int i = 0; i < count; i++) holders += dropped[i].object == slot.object;
  for (uint32_t i = 0; i < recorder->facts.count; i++)
    holders += recorder->facts.items[i].object == slot.object;
  return Py_REFCNT(slot.object) <= holders;
}

bool instruction_ends_a_life(const Machine *machine) {
  const Frame *frame = machine->top;
  const Instruction *instruction = &frame->code->instructions[frame->position];
  const Slot *dropped;
  int count = 1;
  switch (instruction->opcode) {
  case DO_POP: dropped = frame_peek(frame, 1); break;
  case DO_STORE_LOCAL:
  case DO_DELETE_LOCAL: dropped = frame_local(frame, instruction->argument); break;
  case DO_RETURN:
    dropped = frame_local(frame, 0);
    count = frame->slot_count - FRAME_LOCALS - 1;
    break;
  default: return false;
  }
  for (int i = 0; i < count; i++)
    if (is_held_only_by(machine, dropped[i], dropped, count)) return true;
  return false;
}
