/* Keeps a tape's graph true to autograd. In the graph a gradient flows from any value to all that
 * it was computed from, up to a `detach`; so one is added wherever eager reads, without a history,
 * a value that has one in the graph. What the graph cannot say is left to PyTorch, call by call. */
#include "capture/torch/gradient.h"

#include "capture/torch/arguments.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "differentiate/differentiate.h"

static bool refuse(Tape *tape, const char *reason) {
  return tape_spoil(tape, TAPE_RESIDUAL, reason);
}

static bool carries_gradient(Tape *tape, ValueId value) {
  const Graph *graph = tape->graph;
  TapeGradients *gradients = &tape->gradients;
  if (value == NO_VALUE) return false;
  if (!ARRAY_RESERVE(&gradients->carries, graph->values.count)) return tape_out_of_memory(tape);
  while (gradients->carries.count <= (uint32_t)value) {
    ValueId next = (ValueId)gradients->carries.count++;
    gradients->carries.items[next] = value_carries_gradient(graph, next, gradients->carries.items);
  }
  return gradients->carries.items[value];
}

void gradient_note_input(Tape *tape, TapeId id) {
  const Tracked *input = tape_tensor(tape, id);
  if (!input->requires_grad) return;
  tape->gradients.has_source = true;
  carries_gradient(tape, input->value);
  if (tape->gradients.carries.count > (uint32_t)input->value)
    tape->gradients.carries.items[input->value] = true;
}

/* As it was before the operator ran. Inside a call, autograd has yet to see a dispatched operator,
 * and has seen all before it. */
static bool required_grad(const Tape *tape, const Tracked *tensor) {
  return tensor->is_operand && !tape->has_written ? tensor->requires_grad
                                                  : tensor_requires_grad(tensor->object);
}

static ValueId detach(Tape *tape, ValueId value) {
  Graph *graph = tape->graph;
  Argument operand = argument_value(value);
  ValueId detached = graph_add(graph, OP_ATEN_DETACH, &operand, 1, *graph_type(graph, value));
  if (detached == NO_VALUE) {
    tape_out_of_memory(tape);
  } else {
    graph->values.items[detached].alias_set = graph->values.items[value].alias_set;
  }
  return detached;
}

static void note_region_operand(Tape *tape, TapeId id, PyObject *object) {
  PyObject *operands = tape->gradients.region_operands;
  bool is_input = tape_storage(tape, id)->input >= 0 && tape_storage(tape, id)->root == id;
  if (!operands || (id >= tape->gradients.first_in_region && !is_input)) return;
  tape->gradients.has_region = true;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(operands); i++) {
    if (PyList_GET_ITEM(operands, i) == object) return;
  }
  if (PyList_Append(operands, object) < 0) tape_out_of_memory(tape);
}

static ValueId read_tracked(Tape *tape, TapeId id, PyObject *object, bool requires_grad) {
  ValueId value = storage_read(tape, id);
  if (value == NO_VALUE) return value;
  const Tracked *tensor = tape_tensor(tape, id);
  const Storage *storage = tape_storage(tape, id);
  if (!requires_grad) return carries_gradient(tape, value) ? detach(tape, value) : value;
  if (storage->is_severed || (storage->root != id && !tensor->grad_was_enabled))
    tape_spoil(tape, TAPE_SIZED, "its operand was changed or viewed without gradients");
  note_region_operand(tape, id, object);
  bool needs_own_value = gradient_is_view(tape, id) && geometry_count(&tensor->geometry) > 0;
  return needs_own_value ? storage_read_view(tape, id) : value;
}

ValueId gradient_read(Tape *tape, TapeId id) {
  if (!gradient_is_tracking(tape)) return storage_read(tape, id);
  const Tracked *tensor = tape_tensor(tape, id);
  return read_tracked(tape, id, tensor->object, required_grad(tape, tensor));
}

ValueId gradient_read_crossing(Tape *tape, TapeId id, PyObject *object) {
  ValueId value = read_tracked(tape, id, object, tensor_requires_grad(object));
  return tape->outcome == TAPE_RECORDED ? value : NO_VALUE;
}

bool gradient_admit_write(Tape *tape, TapeId id) {
  if (!tape->gradients.has_source) return true;
  const Tracked *tensor = tape_tensor(tape, id);
  Storage *storage = tape_storage(tape, id);
  if (tape_root(tape, id)->requires_grad &&
      (!tape->grad_is_enabled || tensor->linkage != LINKAGE_VIEW)) {
    storage->is_severed = true;
    return storage->input >= 0 || refuse(tape, "it changes a tensor behind autograd's back");
  }
  if (!tape->grad_is_enabled || storage_is_whole(tape, id) || required_grad(tape, tensor) ||
      !carries_gradient(tape, storage->contents))
    return true;
  /* The elements that are not written have no history. */
  Write write = {tensor->storage, storage->contents, detach(tape, storage->contents)};
  if (write.replacement == NO_VALUE || !ARRAY_PUSH(&tape->writes, write))
    return tape_out_of_memory(tape);
  storage->contents = write.replacement;
  return true;
}

/* Checkpoints */

bool gradient_end_checkpoint(Tape *tape, uint32_t mark) {
  return --tape->gradients.checkpoint_depth > 0 ||
         ARRAY_PUSH(&tape->gradients.checkpoints, (NodeSpan){mark, tape_mark(tape)});
}

bool gradient_node_draws(const Node *node) {
  const Overload *overload = node->op == OP_HOST ? overload_named(node->target) : NULL;
  if (node->op == OP_HOST && !overload) PyErr_Clear();
  return overload && overload->is_seeded;
}

bool gradient_has_drawn(const Tape *tape, uint32_t mark) {
  for (uint32_t i = mark; i < tape->graph->nodes.count; i++) {
    if (gradient_node_draws(&tape->graph->nodes.items[i])) return true;
  }
  return false;
}

/* The end of a call */

static bool has_sparse_gradient(const Node *node) {
  int position = node->op == OP_ATEN_EMBEDDING        ? 4
                 : node->op == OP_ATEN_GATHER         ? 3
                 : node->op == OP_ATEN__EMBEDDING_BAG ? 5
                                                      : -1;
  return position >= 0 && node->arguments[position].boolean;
}

static bool has_empty_operand(const Graph *graph, const Node *node) {
  for (int i = 0; i < node->argument_count; i++) {
    const Argument *argument = &node->arguments[i];
    if (argument->kind == ARGUMENT_VALUE &&
        type_element_count(graph_type(graph, argument->value)) == 0)
      return true;
  }
  return false;
}

/* A graph would give zeros where autograd gives None. */
static bool has_no_gradient(const Graph *graph, const Node *node) {
  if (node->op == OP_HOST) return has_empty_operand(graph, node);
  const char *name = op_info(node->op)->name;
  if (!is_listed("aten.norm.* aten.linalg_vector_norm.* aten.linalg__powsum.*", name)) return false;
  const Argument *order = &node->arguments[1];
  return (order->kind == ARGUMENT_INTEGER && order->integer.hint == 0) ||
         (order->kind == ARGUMENT_FLOAT && order->real == 0);
}

/* The gradient of an operator without a rule is found by running it again. */
static bool admit_node(Tape *tape, const Node *node) {
  if (has_sparse_gradient(node)) return refuse(tape, "its gradient is sparse");
  if (has_no_gradient(tape->graph, node)) return refuse(tape, "its gradient may be None");
  const Overload *overload = node->op == OP_HOST ? overload_named(node->target) : NULL;
  return node->op != OP_HOST || (overload && overload->is_aten && !overload->is_seeded) ||
         refuse(tape, "it is a random or custom operator that needs gradients");
}

static bool admit_history(Tape *tape, const Tracked *tensor) {
  if (dtype_category(tensor->geometry.dtype) != DTYPE_FLOATING)
    return tape_spoil(tape, TAPE_NEEDS_GRAD, "it needs gradients of complex numbers");
  if (tape->gradients.checkpoint_depth == 0 && ambient_hooks_saved_tensors())
    return tape_spoil(tape, TAPE_NEEDS_GRAD, "it needs gradients under hooks for saved tensors");
  return admit_node(tape,
                    graph_producer(tape->graph, tape->storages.items[tensor->storage].contents));
}

static bool admit_new_tensors(Tape *tape, bool *has_history) {
  for (TapeId id = tape->gradients.first_tensor; (uint32_t)id < tape->tensors.count; id++) {
    Tracked *tensor = tape_tensor(tape, id);
    if (!tensor->object || tensor->call != tape->call || tensor->is_operand) continue;
    tensor->requires_grad = tensor_requires_grad(tensor->object);
    if (!tensor->requires_grad) continue;
    if (is_true_result(library_get(library.is_leaf, tensor->object)))
      return refuse(tape, "it makes a tensor that requires grad");
    if (!admit_history(tape, tensor)) return false;
    *has_history = true;
  }
  return true;
}

static bool was_written(const Tape *tape, int32_t storage) {
  for (uint32_t i = tape->gradients.first_write; i < tape->writes.count; i++) {
    if (tape->writes.items[i].storage == storage) return true;
  }
  return false;
}

static bool admit_operand(Tape *tape, TapeId id, PyObject *object, bool has_history) {
  const Tracked *tensor = tape_tensor(tape, id);
  if (!tensor_requires_grad(object)) return true;
  bool is_written = was_written(tape, tensor->storage);
  if (tape->has_written && tape->writes.count == tape->gradients.first_write)
    return refuse(tape, "it reshapes in place a tensor that requires grad");
  if (is_written && (tape_storage(tape, id)->input >= 0 || tensor->linkage != LINKAGE_VIEW))
    return refuse(tape, "it gives its caller's tensor a new history");
  bool is_complex = dtype_category(tensor->geometry.dtype) != DTYPE_FLOATING;
  return !(is_written || (has_history && is_complex)) || admit_history(tape, tensor);
}

/* A write gave the storage a history, which all its views now share. */
static void promote(Tape *tape, int32_t storage) {
  for (uint32_t id = 0; id < tape->tensors.count; id++) {
    Tracked *tensor = &tape->tensors.items[id];
    if (tensor->storage == storage && tensor->linkage == LINKAGE_VIEW) tensor->requires_grad = true;
  }
}

void gradient_begin_call(Tape *tape) {
  tape->gradients.first_tensor = (TapeId)tape->tensors.count;
  tape->gradients.first_write = tape->writes.count;
}

bool gradient_admit_call(Tape *tape, const TapeCall *call) {
  bool has_history = false;
  if (!gradient_is_tracking(tape)) return true;
  if (!admit_new_tensors(tape, &has_history)) return false;
  for (int i = 0; i < call->operand_count; i++) {
    const TapeOperand *operand = &call->operands[i];
    if (!is_plain_number(operand->object) &&
        !admit_operand(tape, operand->id, operand->object, has_history))
      return false;
  }
  for (int i = 0; tape->has_written && i < call->operand_count; i++) {
    const TapeOperand *operand = &call->operands[i];
    const Tracked *tensor = tape_tensor(tape, operand->id);
    if (!is_plain_number(operand->object) && !tensor->requires_grad &&
        tensor_requires_grad(operand->object))
      promote(tape, tensor->storage);
  }
  return true;
}
