#include "capture/torch/sizes/rows.h"

#include "capture/torch/sizes/layout.h"
#include "capture/torch/tensor.h"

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

bool rows_note_write(Tape *tape, int32_t storage) {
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

TapeId rows_add(Tape *tape, Row row, PyObject *view) {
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
