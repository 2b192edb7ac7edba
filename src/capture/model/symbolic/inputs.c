#include "capture/model/symbolic/inputs.h"

#include "capture/cpython/internals.h"
#include "capture/cpython/names.h"
#include "capture/model/tensor.h"
#include "capture/torch/library.h"
#include "capture/torch/sizes/layout.h"
#include "capture/trace/cache.h"

static Dynamism dynamism_of(Machine *machine) {
  Recorder *recorder = machine->recorder;
  if (recorder->dynamism == DYNAMISM_UNKNOWN) {
    PyObject *setting = PyObject_GetAttr(machine->session, NAME(dynamic));
    PyObject *is_foreign =
        setting ? PyObject_GetAttr(machine->session, NAME(has_custom_backend)) : NULL;
    PyErr_Clear();
    recorder->dynamism = is_foreign != Py_False ? DYNAMISM_FOREIGN
                         : setting == Py_True   ? DYNAMISM_ALWAYS
                         : setting == Py_None   ? DYNAMISM_ON_CHANGE
                                                : DYNAMISM_NEVER;
    Py_XDECREF(setting);
    Py_XDECREF(is_foreign);
  }
  return recorder->dynamism;
}

bool inputs_may_vary(Machine *machine) {
  return machine->recording && dynamism_of(machine) > DYNAMISM_NEVER;
}

bool inputs_run_natively(Machine *machine) {
  return machine->recording && dynamism_of(machine) != DYNAMISM_FOREIGN;
}

/* The dimensions in the set that `mark_dynamic` or `mark_static` left on the tensor. A mark only
 * chooses between two sound recordings, so it needs no guard. */
static uint64_t marked(PyObject *tensor, PyObject *name, int rank) {
  PyObject *marks =
      instance_has_own(tensor, name) ? PyDict_GetItem(instance_own_dict(tensor), name) : NULL;
  uint64_t dimensions = 0;
  for (int d = -rank; marks && PySet_CheckExact(marks) && d < rank; d++) {
    PyObject *index = PyLong_FromLong(d);
    if (index && PySet_Contains(marks, index) > 0) dimensions |= 1U << (d < 0 ? d + rank : d);
    Py_XDECREF(index);
  }
  PyErr_Clear();
  return dimensions;
}

/* A bit for each size that may vary, and above those one for each stride. */
static uint64_t choose(Machine *machine, Slot tensor, int rank) {
  const uint64_t *seen =
      map_find(&machine->cache->changing_sizes, fact_of(machine, tensor.ref)->path);
  uint64_t free = seen ? *seen : 0;
  if (dynamism_of(machine) == DYNAMISM_ALWAYS) free = UINT64_MAX;
  free |= marked(tensor.object, NAME(_dynamo_dynamic_indices), rank) |
          marked(tensor.object, NAME(_dynamo_weak_dynamic_indices), rank);
  return free ? free & ~marked(tensor.object, NAME(_dynamo_static_indices), rank) : 0;
}

/* The dimension of which this stride is the whole extent, or -1. */
static int find_inner(const Geometry *real, int d) {
  for (int inner = real->rank - 1; inner >= 0; inner--) {
    if (real->sizes[inner] > 1 && real->strides[inner] > 0 &&
        real->sizes[inner] * real->strides[inner] == real->strides[d]) {
      return inner;
    }
  }
  return -1;
}

typedef struct Relaxing {
  Tape *tape;
  const Geometry *real;
  uint64_t free;
  Varying layout;
  Freedom freedoms[MAX_RANK];
  bool has_stride[MAX_RANK];
} Relaxing;

static Size add_symbol(const Relaxing *relaxing, int64_t hint, int32_t *number) {
  Size symbol = symbolic_add(relaxing->tape, hint, (Bounds){2, INT64_MAX}, false);
  *number = size_symbol_number(relaxing->tape->graph->sizes, symbol);
  return symbol;
}

static Size relax_stride(Relaxing *relaxing, int d) {
  Size *stride = &relaxing->layout.strides[d];
  if (relaxing->has_stride[d]) return *stride;
  relaxing->has_stride[d] = true;
  int inner = relaxing->freedoms[d].inner = find_inner(relaxing->real, d);
  if (inner >= 0) {
    *stride = symbolic_multiply(relaxing->tape, relax_stride(relaxing, inner),
                                relaxing->layout.sizes[inner]);
  } else if (stride->hint > 1 && (relaxing->free >> (MAX_RANK + d) & 1)) {
    *stride = add_symbol(relaxing, stride->hint, &relaxing->freedoms[d].stride_symbol);
  }
  return *stride;
}

static bool needs_symbols(const Geometry *real, uint64_t free) {
  bool is_needed = false;
  for (int d = 0; d < real->rank; d++) {
    is_needed |= real->sizes[d] > 1 && (free >> d & 1);
    is_needed |= real->strides[d] > 1 && (free >> (MAX_RANK + d) & 1) && find_inner(real, d) < 0;
  }
  return is_needed && geometry_count(real) > 0;
}

static bool relax(Tape *tape, PyObject *tensor, const Geometry *real, uint64_t free,
                  TensorGuard *guard) {
  if (!symbolic_open(tape)) return false;
  Relaxing relaxing = {tape, real, free, layout_of_geometry(tape, real)};
  for (int d = 0; d < real->rank; d++) {
    Freedom *freedom = &relaxing.freedoms[d];
    *freedom = (Freedom){SIZE_NOT_A_SYMBOL, SIZE_NOT_A_SYMBOL, -1};
    if (real->sizes[d] <= 1 || !(free >> d & 1)) continue;
    relaxing.layout.sizes[d] = add_symbol(&relaxing, real->sizes[d], &freedom->size_symbol);
  }
  for (int d = 0; d < real->rank; d++) relax_stride(&relaxing, d);
  layout_keep_strides(tape, &relaxing.layout);
  const Varying *stored = layout_store(tape, &relaxing.layout);
  return stored && map_put(&tape->symbols->inputs, (uintptr_t)tensor, (uintptr_t)stored) &&
         tensor_guard_relax(guard, relaxing.freedoms);
}

void inputs_relax(Machine *machine, Slot tensor, TensorGuard *guard) {
  if (!Py_IS_TYPE(tensor.object, (PyTypeObject *)library.tensor_type)) return;
  Geometry real = tensor_guard_locate(guard, fact_of(machine, tensor.ref)->path);
  uint64_t free = inputs_may_vary(machine) ? choose(machine, tensor, real.rank) : 0;
  if (!free || !needs_symbols(&real, free)) return;
  Tape *tape = tensor_tape(machine);
  if (tape && !relax(tape, tensor.object, &real, free, guard)) recorder_abandon(machine);
}
