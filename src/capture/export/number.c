/* The node that PyTorch expects inside a SymInt, SymBool or SymFloat, with the methods that its
 * Python and C++ call by name. Integers and truths are sizes and conditions. A real is a float64 in
 * the graph, and what is made of it is a symbol which that defines. */
#include "capture/export/tracer.h"

#include <math.h>
#include <string.h>

#include "capture/torch/library.h"
#include "shape/spell.h"

static PyTypeObject number_type;
static PyObject *wrappers[NUMBER_REAL + 1], *node_name;

static const Bounds ANY_INTEGER = {INT64_MIN, INT64_MAX}, ZERO_OR_ONE = {0, 1};
static const Size ZERO = {0, 0}, ONE = {1, 0};

/* ---- Making numbers ---- */

static PyObject *create(Tracer *tracer, Number fields) {
  Number *number = tracer_is_sound(tracer) ? PyObject_New(Number, &number_type) : NULL;
  if (!number) return NULL;
  fields.ob_base = number->ob_base;
  fields.tracer = (Tracer *)Py_NewRef(tracer);
  *number = fields;
  return (PyObject *)number;
}

static PyObject *make_integer(Tracer *tracer, Size size) {
  return create(tracer, (Number){.kind = NUMBER_INTEGER, .size = size});
}

static PyObject *make_truth(Tracer *tracer, SizeAssumption condition) {
  return create(tracer, (Number){.kind = NUMBER_TRUTH, .condition = condition});
}

static PyObject *make_nonzero(Tracer *tracer, Size size) {
  return make_truth(tracer, (SizeAssumption){RELATION_NOT_EQUAL, size, ZERO});
}

static PyObject *make_real(Tracer *tracer, ValueId value, double hint, Size basis) {
  return create(tracer, (Number){.kind = NUMBER_REAL, .size = basis, .hint = hint, .value = value});
}

/* Consumes the node. */
static PyObject *wrap(PyObject *node) {
  PyObject *wrapper = node ? PyObject_CallOneArg(wrappers[((Number *)node)->kind], node) : NULL;
  Py_XDECREF(node);
  return wrapper;
}

PyObject *number_wrap_size(Tracer *tracer, Size size) {
  size = facts_normalize(&tracer->facts, size);
  return size_is_constant(size) ? PyLong_FromLongLong(size.hint) : wrap(make_integer(tracer, size));
}

static ValueId convert(Tracer *tracer, ValueId value, DType dtype) {
  if (value == NO_VALUE || graph_type(tracer->graph, value)->dtype == dtype) return value;
  return TRACER_ADD(tracer, OP_ATEN__TO_COPY, scalar_type(dtype), argument_value(value),
                    argument_dtype(dtype), argument_none(), argument_none(), argument_none(),
                    argument_boolean(false), argument_none());
}

/* A real that was read from data has a symbol for its basis, which nothing else mentions. */
PyObject *number_from_element(Tracer *tracer, ValueId element, PyObject *hint) {
  DType dtype = graph_type(tracer->graph, element)->dtype;
  if (graph_type(tracer->graph, element)->rank > 0)
    element = TRACER_ADD(tracer, OP_ATEN_VIEW, scalar_type(dtype), argument_value(element),
                         argument_list(NULL, 0));
  if (PyFloat_Check(hint)) {
    Size basis = symbols_add(tracer, (SymbolRecord){ORIGIN_DATA, NO_VALUE}, NULL, 0, ANY_INTEGER);
    return wrap(
        make_real(tracer, convert(tracer, element, DTYPE_FLOAT64), PyFloat_AS_DOUBLE(hint), basis));
  }
  if (!PyLong_Check(hint)) return tracer_refuse(tracer, "operator", "It reads a complex number.");
  bool is_truth = PyBool_Check(hint);
  SymbolRecord record = {is_truth ? ORIGIN_TRUTH : ORIGIN_DATA,
                         convert(tracer, element, DTYPE_INT64)};
  Size symbol =
      symbols_define(tracer, record, PyLong_AsLongLong(hint), is_truth ? ZERO_OR_ONE : ANY_INTEGER);
  return wrap(is_truth ? make_nonzero(tracer, symbol) : make_integer(tracer, symbol));
}

/* ---- Reading numbers ---- */

Number *number_find(PyObject *object) {
  for (size_t kind = 0; kind < COUNT_OF(wrappers); kind++) {
    if (!PyObject_TypeCheck(object, (PyTypeObject *)wrappers[kind])) continue;
    PyObject *node = PyObject_GetAttr(object, node_name);
    if (!node) PyErr_Clear();
    Number *number = node && Py_IS_TYPE(node, &number_type) ? (Number *)node : NULL;
    Py_XDECREF(node);
    return number;
  }
  return NULL;
}

PyObject *number_hint(const Number *number) {
  if (number->kind == NUMBER_REAL) return PyFloat_FromDouble(number->hint);
  if (number->kind == NUMBER_INTEGER) return PyLong_FromLongLong(number->size.hint);
  return PyBool_FromLong(condition_holds_at_hints(number->condition));
}

bool number_read_size(PyObject *object, Size *size) {
  const Number *number = number_find(object);
  if (number && number->kind == NUMBER_INTEGER) {
    *size = number->size;
    return tracer_is_sound(number->tracer);
  }
  *size = size_constant(PyLong_AsLongLong(object));
  return !PyErr_Occurred();
}

bool number_read_sizes(PyObject *sequence, Dimensions *sizes) {
  PyObject *items = PySequence_Fast(sequence, "expected a list of sizes");
  bool is_read = items && PySequence_Fast_GET_SIZE(items) <= MAX_RANK;
  if (items && !is_read) PyErr_Format(PyExc_ValueError, "a tensor has at most %d sizes", MAX_RANK);
  for (sizes->rank = 0; is_read && sizes->rank < PySequence_Fast_GET_SIZE(items); sizes->rank++) {
    is_read =
        number_read_size(PySequence_Fast_GET_ITEM(items, sizes->rank), &sizes->sizes[sizes->rank]);
  }
  Py_XDECREF(items);
  return is_read;
}

ValueId number_compute(const Number *number) {
  Tracer *tracer = number->tracer;
  if (number->kind == NUMBER_INTEGER) return symbols_compute(tracer, number->size);
  if (number->kind == NUMBER_TRUTH) return symbols_compute_truth(tracer, number->condition);
  if (number->value != NO_VALUE) return number->value;
  return TRACER_ADD(tracer, OP_ATEN_SCALAR_TENSOR, scalar_type(DTYPE_FLOAT64),
                    argument_float(number->hint), argument_dtype(DTYPE_FLOAT64), argument_none(),
                    argument_none(), argument_none());
}

/* A truth is 0 or 1, and a real its basis. */
static Size size_of(const Number *number) {
  SizeFacts *facts = &number->tracer->facts;
  return number->kind == NUMBER_TRUTH ? facts_indicate(facts, number->condition)
                                      : facts_normalize(facts, number->size);
}

static double hint_of(const Number *number) {
  return number->kind == NUMBER_REAL ? number->hint : (double)size_of(number).hint;
}

static Argument as_real(const Number *number) {
  return argument_value(convert(number->tracer, number_compute(number), DTYPE_FLOAT64));
}

static Number *operand_of(const Number *self, PyObject *other) {
  if (!tracer_is_sound(self->tracer)) return NULL;
  if (Py_IS_TYPE(other, &number_type) && ((Number *)other)->tracer == self->tracer) {
    return (Number *)other;
  }
  return (Number *)PyErr_Format(PyExc_TypeError, "these two numbers are not of one export");
}

/* ---- Reals ---- */

static Size join_bases(const Number *a, const Number *b) {
  Size x = size_of(a), y = size_of(b);
  return size_is_constant(x)   ? y
         : size_is_constant(y) ? x
                               : size_maximum(a->tracer->facts.pool, x, y);
}

static Size define_from_real(Tracer *tracer, ValueId value, int64_t hint, Size basis,
                             bool is_truth) {
  SymbolOrigin origin = symbols_origin(tracer, basis) < ORIGIN_DATA ? ORIGIN_COMPUTED
                        : is_truth                                  ? ORIGIN_TRUTH
                                                                    : ORIGIN_DATA;
  SymbolRecord record = {origin, convert(tracer, value, DTYPE_INT64), basis};
  return symbols_define(tracer, record, hint, is_truth ? ZERO_OR_ONE : ANY_INTEGER);
}

static double apply_to_hints(Op op, double a, double b) {
  switch (op) {
  case OP_ATEN_ADD_TENSOR: return a + b;
  case OP_ATEN_SUB_TENSOR: return a - b;
  case OP_ATEN_MUL_TENSOR: return a * b;
  case OP_ATEN_DIV_TENSOR: return a / b;
  case OP_ATEN_MINIMUM: return fmin(a, b);
  case OP_ATEN_MAXIMUM: return fmax(a, b);
  case OP_ATEN_REMAINDER_TENSOR: return a - b * floor(a / b);
  default: return pow(a, b);
  }
}

static PyObject *combine_reals(Number *a, Number *b, Op op) {
  Tracer *tracer = a->tracer;
  if (!tracer_locate(tracer)) return NULL;
  Argument arguments[] = {as_real(a), argument_none(), argument_integer(1)};
  arguments[1] = as_real(b);
  bool has_alpha = op == OP_ATEN_ADD_TENSOR || op == OP_ATEN_SUB_TENSOR;
  ValueId value =
      graph_add(tracer->graph, op, arguments, 2 + has_alpha, scalar_type(DTYPE_FLOAT64));
  Number *real = (Number *)make_real(tracer, value, apply_to_hints(op, hint_of(a), hint_of(b)),
                                     join_bases(a, b));
  if (real && op == OP_ATEN_DIV_TENSOR && a->kind != NUMBER_REAL && b->kind != NUMBER_REAL) {
    real->numerator = size_of(a);
    real->denominator = size_of(b);
  }
  return (PyObject *)real;
}

static PyObject *compare_reals(Number *a, Number *b, SizeRelation relation) {
  static const Op OPERATORS[] = {OP_ATEN_EQ_TENSOR, OP_ATEN_NE_TENSOR, OP_ATEN_LE_TENSOR,
                                 OP_ATEN_LT_TENSOR};
  Tracer *tracer = a->tracer;
  if (!tracer_locate(tracer)) return NULL;
  double x = hint_of(a), y = hint_of(b);
  bool outcomes[] = {x == y, x != y, x <= y, x < y};
  Argument left = as_real(a), right = as_real(b);
  ValueId truth = TRACER_ADD(tracer, OPERATORS[relation], scalar_type(DTYPE_BOOL), left, right);
  return make_nonzero(tracer,
                      define_from_real(tracer, truth, outcomes[relation], join_bases(a, b), true));
}

static PyObject *map_real(Number *self, Op op, double (*apply)(double)) {
  Tracer *tracer = self->tracer;
  if (!tracer_locate(tracer)) return NULL;
  Argument operand = as_real(self);
  ValueId value = graph_add(tracer->graph, op, &operand, 1, scalar_type(DTYPE_FLOAT64));
  return make_real(tracer, value, apply(hint_of(self)), size_of(self));
}

static PyObject *round_real(Number *self, Op op, double (*apply)(double)) {
  Tracer *tracer = self->tracer;
  SizeFacts *facts = &tracer->facts;
  if (!tracer_is_sound(tracer)) return NULL;
  if (self->kind != NUMBER_REAL) return make_integer(tracer, size_of(self));
  Size top = self->numerator, bottom = self->denominator;
  if (bottom.hint > 0 && op != OP_ATEN_ROUND && facts_bounds(facts, top).least >= 0 &&
      facts_bounds(facts, bottom).least >= 0) {
    if (op == OP_ATEN_CEIL) {
      top = facts_apply(facts, SIZE_SUBTRACT, facts_apply(facts, SIZE_ADD, top, bottom), ONE);
    }
    return make_integer(tracer, facts_apply(facts, SIZE_FLOOR_DIVIDE, top, bottom));
  }
  Number *whole = (Number *)map_real(self, op, apply);
  PyObject *hint = whole ? PyLong_FromDouble(whole->hint) : NULL;
  int64_t integer = hint ? PyLong_AsLongLong(hint) : 0;
  PyObject *result = !whole || PyErr_Occurred()
                         ? NULL
                         : make_integer(tracer, define_from_real(tracer, whole->value, integer,
                                                                 whole->size, false));
  Py_XDECREF(whole);
  Py_XDECREF(hint);
  return result;
}

/* ---- Arithmetic ---- */

/* `operation` is for integers, or SIZE_SYMBOL if the result is always a real. */
static PyObject *combine(Number *a, PyObject *other, SizeOperation operation, Op op) {
  Number *b = operand_of(a, other);
  if (!b) return NULL;
  bool divides =
      operation == SIZE_FLOOR_DIVIDE || operation == SIZE_MODULO || op == OP_ATEN_DIV_TENSOR;
  if (divides && hint_of(b) == 0) return PyErr_Format(PyExc_ZeroDivisionError, "division by zero");
  if (operation == SIZE_SYMBOL || a->kind == NUMBER_REAL || b->kind == NUMBER_REAL) {
    return combine_reals(a, b, op);
  }
  Size left = size_of(a);
  return make_integer(a->tracer, facts_apply(&a->tracer->facts, operation, left, size_of(b)));
}

static PyObject *compare(Number *self, PyObject *other, SizeRelation relation, bool is_mirrored) {
  if (!operand_of(self, other)) return NULL;
  Number *a = is_mirrored ? (Number *)other : self, *b = is_mirrored ? self : (Number *)other;
  if (a->kind == NUMBER_REAL || b->kind == NUMBER_REAL) return compare_reals(a, b, relation);
  Size left = size_of(a);
  return make_truth(a->tracer, (SizeAssumption){relation, left, size_of(b)});
}

/* `and` is the minimum of two truths, and `or` their maximum. */
static PyObject *connect(Number *a, PyObject *other, SizeOperation operation) {
  Number *b = operand_of(a, other);
  if (!b) return NULL;
  Size x = size_of(a), y = size_of(b), neutral = size_constant(operation == SIZE_MINIMUM);
  if (size_identical(x, neutral) || size_identical(y, neutral)) {
    return Py_NewRef(size_identical(x, neutral) ? b : a);
  }
  return make_nonzero(a->tracer, facts_apply(&a->tracer->facts, operation, x, y));
}

static PyObject *choose_real(Number *self, Number *yes, Number *no) {
  Tracer *tracer = self->tracer;
  if (!tracer_locate(tracer)) return NULL;
  Argument truth = argument_value(number_compute(self)), first = as_real(yes), second = as_real(no);
  ValueId value =
      TRACER_ADD(tracer, OP_ATEN_WHERE_SELF, scalar_type(DTYPE_FLOAT64), truth, first, second);
  Size basis = join_bases(
      self, &(Number){.tracer = tracer, .kind = NUMBER_REAL, .size = join_bases(yes, no)});
  return make_real(tracer, value, hint_of(hint_of(self) != 0 ? yes : no), basis);
}

/* `yes if self else no`, which for integers and truths is no + self * (yes - no). */
static PyObject *choose(Number *self, PyObject *arguments) {
  PyObject *first, *second;
  if (!PyArg_ParseTuple(arguments, "OO", &first, &second)) return NULL;
  Number *yes = operand_of(self, first), *no = yes ? operand_of(self, second) : NULL;
  if (!no) return NULL;
  if (yes->kind == NUMBER_REAL || no->kind == NUMBER_REAL) return choose_real(self, yes, no);
  SizeFacts *facts = &self->tracer->facts;
  Size otherwise = size_of(no), gap = facts_apply(facts, SIZE_SUBTRACT, size_of(yes), otherwise);
  Size chosen = facts_apply(facts, SIZE_ADD, otherwise,
                            facts_apply(facts, SIZE_MULTIPLY, size_of(self), gap));
  return (yes->kind == NUMBER_TRUTH ? make_nonzero : make_integer)(self->tracer, chosen);
}

static PyObject *raise_to_natural(Number *self, PyObject *other) {
  Number *exponent = operand_of(self, other);
  if (!exponent || !symbols_pin(self->tracer, size_of(exponent))) return NULL;
  Size power = ONE;
  for (int64_t i = 0; i < exponent->size.hint && !self->tracer->facts.pool->failed; i++) {
    power = facts_apply(&self->tracer->facts, SIZE_MULTIPLY, power, self->size);
  }
  return make_integer(self->tracer, power);
}

static double negate_hint(double x) { return -x; }

static PyObject *apply_sign(Number *self, bool takes_absolute) {
  if (self->kind == NUMBER_REAL) {
    return takes_absolute ? map_real(self, OP_ATEN_ABS, fabs)
                          : map_real(self, OP_ATEN_NEG, negate_hint);
  }
  if (!tracer_is_sound(self->tracer)) return NULL;
  SizeFacts *facts = &self->tracer->facts;
  Size size = size_of(self), negated = facts_apply(facts, SIZE_SUBTRACT, ZERO, size);
  return make_integer(self->tracer,
                      takes_absolute ? facts_apply(facts, SIZE_MAXIMUM, size, negated) : negated);
}

static PyObject *to_real(Number *self) {
  if (self->kind == NUMBER_REAL) return Py_NewRef(self);
  if (!tracer_locate(self->tracer)) return NULL;
  return make_real(self->tracer, as_real(self).value, hint_of(self), size_of(self));
}

/* ---- Decisions ---- */

static SizeAssumption truth_at_hints(const Number *self) {
  return condition_holds_at_hints(self->condition) ? self->condition
                                                   : condition_negate(self->condition);
}

static PyObject *decide(Number *self, Demand demand) {
  Tracer *tracer = self->tracer;
  if (!tracer_is_sound(tracer)) return NULL;
  SizeAssumption pin = {RELATION_EQUAL, self->size, size_constant(self->size.hint)};
  bool is_decided;
  if (self->kind != NUMBER_REAL) {
    is_decided =
        symbols_assume(tracer, self->kind == NUMBER_TRUTH ? truth_at_hints(self) : pin, demand);
  } else if (symbols_origin(tracer, self->size) >= ORIGIN_DATA) {
    is_decided =
        tracer_refuse(tracer, "float", "The code needs a tensor's data as a Python float.");
  } else {
    is_decided = symbols_pin(tracer, self->size);
  }
  return is_decided ? number_hint(self) : NULL;
}

static PyObject *decide_truth(Number *self) {
  PyObject *value = decide(self, DEMAND_USER);
  PyObject *truth = value ? PyBool_FromLong(PyObject_IsTrue(value)) : NULL;
  Py_XDECREF(value);
  return truth;
}

/* For what no expression can hold. Both integers are fixed at their hints. */
static PyObject *combine_pinned(Number *self, PyObject *other, binaryfunc apply) {
  Number *operand = operand_of(self, other);
  PyObject *left = operand ? decide(self, DEMAND_USER) : NULL;
  PyObject *right = left ? decide(operand, DEMAND_USER) : NULL;
  PyObject *result = right ? apply(left, right) : NULL;
  Size size;
  PyObject *node =
      result && number_read_size(result, &size) ? make_integer(self->tracer, size) : NULL;
  Py_XDECREF(left);
  Py_XDECREF(right);
  Py_XDECREF(result);
  return node;
}

/* Multiplies or divides by a power of two. */
static PyObject *shift(Number *self, PyObject *count, SizeOperation operation) {
  PyObject *one = make_integer(self->tracer, ONE);
  PyObject *power = one ? combine_pinned((Number *)one, count, PyNumber_Lshift) : NULL;
  PyObject *shifted = power ? combine(self, power, operation, OP_HOST) : NULL;
  Py_XDECREF(one);
  Py_XDECREF(power);
  return shifted;
}

static PyObject *add_all(Number *self, PyObject *terms) {
  if (!PyTuple_Check(terms)) return PyErr_Format(PyExc_TypeError, "expected a tuple of numbers");
  PyObject *sum = make_integer(self->tracer, ZERO);
  for (Py_ssize_t i = 0; sum && i < PyTuple_GET_SIZE(terms); i++)
    Py_SETREF(sum,
              combine((Number *)sum, PyTuple_GET_ITEM(terms, i), SIZE_ADD, OP_ATEN_ADD_TENSOR));
  return sum;
}

static PyObject *is_whole(Number *self) {
  PyObject *floored = map_real(self, OP_ATEN_FLOOR, floor);
  if (floored) Py_SETREF(floored, compare(self, floored, RELATION_EQUAL, false));
  return floored;
}

static Verdict verdict_on(Number *self) {
  return self->tracer->graph ? facts_decide(&self->tracer->facts, self->condition) : VERDICT_OPEN;
}

static bool is_from_data(const Number *self) {
  const Tracer *tracer = self->tracer;
  return tracer->graph && (symbols_origin(tracer, self->size) >= ORIGIN_COMPUTED ||
                           symbols_origin(tracer, self->condition.left) >= ORIGIN_COMPUTED ||
                           symbols_origin(tracer, self->condition.right) >= ORIGIN_COMPUTED);
}

/* The caller vouches that its way for `otherwise` is right whatever the truth. */
static PyObject *decide_or(Number *self, bool otherwise) {
  Verdict verdict = verdict_on(self);
  if (verdict != VERDICT_OPEN) return PyBool_FromLong(verdict == VERDICT_TRUE);
  bool is_free = is_from_data(self) || condition_holds_at_hints(self->condition) == otherwise;
  return is_free ? PyBool_FromLong(otherwise) : decide(self, DEMAND_LIBRARY);
}

static PyObject *expect_true(Number *self) {
  bool may_hold = self->tracer->data_is_made_up && is_from_data(self);
  if (!may_hold && !condition_holds_at_hints(self->condition)) Py_RETURN_FALSE;
  return symbols_assume(self->tracer, self->condition, DEMAND_CHECK) ? Py_NewRef(Py_True) : NULL;
}

static bool is_constant(Number *self) {
  if (self->kind == NUMBER_REAL || !self->tracer->graph) return false;
  return self->kind == NUMBER_TRUTH ? verdict_on(self) != VERDICT_OPEN
                                    : size_is_constant(size_of(self));
}

/* ---- Layouts ---- */

typedef enum Layout { LAYOUT_ROW_MAJOR, LAYOUT_CHANNELS_LAST, LAYOUT_DENSE } Layout;

/* Only a choice of layout rests on the answer, so the hints may give it. A `rank` of 0 is any. */
static PyObject *has_layout(Number *self, PyObject *arguments, Layout layout, int rank) {
  PyObject *sizes, *strides;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &sizes, &PyList_Type, &strides))
    return NULL;
  Geometry real = {.rank = (int)Py_MIN(PyList_GET_SIZE(sizes), PyList_GET_SIZE(strides))};
  if (real.rank > MAX_RANK) return make_nonzero(self->tracer, ZERO);
  for (int d = 0; d < real.rank; d++) {
    PyObject *size = PyList_GET_ITEM(sizes, d), *stride = PyList_GET_ITEM(strides, d);
    if (!operand_of(self, size) || !operand_of(self, stride)) return NULL;
    real.sizes[d] = ((Number *)size)->size.hint;
    real.strides[d] = ((Number *)stride)->size.hint;
  }
  bool has = (rank == 0 || rank == real.rank) && geometry_is_dense(&real);
  int64_t last = 0;
  for (int place = real.rank - 1; has && layout != LAYOUT_DENSE && place >= 0; place--) {
    int d = layout == LAYOUT_ROW_MAJOR || place == 0 ? place : place % (real.rank - 1) + 1;
    if (real.sizes[d] == 1) continue;
    has = real.strides[d] > last;
    last = real.strides[d];
  }
  return make_nonzero(self->tracer, size_constant(has));
}

/* ---- The type ---- */

static PyObject *spell(Number *self) {
  const Tracer *tracer = self->tracer;
  if (self->kind == NUMBER_REAL || !tracer->graph) return PyUnicode_FromString("<symbolic number>");
  Text text = {0};
  if (self->kind == NUMBER_TRUTH) {
    condition_spell(tracer->facts.pool, self->condition, tracer->symbol_names.items, &text);
  } else {
    size_spell(tracer->facts.pool, size_of(self), tracer->symbol_names.items, &text);
  }
  return text_to_python(&text);
}

// clang-format off
#define STATOR_NUMBER_METHODS(X) /* name, what it takes, its result from `self` and `given` */ \
  X(is_int, NOARGS, PyBool_FromLong(self->kind == NUMBER_INTEGER)) \
  X(is_bool, NOARGS, PyBool_FromLong(self->kind == NUMBER_TRUTH)) \
  X(is_float, NOARGS, PyBool_FromLong(self->kind == NUMBER_REAL)) \
  X(is_nested_int, NOARGS, PyBool_FromLong(false)) \
  X(is_constant, NOARGS, PyBool_FromLong(is_constant(self))) \
  X(is_symbolic, NOARGS, PyBool_FromLong(!is_constant(self))) \
  X(has_hint, NOARGS, PyBool_FromLong(!is_from_data(self))) \
  X(example, NOARGS, number_hint(self)) \
  X(maybe_as_int, NOARGS, is_constant(self) ? number_hint(self) : Py_NewRef(Py_None)) \
  X(clone, NOARGS, Py_NewRef(self)) \
  X(pos, NOARGS, Py_NewRef(self)) \
  X(str, NOARGS, spell(self)) \
  X(_graph_repr, NOARGS, spell(self)) \
  X(wrap_int, O, make_integer(self->tracer, size_constant(PyLong_AsLongLong(given)))) \
  X(wrap_bool, O, make_nonzero(self->tracer, size_constant(given == Py_True))) \
  X(wrap_float, O, make_real(self->tracer, NO_VALUE, PyFloat_AsDouble(given), ZERO)) \
  X(add, O, combine(self, given, SIZE_ADD, OP_ATEN_ADD_TENSOR)) \
  X(sub, O, combine(self, given, SIZE_SUBTRACT, OP_ATEN_SUB_TENSOR)) \
  X(mul, O, combine(self, given, SIZE_MULTIPLY, OP_ATEN_MUL_TENSOR)) \
  X(mod, O, combine(self, given, SIZE_MODULO, OP_ATEN_REMAINDER_TENSOR)) \
  X(floordiv, O, combine(self, given, SIZE_FLOOR_DIVIDE, OP_ATEN_FLOOR_DIVIDE)) \
  X(int_floordiv, O, combine(self, given, SIZE_FLOOR_DIVIDE, OP_ATEN_FLOOR_DIVIDE)) \
  X(sym_min, O, combine(self, given, SIZE_MINIMUM, OP_ATEN_MINIMUM)) \
  X(sym_max, O, combine(self, given, SIZE_MAXIMUM, OP_ATEN_MAXIMUM)) \
  X(truediv, O, combine(self, given, SIZE_SYMBOL, OP_ATEN_DIV_TENSOR)) \
  X(int_truediv, O, combine(self, given, SIZE_SYMBOL, OP_ATEN_DIV_TENSOR)) \
  X(float_truediv, O, combine(self, given, SIZE_SYMBOL, OP_ATEN_DIV_TENSOR)) \
  X(pow, O, combine(self, given, SIZE_SYMBOL, OP_ATEN_POW_TENSOR_TENSOR)) \
  X(float_pow, O, combine(self, given, SIZE_SYMBOL, OP_ATEN_POW_TENSOR_TENSOR)) \
  X(pow_by_natural, O, raise_to_natural(self, given)) \
  X(lshift, O, shift(self, given, SIZE_MULTIPLY)) \
  X(rshift, O, shift(self, given, SIZE_FLOOR_DIVIDE)) \
  X(bitwise_and, O, combine_pinned(self, given, PyNumber_And)) \
  X(bitwise_or, O, combine_pinned(self, given, PyNumber_Or)) \
  X(bitwise_xor, O, combine_pinned(self, given, PyNumber_Xor)) \
  X(sym_sum, O, add_all(self, given)) \
  X(is_integer, NOARGS, is_whole(self)) \
  X(neg, NOARGS, apply_sign(self, false)) \
  X(abs, NOARGS, apply_sign(self, true)) \
  X(sym_float, NOARGS, to_real(self)) \
  X(sym_sqrt, NOARGS, map_real(self, OP_ATEN_SQRT, sqrt)) \
  X(floor, NOARGS, round_real(self, OP_ATEN_FLOOR, floor)) \
  X(ceil, NOARGS, round_real(self, OP_ATEN_CEIL, ceil)) \
  X(trunc, NOARGS, round_real(self, OP_ATEN_TRUNC, trunc)) \
  X(round, O, given == Py_None ? round_real(self, OP_ATEN_ROUND, nearbyint) \
                               : tracer_refuse(self->tracer, "float", "It rounds a float to digits.")) \
  X(eq, O, compare(self, given, RELATION_EQUAL, false)) \
  X(ne, O, compare(self, given, RELATION_NOT_EQUAL, false)) \
  X(le, O, compare(self, given, RELATION_LESS_EQUAL, false)) \
  X(lt, O, compare(self, given, RELATION_LESS, false)) \
  X(ge, O, compare(self, given, RELATION_LESS_EQUAL, true)) \
  X(gt, O, compare(self, given, RELATION_LESS, true)) \
  X(sym_and, O, connect(self, given, SIZE_MINIMUM)) \
  X(sym_or, O, connect(self, given, SIZE_MAXIMUM)) \
  X(sym_ite, VARARGS, choose(self, given)) \
  X(sym_not, NOARGS, make_truth(self->tracer, condition_negate(self->condition))) \
  X(bool_, NOARGS, decide_truth(self)) \
  X(int_, NOARGS, decide(self, DEMAND_USER)) \
  X(guard_int, VARARGS, decide(self, DEMAND_USER)) \
  X(guard_float, VARARGS, decide(self, DEMAND_USER)) \
  X(guard_bool, VARARGS, decide(self, DEMAND_LIBRARY)) \
  X(guard_size_oblivious, VARARGS, decide(self, DEMAND_LIBRARY)) \
  X(guard_or_false, VARARGS, decide_or(self, false)) \
  X(guard_or_true, VARARGS, decide_or(self, true)) \
  X(statically_known_true, VARARGS, PyBool_FromLong(verdict_on(self) == VERDICT_TRUE)) \
  X(expect_true, VARARGS, expect_true(self)) \
  X(is_contiguous, VARARGS, has_layout(self, given, LAYOUT_ROW_MAJOR, 0)) \
  X(is_channels_last_contiguous_2d, VARARGS, has_layout(self, given, LAYOUT_CHANNELS_LAST, 4)) \
  X(is_channels_last_contiguous_3d, VARARGS, has_layout(self, given, LAYOUT_CHANNELS_LAST, 5)) \
  X(is_channels_last_strides_2d, VARARGS, has_layout(self, given, LAYOUT_CHANNELS_LAST, 4)) \
  X(is_channels_last_strides_3d, VARARGS, has_layout(self, given, LAYOUT_CHANNELS_LAST, 5)) \
  X(is_non_overlapping_and_dense, VARARGS, has_layout(self, given, LAYOUT_DENSE, 0))

#define X(name, takes, ...) \
  static PyObject *method_##name(Number *self, PyObject *given) { \
    (void)self, (void)given; \
    return __VA_ARGS__; \
  }
STATOR_NUMBER_METHODS(X)
#undef X

static PyMethodDef methods[] = {
#define X(name, takes, ...) {#name, (PyCFunction)method_##name, METH_##takes, NULL},
    STATOR_NUMBER_METHODS(X)
#undef X
    {0},
};

static void destroy(Number *number) {
  Py_DECREF(number->tracer);
  PyObject_Free(number);
}

static PyTypeObject number_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "stator._C.Number",
    .tp_basicsize = sizeof(Number),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)destroy,
    .tp_str = (reprfunc)spell,
    .tp_methods = methods,
};
// clang-format on

int number_initialize(PyObject *module) {
  static const char *const NAMES[] = {"SymInt", "SymBool", "SymFloat"};
  for (size_t kind = 0; kind < COUNT_OF(NAMES); kind++) {
    wrappers[kind] = names_find(library.torch, NAMES[kind]);
    if (!wrappers[kind]) return -1;
  }
  node_name = PyUnicode_InternFromString("node");
  return node_name ? PyModule_AddType(module, &number_type) : -1;
}
