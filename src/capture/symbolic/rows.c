/* A row that a region selects by its counter. A symbolic offset would take a plan for each pass, so
 * the row is gathered instead, and is a storage of its own that writes through to its base. */
#include <string.h>

#include "capture/model/pure.h"
#include "capture/model/tensor.h"
#include "capture/symbolic/integers.h"
#include "capture/symbolic/layout.h"
#include "capture/symbolic/numbers.h"
#include "capture/symbolic/regions.h"
#include "capture/torch/classify.h"
#include "capture/torch/tensor.h"

ValueId region_convert(Tape *tape, ValueId scalar, DType dtype) {
  if (scalar == NO_VALUE || graph_type(tape->graph, scalar)->dtype == dtype) return scalar;
  Argument arguments[] = {argument_value(scalar), {.kind = ARGUMENT_DTYPE, .dtype = dtype},
                          argument_none(),        argument_none(),
                          argument_none(),        argument_boolean(false),
                          argument_none()};
  return graph_add(tape->graph, OP_ATEN__TO_COPY, arguments, COUNT_OF(arguments),
                   (Type){.dtype = dtype});
}

ValueId region_as_scalar(Tape *tape, TapeId tensor, DType dtype) {
  Argument value = argument_value(storage_read(tape, tensor));
  const Geometry *geometry = &tape_tensor(tape, tensor)->geometry;
  Type type = {.dtype = geometry->dtype};
  if (value.value == NO_VALUE) return NO_VALUE;
  if (geometry->rank > 0) value.value = graph_add(tape->graph, OP_ATEN_SQUEEZE, &value, 1, type);
  if (tape->gradients.has_source)
    value.value = graph_add(tape->graph, OP_ATEN_DETACH, &value, 1, type);
  return region_convert(tape, value.value, dtype);
}

/* Adds `index(base, row)`, or with a part `index_put(base, row, part)`. */
static ValueId add_access(Tape *tape, const Row *row, ValueId part, const Geometry *result) {
  Argument indices[MAX_RANK] = {0};
  indices[row->axis] = argument_value(row->index);
  Argument arguments[] = {argument_value(storage_read(tape, row->base)),
                          argument_list(indices, (uint32_t)row->axis + 1), argument_value(part),
                          argument_boolean(false)};
  if (arguments[0].value == NO_VALUE) return NO_VALUE;
  TypeBuffer buffer;
  return graph_add(tape->graph, part == NO_VALUE ? OP_ATEN_INDEX_TENSOR : OP_ATEN_INDEX_PUT,
                   arguments, part == NO_VALUE ? 2 : 4, geometry_type(result, &buffer));
}

static void outdate_rows(Tape *tape, int32_t storage) {
  for (uint32_t i = 0; i < tape->symbols->rows.count; i++) {
    const Row *row = &tape->symbols->rows.items[i];
    if (tape_tensor(tape, row->base)->storage != storage) continue;
    tape->storages.items[row->storage].is_outdated = true;
    outdate_rows(tape, row->storage);
  }
}

bool region_note_write(Tape *tape, int32_t storage) {
  for (uint32_t i = 0; i < tape->symbols->rows.count; i++) {
    Row row = tape->symbols->rows.items[i];
    if (row.storage != storage) continue;
    if (tape->gradients.has_region)
      return tape_spoil(tape, TAPE_RESIDUAL, "a row is written where gradients are needed");
    if (tape->storages.items[storage].is_outdated)
      return tape_spoil(tape, TAPE_RESIDUAL, "a row is written after its base");
    ValueId whole = add_access(tape, &row, tape->storages.items[storage].contents,
                               &tape_tensor(tape, row.base)->geometry);
    if (!storage_write(tape, row.base, whole, true)) return false;
    tape->storages.items[storage].is_outdated = false;
  }
  outdate_rows(tape, storage);
  return true;
}

static TapeId add_row(Tape *tape, Row row, PyObject *view) {
  Sighting sighting;
  if (!storage_sight(tape, view, &sighting)) return TAPE_NONE;
  Varying layout = layout_of(tape, row.base);
  layout.rank--;
  layout.offset = size_constant(0);
  for (int d = row.axis; d < layout.rank; d++) {
    layout.sizes[d] = layout.sizes[d + 1];
    layout.strides[d] = layout.strides[d + 1];
  }
  sighting.geometry.varying = layout_store(tape, &layout);
  sighting.object = NULL;
  row.storage = (int32_t)tape->storages.count;
  TapeId id =
      storage_add_root(tape, &sighting, add_access(tape, &row, NO_VALUE, &sighting.geometry));
  if (id == TAPE_NONE || !ARRAY_PUSH(&tape->symbols->rows, row)) return TAPE_NONE;
  tape_tensor(tape, id)->requires_grad = tensor_requires_grad(view);
  return id;
}

/* The example's index may be out of range, so the first row stands for the one that is meant. */
Slot region_select(Machine *machine, const Call *call) {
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
  TapeId id = add_row(tape, (Row){.base = base, axis, number_value(machine, given[2])}, view);
  if (id == TAPE_NONE || (tensor_requires_grad(view) && ambient_grad_enabled()))
    recorder_abandon(machine);
  return (Slot){view, tensor_add_result(machine, id)};
}
