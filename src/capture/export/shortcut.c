/* Spares the real run its arithmetic. The graph depends on no data unless the model reads some, so
 * a large result needs only its type and plausible elements. It shares those of an earlier call
 * of the same type, which has also passed eager's checks. To copy them would double the time.
 *
 * Once a shortcut is taken, the session records again without any if the data turns out to matter:
 * if the model reads it, or anything fails. What is made of weights alone takes none, since the
 * model may cache it where the session cannot see. */
#include "capture/export/call.h"

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "ir/element.h"

/* Arithmetic on fewer elements than this costs less than recording it. */
enum { FEWEST_ELEMENTS = 1 << 14 };

static bool inspect(PyObject *object, Geometry *geometry, char **data) {
  return bridge_is_tensor(object) && !tensor_inspect(object, geometry, data);
}

static bool is_large(const TracedCall *call) {
  for (uint32_t i = 0; i < call->operands.count; i++) {
    const Type *type = graph_type(call->tracer->graph, call->operands.items[i].shadow->value);
    if (type_element_count(type) >= FEWEST_ELEMENTS) return true;
  }
  return false;
}

static bool is_arithmetic(const TracedCall *call) {
  const Overload *overload = call->overload;
  if (call->is_exact || overload->writes || overload->op == OP_HOST) return false;
  return overload->is_pointwise ||
         call_is_named(call,
                       "linear matmul mm bmm addmm baddbmm conv* scaled_dot_product_attention "
                       "softmax log_softmax layer_norm rms_norm group_norm batch_norm "
                       "max_pool* avg_pool*");
}

/* All that decides the type of the result. */
static PyObject *describe(const TracedCall *call) {
  PyObject *key = PyTuple_New(call->overload->parameter_count + 1);
  key = key ? list_fill(key, 0, Py_NewRef(call->overload->object)) : NULL;
  for (int i = 0; key && i < call->overload->parameter_count; i++) {
    PyObject *real = call->reals[i];
    Geometry geometry;
    char *data;
    bool is_tensor = inspect(real, &geometry, &data);
    key = list_fill(key, i + 1, is_tensor ? tensor_pack_geometry(&geometry) : PyObject_Repr(real));
  }
  return key;
}

/* Integers are left exact, since they may be indices. An alias of an operand must be seen to be
 * one in every call. */
static bool may_be_borrowed(const TracedCall *call, PyObject *result) {
  Geometry geometry, other;
  char *data, *other_data;
  if (!inspect(result, &geometry, &data) || !dtype_is_floating(geometry.dtype)) return false;
  for (uint32_t i = 0; i < call->operands.count; i++) {
    if (!inspect(call->operands.items[i].shadow->real, &other, &other_data) ||
        spans_meet(data, geometry_span_bytes(&geometry), other_data, geometry_span_bytes(&other))) {
      return false;
    }
  }
  return true;
}

/* The first `linear` of each type would still be most of the time. Its result is contiguous, and
 * with a bias of at most one dimension eager checks one row as it would all. */
static PyObject *run_first(const TracedCall *call) {
  Geometry input, weight, bias = {0};
  char *data;
  bool is_by_rows =
      call->overload->op == OP_ATEN_LINEAR && inspect(call->reals[0], &input, &data) &&
      inspect(call->reals[1], &weight, &data) &&
      (call->reals[2] == Py_None || inspect(call->reals[2], &bias, &data)) && input.rank > 1 &&
      geometry_count(&input) > 0 && weight.rank == 2 && bias.rank <= 1;
  if (!is_by_rows) return call_run_really(call);
  call->tracer->took_shortcut = true;
  return PyObject_CallMethod((PyObject *)call->tracer, "repeat_first_row", "OOO", call->reals[0],
                             call->reals[1], call->reals[2]);
}

PyObject *call_run(TracedCall *call) {
  Tracer *tracer = call->tracer;
  /* Its sizes may come from its data, and it may not bear made-up data at all. */
  if (tracer->took_shortcut && !call->overload->is_aten)
    return tracer_refuse(tracer, "internal", "%s needs real data.", call->overload->name);
  if (!tracer->samples || !PyDict_Check(tracer->samples) || !is_large(call) || !is_arithmetic(call))
    return call_run_really(call);
  PyObject *key = describe(call);
  PyObject *earlier = key ? PyDict_GetItemWithError(tracer->samples, key) : NULL;
  call->is_borrowed = earlier != NULL;
  tracer->took_shortcut |= call->is_borrowed;
  PyObject *result = earlier            ? PyObject_CallMethod(earlier, "detach", NULL)
                     : PyErr_Occurred() ? NULL
                                        : run_first(call);
  if (result && !earlier && may_be_borrowed(call, result) &&
      PyDict_SetItem(tracer->samples, key, result) < 0) {
    Py_CLEAR(result);
  }
  Py_XDECREF(key);
  return result;
}
