/* A segment: what one stretch of a recorded call does, from one state of the frames to the next.
 *
 * Its steps are in SSA form, and step i fills register i. Early steps read the world as it is when
 * the segment starts, change nothing, and may fail. Then the tensor program runs, and may fail too.
 * Only then do the late steps allocate and store, in the recorded order, and the snapshot rewrite
 * the frames. So a failure leaves nothing to undo: recording resumes from the frames as they are.
 */
#ifndef STATOR_CAPTURE_TRACE_SEGMENT_H
#define STATOR_CAPTURE_TRACE_SEGMENT_H

#include <Python.h>

#include "base/array.h"
#include "capture/cpython/bytecode.h"
#include "capture/torch/bridge.h"
#include "capture/torch/guard.h"
#include "capture/torch/tape.h"

/* A register. Register 0 holds NULL, and as a provenance it means "constant". */
typedef int32_t Ref;

enum {
  STEP_CHECKS = 1 << 0, /* kept even if its value is unused */
  STEP_OWNS = 1 << 1,   /* its register holds a new reference; otherwise it borrows */
  STEP_LATE = 1 << 2,
  STEP_LISTED = 1 << 3, /* has `count` operands, from `first` on in the operand pool */
};

// clang-format off
#define STATOR_STEPS(X) /* identifier, flags */ \
  X(NOTHING, 0) \
  X(CONSTANT, 0)                    /* object */ \
  X(WEAK_CONSTANT, 0)               /* the target of object, which is alive */ \
  X(SLOT, 0)                        /* slot `number` of the frame at depth `count`, named object */ \
  X(FIELD, STEP_CHECKS)             /* the object at byte `number` of a, named b or `word` */ \
  X(INSTANCE_DICT, 0)               /* a.__dict__ */ \
  X(TYPE_ATTRIBUTE, STEP_CHECKS)    /* the attribute named object along the bases of a */ \
  X(DICT_ITEM, STEP_CHECKS)         /* a[b], or a[object] */ \
  X(SEQUENCE_ITEM, STEP_CHECKS)     /* a[number] */ \
  X(QUERY, STEP_CHECKS | STEP_OWNS | STEP_LISTED) /* native(operands), which does not raise */ \
  X(ADDRESS, STEP_OWNS)             /* id(a) */ \
  X(SIZE, STEP_OWNS)                /* the value of expression `number` of the segment's sizes */ \
  X(HAS_WORD, STEP_CHECKS)          /* the word at byte `number` of a is `word` */ \
  X(NO_TYPE_ATTRIBUTE, STEP_CHECKS) \
  X(NO_OWN_ATTRIBUTE, STEP_CHECKS) \
  X(NO_DICT_ITEM, STEP_CHECKS) \
  X(HAS_TYPE, STEP_CHECKS)          /* type(a) is the target of object */ \
  X(HAS_VALUE, STEP_CHECKS)         /* a cannot be told from object; `number` is a's path */ \
  X(HAS_LENGTH, STEP_CHECKS)        /* len(a) is `number`, or not 0 if that is -1 */ \
  X(IS_SAME, STEP_CHECKS)           /* a is b */ \
  X(IS_OTHER, STEP_CHECKS)          /* a is not b */ \
  X(IS_SUBTYPE, STEP_CHECKS)        /* whether b is among the bases of a is `number` */ \
  X(ARE_DISTINCT, STEP_CHECKS | STEP_LISTED) /* each of the first `number` is no other operand */ \
  X(IS_TENSOR, STEP_CHECKS)         /* a passes `tensor`, and is input `number` of the program */ \
  X(SYMBOL, STEP_CHECKS)            /* the int a is the value of symbol `number` */ \
  X(SIZES_HOLD, STEP_CHECKS)        /* the symbols meet the assumptions */ \
  X(LATE_SIZE, STEP_LATE | STEP_OWNS) /* as SIZE, of one that the program's data decides */ \
  X(TENSOR, STEP_LATE | STEP_OWNS)  /* an output of the program */ \
  X(BUILD, STEP_LATE | STEP_OWNS | STEP_LISTED) /* native(operands), a new object */ \
  X(STORE, STEP_LATE | STEP_OWNS | STEP_LISTED) /* native(operands), which changes a */ \
  X(OPAQUE, STEP_LATE)              /* cannot be done again, so it must turn out dead */
// clang-format on

typedef enum StepKind {
#define X(identifier, flags) STEP_##identifier,
  STATOR_STEPS(X)
#undef X
} StepKind;

static inline unsigned step_flags(unsigned kind) {
  static const uint8_t flags_of[] = {
#define X(identifier, flags) flags,
      STATOR_STEPS(X)
#undef X
  };
  return flags_of[kind];
}

/* Returns a new reference, or NULL with an exception. The recording calls it too. */
typedef PyObject *(*Native)(PyObject *const *operands, Py_ssize_t count, intptr_t number);

typedef struct Step {
  uint8_t kind;
  bool supersedes; /* a store that undoes earlier ones of its native and number on its target */
  Ref a;
  union {
    Ref b;
    int32_t first;
  };
  int32_t count;
  intptr_t number;
  union {
    PyObject *object; /* owned, in the kinds that `step_holds_object` names */
    Native native;
    TensorGuard *tensor; /* owned */
    const void *word;
  };
  /* What a look-up last found, or NULL: borrowed, and good while its dict or class has `version`.
   */
  uint64_t version;
  PyObject *found;
} Step;

bool step_holds_object(unsigned kind);
void step_release(Step *step);

/* A frame at the end of a segment. */
typedef struct FrameImage {
  Code *code; /* the segment holds a reference to its code object */
  int position;
  int slot_count;
  int write_count; /* its share of the segment's writes; other slots keep what they hold */
} FrameImage;

typedef struct SlotWrite {
  int index;
  Ref source;
} SlotWrite;

typedef enum Ending {
  ENDING_STEP,  /* the instruction reached is executed as it is; then the next segment is sought */
  ENDING_EAGER, /* only early steps: where they hold, the rest of the call is left to CPython */
} Ending;

typedef ARRAY(Ref) Refs;

typedef struct Segment {
  int references; /* a run may outlast its place in the cache */
  ARRAY(Step) steps;
  int early_count;
  int guard_count;
  Refs operands;
  int widest_operand_count;
  Refs retained;           /* borrowed registers that are used after the early steps */
  Refs owned;              /* early registers that own their object */
  struct SizeTable *sizes; /* NULL if it has no symbols */
  Program *program;        /* NULL if PyTorch was never asked */
  Refs inputs;             /* of the program; its outputs are the first late steps */
  int output_count;
  int kept_depth; /* this many of the outermost frames are those that it started with */
  ARRAY(FrameImage) frames;
  ARRAY(SlotWrite) writes;
  Ending ending;
  bool has_missed_branch; /* it has taken a side exit */
} Segment;

void segment_release(Segment *segment);

/* Whether two constants cannot be told apart: 1, 1.0 and True can, and so can 0.0 and -0.0. */
bool constants_match(PyObject *a, PyObject *b);

/* The number of items that a list, tuple, dict or set stores, whatever its `__len__` says. */
static inline Py_ssize_t container_size(PyObject *container) {
  if (PyDict_Check(container)) return PyDict_GET_SIZE(container);
  if (PyList_Check(container) || PyTuple_Check(container)) return Py_SIZE(container);
  return PySet_GET_SIZE(container);
}

#endif
