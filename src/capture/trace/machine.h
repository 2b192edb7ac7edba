/* The state of one call of a compiled function: a stack of frames that segments, the recording
 * interpreter and the plain interpreter all advance in turn.
 *
 * The program always runs for real, on real objects. While `recording`, every slot also carries the
 * register in which a replay would find its object. Recording may stop in the middle of any
 * operation; the operation then completes as in eager, and provenance means nothing until the next
 * recording starts. */
#ifndef STATOR_CAPTURE_TRACE_MACHINE_H
#define STATOR_CAPTURE_TRACE_MACHINE_H

#include <Python.h>

#include "capture/trace/segment.h"

/* A function that returns a Slot gives a new reference, or a NULL object with an exception, unless
 * its comment says otherwise. Slots that it is given are borrowed. */
typedef struct Slot {
  PyObject *object;
  Ref ref;
} Slot;

enum { SLOT_STRIDE = sizeof(Slot) / sizeof(PyObject *) };

#define NO_SLOT ((Slot){NULL, 0})

static inline Slot slot_constant(PyObject *object) { return (Slot){object, 0}; }
static inline Slot slot_of_type(PyTypeObject *type) { return (Slot){(PyObject *)type, 0}; }
static inline Slot slot_copy(Slot slot) { return (Slot){Py_XNewRef(slot.object), slot.ref}; }
static inline void slot_drop(Slot slot) { Py_XDECREF(slot.object); }
static inline Slot slot_none(void) { return slot_constant(Py_NewRef(Py_None)); }
/* These two pass on a failure, which is negative. */
static inline Slot slot_none_unless(int status) { return status < 0 ? NO_SLOT : slot_none(); }
static inline Slot slot_boolean(int truth) {
  return truth < 0 ? NO_SLOT : slot_constant(PyBool_FromLong(truth));
}
/* Drops a result that only its success matters of: 0 or -1. */
static inline int slot_status(Slot slot) {
  slot_drop(slot);
  return slot.object ? 0 : -1;
}

/* Owns its items. */
typedef ARRAY(Slot) Slots;

int slots_push(Slots *slots, Slot borrowed);
/* Takes a result, and passes on its failure. */
int slots_give(Slots *slots, Slot owned);
void slots_release(Slots *slots);

/* A frame's slots are these two, then its locals, then its stack. */
enum { FRAME_FUNCTION, FRAME_INSTANCE /* that `__init__` is run for, or empty */, FRAME_LOCALS };

typedef struct Frame {
  struct Frame *caller;
  Code *code;   /* the frame holds a reference to its code object */
  int position; /* of the instruction under way */
  int slot_count;
  PyFrameObject *stand_in; /* made when somebody might look */
  bool is_linked;
  bool is_on_heap;
  Slot *slots;
} Frame;

typedef struct Machine {
  Frame *top;
  int depth;
  /* Frames below this depth were entered by a call instruction, so a snapshot can hold them. Those
   * from it on return to a model in C: a property, a generator, a sort key. */
  int nested_depth;
  Frame *entering; /* set by a tail call, for the instruction to push */
  bool recording;
  bool is_eager; /* no further segment is sought */
  bool has_reported;
  bool seeks_control; /* it never records: see `call_seeking_control` */
  struct Recorder *recorder;
  struct Cache *cache;
  PyObject *session;
  PyObject *failure; /* our own error, which ends the call whatever the program's handlers do */
  bool failure_is_raised;
  Ref thrown;            /* the provenance of the exception being raised again, or 0 */
  const void *last_read; /* the number or list last read from a tensor, which is sure to vary */
  const void *spent;     /* the left operand of the binary operator in progress, or NULL */
  unsigned ticks;
} Machine;

enum { NOT_NESTED = INT32_MAX };

static inline bool machine_is_nested(const Machine *machine) {
  return machine->nested_depth != NOT_NESTED;
}

extern Code root_code;

/* All of its slots are empty. NULL with an exception on failure. */
Frame *frame_create(Code *code);
void frame_destroy(Frame *frame);
void frame_truncate(Frame *frame, int slot_count);
int frame_push(Machine *machine, Frame *frame); /* takes the frame, also on failure */
Frame *frame_pop(Machine *machine);

/* The innermost frame that a snapshot can hold. */
Frame *frames_resumable(const Machine *machine);
/* A key for the positions of `frame` and its callers. */
uint64_t frames_location(const Frame *frame);
/* Makes the frames visible to CPython, at their present lines, until they are popped. */
void frames_reveal(Machine *machine);
/* Also shows or hides their locals, which a residual call may ask for. */
void frames_show_locals(Machine *machine, bool shown);
/* Adds the top frame to the traceback of an exception. */
void frames_trace(Machine *machine, PyObject *exception);
/* A list of (file, line, function), outermost first. */
PyObject *frames_describe(const Machine *machine);

#endif
