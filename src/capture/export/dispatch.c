/* Decides what becomes of each operator that reaches the tracer: it is rewritten, opened into the
 * operators that it is made of, made functional, or recorded as it is. */
#include "capture/export/call.h"

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"
#include "capture/torch/recording.h"
#include "capture/torch/tensor.h"

/* PyTorch has just filled this tensor from Python's numbers. A large one becomes a weight. */
static PyObject *add_literal(Tracer *tracer, PyObject *tensor) {
  enum { MOST_ELEMENTS = 1024 };
  Geometry geometry;
  TypeBuffer buffer;
  if (!shadow_inspect(tracer, tensor, &geometry, NULL)) return NULL;
  bool is_row_major = geometry_is_dense(&geometry);
  for (int d = 1; d < geometry.rank; d++)
    is_row_major &= geometry.strides[d - 1] >= geometry.strides[d];
  if (!is_row_major || geometry_count(&geometry) > MOST_ELEMENTS) {
    return PyObject_CallMethod((PyObject *)tracer, "copy_literal", "O", tensor);
  }
  Argument elements = {.kind = ARGUMENT_BYTES, .count = (uint32_t)geometry_span_bytes(&geometry)};
  elements.bytes = elements.count ? tensor_data(tensor) : "";
  ValueId value = graph_add(tracer->graph, OP_CONSTANT, &elements, 1,
                            shadow_make_type(tracer, &geometry, NULL, &buffer));
  PyObject *copy = PyObject_CallMethod(tensor, "clone", NULL);
  Shadow *shadow = copy ? shadow_create(tracer, copy, value, NULL) : NULL;
  Py_XDECREF(copy);
  if (shadow) shadow->is_constant = shadow->is_exact = true;
  return shadow_wrap(shadow);
}

static bool prepare_writes(const TracedCall *call) {
  for (uint32_t i = 0; i < call->operands.count; i++) {
    const TracedOperand *operand = &call->operands.items[i];
    if (!operand->is_written) continue;
    if (!shadow_prepare_write(operand->shadow)) return false;
    shadow_root(operand->shadow)->is_exact &= call->is_exact;
  }
  return true;
}

static PyObject *run_and_record(TracedCall *call) {
  bool is_check = call_is_named(call, "_assert_async") && call->tracer->data_is_made_up;
  PyObject *real = !prepare_writes(call) ? NULL : is_check ? Py_NewRef(Py_None) : call_run(call);
  PyObject *result = real ? call_record(call, real) : NULL;
  Py_XDECREF(real);
  return result;
}

/* ---- Writes ---- */

/* `made` is what the functional form gave for `target`, which has been written for real. */
static bool commit(TracedCall *call, const TracedOperand *target, PyObject *made) {
  Tracer *tracer = call->tracer;
  Shadow *source = shadow_of(tracer, made);
  ValueId value = source ? shadow_read(source) : NO_VALUE;
  if (value == NO_VALUE) return false;
  Type given = *graph_type(tracer->graph, value),
       wanted = *graph_type(tracer->graph, target->shadow->value);
  bool fits = given.rank == wanted.rank, is_same = given.dtype == wanted.dtype;
  for (int d = 0; fits && d < given.rank; d++) {
    fits = given.sizes[d].hint == wanted.sizes[d].hint;
    is_same &= size_identical(given.strides[d], wanted.strides[d]);
  }
  if (!fits) { /* an `out` that was resized */
    return succeeded(PyObject_CallMethod((PyObject *)tracer, "rebind", "OO", target->tensor, made));
  }
  for (int d = 0; d < given.rank; d++) {
    SizeAssumption equal = {RELATION_EQUAL, given.sizes[d], wanted.sizes[d]};
    if (!symbols_assume(tracer, equal, DEMAND_CHECK)) return false;
  }
  if (!is_same) {
    ValueId before = shadow_read(target->shadow);
    value = TRACER_ADD(tracer, OP_ATEN_COPY, wanted, argument_value(before), argument_value(value),
                       argument_boolean(false));
  }
  return tracer_is_sound(tracer) && shadow_write(target->shadow, value, call->is_constant);
}

static PyObject *call_functional(const TracedCall *call) {
  const Overload *functional = call->overload->functional;
  int shared = call->overload->parameter_count - call->overload->out_count;
  PyObject *values[MAX_PARAMETERS];
  for (int i = 0; i < functional->parameter_count; i++)
    values[i] = i < shared ? call->values[i] : Py_None;
  PyObject *packed = call_pack(functional, values);
  PyObject *made = packed
                       ? dispatch_operator(call->tracer, functional->object,
                                           PyTuple_GET_ITEM(packed, 0), PyTuple_GET_ITEM(packed, 1))
                       : NULL;
  Py_XDECREF(packed);
  return made;
}

/* The functional form is recorded. The real write follows, for eager's checks and for later reads.
 */
static PyObject *write_functionally(TracedCall *call) {
  PyObject *made = prepare_writes(call) ? call_functional(call) : NULL;
  bool is_done = made && succeeded(call_run(call)) && tracer_locate(call->tracer);
  PyObject *targets = is_done ? PyList_New(0) : NULL;
  for (uint32_t i = 0; targets && i < call->operands.count; i++) {
    const TracedOperand *operand = &call->operands.items[i];
    if (!operand->is_written) continue;
    PyObject *item = PyTuple_Check(made) ? PyTuple_GetItem(made, PyList_GET_SIZE(targets)) : made;
    if (!item || !commit(call, operand, item) || PyList_Append(targets, operand->tensor) < 0)
      Py_CLEAR(targets);
  }
  PyObject *result = !targets              ? NULL
                     : PyTuple_Check(made) ? PyList_AsTuple(targets)
                                           : PySequence_GetItem(targets, 0);
  Py_XDECREF(made);
  Py_XDECREF(targets);
  return result;
}

/* ---- Choosing ---- */

/* A composite is kept whole if it can be lowered, its sizes can be told, and no write or view hides
 * in it that its row does not show. */
static bool must_open(const TracedCall *call, const Invocation *invocation) {
  const Overload *overload = call->overload;
  if (!overload_kernels(overload)->opening_key) return false;
  if (overload->op == OP_HOST || invocation_is_training(invocation) ||
      call_is_named(call, "narrow chunk _foreach_*")) {
    return true;
  }
  return call->varies &&
         !infer_has_rule(&(InferredCall){overload->base_name, overload->is_pointwise});
}

static PyObject *trace(Tracer *tracer, const Invocation *invocation, PyObject *arguments,
                       PyObject *keywords) {
  const Overload *overload = invocation->overload;
  TracedCall call = {.tracer = tracer, .overload = overload, .values = invocation->values};
  PyObject *key = overload_kernels(overload)->opening_key, *result = NULL;
  /* What is certain to be opened may have arguments that no graph can hold. */
  bool is_read = (key && overload->op == OP_HOST) || call_read(&call);
  if (is_read && must_open(&call, invocation)) {
    result = PyObject_CallMethod((PyObject *)tracer, "open", "OOOO", overload->object, key,
                                 arguments, keywords);
  } else if (is_read) {
    result = overload->functional ? write_functionally(&call) : run_and_record(&call);
  }
  call_release(&call);
  return result;
}

PyObject *dispatch_operator(Tracer *tracer, PyObject *target, PyObject *arguments,
                            PyObject *keywords) {
  PyObject *rewrite = PyObject_GetItem(tracer->rewrites, target);
  if (!rewrite) return NULL;
  PyObject *result = rewrite == Py_None ? Py_NewRef(Py_NotImplemented)
                                        : PyObject_CallMethod((PyObject *)tracer, "rewrite", "OOOO",
                                                              target, rewrite, arguments, keywords);
  Py_DECREF(rewrite);
  if (result != Py_NotImplemented) return result;
  Py_DECREF(result);
  const Overload *overload = overload_of(target);
  if (!overload || !tracer_locate(tracer)) return NULL;
  if (is_listed("profiler.*", overload->name))
    return PyObject_Call(overload->function, arguments, keywords);
  Invocation invocation;
  bool has_effect = overload->is_residual && !overload_kernels(overload)->opening_key;
  if (has_effect || overload->changes_view ||
      !binder_bind_dispatched(overload, arguments, keywords, &invocation)) {
    return tracer_refuse(tracer, "operator", "%s has an effect that a graph cannot hold.",
                         overload->name);
  }
  if (is_listed("aten.lift_fresh*", overload->name) &&
      bridge_is_plain_type(Py_TYPE(invocation.values[0]))) {
    return add_literal(tracer, invocation.values[0]);
  }
  return trace(tracer, &invocation, arguments, keywords);
}
