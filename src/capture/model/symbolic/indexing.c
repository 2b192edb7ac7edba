#include "capture/model/symbolic/indexing.h"

#include <string.h>

#include "capture/model/containers.h"
#include "capture/model/pure.h"
#include "capture/model/symbolic/inputs.h"
#include "capture/model/symbolic/integers.h"
#include "capture/model/symbolic/metadata.h"
#include "capture/model/symbolic/numbers.h"
#include "capture/model/tensor.h"
#include "capture/torch/classify.h"
#include "capture/torch/library.h"
#include "capture/torch/sizes/rows.h"
#include "capture/torch/tensor.h"

enum { MAX_ITEMS = 2 * MAX_RANK };

typedef enum ItemKind {
  ITEM_OTHER,
  ITEM_NEW_AXIS,
  ITEM_ELLIPSIS,
  ITEM_INTEGER,
  ITEM_SLICE,
  ITEM_LIST,
  ITEM_POSITION, /* a tensor of one integer, with no dimensions */
  ITEM_TENSOR,
  ITEM_MASK,
} ItemKind;

typedef struct Item {
  ItemKind kind;
  int width; /* the dimensions that it consumes */
  Slot parts[3];
} Item;

typedef struct Subscript {
  Machine *machine;
  Item items[MAX_ITEMS];
  int count, width;
  bool varies;
  Slot view;     /* owned: the tensor after the items so far; empty after an error */
  int dimension; /* of the view, at which the next item applies */
  Slots indices; /* tensors, and None for the dimensions that they pass over */
  int indexed_width;
} Subscript;

/* ---- Reading the subscript ---- */

static bool inspect(PyObject *object, Geometry *geometry) {
  char *data;
  return bridge_is_plain_type(Py_TYPE(object)) && !tensor_inspect(object, geometry, &data);
}

static bool is_small_integer(PyObject *object) {
  int overflow = 0;
  if (PyLong_CheckExact(object)) PyLong_AsLongLongAndOverflow(object, &overflow);
  return PyLong_CheckExact(object) && !overflow;
}

static ItemKind classify_tensor(PyObject *object, int *width) {
  Geometry geometry;
  if (!inspect(object, &geometry)) return ITEM_OTHER;
  if (geometry.dtype == DTYPE_BOOL) {
    *width = geometry.rank;
    return geometry.rank > 0 ? ITEM_MASK : ITEM_OTHER;
  }
  if (geometry.dtype != DTYPE_INT64 && geometry.dtype != DTYPE_INT32) return ITEM_OTHER;
  return geometry.rank > 0 ? ITEM_TENSOR : ITEM_POSITION;
}

static ItemKind classify_item(PyObject *object, int *width) {
  *width = object != Py_None && object != Py_Ellipsis;
  if (!*width) return object == Py_None ? ITEM_NEW_AXIS : ITEM_ELLIPSIS;
  if (is_small_integer(object)) return ITEM_INTEGER;
  if (PySlice_Check(object)) return ITEM_SLICE;
  if (!PyList_CheckExact(object)) return classify_tensor(object, width);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(object); i++) {
    if (!is_small_integer(PyList_GET_ITEM(object, i))) return ITEM_OTHER;
  }
  return PyList_GET_SIZE(object) > 0 ? ITEM_LIST : ITEM_OTHER;
}

static void look_at(Subscript *subscript, Slot value) {
  Machine *machine = subscript->machine;
  guard_type(machine, value);
  if (bridge_is_tensor(value.object)) {
    subscript->varies |= tensor_guard(machine, value) && metadata_varying(machine, value);
  } else if (PyLong_CheckExact(value.object)) {
    subscript->varies |= slot_is_from_data(machine, value) ||
                         (value_is_variable(machine, value) && inputs_may_vary(machine));
  }
}

static bool read_item(Subscript *subscript, Slot value) {
  Item *item = &subscript->items[subscript->count++];
  look_at(subscript, value);
  item->kind = classify_item(value.object, &item->width);
  item->parts[0] = value;
  subscript->varies |= item->kind == ITEM_POSITION && region_is_open(subscript->machine);
  subscript->width += item->width;
  if (item->kind != ITEM_SLICE) return item->kind != ITEM_OTHER;
  slice_parts(subscript->machine, value, item->parts);
  for (size_t i = 0; i < COUNT_OF(item->parts); i++) {
    int width;
    PyObject *part = item->parts[i].object;
    look_at(subscript, item->parts[i]);
    if (part != Py_None && classify_item(part, &width) != ITEM_INTEGER) return false;
  }
  return true;
}

static bool read_subscript(Subscript *subscript, Slot key, int rank) {
  Machine *machine = subscript->machine;
  if (guard_type(machine, key) != &PyTuple_Type)
    return read_item(subscript, key) && rank >= subscript->width;
  if (sequence_length(machine, key) > MAX_ITEMS) return false;
  int ellipsis_count = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key.object); i++) {
    if (!read_item(subscript, sequence_item(machine, key, i))) return false;
    ellipsis_count += subscript->items[i].kind == ITEM_ELLIPSIS;
  }
  return ellipsis_count <= 1 && rank >= subscript->width;
}

/* ---- Applying it ---- */

/* Calls what lies at a path below `torch`. */
static Slot call_torch(Machine *machine, const char *path, const Slot *arguments, int count) {
  PyObject *callable = names_find(library.torch, path);
  Slot result = callable ? call_slots(machine, slot_constant(callable), arguments, count) : NO_SLOT;
  Py_XDECREF(callable);
  return result;
}

/* Replaces a tensor by what an operator makes of it, a dimension and more arguments. */
static void apply(Machine *machine, const char *path, Slot *tensor, int dimension, const Slot *more,
                  int count) {
  if (!tensor->object) return;
  Slot arguments[5] = {*tensor, slot_constant(PyLong_FromLong(dimension))};
  for (int i = 0; i < count; i++) arguments[2 + i] = more[i];
  *tensor = call_torch(machine, path, arguments, 2 + count);
  slot_drop(arguments[0]);
  slot_drop(arguments[1]);
}

static void apply_slice(Subscript *subscript, const Slot parts[3]) {
  bool has_step = parts[2].object != Py_None;
  if (parts[0].object != Py_None || parts[1].object != Py_None || has_step) {
    apply(subscript->machine, "ops.aten.slice.Tensor", &subscript->view, subscript->dimension,
          parts, 2 + has_step);
  }
  subscript->dimension++;
}

static void apply_position(Subscript *subscript, Slot tensor) {
  Slot position = call_torch(subscript->machine, "_C.TensorBase.item", &tensor, 1);
  if (!position.object) Py_CLEAR(subscript->view.object);
  apply(subscript->machine, "select", &subscript->view, subscript->dimension, &position, 1);
  slot_drop(position);
}

/* Takes the index. */
static void add_index(Subscript *subscript, Slot index, int width) {
  int status = 0;
  for (; status == 0 && subscript->indexed_width < subscript->dimension; subscript->indexed_width++)
    status = slots_push(&subscript->indices, slot_constant(Py_None));
  if ((slots_give(&subscript->indices, index) | status) < 0) Py_CLEAR(subscript->view.object);
  subscript->indexed_width = subscript->dimension += width;
}

static void apply_item(Subscript *subscript, const Item *item, int spare_width) {
  Machine *machine = subscript->machine;
  switch (item->kind) {
  case ITEM_NEW_AXIS:
    apply(machine, "unsqueeze", &subscript->view, subscript->dimension++, NULL, 0);
    break;
  case ITEM_ELLIPSIS: subscript->dimension += spare_width; break;
  case ITEM_INTEGER:
    apply(machine, "select", &subscript->view, subscript->dimension, item->parts, 1);
    break;
  case ITEM_SLICE: apply_slice(subscript, item->parts); break;
  case ITEM_POSITION: apply_position(subscript, item->parts[0]); break;
  case ITEM_LIST: add_index(subscript, call_torch(machine, "tensor", item->parts, 1), 1); break;
  default: add_index(subscript, slot_copy(item->parts[0]), item->width); break;
  }
}

/* Calls an operator on the view, the list of indices, and a value if there is one. */
static Slot call_with_indices(const Subscript *subscript, const char *path, Slot value) {
  Machine *machine = subscript->machine;
  Slot list = list_create(machine, subscript->indices.items, subscript->indices.count);
  Slot arguments[] = {subscript->view, list, value};
  Slot result = list.object ? call_torch(machine, path, arguments, value.object ? 3 : 2) : NO_SLOT;
  slot_drop(list);
  return result;
}

static Slot load(const Subscript *subscript, Slot tensor) {
  if (subscript->indices.count > 0)
    return call_with_indices(subscript, "ops.aten.index.Tensor", NO_SLOT);
  if (subscript->view.object != tensor.object) return slot_copy(subscript->view);
  return call_torch(subscript->machine, "ops.aten.alias.default", &tensor, 1);
}

/* Leading dimensions of one element are dropped, so that the value broadcasts as in NumPy. */
static Slot as_source(const Subscript *subscript, Slot value) {
  Machine *machine = subscript->machine;
  Geometry given, target;
  if (!bridge_is_tensor(value.object)) {
    Slot arguments[] = {subscript->view, slot_constant(PyTuple_New(0)), value};
    Slot number = call_torch(machine, "_C.TensorBase.new_full", arguments, 3);
    slot_drop(arguments[1]);
    return number;
  }
  Slot source = slot_copy(value);
  if (!inspect(value.object, &given) || !inspect(subscript->view.object, &target)) return source;
  int excess = subscript->indices.count > 0 ? given.rank : given.rank - target.rank;
  for (int d = 0; d < excess && given.sizes[d] == 1; d++) {
    apply(machine, "squeeze", &source, 0, NULL, 0);
  }
  return source;
}

static Slot store(const Subscript *subscript, Slot value) {
  Slot source = as_source(subscript, value), result = NO_SLOT;
  if (source.object && subscript->indices.count > 0) {
    result = call_with_indices(subscript, "ops.aten.index_put_.default", source);
  } else if (source.object) {
    Slot arguments[] = {subscript->view, source};
    result = call_torch(subscript->machine, "_C.TensorBase.copy_", arguments, 2);
  }
  slot_drop(source);
  return slot_none_unless(slot_status(result));
}

static bool is_storable(Subscript *subscript, Slot value) {
  Geometry geometry;
  look_at(subscript, value);
  return is_small_integer(value.object) || PyFloat_CheckExact(value.object) ||
         PyBool_Check(value.object) || inspect(value.object, &geometry);
}

Slot indexing_call(Machine *machine, const Call *call) {
  const char *name = classify_name(call->callable.object);
  bool stores = strcmp(name, "__setitem__") == 0;
  if ((!stores && strcmp(name, "__getitem__") != 0) || call_total(call) != 2 + stores)
    return NO_SLOT;
  Slot tensor = call->arguments[0];
  Geometry geometry;
  Subscript subscript = {machine};
  look_at(&subscript, tensor);
  if (!inspect(tensor.object, &geometry) ||
      !read_subscript(&subscript, call->arguments[1], geometry.rank) ||
      (stores && !is_storable(&subscript, call->arguments[2])) || !subscript.varies ||
      !machine->recording) {
    return NO_SLOT;
  }
  subscript.view = slot_copy(tensor);
  for (int i = 0; subscript.view.object && i < subscript.count; i++) {
    apply_item(&subscript, &subscript.items[i], geometry.rank - subscript.width);
  }
  Slot result = !subscript.view.object ? NO_SLOT
                : stores               ? store(&subscript, call->arguments[2])
                                       : load(&subscript, tensor);
  slot_drop(subscript.view);
  slots_release(&subscript.indices);
  if (result.object || machine->failure || !PyErr_ExceptionMatches(PyExc_Exception)) return result;
  /* The error must be the one that eager raises. */
  PyErr_Clear();
  recorder_abandon(machine);
  return call_natively(machine, call);
}

/* The example's index may be out of range, so the first row stands for the one that is meant. */
Slot indexing_select_row(Machine *machine, const Call *call) {
  const Slot *given = call->arguments;
  if (!region_is_open(machine) || call->count != 3 || call_total(call) != 3 ||
      strcmp(classify_name(call->callable.object), "select") != 0 ||
      !slot_is_number(machine, given[2]) || !PyLong_CheckExact(given[2].object) ||
      !bridge_is_tensor(given[0].object) || !PyLong_CheckExact(given[1].object)) {
    return NO_SLOT;
  }
  PyObject *view =
      PyObject_CallFunction(call->callable.object, "OOi", given[0].object, given[1].object, 0);
  int axis = view ? (int)value_index(machine, given[1]) : 0;
  TapeId base = tensor_put_on_tape(machine, tensor_guard(machine, given[0]), given[0].object);
  Tape *tape = integer_tape(machine);
  if (!view || !tape) return slot_constant(view);
  if (axis < 0) axis += tape_tensor(tape, base)->geometry.rank;
  TapeId id = rows_add(tape, (Row){.base = base, axis, number_value(machine, given[2])}, view);
  if (id == TAPE_NONE || (tensor_requires_grad(view) && ambient_grad_enabled()))
    recorder_abandon(machine);
  return (Slot){view, tensor_add_result(machine, id)};
}
