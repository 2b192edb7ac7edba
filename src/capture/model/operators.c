#include "capture/model/operators.h"

#include <opcode.h>

#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/pure.h"
#include "capture/model/registry.h"
#include "capture/model/symbolic/integers.h"
#include "capture/model/symbolic/numbers.h"
#include "capture/model/tensor.h"

static PyObject *power(PyObject *base, PyObject *exponent) {
  return PyNumber_Power(base, exponent, Py_None);
}
static PyObject *power_in_place(PyObject *base, PyObject *exponent) {
  return PyNumber_InPlacePower(base, exponent, Py_None);
}

static struct {
  const char *stem, *symbol;
  binaryfunc plain, in_place;
  PyObject *name, *reflected_name, *in_place_name;
} binaries[NB_INPLACE_ADD] = {
    [NB_ADD] = {"add", "+", PyNumber_Add, PyNumber_InPlaceAdd},
    [NB_AND] = {"and", "&", PyNumber_And, PyNumber_InPlaceAnd},
    [NB_FLOOR_DIVIDE] = {"floordiv", "//", PyNumber_FloorDivide, PyNumber_InPlaceFloorDivide},
    [NB_LSHIFT] = {"lshift", "<<", PyNumber_Lshift, PyNumber_InPlaceLshift},
    [NB_MATRIX_MULTIPLY] = {"matmul", "@", PyNumber_MatrixMultiply, PyNumber_InPlaceMatrixMultiply},
    [NB_MULTIPLY] = {"mul", "*", PyNumber_Multiply, PyNumber_InPlaceMultiply},
    [NB_REMAINDER] = {"mod", "%", PyNumber_Remainder, PyNumber_InPlaceRemainder},
    [NB_OR] = {"or", "|", PyNumber_Or, PyNumber_InPlaceOr},
    [NB_POWER] = {"pow", "**", power, power_in_place},
    [NB_RSHIFT] = {"rshift", ">>", PyNumber_Rshift, PyNumber_InPlaceRshift},
    [NB_SUBTRACT] = {"sub", "-", PyNumber_Subtract, PyNumber_InPlaceSubtract},
    [NB_TRUE_DIVIDE] = {"truediv", "/", PyNumber_TrueDivide, PyNumber_InPlaceTrueDivide},
    [NB_XOR] = {"xor", "^", PyNumber_Xor, PyNumber_InPlaceXor},
};

int operators_initialize(void) {
  for (size_t i = 0; i < COUNT_OF(binaries); i++) {
    PyObject **names[] = {&binaries[i].name, &binaries[i].reflected_name,
                          &binaries[i].in_place_name};
    const char *const prefixes[] = {"", "r", "i"};
    for (size_t j = 0; j < COUNT_OF(names); j++) {
      *names[j] = PyUnicode_FromFormat("__%s%s__", prefixes[j], binaries[i].stem);
      if (!*names[j]) return -1;
      PyUnicode_InternInPlace(names[j]);
    }
  }
  return 0;
}

static PyObject *native_unary(PyObject *const *operands, Py_ssize_t count, intptr_t operation) {
  (void)count;
  static const unaryfunc functions[] = {PyNumber_Negative, PyNumber_Positive, PyNumber_Invert};
  return functions[operation](operands[0]);
}

static PyObject *native_binary(PyObject *const *operands, Py_ssize_t count, intptr_t operation) {
  (void)count;
  int plain = (int)operation % NB_INPLACE_ADD;
  binaryfunc apply = operation == plain ? binaries[plain].plain : binaries[plain].in_place;
  return apply(operands[0], operands[1]);
}

static PyObject *native_compare(PyObject *const *operands, Py_ssize_t count, intptr_t operation) {
  (void)count;
  return PyObject_RichCompare(operands[0], operands[1], (int)operation);
}

static PyObject *native_truth(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return slot_boolean(PyObject_IsTrue(operands[0])).object;
}

static bool is_scalar(Slot value) { return is_scalar_type(Py_TYPE(value.object)); }

/* Whether CPython can be left to apply an operator, as no method of the program's is involved. */
static bool is_native_pair(const Machine *machine, Slot left, Slot right) {
  return !machine->recording || (is_scalar(left) && is_scalar(right));
}

Slot operator_unary(Machine *machine, UnaryOperator operation, Slot value) {
  if (operation == UNARY_MINUS && slot_has_fact(machine, value, FACT_SIZE | FACT_NUMBER)) {
    Slot factor = slot_constant(PyLong_FromLong(-1));
    Slot negated = operator_binary(machine, NB_MULTIPLY, value, factor);
    slot_drop(factor);
    return negated;
  }
  if (is_native_pair(machine, value, value))
    return value_apply(machine, native_unary, &value, 1, operation);
  PyObject *const names[] = {NAME(__neg__), NAME(__pos__), NAME(__invert__)};
  Slot method = type_lookup(machine, guard_type(machine, value), names[operation]);
  return method.object ? call_special(machine, method, &value, 1)
                       : slot_constant(native_unary(&value.object, 1, operation));
}

static bool is_builtin_number(PyObject *object) {
  return PyLong_Check(object) || PyFloat_Check(object) || PyComplex_Check(object);
}

/* Whether this is a method of a builtin value that is known to decline the other operand. */
static bool declines(Machine *machine, Slot method, Slot other) {
  if (guard_type(machine, method) != &PyWrapperDescr_Type) return false;
  guard_value(machine, method);
  PyTypeObject *owner = PyDescr_TYPE(method.object);
  if (owner == &PyLong_Type || owner == &PyBool_Type || owner == &PyFloat_Type ||
      owner == &PyComplex_Type)
    return !is_builtin_number(other.object);
  /* NumPy makes an array of anything else. */
  if (is_numpy_number(owner) && !bridge_is_tensor(other.object)) return false;
  bool is_comparison =
      ((PyWrapperDescrObject *)method.object)->d_wrapped == (void *)owner->tp_richcompare;
  return is_comparison && is_scalar_type(owner) && !PyObject_TypeCheck(other.object, owner) &&
         !is_scalar(other);
}

/* Returns whether the method settled the operation, with a result or an exception. */
static bool try_method(Machine *machine, Slot method, Slot self, Slot other, Slot *result) {
  if (!method.object || declines(machine, method, other)) return false;
  *result = call_special(machine, method, (Slot[]){self, other}, 2);
  if (!result->object || guard_type(machine, *result) != Py_TYPE(Py_NotImplemented)) return true;
  Py_CLEAR(result->object);
  return false;
}

/* Concatenation and repetition come after all arithmetic. */
static bool is_sequence_method(Slot method) {
  if (!method.object || !Py_IS_TYPE(method.object, &PyWrapperDescr_Type)) return false;
  const PySequenceMethods *methods = PyDescr_TYPE(method.object)->tp_as_sequence;
  const void *slot = ((PyWrapperDescrObject *)method.object)->d_wrapped;
  return methods &&
         (slot == (void *)methods->sq_concat || slot == (void *)methods->sq_repeat ||
          slot == (void *)methods->sq_inplace_concat || slot == (void *)methods->sq_inplace_repeat);
}

static bool overrides(Machine *machine, PyTypeObject *type, PyTypeObject *base, PyObject *name) {
  if (!guard_subtype(machine, type, base)) return false;
  Slot inherited = type_lookup(machine, base, name);
  return !inherited.object || !guard_same(machine, type_lookup(machine, type, name), inherited);
}

/* NumPy leaves arithmetic to a tensor on its right. Asking it would pin a rate that changes. */
static bool defers_to_tensor(PyTypeObject *left, int operation, Slot right) {
  return is_numpy_number(left) && bridge_is_plain_type(Py_TYPE(right.object)) &&
         (operation == NB_ADD || operation == NB_SUBTRACT || operation == NB_MULTIPLY ||
          operation == NB_TRUE_DIVIDE);
}

Slot operator_binary(Machine *machine, int operation, Slot left, Slot right) {
  Slot size = integer_binary(machine, operation, left, right);
  if (!size.object && !PyErr_Occurred()) size = number_binary(machine, operation, left, right);
  if (size.object || PyErr_Occurred()) return size;
  if (is_native_pair(machine, left, right))
    return value_apply(machine, native_binary, (Slot[]){left, right}, 2, operation);
  bool is_in_place = operation >= NB_INPLACE_ADD;
  int plain = operation % NB_INPLACE_ADD;
  PyTypeObject *left_type = guard_type(machine, left), *right_type = guard_type(machine, right);
  Slot result = NO_SLOT;
  Slot own = is_in_place ? type_lookup(machine, left_type, binaries[plain].in_place_name) : NO_SLOT;
  if (!is_sequence_method(own) && try_method(machine, own, left, right, &result)) return result;
  if (!is_sequence_method(own)) own = type_lookup(machine, left_type, binaries[plain].name);
  if (defers_to_tensor(left_type, plain, right)) own = NO_SLOT;
  PyObject *reflected_name = binaries[plain].reflected_name;
  Slot reflected =
      left_type == right_type ? NO_SLOT : type_lookup(machine, right_type, reflected_name);
  bool is_reflected_first =
      reflected.object && !is_sequence_method(reflected) &&
      (is_sequence_method(own) || overrides(machine, right_type, left_type, reflected_name));
  if (is_reflected_first && try_method(machine, reflected, right, left, &result)) return result;
  if (try_method(machine, own, left, right, &result)) return result;
  if (!is_reflected_first && try_method(machine, reflected, right, left, &result)) return result;
  PyErr_Format(PyExc_TypeError, "unsupported operand type(s) for %s%s: '%.100s' and '%.100s'",
               binaries[plain].symbol,
               is_in_place         ? "="
               : plain == NB_POWER ? " or pow()"
                                   : "",
               left_type->tp_name, right_type->tp_name);
  return NO_SLOT;
}

Slot operator_compare(Machine *machine, int operation, Slot left, Slot right) {
  static const int mirrored[] = {Py_GT, Py_GE, Py_EQ, Py_NE, Py_LT, Py_LE};
  static const char *const symbols[] = {"<", "<=", "==", "!=", ">", ">="};
  Slot answer = integer_compare(machine, operation, left, right);
  if (!answer.object) answer = number_compare(machine, operation, left, right);
  if (answer.object) return answer;
  if (is_native_pair(machine, left, right))
    return value_apply(machine, native_compare, (Slot[]){left, right}, 2, operation);
  PyObject *const names[] = {NAME(__lt__), NAME(__le__), NAME(__eq__),
                             NAME(__ne__), NAME(__gt__), NAME(__ge__)};
  PyTypeObject *left_type = guard_type(machine, left), *right_type = guard_type(machine, right);
  bool is_reflected_first =
      left_type != right_type && guard_subtype(machine, right_type, left_type);
  Slot result = NO_SLOT;
  for (int turn = 0; turn < 2; turn++) {
    bool is_settled =
        turn == is_reflected_first
            ? try_method(machine, type_lookup(machine, left_type, names[operation]), left, right,
                         &result)
            : try_method(machine, type_lookup(machine, right_type, names[mirrored[operation]]),
                         right, left, &result);
    if (is_settled) return result;
  }
  if (operation == Py_EQ || operation == Py_NE)
    return slot_boolean(guard_same(machine, left, right) == (operation == Py_EQ));
  PyErr_Format(PyExc_TypeError, "'%s' not supported between instances of '%.100s' and '%.100s'",
               symbols[operation], left_type->tp_name, right_type->tp_name);
  return NO_SLOT;
}

int operator_holds(Machine *machine, int operation, Slot left, Slot right) {
  return truth_of_result(machine, operator_compare(machine, operation, left, right));
}

static bool may_be_nan(const Machine *machine, Slot value) {
  return PyFloat_Check(value.object) &&
         (isnan(PyFloat_AS_DOUBLE(value.object)) || value_is_variable(machine, value));
}

int items_equal(Machine *machine, Slot left, Slot right) {
  /* Among scalars only a NaN differs from itself. */
  bool may_skip = is_scalar(left) && is_scalar(right) &&
                  !(may_be_nan(machine, left) && may_be_nan(machine, right));
  if (!may_skip && guard_same(machine, left, right)) return 1;
  return operator_holds(machine, Py_EQ, left, right);
}

static int compare_with_number(Machine *machine, int operation, Slot value, Py_ssize_t number) {
  Slot bound = slot_constant(PyLong_FromSsize_t(number));
  int holds = bound.object ? operator_holds(machine, operation, value, bound) : -1;
  slot_drop(bound);
  return holds;
}

Slot checked_length(Machine *machine, Slot length) {
  if (!length.object) return length;
  if (guard_type(machine, length) != &PyLong_Type) {
    Slot integer = value_integer(machine, length);
    slot_drop(length);
    length = integer;
    if (!length.object) return length;
  }
  /* Both bounds are guarded, since the number may vary. A symbolic size always fits. */
  int is_valid = compare_with_number(machine, Py_GE, length, 0);
  if (is_valid > 0 && !slot_has_fact(machine, length, FACT_SIZE))
    is_valid = compare_with_number(machine, Py_LE, length, PY_SSIZE_T_MAX);
  if (is_valid > 0) return length;
  if (is_valid == 0 && PyNumber_AsSsize_t(length.object, NULL) < 0) {
    PyErr_SetString(PyExc_ValueError, "__len__() should return >= 0");
  } else if (is_valid == 0) {
    PyErr_SetString(PyExc_OverflowError, "cannot fit 'int' into an index-sized integer");
  }
  slot_drop(length);
  return NO_SLOT;
}

static int truth_by_length(Machine *machine, Slot method, Slot value) {
  if (guard_type(machine, method) == &PyWrapperDescr_Type) {
    guard_value(machine, method);
    PyTypeObject *owner = PyDescr_TYPE(method.object);
    if (owner == &PyList_Type || owner == &PyTuple_Type) return sequence_truth(machine, value);
    if (owner == &PyDict_Type || owner == &PySet_Type || owner == &PyFrozenSet_Type)
      return table_truth(machine, value);
  }
  return truth_of_result(machine,
                         checked_length(machine, call_special(machine, method, &value, 1)));
}

int operator_truth(Machine *machine, Slot value) {
  PyTypeObject *type = guard_type(machine, value);
  if (type == &PyBool_Type) guard_value(machine, value);
  if (type == &PyBool_Type || value.object == Py_None) return value.object == Py_True;
  if (!machine->recording) return tensor_truth_directly(machine, value);
  if (slot_has_fact(machine, value, FACT_SIZE | FACT_NUMBER)) {
    Slot zero = slot_constant(PyLong_FromLong(0));
    int truth = operator_holds(machine, Py_NE, value, zero);
    slot_drop(zero);
    return truth;
  }
  if (is_scalar_type(type))
    return truth_of_result(machine, value_apply(machine, native_truth, &value, 1, 0));
  Slot method = type_lookup(machine, type, NAME(__bool__));
  if (!method.object) {
    method = type_lookup(machine, type, NAME(__len__));
    return method.object ? truth_by_length(machine, method, value) : 1;
  }
  Slot answer = call_special(machine, method, &value, 1);
  if (answer.object && guard_type(machine, answer) != &PyBool_Type) {
    PyErr_Format(PyExc_TypeError, "__bool__ should return bool, returned %s",
                 Py_TYPE(answer.object)->tp_name);
    Py_CLEAR(answer.object);
  }
  return truth_of_result(machine, answer);
}

int operator_contains(Machine *machine, Slot container, Slot item) {
  PyTypeObject *type = guard_type(machine, container);
  Slot method = machine->recording ? type_lookup(machine, type, NAME(__contains__)) : NO_SLOT;
  if (method.object)
    return truth_of_result(machine, call_special(machine, method, (Slot[]){container, item}, 2));
  if (!machine->recording || !is_iterable(machine, container))
    return PySequence_Contains(container.object, item.object);
  Slot iterator = iterator_create(machine, container);
  int found = 0;
  while (iterator.object && found == 0) {
    Slot candidate = iterator_next(machine, iterator);
    if (!candidate.object) break;
    found = items_equal(machine, candidate, item);
    slot_drop(candidate);
  }
  slot_drop(iterator);
  return PyErr_Occurred() ? -1 : found;
}

static PyObject *native_item(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  (void)count, (void)number;
  return PyObject_GetItem(operands[0], operands[1]);
}

/* Of an index beyond a machine word, a subscript complains with another class than the method of a
 * sequence that is no mapping does. */
static Slot call_subscript(Machine *machine, Slot method, const Slot *operands, Py_ssize_t count) {
  const PyMappingMethods *mapping = Py_TYPE(operands[0].object)->tp_as_mapping;
  PyObject *key = operands[1].object;
  int is_huge = 0;
  if (PyLong_Check(key) && !(mapping && mapping->mp_subscript))
    (void)PyLong_AsLongAndOverflow(key, &is_huge);
  Slot result = call_special(machine, method, operands, count);
  if (is_huge && !result.object && PyErr_ExceptionMatches(PyExc_OverflowError)) {
    PyErr_Clear();
    (void)PyNumber_AsSsize_t(key, PyExc_IndexError);
  }
  return result;
}

Slot item_load(Machine *machine, Slot container, Slot key) {
  Slot operands[] = {container, key};
  PyTypeObject *type = guard_type(machine, container);
  Slot method = machine->recording ? type_lookup(machine, type, NAME(__getitem__)) : NO_SLOT;
  if (method.object) return call_subscript(machine, method, operands, 2);
  if (!PyType_Check(container.object) || !machine->recording)
    return slot_constant(native_run(native_item, operands, 2, 0));
  if (!(((PyTypeObject *)container.object)->tp_flags & Py_TPFLAGS_HEAPTYPE))
    return value_apply(machine, native_item, operands, 2, 0);
  Slot hook;
  int found = attribute_find(machine, container, NAME(__class_getitem__), &hook);
  Slot result = found > 0    ? call_slots(machine, hook, &key, 1)
                : found == 0 ? slot_constant(native_run(native_item, operands, 2, 0))
                             : NO_SLOT;
  slot_drop(hook);
  return result;
}

int item_store(Machine *machine, Slot container, Slot key, Slot value) {
  PyTypeObject *type = guard_type(machine, container);
  Slot method =
      machine->recording
          ? type_lookup(machine, type, value.object ? NAME(__setitem__) : NAME(__delitem__))
          : NO_SLOT;
  if (method.object)
    return slot_status(
        call_subscript(machine, method, (Slot[]){container, key, value}, value.object ? 3 : 2));
  return value.object ? PyObject_SetItem(container.object, key.object, value.object)
                      : PyObject_DelItem(container.object, key.object);
}

static Slot model_unary(Machine *machine, const Call *call) {
  return operator_unary(machine, (UnaryOperator)call->detail, call->arguments[0]);
}

static Slot model_binary(Machine *machine, const Call *call) {
  if (call->count > 2) return call_pure(machine, call);
  return operator_binary(machine, call->detail, call->arguments[0], call->arguments[1]);
}

static Slot model_compare(Machine *machine, const Call *call) {
  return operator_compare(machine, call->detail, call->arguments[0], call->arguments[1]);
}

/* The detail inverts, as in the next. */
static Slot model_truth(Machine *machine, const Call *call) {
  int truth = call->count ? operator_truth(machine, call->arguments[0]) : 0;
  return slot_boolean(truth < 0 ? truth : truth != call->detail);
}

static Slot model_is(Machine *machine, const Call *call) {
  return slot_boolean(guard_same(machine, call->arguments[0], call->arguments[1]) != call->detail);
}

static Slot model_contains(Machine *machine, const Call *call) {
  return slot_boolean(operator_contains(machine, call->arguments[0], call->arguments[1]));
}

static Slot model_item_load(Machine *machine, const Call *call) {
  return item_load(machine, call->arguments[0], call->arguments[1]);
}

static Slot model_item_store(Machine *machine, const Call *call) {
  return slot_none_unless(item_store(machine, call->arguments[0], call->arguments[1],
                                     call->count > 2 ? call->arguments[2] : NO_SLOT));
}

/* The comparisons that every object inherits. */
static Slot model_object_compare(Machine *machine, const Call *call) {
  Slot declined = slot_constant(Py_NotImplemented);
  if (call->detail == Py_EQ && guard_same(machine, call->arguments[0], call->arguments[1]))
    return slot_boolean(true);
  if (call->detail != Py_NE) return slot_copy(declined);
  Slot equal = type_lookup(machine, Py_TYPE(call->arguments[0].object), NAME(__eq__)), result;
  if (!try_method(machine, equal, call->arguments[0], call->arguments[1], &result))
    return slot_copy(declined);
  int truth = truth_of_result(machine, result);
  return slot_boolean(truth < 0 ? truth : !truth);
}

// clang-format off
const Model operator_models[] = {
#define BINARY(stem, number) \
  {"operator:__" stem "__", model_binary, 2, 2, NULL, NB_##number}, \
  {"operator:i" stem, model_binary, 2, 2, NULL, NB_INPLACE_##number},
  BINARY("add", ADD) BINARY("and", AND) BINARY("floordiv", FLOOR_DIVIDE) BINARY("lshift", LSHIFT)
  BINARY("matmul", MATRIX_MULTIPLY) BINARY("mul", MULTIPLY) BINARY("mod", REMAINDER) BINARY("or", OR)
  BINARY("pow", POWER) BINARY("rshift", RSHIFT) BINARY("sub", SUBTRACT) BINARY("truediv", TRUE_DIVIDE)
  BINARY("xor", XOR)
#undef BINARY
  {"pow", model_binary, 2, 3, NULL, NB_POWER},
  {"operator:neg", model_unary, 1, 1, NULL, UNARY_MINUS},
  {"operator:pos", model_unary, 1, 1, NULL, UNARY_PLUS},
  {"operator:invert operator:inv", model_unary, 1, 1, NULL, UNARY_TILDE},
  {"operator:lt", model_compare, 2, 2, NULL, Py_LT},
  {"operator:le", model_compare, 2, 2, NULL, Py_LE},
  {"operator:eq", model_compare, 2, 2, NULL, Py_EQ},
  {"operator:ne", model_compare, 2, 2, NULL, Py_NE},
  {"operator:gt", model_compare, 2, 2, NULL, Py_GT},
  {"operator:ge", model_compare, 2, 2, NULL, Py_GE},
  {"bool", model_truth, 0, 1},
  {"operator:truth", model_truth, 1, 1},
  {"operator:not_", model_truth, 1, 1, NULL, true},
  {"operator:is_", model_is, 2, 2},
  {"operator:is_not", model_is, 2, 2, NULL, true},
  {"operator:contains", model_contains, 2, 2},
  {"operator:getitem", model_item_load, 2, 2},
  {"operator:setitem", model_item_store, 3, 3},
  {"operator:delitem", model_item_store, 2, 2},
  {"object.__eq__", model_object_compare, 2, 2, NULL, Py_EQ},
  {"object.__ne__", model_object_compare, 2, 2, NULL, Py_NE},
  {"object.__lt__ object.__le__ object.__gt__ object.__ge__", model_object_compare, 2, 2, NULL, Py_LT},
  {0},
};
// clang-format on
