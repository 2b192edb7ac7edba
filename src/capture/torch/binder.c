/* Matches the arguments of a call with an operator's parameters, as PyTorch's own parser would.
 *
 * A function or method is bound to the rows of the operator table that have its name, so it is
 * recorded whole, at a fraction of a dispatch mode's cost, and a number in it can be an input. Only
 * exact types bind. The call always runs for real, so a match need not reject what PyTorch does; it
 * must only never choose an overload that means something else than PyTorch's choice. */
#include "capture/torch/recording.h"

#include <string.h>

#include "capture/torch/arguments.h"
#include "capture/torch/bridge.h"
#include "capture/torch/classify.h"
#include "capture/torch/library.h"

static const struct {
  const char *methods, *operator_name;
} operator_methods[] = {
    {"__add__ __radd__", "add"},
    {"__iadd__", "add_"},
    {"__sub__", "sub"},
    {"__isub__", "sub_"},
    {"__mul__ __rmul__", "mul"},
    {"__imul__", "mul_"},
    {"__div__ __truediv__", "div"},
    {"__idiv__", "div_"},
    {"__mod__", "remainder"},
    {"__matmul__", "matmul"},
    {"__eq__", "eq"},
    {"__ne__", "ne"},
    {"__lt__", "lt"},
    {"__le__", "le"},
    {"__gt__", "gt"},
    {"__ge__", "ge"},
    {"__invert__", "bitwise_not"},
    {"__and__", "bitwise_and"},
    {"__or__", "bitwise_or"},
    {"__xor__", "bitwise_xor"},
};

/* Their `other` may be a number although the schema says Tensor. */
static const char arithmetic[] = "add add_ sub sub_ mul mul_ div div_";

/* In these no choice of algorithm or of error depends on the value of a number. */
static const struct {
  const char *operators, *parameters;
} changing_numbers[] = {
    {"add add_ sub sub_ rsub mul mul_ div div_ eq ne lt le gt ge", "other alpha"},
    {"addcmul addcmul_ addcdiv addcdiv_", "value"},
    {"lerp lerp_", "weight"},
};

enum { MAX_CANDIDATES = 32 };

typedef struct OverloadList {
  int count;
  const Overload *items[MAX_CANDIDATES];
} OverloadList;

typedef struct Candidates {
  const char *name;    /* of the ATen operator; NULL if the callable is one overload, or custom */
  OverloadList taken;  /* those that are recorded whole */
  OverloadList rivals; /* every overload, read only when a loose match needs them */
  bool is_custom;
} Candidates;

static Arena arena;
static Map by_callable; /* it keeps each callable alive */

/* Candidates. */

/* Inside these are conjugate views, which no graph can hold. */
static bool is_fourier_transform(const char *name) {
  return is_listed("fft_*", name) && !is_listed("*shift *freq", name);
}

static bool is_recorded_whole(const Overload *overload) {
  if (overload->is_residual) return false;
  if (!overload->is_aten || overload->functional) return true;
  return (overload->op != OP_HOST || is_fourier_transform(overload->base_name)) &&
         !overload->writes;
}

static bool append(OverloadList *list, const Overload *overload) {
  if (!overload || list->count == MAX_CANDIDATES) return false;
  list->items[list->count++] = overload;
  return true;
}

static bool append_row(const char *name, void *list) { return !append(list, overload_named(name)); }

static bool list_packet(PyObject *packet, OverloadList *list) {
  PyObject *objects = PyObject_CallMethod(packet, "op_overloads", NULL);
  bool is_complete = objects && PyList_Check(objects);
  for (Py_ssize_t i = 0; is_complete && i < PyList_GET_SIZE(objects); i++) {
    is_complete = append(list, overload_of(PyList_GET_ITEM(objects, i)));
  }
  Py_XDECREF(objects);
  return is_complete;
}

static bool list_aten(const char *name, OverloadList *list) {
  PyObject *aten = names_find(library.operators, "aten");
  PyObject *packet = aten ? PyObject_GetAttrString(aten, name) : NULL;
  bool is_complete = packet && list_packet(packet, list);
  Py_XDECREF(aten);
  Py_XDECREF(packet);
  return is_complete;
}

static void list_named(const char *name, Candidates *candidates, OverloadList *list) {
  for (size_t i = 0; name[0] == '_' && i < COUNT_OF(operator_methods); i++) {
    if (is_listed(operator_methods[i].methods, name)) name = operator_methods[i].operator_name;
  }
  candidates->name = arena_copy_string(&arena, name);
  if (!candidates->name) return;
  if ((is_listed("*_", name) && !is_listed("*__", name)) || is_fourier_transform(name)) {
    list_aten(name, list);
  } else {
    overload_visit_rows(name, append_row, list);
  }
}

static void find_candidates(PyObject *callable, Candidates *candidates) {
  OverloadList list = {0};
  if ((PyObject *)Py_TYPE(callable) == library.overload_type) {
    append(&list, overload_of(callable));
  } else if ((PyObject *)Py_TYPE(callable) == library.packet_type) {
    list_packet(callable, &list);
    if (list.count > 0 && list.items[0]->is_aten) candidates->name = list.items[0]->base_name;
  } else if (*classify_name(callable)) {
    list_named(classify_name(callable), candidates, &list);
  }
  for (int i = 0; i < list.count; i++) {
    candidates->is_custom |= !list.items[i]->is_aten || list.items[i]->is_residual;
    if (is_recorded_whole(list.items[i])) append(&candidates->taken, list.items[i]);
  }
  PyErr_Clear();
}

static Candidates *candidates_of(PyObject *callable) {
  const uint64_t *known = map_find(&by_callable, (uintptr_t)callable);
  if (known) return (Candidates *)(uintptr_t)*known; // NOLINT(performance-no-int-to-ptr)
  Candidates *candidates = ARENA_NEW(&arena, Candidates, 1);
  if (!candidates) return NULL;
  find_candidates(callable, candidates);
  if (map_put(&by_callable, (uintptr_t)callable, (uintptr_t)candidates)) Py_INCREF(callable);
  return candidates;
}

bool binder_is_required(PyObject *callable) {
  const Candidates *candidates = candidates_of(callable);
  return !candidates || candidates->is_custom;
}

/* Matching. */

static bool has_kind(ParameterKind kind, PyObject *value) {
  PyObject *type = (PyObject *)Py_TYPE(value);
  switch (kind) {
  case PARAMETER_TENSOR: return bridge_is_tensor(value);
  case PARAMETER_SCALAR: return is_plain_number(value);
  case PARAMETER_INTEGER: return PyLong_CheckExact(value);
  case PARAMETER_FLOAT: return PyFloat_CheckExact(value) || PyLong_CheckExact(value);
  case PARAMETER_BOOLEAN: return PyBool_Check(value);
  case PARAMETER_STRING: return PyUnicode_CheckExact(value);
  case PARAMETER_DTYPE: return type == library.dtype_type;
  case PARAMETER_DEVICE: return type == library.device_type;
  case PARAMETER_LAYOUT: return type == library.layout_type;
  case PARAMETER_MEMORY_FORMAT: return type == library.memory_format_type;
  case PARAMETER_OTHER: break;
  }
  return false;
}

static bool accepts(const Overload *overload, const Parameter *parameter, PyObject *value) {
  if (value == Py_None) return parameter->is_optional;
  if (!parameter->is_list) {
    return has_kind(parameter->kind, value) ||
           (is_plain_number(value) && overload->is_aten && strcmp(parameter->name, "other") == 0 &&
            is_listed(arithmetic, overload->base_name));
  }
  if (!is_sequence(value)) return parameter->length > 0 && has_kind(parameter->kind, value);
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value); i++) {
    PyObject *item = PySequence_Fast_GET_ITEM(value, i);
    if (item == Py_None ? !parameter->has_optional_items : !has_kind(parameter->kind, item)) {
      return false;
    }
  }
  return true;
}

static void start(const Overload *overload, Invocation *invocation) {
  invocation->overload = overload;
  invocation->gathered = NULL;
  for (int i = 0; i < overload->parameter_count; i++) {
    invocation->values[i] = NULL;
    invocation->numbers[i] = TAPE_NONE;
  }
}

static bool fill_defaults(Invocation *invocation) {
  for (int i = 0; i < invocation->overload->parameter_count; i++) {
    if (!invocation->values[i])
      invocation->values[i] = invocation->overload->parameters[i].fallback;
    if (!invocation->values[i]) return false;
  }
  return true;
}

static int find_keyword(const Overload *overload, PyObject *keyword) {
  const char *name = PyUnicode_AsUTF8(keyword);
  if (!name) return NO_PARAMETER;
  int position = overload_find_parameter(overload, name);
  bool means_self = position == NO_PARAMETER && strcmp(name, "input") == 0;
  return means_self ? overload_find_parameter(overload, "self") : position;
}

/* The parameter that takes the argument at `position` of the call. */
static int find_parameter(const TapeCall *call, const Overload *overload, Py_ssize_t position) {
  if (position >= call->positional_count) {
    return find_keyword(overload,
                        PyTuple_GET_ITEM(call->keyword_names, position - call->positional_count));
  }
  if (position >= overload->positional_count) return NO_PARAMETER;
  /* In `x.where(condition, other)` the receiver is the second parameter. */
  bool is_method = Py_IS_TYPE(call->callable, &PyMethodDescr_Type);
  int receiver = is_method ? overload_find_parameter(overload, "self") : NO_PARAMETER;
  if (position > receiver) return (int)position;
  return position == 0 ? receiver : (int)position - 1;
}

static bool match(const TapeCall *call, const Overload *overload, Invocation *invocation) {
  if (overload->parameter_count > MAX_PARAMETERS) return false;
  start(overload, invocation);
  for (Py_ssize_t i = 0; i < tape_call_size(call); i++) {
    int position = find_parameter(call, overload, i);
    if (position == NO_PARAMETER || invocation->values[position]) return false;
    if (!accepts(overload, &overload->parameters[position], call->arguments[i])) return false;
    invocation->values[position] = call->arguments[i];
  }
  for (int i = 0; i < call->operand_count; i++) {
    const TapeOperand *operand = &call->operands[i];
    if (!is_plain_number(operand->object)) continue;
    invocation->numbers[find_parameter(call, overload, operand->position)] = operand->id;
  }
  return fill_defaults(invocation);
}

static bool match_any(const TapeCall *call, const OverloadList *list, Invocation *invocation) {
  for (int i = 0; i < list->count; i++) {
    if (match(call, list->items[i], invocation)) return true;
  }
  return false;
}

/* Matches `view(2, 3)` as `view((2, 3))`. */
static bool match_gathered(const TapeCall *call, const Overload *overload, Invocation *invocation) {
  enum { MAX_KEYWORDS = 6 };
  Py_ssize_t first = Py_IS_TYPE(call->callable, &PyMethodDescr_Type);
  Py_ssize_t keyword_count = tape_call_size(call) - call->positional_count;
  if (overload->positional_count != first + 1 || !overload->parameters[first].is_list ||
      overload->parameters[first].kind != PARAMETER_INTEGER || call->positional_count <= first ||
      keyword_count > MAX_KEYWORDS) {
    return false;
  }
  PyObject *gathered = PyTuple_New(call->positional_count - first);
  if (!gathered) return false;
  for (Py_ssize_t i = first; i < call->positional_count; i++) {
    PyTuple_SET_ITEM(gathered, i - first, Py_NewRef(call->arguments[i]));
  }
  PyObject *arguments[2 + MAX_KEYWORDS] = {call->arguments[0]};
  arguments[first] = gathered;
  for (Py_ssize_t i = 0; i < keyword_count; i++) {
    arguments[first + 1 + i] = call->arguments[call->positional_count + i];
  }
  TapeCall packed = {.callable = call->callable,
                     .arguments = arguments,
                     .positional_count = first + 1,
                     .keyword_names = call->keyword_names};
  if (!match(&packed, overload, invocation)) Py_CLEAR(gathered);
  invocation->gathered = gathered;
  return gathered != NULL;
}

/* `tensor_split(2)` is not `tensor_split((2,))`: an exact match with any overload comes first. */
static bool has_exact_rival(const TapeCall *call, Candidates *candidates) {
  if (candidates->rivals.count == 0) {
    OverloadList rivals = {0};
    if (!list_aten(candidates->name, &rivals)) return true;
    candidates->rivals = rivals;
  }
  Invocation unused;
  return match_any(call, &candidates->rivals, &unused);
}

static bool bind(const TapeCall *call, Candidates *candidates, Invocation *invocation) {
  if (match_any(call, &candidates->taken, invocation)) return true;
  for (int i = 0; candidates->name && i < candidates->taken.count; i++) {
    if (match_gathered(call, candidates->taken.items[i], invocation)) {
      return !has_exact_rival(call, candidates);
    }
  }
  return false;
}

bool binder_bind_call(const TapeCall *call, Invocation *invocation) {
  invocation->gathered = NULL;
  Candidates *candidates = candidates_of(call->callable);
  bool is_bound = candidates && bind(call, candidates, invocation) &&
                  !(invocation->overload->is_aten && invocation_is_training(invocation));
  if (!is_bound) {
    Py_CLEAR(invocation->gathered);
    PyErr_Clear();
  }
  return is_bound;
}

bool binder_bind_dispatched(const Overload *overload, PyObject *arguments, PyObject *keywords,
                            Invocation *invocation) {
  if (overload->parameter_count > MAX_PARAMETERS) return false;
  start(overload, invocation);
  for (int i = 0; i < overload->parameter_count; i++) {
    if (i < PyTuple_GET_SIZE(arguments)) {
      invocation->values[i] = PyTuple_GET_ITEM(arguments, i);
    } else if (keywords) {
      invocation->values[i] = PyDict_GetItem(keywords, overload->parameters[i].keyword);
    }
  }
  return fill_defaults(invocation);
}

int binder_place(const TapeCall *call, const Invocation *invocation, const TapeSize *size,
                 int *item) {
  int first = Py_IS_TYPE(call->callable, &PyMethodDescr_Type);
  bool is_gathered = invocation->gathered && size->position < call->positional_count;
  *item = is_gathered ? size->position - first : size->item;
  return is_gathered ? first : find_parameter(call, invocation->overload, size->position);
}

bool tape_binds_call(const TapeCall *call) {
  TapeCall bare = *call;
  bare.operand_count = 0;
  Invocation invocation;
  if (ambient_autocasts() || !binder_bind_call(&bare, &invocation)) return false;
  Py_XDECREF(invocation.gathered);
  return true;
}

bool tape_takes_number(const TapeCall *call, int position) {
  TapeCall bare = *call;
  bare.operand_count = 0;
  Invocation invocation;
  if (ambient_autocasts() || !binder_bind_call(&bare, &invocation)) return false;
  if (invocation.gathered) {
    Py_DECREF(invocation.gathered);
    return false;
  }
  const Overload *overload = invocation.overload;
  const char *parameter = overload->parameters[find_parameter(call, overload, position)].name;
  for (size_t i = 0; overload->is_aten && i < COUNT_OF(changing_numbers); i++) {
    if (is_listed(changing_numbers[i].operators, overload->base_name)) {
      return is_listed(changing_numbers[i].parameters, parameter);
    }
  }
  return false;
}
