/* Reads an operator's arguments, for the graph and for the real run at once. */
#include "capture/export/call.h"

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"

bool call_is_named(const TracedCall *call, const char *names) {
  return call->overload->is_aten && is_listed(names, call->overload->base_name);
}

static void note_size(TracedCall *call, Size size) {
  if (size_is_constant(facts_normalize(&call->tracer->facts, size))) return;
  call->varies = true;
  call->is_constant = false;
}

static PyObject *read_tensor(TracedCall *call, const Parameter *parameter, PyObject *tensor,
                             Argument *argument) {
  Shadow *shadow = shadow_of(call->tracer, tensor);
  ValueId value = shadow ? shadow_read(shadow) : NO_VALUE;
  if (value == NO_VALUE) return NULL;
  if (!ARRAY_PUSH(&call->operands, (TracedOperand){tensor, shadow, parameter->is_written})) {
    return PyErr_NoMemory();
  }
  *argument = argument_value(value);
  const Type *type = graph_type(call->tracer->graph, value);
  for (int d = 0; d < type->rank; d++) note_size(call, type->sizes[d]);
  call->is_constant &= shadow_is_constant(shadow);
  call->is_exact &= shadow->is_exact && shadow_root(shadow)->is_exact;
  return Py_NewRef(shadow->real);
}

/* A number that only arithmetic needs is a value, so that no plan is made for each that it takes.
 */
static PyObject *read_number(TracedCall *call, const Parameter *parameter, const Number *number,
                             Argument *argument) {
  Tracer *tracer = call->tracer;
  if (number->tracer != tracer) return PyErr_Format(PyExc_TypeError, "a size is of another export");
  call->is_exact &=
      number->kind != NUMBER_TRUTH && symbols_origin(tracer, number->size) < ORIGIN_DATA;
  bool is_scalar = parameter->kind == PARAMETER_TENSOR || parameter->kind == PARAMETER_SCALAR;
  if (number->kind == NUMBER_INTEGER && (!is_scalar || call_is_named(call, "arange") ||
                                         symbols_origin(tracer, number->size) < ORIGIN_COMPUTED)) {
    *argument = argument_size(facts_normalize(&tracer->facts, number->size));
    note_size(call, number->size);
    return number_hint(number);
  }
  ValueId value = number_compute(number);
  if (!tracer_is_sound(tracer)) return NULL;
  Type type = {.dtype = graph_type(tracer->graph, value)->dtype, .is_number = true};
  *argument = argument_value(TRACER_ADD(tracer, OP_RESHAPE, type, argument_value(value)));
  call->is_constant = false;
  if (call_is_named(call, "arange") && !symbols_pin(tracer, number->size)) return NULL;
  return number_hint(number);
}

static PyObject *read_item(TracedCall *call, const Parameter *parameter, PyObject *item,
                           Argument *argument) {
  if (bridge_is_tensor(item)) return read_tensor(call, parameter, item, argument);
  const Number *number = number_find(item);
  if (number) return read_number(call, parameter, number, argument);
  if (argument_from_constant(item, parameter->kind, argument)) return Py_NewRef(item);
  return tracer_refuse(call->tracer, "operator", "A graph cannot hold the argument %s=%R of %s.",
                       parameter->name, item, call->overload->name);
}

static PyObject *read_value(TracedCall *call, const Parameter *parameter, PyObject *value,
                            Argument *argument) {
  if (!parameter->is_list || value == Py_None) return read_item(call, parameter, value, argument);
  bool repeats = !is_sequence(value);
  Py_ssize_t count = repeats ? parameter->length : PySequence_Fast_GET_SIZE(value);
  Argument *items = ARENA_NEW(&call->arena, Argument, count + 1);
  PyObject *reals = items ? PyList_New(count) : PyErr_NoMemory();
  for (Py_ssize_t i = 0; reals && i < count; i++) {
    PyObject *item = repeats ? value : PySequence_Fast_GET_ITEM(value, i);
    reals = list_fill(reals, i, read_item(call, parameter, item, &items[i]));
  }
  *argument = argument_list(items, (uint32_t)count);
  return reals;
}

bool call_read(TracedCall *call) {
  const Overload *overload = call->overload;
  call->is_exact = true;
  call->is_constant = !overload->is_seeded || (overload->op != OP_HOST);
  for (int i = 0; i < overload->parameter_count; i++) {
    call->reals[i] =
        read_value(call, &overload->parameters[i], call->values[i], &call->arguments[i]);
    if (!call->reals[i]) return false;
  }
  return tracer_is_sound(call->tracer);
}

void call_release(TracedCall *call) {
  for (int i = 0; i < call->overload->parameter_count; i++) Py_XDECREF(call->reals[i]);
  ARRAY_RELEASE(&call->operands);
  arena_release(&call->arena);
}

PyObject *call_pack(const Overload *overload, PyObject *const *values) {
  PyObject *positional = PyTuple_New(overload->positional_count), *keywords = PyDict_New();
  for (int i = 0; positional && keywords && i < overload->parameter_count; i++) {
    if (i < overload->positional_count) {
      PyTuple_SET_ITEM(positional, i, Py_NewRef(values[i]));
    } else if (PyDict_SetItem(keywords, overload->parameters[i].keyword, values[i]) < 0) {
      Py_CLEAR(keywords);
    }
  }
  return Py_BuildValue("NN", positional, keywords);
}

PyObject *call_run_really(const TracedCall *call) {
  const Overload *overload = call->overload;
  PyObject *result = PyObject_Vectorcall(
      overload->function, call->reals, (size_t)overload->positional_count, overload->keyword_names);
  if (result || !call->tracer->data_is_made_up || !PyErr_ExceptionMatches(PyExc_Exception)) {
    return result;
  }
  PyErr_Clear();
  return PyObject_CallMethod((PyObject *)call->tracer, "run_on_other_data", "ON", overload->object,
                             call_pack(overload, call->reals));
}

static bool pin_arguments(Tracer *tracer, const Argument *arguments, uint32_t count) {
  for (const Argument *argument = arguments; argument < arguments + count; argument++) {
    if (argument->kind == ARGUMENT_INTEGER && !symbols_pin(tracer, argument->integer)) return false;
    if (argument->kind == ARGUMENT_LIST &&
        !pin_arguments(tracer, argument->items, argument->count)) {
      return false;
    }
    if (argument->kind != ARGUMENT_VALUE) continue;
    Type type = *graph_type(tracer->graph, argument->value);
    for (int d = 0; d < type.rank; d++) {
      if (!symbols_pin(tracer, type.sizes[d])) return false;
    }
  }
  return true;
}

bool call_pin_sizes(TracedCall *call) {
  call->tracer->pinner = call->overload->name;
  bool is_pinned =
      pin_arguments(call->tracer, call->arguments, (uint32_t)call->overload->parameter_count);
  call->tracer->pinner = NULL;
  return is_pinned;
}
