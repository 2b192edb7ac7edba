#include "capture/torch/thrift.h"

#include "capture/cpython/names.h"
#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"

/* A smaller tensor does not repay the calls that it takes to save it. */
enum { LEAST_BYTES = 1 << 20 };

/* Spent operands */

static const struct {
  Op op;
  const char *in_place;
} reusers[] = {
    {OP_ATEN_ADD_TENSOR, "add_"}, {OP_ATEN_ADD_SCALAR, "add_"}, {OP_ATEN_SUB_TENSOR, "sub_"},
    {OP_ATEN_SUB_SCALAR, "sub_"}, {OP_ATEN_MUL_TENSOR, "mul_"}, {OP_ATEN_MUL_SCALAR, "mul_"},
    {OP_ATEN_DIV_TENSOR, "div_"}, {OP_ATEN_DIV_SCALAR, "div_"},
};

/* The strides of a dimension of one element are not always handed on to a result. */
static bool is_like_its_result(const Geometry *geometry) {
  bool is_like = dtype_category(geometry->dtype) == DTYPE_FLOATING && geometry_is_dense(geometry);
  for (int d = 0; d < geometry->rank; d++) is_like &= geometry->sizes[d] > 1;
  return is_like;
}

/* No view, node of autograd or other library can reach its memory. */
static bool is_alone(const Tape *tape, TapeId id, PyObject *tensor) {
  const Storage *storage = tape_storage(tape, id);
  if (storage->input >= 0 || storage->root != id || storage->storage_offset != 0 ||
      op_info(graph_producer(tape->graph, storage->contents)->op)->class != CLASS_ATEN ||
      word_result(PyObject_CallOneArg(library.tensor_use_count, tensor)) != 1)
    return false;
  /* The storage's Python object is the second user. */
  PyObject *object = PyObject_CallOneArg(library.untyped_storage, tensor);
  PyObject *address = object ? PyObject_GetAttrString(object, "_cdata") : NULL;
  bool has_no_other =
      address && word_result(PyObject_CallOneArg(library.storage_use_count, address)) == 2;
  Py_XDECREF(address);
  Py_XDECREF(object);
  PyErr_Clear();
  return has_no_other;
}

static const char *find_reuser(const Tape *tape, const TapeCall *call, Op op) {
  if (!call->spends_first || tape_call_size(call) != 2 || !is_plain_number(call->arguments[1]) ||
      call->operand_count == 0 || call->operands[0].object != call->arguments[0])
    return NULL;
  const Tracked *tensor = tape_tensor(tape, call->operands[0].id);
  if (tensor->requires_grad || geometry_span_bytes(&tensor->geometry) < LEAST_BYTES ||
      !is_like_its_result(&tensor->geometry))
    return NULL;
  for (size_t i = 0; i < COUNT_OF(reusers); i++) {
    if (reusers[i].op == op && is_alone(tape, call->operands[0].id, call->arguments[0]))
      return reusers[i].in_place;
  }
  return NULL;
}

/* `.data` is a new tensor, with no base and a version of 0. */
PyObject *thrift_run(Tape *tape, const TapeCall *call, const Invocation *invocation) {
  const char *in_place = find_reuser(tape, call, invocation->overload->op);
  if (!in_place) return tape_run_plainly(call);
  PyObject *spent = call->arguments[0];
  if (!succeeded(PyObject_CallMethod(spent, in_place, "O", call->arguments[1]))) return NULL;
  tape_storage(tape, call->operands[0].id)->memory = NULL; /* so the result is no view of it */
  return library_get(library.data, spent);
}

/* Saved tensors */

void thrift_narrow_saved(const Tape *tape, PyObject *result) {
  if (!tape->gradients.has_source || !bridge_is_tensor(result) ||
      (uint32_t)tape->last_operator >= tape->graph->nodes.count)
    return;
  const Node *node = &tape->graph->nodes.items[tape->last_operator];
  if (!is_listed("aten.max_pool2d* aten.max_pool3d*", op_info(node->op)->name) ||
      type_element_count(graph_type(tape->graph, node->first_result)) < LEAST_BYTES / 8 ||
      ambient_hooks_saved_tensors())
    return;
  PyObject *narrow = names_resolve("stator._narrowing", "narrow_pooling");
  drop_result(narrow ? PyObject_CallOneArg(narrow, result) : NULL);
  Py_XDECREF(narrow);
}
