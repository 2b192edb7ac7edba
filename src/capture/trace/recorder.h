/* Builds a segment while the program runs. The log of steps only grows, so ending a segment before
 * the instruction under way is a matter of ignoring the late steps since that began.
 *
 * Nothing is guarded until it is relied on. An early register names an object that existed before
 * the segment; a late one, an object that the segment made. Only early objects are known by
 * address, and only they are kept alive, so no reused address can mislead and no activation
 * lingers. Every function here does only the real work once recording has stopped. */
#ifndef STATOR_CAPTURE_TRACE_RECORDER_H
#define STATOR_CAPTURE_TRACE_RECORDER_H

#include "base/map.h"
#include "capture/trace/machine.h"

enum {
  FACT_PINNED = 1 << 0,   /* its value is guarded, so it is as good as a constant */
  FACT_CHANGING = 1 << 1, /* a number or string that should be computed with, not pinned */
  FACT_KNOWN = 1 << 2,    /* it has been looked up by address */
  FACT_WRITTEN = 1 << 3,
  FACT_UNIQUE = 1 << 4,  /* the recording relies on no other register holding the same object */
  FACT_ADDRESS = 1 << 5, /* a result of `id` */
  /* Written without being read: a list whose `items` are only those appended, or a dict or set
   * that was given a changing key. */
  FACT_LOOSE = 1 << 6,
  FACT_CLEANS_UP = 1 << 7, /* a store that suspends a generator inside a `try` or `with` */
  FACT_SIZE = 1 << 8,      /* an int that stands for `size` */
  FACT_NUMBER = 1 << 9,    /* a number that the tensor program computes */
};

/* What the recording knows of one register. */
typedef struct Fact {
  PyObject *object; /* owned; only early registers have it */
  uint64_t path;    /* names the way to it, alike in every recording */
  Ref same_as;      /* the register that stands for its object, if another */
  Ref type_guard, tensor_guard;
  unsigned flags;
  TapeId tensor;
  Size size;
  bool has_items;
  Refs items;        /* of a sequence; -1 - i for item i of the original, not yet loaded */
  PyObject *entries; /* of a dict or set: the provenance of what was written, by key */
  void *state;       /* of an iterator or a generator; in the recorder's arena */
} Fact;

/* When a size becomes a symbol. */
typedef enum Dynamism {
  DYNAMISM_UNKNOWN,
  DYNAMISM_FOREIGN, /* the backend takes only fixed sizes, and no regions */
  DYNAMISM_NEVER,
  DYNAMISM_ON_CHANGE,
  DYNAMISM_ALWAYS
} Dynamism;

typedef struct Recorder {
  uint64_t site;
  int variant_count; /* recordings made at this site before */
  double start_seconds;
  Dynamism dynamism; /* asked of the session when first needed */
  bool is_spoiled;   /* it saw what it cannot vouch for, and will be thrown away */
  ARRAY(Step) steps;
  ARRAY(Fact) facts;
  Refs operands;
  Arena arena;
  Map repeated;                  /* early steps by their content */
  Map addresses;                 /* early registers by their object */
  Map fields;                    /* what was stored, by register and offset */
  PyObject *class_writes;        /* by name: the class written, and the provenance */
  PyObject *kept;                /* a list of objects that `state` borrows */
  uint32_t step_mark, tape_mark; /* where the resumable instruction under way began */
  int kept_depth;
  Tape *tape;   /* made when first needed */
  Refs tensors; /* registers by TapeId */
  Refs inputs;  /* of the tape */
  int side_exit_count;
  int region_depth;  /* of the bodies of `cond` and of loops */
  Slot raised;       /* the exception that the program made and raised last; in `kept` */
  int handler_count; /* exception handlers entered and not yet left */
} Recorder;

// clang-format off
#define STATOR_STOPS(X) /* identifier, kind as reported, whether the rest of the call is eager */ \
  X(QUIET, NULL, false)          /* a segment ends, with no graph break to speak of */ \
  X(CALL, "call", false) \
  X(OPERATOR, "operator", false) \
  X(BYTECODE, "bytecode", false) \
  X(EXPLICIT, "explicit", false) \
  X(MUTATION, "mutation", false) \
  X(OBJECT, "object", false) \
  X(AUTOGRAD, "autograd", true) \
  X(TENSOR, "tensor", true) \
  X(LIMIT, "limit", true)
// clang-format on

typedef enum Stop {
#define X(identifier, kind, is_eager) STOP_##identifier,
  STATOR_STOPS(X)
#undef X
} Stop;

/* Gives every slot of the machine's frames a register. */
int recorder_start(Machine *machine, uint64_t site, int variant_count);
void recorder_destroy(Machine *machine);
/* Zeroed memory, and a reference, that last as long as the recorder. Both raise on failure. */
void *recorder_allocate(Machine *machine, size_t bytes);
int recorder_keep(Machine *machine, PyObject *object);
/* Notes that a resumable instruction begins. */
void recorder_mark(Machine *machine);

/* Ends the segment before the resumable instruction under way, which must not have changed its
 * frame yet. A pending exception is kept. The reason is a format of PyUnicode_FromFormat. */
void recorder_stop(Machine *machine, Stop stop, const char *reason, ...);
/* Stops without leaving a segment. */
void recorder_abandon(Machine *machine);

static inline bool region_is_open(const Machine *machine) {
  return machine->recording && machine->recorder->region_depth > 0;
}

/* Ends the call with an error of this kind, "body" or "branches". Takes the reason, a str. */
void region_refuse(Machine *machine, const char *kind, PyObject *reason);

/* Borrowed until the next step is added. */
static inline Fact *fact_of(const Machine *machine, Ref ref) {
  return &machine->recorder->facts.items[ref];
}
bool ref_is_late(const Machine *machine, Ref ref);
bool slot_is_late(const Machine *machine, Slot slot);
bool slot_has_fact(const Machine *machine, Slot slot, unsigned flags);
bool slot_is_constant(const Machine *machine, Slot slot);

/* Appends a step, or finds the early one that does the same. `result` is what an early step gives
 * now, or NULL. The step's object is borrowed. */
Ref record_step(Machine *machine, Step step, PyObject *result);
Ref record_listed(Machine *machine, Step step, const Slot *operands, Py_ssize_t count,
                  PyObject *result);
/* Records a step whose object is a weak reference to `target`. */
Ref record_weak(Machine *machine, Step step, PyObject *target, PyObject *result);
/* A register that holds the slot's object, constant or not. */
Ref record_operand(Machine *machine, Slot slot);
/* The one register under which all is noted about the slot's object. */
Ref record_identity(Machine *machine, Slot slot);
/* A register for something that a replay cannot make; or, given a target, cannot do to it. If it is
 * still needed when the segment ends, the next recording ends before the present instruction. */
Ref record_opaque(Machine *machine, Ref target);

/* These three call the native now, and note that a replay must. A query's operands are early. */
Slot record_query(Machine *machine, Native native, const Slot *operands, Py_ssize_t count,
                  intptr_t number);
Slot record_build(Machine *machine, Native native, const Slot *operands, Py_ssize_t count,
                  intptr_t number);
Slot record_store(Machine *machine, Slot target, Native native, const Slot *operands,
                  Py_ssize_t count, intptr_t number);
/* Notes, without doing it, a change that `record_store` would have made. */
Ref record_change(Machine *machine, Slot target, Step step, const Slot *operands, Py_ssize_t count);

PyObject *native_run(Native native, const Slot *operands, Py_ssize_t count, intptr_t number);
/* Calls operand 0 on the rest. If `number`, the last operand holds the keywords' names. */
PyObject *native_call(PyObject *const *operands, Py_ssize_t count, intptr_t number);

static inline bool is_collectable_class(PyObject *object) {
  return PyType_Check(object) && (((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE);
}

/* Immutable, and compared by value: None, numbers, strings, dtypes and the like. */
bool is_scalar_type(PyTypeObject *type);
bool is_numpy_number(PyTypeObject *type);
/* What a segment may hold on to, or assume: scalars, code, classes (weakly), C functions and
 * descriptors, members of enumerations, regular expressions, and tuples, slices and frozen sets of
 * scalars. */
bool is_constant(PyObject *object);
/* A constant that a constant tuple may hold: no class that could be collected. */
bool is_constant_item(PyObject *object);
/* Whether instances are immutable, and the class's C methods pure. */
bool is_value_type(PyTypeObject *type);
int constants_initialize(void);

#endif
