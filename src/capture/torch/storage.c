/* Tracks which tensors share memory, and turns reads and writes of it into pure nodes. */
#include "capture/torch/recording.h"

#include "capture/torch/sizes/rows.h"
#include "capture/torch/tensor.h"

bool tape_spoil(Tape *tape, TapeOutcome outcome, const char *reason) {
  PyErr_Clear();
  if (tape->outcome == TAPE_RECORDED) {
    tape->outcome = outcome;
    tape->reason = reason;
  }
  return false;
}

bool tape_out_of_memory(Tape *tape) { return tape_spoil(tape, TAPE_RESIDUAL, "out of memory"); }

bool storage_sight(Tape *tape, PyObject *tensor, Sighting *sighting) {
  const char *problem = tensor_inspect(tensor, &sighting->geometry, &sighting->data);
  if (problem) return tape_spoil(tape, TAPE_RESIDUAL, problem);
  sighting->object = tensor;
  sighting->storage_offset = tensor_storage_offset(tensor);
  int64_t skipped = sighting->storage_offset * (int64_t)dtype_bytes(sighting->geometry.dtype);
  sighting->memory = sighting->data - skipped;
  return true;
}

bool storage_bind(Tape *tape, TapeId id, PyObject *object) {
  if (!map_put(&tape->by_address, (uintptr_t)object, (uint64_t)id) ||
      !ARRAY_PUSH(&tape->held, object)) {
    return tape_out_of_memory(tape);
  }
  Tracked *tensor = tape_tensor(tape, id);
  tensor->object = Py_NewRef(object);
  tensor->call = tape->call;
  tensor->is_operand = false;
  tensor->was_seen = false;
  return true;
}

TapeId tape_identify(const Tape *tape, PyObject *tensor) {
  const uint64_t *id = map_find(&tape->by_address, (uintptr_t)tensor);
  if (!id) return TAPE_NONE;
  const Tracked *tracked = tape_tensor(tape, (TapeId)*id);
  return tracked->call == tape->call && tracked->object == tensor ? (TapeId)*id : TAPE_NONE;
}

static TapeId add_tensor(Tape *tape, const Sighting *sighting, int32_t storage, ValueId value) {
  Tracked tensor = {.geometry = sighting->geometry,
                    .data = sighting->data,
                    .storage = storage,
                    .value = value,
                    .read_from =
                        value == NO_VALUE ? NO_VALUE : tape->storages.items[storage].contents,
                    .grad_was_enabled = tape->grad_is_enabled};
  TapeId id = (TapeId)tape->tensors.count;
  bool added = ARRAY_PUSH(&tape->tensors, tensor) || tape_out_of_memory(tape);
  if (!added || (sighting->object && !storage_bind(tape, id, sighting->object))) return TAPE_NONE;
  return id;
}

TapeId storage_add_root(Tape *tape, const Sighting *sighting, ValueId value) {
  Storage storage = {.root = (TapeId)tape->tensors.count,
                     .contents = value,
                     .memory = sighting->memory,
                     .input = -1,
                     .storage_offset = sighting->storage_offset};
  if (value == NO_VALUE || !ARRAY_PUSH(&tape->storages, storage)) {
    tape_out_of_memory(tape);
    return TAPE_NONE;
  }
  return add_tensor(tape, sighting, (int32_t)tape->storages.count - 1, value);
}

static void note_alias(Tape *tape, ValueId value, const Storage *storage) {
  Value *values = tape->graph->values.items;
  if (value != NO_VALUE) values[value].alias_set = values[storage->contents].alias_set;
}

TapeId storage_add_view(Tape *tape, const Sighting *sighting, TapeId parent, ValueId value) {
  note_alias(tape, value, tape_storage(tape, parent));
  TapeId id = add_tensor(tape, sighting, tape_tensor(tape, parent)->storage, value);
  if (id != TAPE_NONE) tape_tensor(tape, id)->linkage = tape_tensor(tape, parent)->linkage;
  return id;
}

bool storage_is_whole(const Tape *tape, TapeId id) {
  const Tracked *tensor = tape_tensor(tape, id);
  const Tracked *root = tape_root(tape, id);
  return tensor->data == root->data && geometry_equal(&tensor->geometry, &root->geometry);
}

Size storage_offset_in_root(const Tape *tape, TapeId id) {
  const Tracked *tensor = tape_tensor(tape, id);
  if (tensor->geometry.varying) return tensor->geometry.varying->offset;
  int64_t bytes = tensor->data - tape_root(tape, id)->data;
  return size_constant(bytes / (int64_t)dtype_bytes(tensor->geometry.dtype));
}

/* Adds `as_strided(contents, window)`, or with a part `as_strided_scatter(contents, part, window)`.
 */
static ValueId add_window(Tape *tape, TapeId id, ValueId part) {
  const Tracked *tensor = tape_tensor(tape, id);
  const Tracked *root = tape_root(tape, id);
  const Geometry *window = &tensor->geometry;
  Argument sizes[MAX_RANK];
  Argument strides[MAX_RANK];
  Argument arguments[5] = {argument_value(tape_storage(tape, id)->contents)};
  int count = 1;
  if (part != NO_VALUE) arguments[count++] = argument_value(part);
  TypeBuffer buffer;
  Type type = geometry_type(window, &buffer);
  arguments[count++] = geometry_list(type.sizes, window->rank, sizes);
  arguments[count++] = geometry_list(type.strides, window->rank, strides);
  arguments[count++] = argument_size(storage_offset_in_root(tape, id));
  if (part != NO_VALUE) type = geometry_type(&root->geometry, &buffer);
  Op op = part == NO_VALUE ? OP_ATEN_AS_STRIDED : OP_ATEN_AS_STRIDED_SCATTER;
  ValueId value = graph_add(tape->graph, op, arguments, count, type);
  if (value == NO_VALUE) tape_out_of_memory(tape);
  return value;
}

ValueId storage_add_constant(Tape *tape, const Geometry *geometry, const char *data) {
  uint32_t bytes = (uint32_t)geometry_span_bytes(geometry);
  Argument elements = {.kind = ARGUMENT_BYTES, .count = bytes, .bytes = data};
  TypeBuffer buffer;
  ValueId value =
      graph_add(tape->graph, OP_CONSTANT, &elements, 1, geometry_type(geometry, &buffer));
  if (value == NO_VALUE) tape_out_of_memory(tape);
  return value;
}

bool storage_has_view(const Tape *tape, TapeId id) {
  const Tracked *tensor = tape_tensor(tape, id);
  return tensor->read_from == tape_storage(tape, id)->contents && tensor->value > tensor->read_from;
}

ValueId storage_read_view(Tape *tape, TapeId id) {
  Tracked *tensor = tape_tensor(tape, id);
  const Storage *storage = tape_storage(tape, id);
  if (storage_has_view(tape, id)) return tensor->value;
  tensor->value = add_window(tape, id, NO_VALUE);
  tensor->read_from = tensor->value == NO_VALUE ? NO_VALUE : storage->contents;
  note_alias(tape, tensor->value, storage);
  return tensor->value;
}

ValueId storage_read(Tape *tape, TapeId id) {
  const Tracked *tensor = tape_tensor(tape, id);
  const Storage *storage = tape_storage(tape, id);
  const Tracked *root = tape_root(tape, id);
  if (storage->is_outdated) {
    tape_spoil(tape, TAPE_RESIDUAL, "a row is read after a write to its base");
    return NO_VALUE;
  }
  if (storage_is_whole(tape, id)) return storage->contents;
  if (tensor->read_from == storage->contents) return tensor->value;
  if (geometry_count(&tensor->geometry) == 0)
    return storage_add_constant(tape, &tensor->geometry, "");
  if (tensor->geometry.dtype != root->geometry.dtype) {
    tape_spoil(tape, TAPE_RESIDUAL, "a view of another dtype is read after a write to its base");
    return NO_VALUE;
  }
  return storage_read_view(tape, id);
}

ValueId tape_convert_scalar(Tape *tape, ValueId scalar, DType dtype) {
  if (scalar == NO_VALUE || graph_type(tape->graph, scalar)->dtype == dtype) return scalar;
  Argument arguments[] = {argument_value(scalar), {.kind = ARGUMENT_DTYPE, .dtype = dtype},
                          argument_none(),        argument_none(),
                          argument_none(),        argument_boolean(false),
                          argument_none()};
  return graph_add(tape->graph, OP_ATEN__TO_COPY, arguments, COUNT_OF(arguments),
                   (Type){.dtype = dtype});
}

ValueId storage_read_scalar(Tape *tape, TapeId tensor, DType dtype) {
  Argument value = argument_value(storage_read(tape, tensor));
  const Geometry *geometry = &tape_tensor(tape, tensor)->geometry;
  Type type = {.dtype = geometry->dtype};
  if (value.value == NO_VALUE) return NO_VALUE;
  if (geometry->rank > 0) value.value = graph_add(tape->graph, OP_ATEN_SQUEEZE, &value, 1, type);
  if (tape->gradients.has_source)
    value.value = graph_add(tape->graph, OP_ATEN_DETACH, &value, 1, type);
  return tape_convert_scalar(tape, value.value, dtype);
}

static bool meets(const Tracked *tensor, const Geometry *geometry, const char *data) {
  return spans_meet(tensor->data, geometry_span_bytes(&tensor->geometry), data,
                    geometry_span_bytes(geometry));
}

bool storage_overlaps_written_input(const Tape *tape, const Sighting *sighting) {
  for (uint32_t i = 0; i < tape->written_inputs.count; i++) {
    const Storage *storage = &tape->storages.items[tape->written_inputs.items[i]];
    if (meets(tape_tensor(tape, storage->root), &sighting->geometry, sighting->data)) return true;
  }
  return false;
}

static bool admit_first_write(Tape *tape, TapeId id) {
  Storage *storage = tape_storage(tape, id);
  const Tracked *root = tape_root(tape, id);
  if (storage->is_written || storage->input < 0) return true;
  for (uint32_t i = 0; i < tape->inputs.count; i++) {
    const Tracked *other = tape_tensor(tape, tape->inputs.items[i]);
    if (other != root && other->data && meets(other, &root->geometry, root->data)) {
      return tape_spoil(tape, TAPE_RESIDUAL, "a tensor that overlaps another input is written");
    }
  }
  return ARRAY_PUSH(&tape->written_inputs, root->storage) || tape_out_of_memory(tape);
}

bool storage_touch(Tape *tape, TapeId id) {
  const Tracked *tensor = tape_tensor(tape, id);
  const Storage *storage = tape_storage(tape, id);
  if (storage->input < 0 || tensor->linkage == LINKAGE_UNVERSIONED) return true;
  /* A node of its own puts the write after every mark that has been taken. */
  Geometry nothing = {.dtype = DTYPE_BOOL, .rank = 1, .strides = {1}};
  Write write = {tensor->storage, storage->contents, storage_add_constant(tape, &nothing, ""),
                 true};
  return (write.replacement != NO_VALUE && ARRAY_PUSH(&tape->writes, write)) ||
         tape_out_of_memory(tape);
}

bool storage_write(Tape *tape, TapeId id, ValueId value, bool bumps_version) {
  Tracked *tensor = tape_tensor(tape, id);
  Storage *storage = tape_storage(tape, id);
  const Tracked *root = tape_root(tape, id);
  if (value == NO_VALUE) return tape_out_of_memory(tape);
  if (geometry_count(&tensor->geometry) == 0) return !bumps_version || storage_touch(tape, id);
  if (tensor->geometry.dtype != root->geometry.dtype) {
    return tape_spoil(tape, TAPE_RESIDUAL, "a view of another dtype is written");
  }
  if (geometry_may_repeat(&tensor->geometry) || geometry_may_repeat(&root->geometry)) {
    return tape_spoil(tape, TAPE_RESIDUAL, "a tensor whose elements overlap is written");
  }
  if (!admit_first_write(tape, id)) return false;
  Write write = {.storage = tensor->storage,
                 .replaced = storage->contents,
                 .replacement = storage_is_whole(tape, id) ? value : add_window(tape, id, value),
                 .bumps_version = bumps_version && tensor->linkage != LINKAGE_UNVERSIONED,
                 .writer = tape->last_operator};
  if (write.replacement == NO_VALUE || !ARRAY_PUSH(&tape->writes, write)) {
    return tape_out_of_memory(tape);
  }
  note_alias(tape, value, storage);
  note_alias(tape, write.replacement, storage);
  storage->contents = write.replacement;
  storage->is_written = true;
  tensor->value = value;
  tensor->read_from = write.replacement;
  return !tape->symbols || rows_note_write(tape, write.storage);
}

static void swap_records(Tape *tape, TapeId first, TapeId second) {
  Storage *storages[] = {tape_storage(tape, first), tape_storage(tape, second)};
  bool is_root[] = {storages[0]->root == first, storages[1]->root == second};
  if (is_root[0]) storages[0]->root = second;
  if (is_root[1]) storages[1]->root = first;
  Tracked record = *tape_tensor(tape, first);
  *tape_tensor(tape, first) = *tape_tensor(tape, second);
  *tape_tensor(tape, second) = record;
}

bool storage_replace(Tape *tape, TapeId id, TapeId successor) {
  /* Reading a view that has no node yet adds one, which puts this after every mark. */
  if (successor == TAPE_NONE || storage_read(tape, successor) == NO_VALUE) return false;
  if (!ARRAY_PUSH(&tape->replacements, (Replacement){id, successor, tape_mark(tape)})) {
    return tape_out_of_memory(tape);
  }
  swap_records(tape, id, successor);
  Tracked *now = tape_tensor(tape, id);
  const Tracked *before = tape_tensor(tape, successor);
  if (!storage_bind(tape, id, now->object)) return false;
  now->is_operand = before->is_operand;
  now->was_seen = true;
  now->linkage = before->linkage;
  now->requires_grad = before->requires_grad;
  now->grad_was_enabled = before->grad_was_enabled;
  return true;
}

void storage_rewind(Tape *tape, uint32_t mark) {
  for (; tape->replacements.count > 0; tape->replacements.count--) {
    const Replacement *last = &tape->replacements.items[tape->replacements.count - 1];
    if (last->mark <= mark) break;
    swap_records(tape, last->id, last->former);
  }
  for (; tape->gradients.checkpoints.count > 0; tape->gradients.checkpoints.count--) {
    if (tape->gradients.checkpoints.items[tape->gradients.checkpoints.count - 1].end <= mark) break;
  }
  graph_truncate(tape->graph, mark);
  ValueId first_dropped = (ValueId)tape->graph->values.count;
  for (; tape->writes.count > 0; tape->writes.count--) {
    const Write *write = &tape->writes.items[tape->writes.count - 1];
    if (write->replacement < first_dropped) break;
    tape->storages.items[write->storage].contents = write->replaced;
  }
  for (uint32_t id = 0; id < tape->tensors.count; id++) {
    Tracked *tensor = &tape->tensors.items[id];
    if (tensor->value >= first_dropped || tensor->read_from >= first_dropped) {
      tensor->read_from = NO_VALUE;
    }
  }
}
