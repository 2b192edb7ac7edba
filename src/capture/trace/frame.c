/* Frames, and the stand-ins through which CPython sees them. */
#include "base/map.h"
#include "capture/cpython/internals.h"
#include "capture/trace/machine.h"

static Instruction root_instructions[] = {{.opcode = DO_CALL_TARGET, .handler = -1},
                                          {.opcode = DO_FINISH, .handler = -1}};

Code root_code = {.instruction_count = 2, .instructions = root_instructions, .class_cell = -1};

int slots_push(Slots *slots, Slot borrowed) {
  if (!ARRAY_PUSH(slots, borrowed)) {
    PyErr_NoMemory();
    return -1;
  }
  Py_XINCREF(borrowed.object);
  return 0;
}

int slots_give(Slots *slots, Slot owned) {
  int status = owned.object ? slots_push(slots, owned) : -1;
  slot_drop(owned);
  return status;
}

void slots_release(Slots *slots) {
  for (uint32_t i = 0; i < slots->count; i++) slot_drop(slots->items[i]);
  ARRAY_RELEASE(slots);
}

Frame *frame_create(Code *code) {
  size_t capacity = FRAME_LOCALS + (size_t)code->local_count + (size_t)code->stack_size;
  Frame *frame = memory_allocate(sizeof(Frame) + capacity * sizeof(Slot));
  if (!frame) {
    PyErr_NoMemory();
    return NULL;
  }
  Py_INCREF(code->object);
  *frame = (Frame){.code = code,
                   .slot_count = FRAME_LOCALS + code->local_count,
                   .is_on_heap = true,
                   .slots = (Slot *)(frame + 1)};
  return frame;
}

void frame_truncate(Frame *frame, int slot_count) {
  while (frame->slot_count > slot_count) {
    Slot *slot = &frame->slots[--frame->slot_count];
    Py_CLEAR(slot->object);
  }
}

void frame_destroy(Frame *frame) {
  /* In CPython's order, which finalizers can tell. */
  for (int i = 0; i < frame->slot_count; i++) Py_CLEAR(frame->slots[i].object);
  Py_XDECREF(frame->stand_in);
  Py_XDECREF(frame->code->object);
  if (frame->is_on_heap) memory_free(frame);
}

int frame_push(Machine *machine, Frame *frame) {
  if (machine->depth >= Py_GetRecursionLimit()) {
    frame_destroy(frame);
    PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded");
    return -1;
  }
  frame->caller = machine->top;
  machine->top = frame;
  machine->depth++;
  return 0;
}

Frame *frame_pop(Machine *machine) {
  Frame *frame = machine->top;
  if (frame->is_linked) stand_in_unlink(frame->stand_in);
  frame->is_linked = false;
  machine->top = frame->caller;
  machine->depth--;
  return frame;
}

Frame *frames_resumable(const Machine *machine) {
  Frame *frame = machine->top;
  for (int depth = machine->depth; depth > machine->nested_depth; depth--) frame = frame->caller;
  return frame;
}

uint64_t frames_location(const Frame *frame) {
  uint64_t key = 0;
  for (; frame; frame = frame->caller)
    key = hash_combine(key, frame->code->serial << 24 ^ (uint64_t)frame->position);
  return key;
}

/* A stand-in that cannot be made costs only the accuracy of a warning's line. */
static bool update_stand_in(Frame *frame) {
  if (!frame->code->object) return false;
  if (!frame->stand_in) {
    PyObject *pending = exception_take();
    PyObject *globals = PyFunction_GET_GLOBALS(frame->slots[FRAME_FUNCTION].object);
    frame->stand_in = stand_in_create(frame->code->object, globals);
    exception_restore(pending);
  }
  if (!frame->stand_in) return false;
  stand_in_move(frame->stand_in, frame->code->instructions[frame->position].offset);
  return true;
}

static void reveal_from(Frame *frame) {
  if (!frame) return;
  /* The callers of a linked frame have not moved since it was linked. */
  if (!frame->is_linked) reveal_from(frame->caller);
  if (!update_stand_in(frame) || frame->is_linked) return;
  stand_in_link(frame->stand_in);
  frame->is_linked = true;
}

void frames_reveal(Machine *machine) { reveal_from(machine->top); }

static void show_locals(const Frame *frame) {
  stand_in_set_locals(frame->stand_in, &frame->slots[FRAME_LOCALS].object, SLOT_STRIDE);
}

void frames_show_locals(Machine *machine, bool shown) {
  enum { OUR_REFERENCES = 2 };
  if (shown) frames_reveal(machine);
  for (Frame *frame = machine->top; frame; frame = frame->caller) {
    if (!frame->is_linked) continue;
    if (shown) {
      show_locals(frame);
    } else if (Py_REFCNT(frame->stand_in) == OUR_REFERENCES) {
      stand_in_set_locals(frame->stand_in, NULL, 0);
    }
  }
}

void frames_trace(Machine *machine, PyObject *exception) {
  Frame *frame = machine->top;
  if (!update_stand_in(frame)) return;
  PyObject *inner = PyException_GetTraceback(exception);
  PyObject *entry =
      PyObject_CallFunction((PyObject *)&PyTraceBack_Type, "OOii", inner ? inner : Py_None,
                            frame->stand_in, 2 * frame->code->instructions[frame->position].offset,
                            bytecode_line(frame->code, frame->position));
  if (entry) {
    PyException_SetTraceback(exception, entry);
    show_locals(frame);
  } else {
    PyErr_Clear();
  }
  Py_XDECREF(entry);
  Py_XDECREF(inner);
}

PyObject *frames_describe(const Machine *machine) {
  PyObject *stack = PyList_New(0);
  for (const Frame *frame = machine->top; stack && frame; frame = frame->caller) {
    const PyCodeObject *code = frame->code->object;
    if (!code) continue;
    int line = bytecode_line(frame->code, frame->position);
    PyObject *entry = Py_BuildValue("OiO", code->co_filename,
                                    line < 0 ? code->co_firstlineno : line, code->co_name);
    if (!entry || PyList_Insert(stack, 0, entry) < 0) Py_CLEAR(stack);
    Py_XDECREF(entry);
  }
  return stack;
}
