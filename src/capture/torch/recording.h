/* The inside of a Tape, shared by the files that record into it.
 *
 * Every tensor lies in a Storage, whose root is the tensor that brought it: an input, or a fresh
 * result. The storage's contents are one value with the root's geometry, and a write replaces that
 * value. Any other tensor is a window on the root: it keeps the value that it was last read as,
 * which is stale once the contents have been replaced. Each input is a storage of its own, so an
 * input may be written only while it overlaps no other.
 *
 * Addresses of data serve only to measure offsets between tensors that are alive together. */
#ifndef STATOR_CAPTURE_TORCH_RECORDING_H
#define STATOR_CAPTURE_TORCH_RECORDING_H

#include "capture/torch/ambient.h"
#include "capture/torch/geometry.h"
#include "capture/torch/overload.h"
#include "capture/torch/tape.h"

/* How autograd connects a tensor to its root. A view of a tensor is at least as far off as it. */
typedef enum Linkage {
  LINKAGE_VIEW,
  LINKAGE_DETACHED,    /* shares the version counter only: `detach()` */
  LINKAGE_UNVERSIONED, /* shares nothing but memory: `.data` */
} Linkage;

typedef struct Tracked {
  Geometry geometry;
  char *data;
  int32_t storage;
  ValueId value;
  ValueId read_from; /* the storage's contents when `value` was made */
  Linkage linkage;
  bool requires_grad;
  bool grad_was_enabled; /* when it was made */
  /* These three hold during the call numbered `call`, and until the next. */
  uint32_t call;
  PyObject *object;
  bool is_operand, was_seen; /* of the call; by an operator */
} Tracked;

typedef struct Storage {
  TapeId root;
  ValueId contents;
  const char *memory;     /* the start of PyTorch's storage, which tells it from all others */
  int32_t input;          /* its position among the inputs, or -1 */
  bool is_written;        /* at any time */
  bool is_severed;        /* it requires grad, and autograd did not see a write */
  bool is_outdated;       /* it stands for a row of a tensor that has been written since */
  bool pins_offset;       /* an `as_strided` counted from the start of the input's storage */
  int64_t storage_offset; /* of the root */
} Storage;

typedef struct Write {
  int32_t storage;
  ValueId replaced, replacement;
  bool bumps_version;
  NodeId writer; /* the operator's node; 0 if no element changes */
} Write;

/* A tensor has changed its geometry in place. It keeps its id, and `former` has its old record. */
typedef struct Replacement {
  TapeId id, former;
  uint32_t mark; /* just after the change */
} Replacement;

/* A real tensor as it is now. */
typedef struct Sighting {
  PyObject *object;
  Geometry geometry;
  char *data;
  int64_t storage_offset;
  const char *memory;
} Sighting;

typedef struct Operand {
  TapeId id;
  const Parameter *parameter;
} Operand;

typedef struct Result {
  Sighting sighting;
  TapeId parent; /* the operand that it is or views, else TAPE_NONE */
  TypeBuffer buffer;
} Result;

/* What recording one operator needs, kept for the next so that it allocates nothing. */
typedef struct Workspace {
  ARRAY(Operand) operands;
  ARRAY(Result) results;
  ARRAY(Type) types;
  ARRAY(Argument) items;
} Workspace;

/* Nodes [begin, end). */
typedef struct NodeSpan {
  uint32_t begin, end;
} NodeSpan;

/* See gradient.c. */
typedef struct TapeGradients {
  bool has_source;     /* some input requires grad */
  ARRAY(bool) carries; /* by value, as far as it was asked for: a gradient can flow into it */
  TapeId first_tensor; /* of the call in progress */
  uint32_t first_write;
  ARRAY(NodeSpan) checkpoints; /* the outermost, which the backward pass computes again */
  int checkpoint_depth;
  bool has_region; /* that is to be differentiated */
  /* While the outermost one that is, or may yet be, is open: a list of the tensors from outside
   * that it has read and that require grad; else NULL. */
  PyObject *region_operands;
  TapeId first_in_region;
} TapeGradients;

struct Tape {
  Graph *graph;
  Ambient ambient;
  ARRAY(Tracked) tensors; /* by TapeId; numbers too */
  ARRAY(Storage) storages;
  ARRAY(Write) writes;
  ARRAY(Replacement) replacements;
  ARRAY(TapeId) inputs;
  ARRAY(int32_t) written_inputs; /* storages */
  PyObject *input_objects;       /* a list */
  PyObject *witnesses;           /* see `failure_witness`; or NULL */
  Map sources;                   /* strings in the graph's arena, by hash */
  PyObject *mode;
  TapeGradients gradients;
  NodeId last_operator;
  struct Symbols *symbols; /* NULL while every size is fixed */

  /* The call in progress. */
  uint32_t call;
  const TapeCall *current_call;
  bool call_is_bound;     /* to one operator */
  Map by_address;         /* may be out of date: see Tracked.call */
  ARRAY(PyObject *) held; /* its tensors, so that no address is reused within it */
  Workspace workspace;
  bool grad_is_enabled, autocasts, has_written;
  TapeOutcome outcome; /* the first that is not TAPE_RECORDED stays */
  const char *reason;
};

/* One operator with its arguments matched to its parameters. */
typedef struct Invocation {
  const Overload *overload;
  PyObject *values[MAX_PARAMETERS]; /* borrowed; defaults are filled in */
  TapeId numbers[MAX_PARAMETERS];   /* of a changing number, else TAPE_NONE */
  PyObject *gathered;               /* owned: the tuple that `view(2, 3)` stands for, or NULL */
} Invocation;

static inline bool invocation_is_training(const Invocation *invocation) {
  int training = invocation->overload->training;
  return training != NO_PARAMETER && PyObject_IsTrue(invocation->values[training]) > 0;
}

/* storage.c. After a failure the tape is spoiled, and ids and values may be TAPE_NONE and NO_VALUE.
 * Pointers to records last until the next tensor is added. */

/* Both return false. `tape_spoil` drops a pending exception. */
bool tape_spoil(Tape *tape, TapeOutcome outcome, const char *reason);
bool tape_out_of_memory(Tape *tape);

static inline Tracked *tape_tensor(const Tape *tape, TapeId id) { return &tape->tensors.items[id]; }
static inline Storage *tape_storage(const Tape *tape, TapeId id) {
  return &tape->storages.items[tape_tensor(tape, id)->storage];
}
static inline Tracked *tape_root(const Tape *tape, TapeId id) {
  return tape_tensor(tape, tape_storage(tape, id)->root);
}

bool storage_sight(Tape *tape, PyObject *tensor, Sighting *sighting);
bool storage_bind(Tape *tape, TapeId id, PyObject *object); /* for this call */
TapeId storage_add_root(Tape *tape, const Sighting *sighting, ValueId value);
/* `value` may be NO_VALUE if the view has its root's dtype. */
TapeId storage_add_view(Tape *tape, const Sighting *sighting, TapeId parent, ValueId value);

/* Whether the tensor is its root, element for element. */
bool storage_is_whole(const Tape *tape, TapeId id);
Size storage_offset_in_root(const Tape *tape, TapeId id); /* in elements */
ValueId storage_add_constant(Tape *tape, const Geometry *geometry, const char *data);
ValueId storage_read(Tape *tape, TapeId id);
/* As a value that is computed from the storage's contents, even if the view is whole or has just
 * been written. `storage_has_view` tells whether the tensor's `value` is such a one. */
ValueId storage_read_view(Tape *tape, TapeId id);
bool storage_has_view(const Tape *tape, TapeId id);
/* The one element of a tensor, with no dimensions and no history. */
ValueId storage_read_scalar(Tape *tape, TapeId tensor, DType dtype);
ValueId tape_convert_scalar(Tape *tape, ValueId scalar, DType dtype);
/* `value` has the tensor's geometry and is newer than any other write. */
bool storage_write(Tape *tape, TapeId id, ValueId value, bool bumps_version);
/* Notes a write that changes no element, only the version. */
bool storage_touch(Tape *tape, TapeId id);
/* Gives a tensor the record that was just added for it, with its new geometry. */
bool storage_replace(Tape *tape, TapeId id, TapeId successor);
bool storage_overlaps_written_input(const Tape *tape, const Sighting *sighting);
/* Forgets all from the mark on. */
void storage_rewind(Tape *tape, uint32_t mark);

/* operation.c */

/* Adds an operator that has just run. */
void operation_record(Tape *tape, const Invocation *invocation, PyObject *result);

/* binder.c. Both fail without an exception. */

/* Matches a whole call with an operator that can be recorded without looking inside it. */
bool binder_bind_call(const TapeCall *call, Invocation *invocation);
/* Matches arguments as the dispatcher gives them to a mode; `keywords` may be NULL. */
bool binder_bind_dispatched(const Overload *overload, PyObject *arguments, PyObject *keywords,
                            Invocation *invocation);
/* The parameter that takes one of a bound call's sizes, and the item of its list or -1. */
int binder_place(const TapeCall *call, const Invocation *invocation, const TapeSize *size,
                 int *item);
/* Whether only binding can record the callable: a custom operator may be Python in disguise. */
bool binder_is_required(PyObject *callable);

/* mode.c */
int mode_initialize(void);
/* Runs the call and records each operator that reaches the dispatcher. */
PyObject *mode_run(Tape *tape, const TapeCall *call);

/* tape.c */
PyObject *tape_run_plainly(const TapeCall *call);

static inline Py_ssize_t tape_call_size(const TapeCall *call) {
  return call->positional_count + (call->keyword_names ? PyTuple_GET_SIZE(call->keyword_names) : 0);
}

#endif
