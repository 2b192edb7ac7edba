#include "capture/model/symbolic/numbers.h"

#include <math.h>
#include <opcode.h>

#include "capture/model/pure.h"
#include "capture/model/symbolic/inputs.h"
#include "capture/model/symbolic/integers.h"
#include "capture/model/tensor.h"
#include "capture/torch/sizes/symbols.h"
#include "ir/element.h"

/* Python's ints do not wrap. Below this, a product fits an int64 and a float is exact. */
static const int64_t LARGEST_OPERAND = INT32_MAX;

/* ---- Nodes ---- */

static DType dtype_of_number(PyObject *number) {
  return PyBool_Check(number) ? DTYPE_BOOL : PyFloat_Check(number) ? DTYPE_FLOAT64 : DTYPE_INT64;
}

static ValueId add(Tape *tape, Op op, DType dtype, ValueId first, Argument second) {
  Argument arguments[] = {argument_value(first), second, argument_integer(1)};
  bool scales = op == OP_ATEN_ADD_TENSOR || op == OP_ATEN_SUB_TENSOR;
  int count = second.kind == ARGUMENT_NONE ? 1 : 2 + scales;
  return graph_add(tape->graph, op, arguments, count, (Type){.dtype = dtype});
}

static void require(Tape *tape, ValueId truth) {
  Argument argument = argument_value(truth);
  graph_add_node(tape->graph, OP_ATEN__ASSERT_ASYNC, NULL, &argument, 1, NULL, 0);
}

static void require_relation(Tape *tape, ValueId value, Op relation, Argument bound) {
  require(tape, add(tape, relation, DTYPE_BOOL, value, bound));
}

static ValueId add_scalar(Tape *tape, Argument number, DType dtype) {
  Argument arguments[] = {number,
                          {.kind = ARGUMENT_DTYPE, .dtype = dtype},
                          argument_none(),
                          argument_none(),
                          argument_none()};
  return graph_add(tape->graph, OP_ATEN_SCALAR_TENSOR, arguments, COUNT_OF(arguments),
                   (Type){.dtype = dtype});
}

static TapeId track(Machine *machine, ValueId value, DType dtype) {
  TapeId id =
      storage_add_root(machine->recorder->tape, &(Sighting){.geometry.dtype = dtype}, value);
  if (id == TAPE_NONE) recorder_abandon(machine);
  return id;
}

static Ref adopt(Machine *machine, ValueId value, DType dtype) {
  Ref ref = tensor_add_result(machine, track(machine, value, dtype));
  if (ref) fact_of(machine, ref)->flags |= FACT_NUMBER;
  return ref;
}

ValueId number_value(const Machine *machine, Slot number) {
  return tape_storage(machine->recorder->tape, fact_of(machine, number.ref)->tensor)->contents;
}

Ref number_read(Machine *machine, TapeId tensor, PyObject *number) {
  Tape *tape = machine->recorder->tape;
  DType stored = tape_tensor(tape, tensor)->geometry.dtype, dtype = dtype_of_number(number);
  bool is_plain = PyLong_Check(number) || PyFloat_Check(number);
  /* `int` raises on what is not finite. */
  if (!is_plain || (dtype_is_floating(stored) && dtype != DTYPE_FLOAT64) ||
      !inputs_run_natively(machine)) {
    return 0;
  }
  tape_set_source(tape, tensor_source(machine));
  ValueId value = storage_read_scalar(tape, tensor, dtype);
  return adopt(machine, value, dtype);
}

TapeId number_as_operand(Machine *machine, Slot number) {
  DType dtype = dtype_of_number(number.object);
  Argument value = argument_value(number_value(machine, number));
  Type type = {.dtype = dtype, .is_number = true};
  return track(machine, graph_add(machine->recorder->tape->graph, OP_ATEN_ALIAS, &value, 1, type),
               dtype);
}

Size number_as_size(Machine *machine, Slot number) {
  int64_t hint = PyLong_AsLongLong(number.object);
  ValueId value = number_value(machine, number);
  if (!symbolic_may_stage(machine->recorder->tape) || value_keeps_changing(machine) ||
      hint > LARGEST_OPERAND || hint < -LARGEST_OPERAND) {
    number_pin(machine, number);
  }
  Tape *tape = integer_tape(machine);
  return tape ? symbolic_define(tape, value, hint) : size_constant(hint);
}

void number_require(Machine *machine, Slot truth) {
  tape_set_source(machine->recorder->tape, tensor_source(machine));
  require(machine->recorder->tape, number_value(machine, truth));
}

void number_pin(Machine *machine, Slot number) {
  TapeId id = fact_of(machine, number.ref)->tensor;
  if (PyBool_Check(number.object) && tensor_guess(machine, id, number.object == Py_True)) {
    fact_of(machine, number.ref)->flags |= FACT_PINNED;
    return;
  }
  machine->last_read = number.object;
  recorder_stop(machine, STOP_QUIET, "a number that a tensor holds is needed");
}

/* ---- Arithmetic ---- */

static bool is_operand(PyObject *number) {
  if (PyFloat_CheckExact(number) || PyBool_Check(number)) return true;
  int overflow = 0;
  int64_t value = PyLong_CheckExact(number) ? PyLong_AsLongLongAndOverflow(number, &overflow) : 0;
  return PyLong_CheckExact(number) && !overflow && value <= LARGEST_OPERAND &&
         value >= -LARGEST_OPERAND;
}

static bool are_operands(const Machine *machine, Slot left, Slot right) {
  return (slot_is_from_data(machine, left) || slot_is_from_data(machine, right)) &&
         is_operand(left.object) && is_operand(right.object);
}

/* The number as a value of `dtype`. An int that varies is checked to be small if `is_bounded`. */
static ValueId as_value(Machine *machine, Slot number, DType dtype, bool is_bounded) {
  Tape *tape = machine->recorder->tape;
  DType own = dtype_of_number(number.object);
  Argument argument;
  guard_type(machine, number);
  if (slot_is_number(machine, number)) {
    argument = argument_value(number_value(machine, number));
  } else if (slot_is_from_data(machine, number)) {
    argument = argument_value(add_scalar(tape, argument_size(integer_size(machine, number)), own));
  } else if (value_is_variable(machine, number)) {
    TapeId id = tensor_put_on_tape(machine, number.ref, number.object);
    if (id == TAPE_NONE) return NO_VALUE;
    argument = argument_value(add_scalar(tape, argument_value(storage_read(tape, id)), own));
  } else {
    guard_value(machine, number);
    if (!machine->recording) return NO_VALUE;
    return add_scalar(tape,
                      own == DTYPE_FLOAT64 ? argument_float(PyFloat_AS_DOUBLE(number.object))
                                           : argument_integer(PyLong_AsLongLong(number.object)),
                      dtype);
  }
  if (own == DTYPE_INT64 && is_bounded) {
    require_relation(tape, argument.value, OP_ATEN_LE_SCALAR, argument_integer(LARGEST_OPERAND));
    require_relation(tape, argument.value, OP_ATEN_GE_SCALAR, argument_integer(-LARGEST_OPERAND));
  }
  return tape_convert_scalar(tape, argument.value, dtype);
}

/* Takes the real result. A divisor is not zero, and a power is a finite one of a positive base. */
static Slot compute(Machine *machine, Op op, const Slot pair[2], DType dtype, PyObject *result) {
  if (!result) {
    PyErr_Clear();
    return NO_SLOT;
  }
  Tape *tape = machine->recorder->tape;
  tape_set_source(tape, tensor_source(machine));
  bool is_bounded = dtype == DTYPE_FLOAT64 || !PyBool_Check(result);
  ValueId left = as_value(machine, pair[0], dtype, is_bounded);
  ValueId right = machine->recording ? as_value(machine, pair[1], dtype, is_bounded) : NO_VALUE;
  if (!machine->recording) return slot_constant(result);
  if (op == OP_ATEN_DIV_TENSOR && !slot_is_constant(machine, pair[1]))
    require_relation(tape, right, OP_ATEN_NE_SCALAR, argument_integer(0));
  ValueId value = add(tape, op, dtype_of_number(result), left, argument_value(right));
  if (op == OP_ATEN_POW_TENSOR_TENSOR) {
    require_relation(tape, left, OP_ATEN_GT_SCALAR, argument_integer(0));
    require_relation(tape, value, OP_ATEN_LT_SCALAR, argument_float(INFINITY));
  }
  return (Slot){result, adopt(machine, value, dtype_of_number(result))};
}

static PyObject *power(PyObject *base, PyObject *exponent) {
  PyObject *result = PyFloat_AsDouble(base) > 0 ? PyNumber_Power(base, exponent, Py_None) : NULL;
  if (result && !isfinite(PyFloat_AsDouble(result))) Py_CLEAR(result);
  return result;
}

enum { ON_BOOLS = 1, ON_INTS = 2, ON_FLOATS = 4, ON_ALL = 7 };

static const struct {
  binaryfunc apply;
  Op op;
  int domain;
} BINARIES[NB_INPLACE_ADD] = {
    [NB_ADD] = {PyNumber_Add, OP_ATEN_ADD_TENSOR, ON_ALL},
    [NB_SUBTRACT] = {PyNumber_Subtract, OP_ATEN_SUB_TENSOR, ON_ALL},
    [NB_MULTIPLY] = {PyNumber_Multiply, OP_ATEN_MUL_TENSOR, ON_ALL},
    [NB_TRUE_DIVIDE] = {PyNumber_TrueDivide, OP_ATEN_DIV_TENSOR, ON_ALL},
    [NB_FLOOR_DIVIDE] = {PyNumber_FloorDivide, OP_ATEN_FLOOR_DIVIDE, ON_INTS},
    [NB_REMAINDER] = {PyNumber_Remainder, OP_ATEN_REMAINDER_TENSOR, ON_INTS},
    [NB_POWER] = {power, OP_ATEN_POW_TENSOR_TENSOR, ON_FLOATS},
    [NB_AND] = {PyNumber_And, OP_ATEN_BITWISE_AND_TENSOR, ON_BOOLS | ON_INTS},
    [NB_OR] = {PyNumber_Or, OP_ATEN_BITWISE_OR_TENSOR, ON_BOOLS | ON_INTS},
    [NB_XOR] = {PyNumber_Xor, OP_ATEN_BITWISE_XOR_TENSOR, ON_BOOLS | ON_INTS},
};

static int domain_of(Slot left, Slot right) {
  if (PyFloat_Check(left.object) || PyFloat_Check(right.object)) return ON_FLOATS;
  return PyBool_Check(left.object) && PyBool_Check(right.object) ? ON_BOOLS : ON_INTS;
}

Slot number_binary(Machine *machine, int operation, Slot left, Slot right) {
  operation %= NB_INPLACE_ADD;
  if (!are_operands(machine, left, right) || !(BINARIES[operation].domain & domain_of(left, right)))
    return NO_SLOT;
  PyObject *result = BINARIES[operation].apply(left.object, right.object);
  return compute(machine, BINARIES[operation].op, (Slot[]){left, right},
                 result ? dtype_of_number(result) : DTYPE_BOOL, result);
}

Slot number_compare(Machine *machine, int comparison, Slot left, Slot right) {
  static const Op ops[] = {
      [Py_LT] = OP_ATEN_LT_TENSOR, [Py_LE] = OP_ATEN_LE_TENSOR, [Py_EQ] = OP_ATEN_EQ_TENSOR,
      [Py_NE] = OP_ATEN_NE_TENSOR, [Py_GT] = OP_ATEN_GT_TENSOR, [Py_GE] = OP_ATEN_GE_TENSOR};
  if (!are_operands(machine, left, right)) return NO_SLOT;
  return compute(machine, ops[comparison], (Slot[]){left, right},
                 domain_of(left, right) == ON_FLOATS ? DTYPE_FLOAT64 : DTYPE_INT64,
                 PyObject_RichCompare(left.object, right.object, comparison));
}

/* Only of two ints, since Python passes over a NaN or keeps it by its place. */
Slot number_extreme(Machine *machine, bool is_greatest, Slot left, Slot right) {
  if (!are_operands(machine, left, right) || !PyLong_CheckExact(left.object) ||
      !PyLong_CheckExact(right.object)) {
    return NO_SLOT;
  }
  bool takes_right =
      PyObject_RichCompareBool(right.object, left.object, is_greatest ? Py_GT : Py_LT);
  return compute(machine, is_greatest ? OP_ATEN_MAXIMUM : OP_ATEN_MINIMUM, (Slot[]){left, right},
                 DTYPE_INT64, Py_NewRef(takes_right ? right.object : left.object));
}

Slot number_as_float(Machine *machine, Slot number) {
  if (!are_operands(machine, number, number)) return NO_SLOT;
  ValueId value = as_value(machine, number, DTYPE_FLOAT64, true);
  PyObject *real = PyNumber_Float(number.object);
  return (Slot){real, real ? adopt(machine, value, DTYPE_FLOAT64) : 0};
}

static Slot model_square_root(Machine *machine, const Call *call) {
  Slot number = call->arguments[0];
  if (!are_operands(machine, number, number) || !(PyFloat_AsDouble(number.object) >= 0))
    return call_pure(machine, call);
  Tape *tape = machine->recorder->tape;
  ValueId value = as_value(machine, number, DTYPE_FLOAT64, true);
  require_relation(tape, value, OP_ATEN_GE_SCALAR, argument_integer(0));
  value = add(tape, OP_ATEN_SQRT, DTYPE_FLOAT64, value, argument_none());
  PyObject *root = call_natively(machine, call).object;
  return (Slot){root, root ? adopt(machine, value, DTYPE_FLOAT64) : 0};
}

const Model number_models[] = {
    {"math:sqrt", model_square_root, 1, 1},
    {0},
};
