#include "capture/model/symbolic/integers.h"

#include <opcode.h>

#include "capture/model/containers.h"
#include "capture/model/pure.h"
#include "capture/model/symbolic/inputs.h"
#include "capture/model/symbolic/numbers.h"
#include "capture/model/tensor.h"
#include "capture/torch/sizes/symbols.h"

/* Arithmetic on hints within these cannot overflow. */
static const int64_t LARGEST_FACTOR = INT32_MAX, LARGEST_TERM = INT64_C(1) << 48;

Tape *integer_tape(Machine *machine) {
  Tape *tape = tensor_tape(machine);
  if (tape && !symbolic_open(tape)) recorder_abandon(machine);
  if (!machine->recording) return NULL;
  tape_set_source(tape, tensor_source(machine));
  return tape;
}

Slot integer_create(Machine *machine, Size size) {
  Slot integer = slot_constant(PyLong_FromLongLong(size.hint));
  if (!machine->recording || !integer.object || size_is_constant(size)) return integer;
  Tape *tape = machine->recorder->tape;
  size = symbolic_simplify(tape, size);
  if (size_is_constant(size)) return integer;
  Step step = {.kind = symbolic_depend_on_data(tape, size) ? STEP_LATE_SIZE : STEP_SIZE,
               .number = size.expression};
  integer.ref = record_step(machine, step, integer.object);
  if (!integer.ref) return integer;
  Fact *fact = fact_of(machine, integer.ref);
  fact->flags |= step.kind == STEP_SIZE ? FACT_SIZE | FACT_CHANGING : FACT_SIZE;
  fact->size = size;
  return integer;
}

/* Whether it is an exact int of at most this magnitude. */
static bool is_within(Slot integer, int64_t limit, int64_t *value) {
  int overflow = 0;
  if (!PyLong_CheckExact(integer.object)) return false;
  *value = PyLong_AsLongLongAndOverflow(integer.object, &overflow);
  return !overflow && *value >= -limit && *value <= limit;
}

static bool may_become_size(Machine *machine, Slot integer) {
  int64_t hint = 0;
  return slot_is_size(machine, integer) || slot_is_number(machine, integer) ||
         (value_is_variable(machine, integer) && is_within(integer, LARGEST_TERM, &hint) &&
          inputs_may_vary(machine));
}

static Size make_symbol(Machine *machine, Slot integer, int64_t hint) {
  guard_type(machine, integer);
  Tape *tape = integer_tape(machine);
  if (!tape) return size_constant(hint);
  Size symbol = symbolic_add(tape, hint, (Bounds){INT64_MIN, INT64_MAX}, false);
  int32_t number = size_symbol_number(tape->graph->sizes, symbol);
  if (number == SIZE_NOT_A_SYMBOL) recorder_abandon(machine);
  if (!record_step(machine, (Step){.kind = STEP_SYMBOL, .a = integer.ref, .number = number}, NULL))
    return size_constant(hint);
  Fact *fact = fact_of(machine, integer.ref);
  fact->flags |= FACT_SIZE;
  return fact->size = symbol;
}

Size integer_size(Machine *machine, Slot integer) {
  if (slot_is_size(machine, integer)) return fact_of(machine, integer.ref)->size;
  if (slot_is_number(machine, integer)) return number_as_size(machine, integer);
  int overflow = 0;
  int64_t hint = PyLong_AsLongLongAndOverflow(integer.object, &overflow);
  if (may_become_size(machine, integer)) return make_symbol(machine, integer, hint);
  value_pin(machine, integer);
  return size_constant(hint);
}

void integer_pin(Machine *machine, Slot integer) {
  if (slot_is_late(machine, integer)) {
    machine->last_read = integer.object;
    recorder_stop(machine, STOP_QUIET, "a size that data decides is needed as a constant");
  }
  Tape *tape = integer_tape(machine);
  if (!tape) return;
  symbolic_pin(tape, fact_of(machine, integer.ref)->size);
  fact_of(machine, integer.ref)->flags |= FACT_PINNED;
}

/* ---- Arithmetic ---- */

/* NULL unless one is a size, and the other can be. */
static Tape *take_pair(Machine *machine, const Slot pair[2], int64_t limit, Size sizes[2]) {
  int64_t hint = 0;
  if ((!slot_is_size(machine, pair[0]) && !slot_is_size(machine, pair[1])) ||
      slot_is_number(machine, pair[0]) || slot_is_number(machine, pair[1]) ||
      !is_within(pair[0], limit, &hint) || !is_within(pair[1], limit, &hint)) {
    return NULL;
  }
  for (int i = 0; i < 2; i++) sizes[i] = integer_size(machine, pair[i]);
  return integer_tape(machine);
}

static bool find_operation(int operation, SizeOperation *found) {
  switch (operation % NB_INPLACE_ADD) {
  case NB_ADD: *found = SIZE_ADD; return true;
  case NB_SUBTRACT: *found = SIZE_SUBTRACT; return true;
  case NB_MULTIPLY: *found = SIZE_MULTIPLY; return true;
  case NB_FLOOR_DIVIDE: *found = SIZE_FLOOR_DIVIDE; return true;
  case NB_REMAINDER: *found = SIZE_MODULO; return true;
  default: return false;
  }
}

Slot integer_binary(Machine *machine, int operation, Slot left, Slot right) {
  SizeOperation own;
  if (!find_operation(operation, &own)) return NO_SLOT;
  Size sizes[2];
  Tape *tape = take_pair(machine, (Slot[]){left, right},
                         own == SIZE_MULTIPLY ? LARGEST_FACTOR : LARGEST_TERM, sizes);
  bool divides = own == SIZE_FLOOR_DIVIDE || own == SIZE_MODULO;
  if (!tape || (divides && symbolic_equal(tape, sizes[1], size_constant(0)))) return NO_SLOT;
  return integer_create(machine, symbolic_apply(tape, own, sizes[0], sizes[1]));
}

Slot integer_compare(Machine *machine, int comparison, Slot left, Slot right) {
  Size sizes[2];
  Tape *tape = take_pair(machine, (Slot[]){left, right}, LARGEST_TERM, sizes);
  if (!tape) return NO_SLOT;
  bool is_equality = comparison == Py_EQ || comparison == Py_NE;
  bool swaps = comparison == Py_GT || comparison == Py_LE;
  SizeAssumption question = {is_equality ? RELATION_EQUAL : RELATION_LESS, sizes[swaps],
                             sizes[!swaps]};
  /* Data is compared where the program runs, so that only a branch on the answer has to guess. */
  if ((slot_is_late(machine, left) || slot_is_late(machine, right)) &&
      facts_decide(&tape->symbols->facts, question) == VERDICT_OPEN) {
    return NO_SLOT;
  }
  bool holds = (is_equality ? symbolic_equal : symbolic_less)(tape, question.left, question.right);
  return slot_boolean(holds == (comparison == Py_EQ || comparison == Py_LT || comparison == Py_GT));
}

Slot integer_extreme(Machine *machine, bool is_greatest, Slot left, Slot right) {
  Size sizes[2];
  Tape *tape = take_pair(machine, (Slot[]){left, right}, LARGEST_TERM, sizes);
  if (!tape) return NO_SLOT;
  SizeOperation operation = is_greatest ? SIZE_MAXIMUM : SIZE_MINIMUM;
  return integer_create(machine, symbolic_apply(tape, operation, sizes[0], sizes[1]));
}

/* ---- Arguments of operators ---- */

/* An int that is no size yet is made one only for a call that can take it as such. */
static void admit_integer(Machine *machine, const TapeCall *call, TapeSize place, Slot integer,
                          TapeSizes *sizes) {
  if ((!slot_is_size(machine, integer) || slot_is_late(machine, integer)) &&
      !(may_become_size(machine, integer) && tape_binds_call(call))) {
    value_pin(machine, integer);
    return;
  }
  place.size = integer_size(machine, integer);
  if (!size_is_constant(place.size) && !ARRAY_PUSH(sizes, place)) recorder_abandon(machine);
}

static bool is_sequence_of_integers(PyObject *object) {
  if (!PyList_CheckExact(object) && !(PyTuple_Check(object) && is_constant(object))) return false;
  for (Py_ssize_t i = 0; i < Py_SIZE(object); i++) {
    if (!PyLong_CheckExact(PySequence_Fast_GET_ITEM(object, i))) return false;
  }
  return true;
}

bool integers_admit(Machine *machine, const TapeCall *call, int position, Slot argument,
                    TapeSizes *sizes) {
  if (!machine->recording || slot_is_constant(machine, argument)) return false;
  if (PyLong_CheckExact(argument.object)) {
    admit_integer(machine, call, (TapeSize){position, -1}, argument, sizes);
    return true;
  }
  bool may_vary = PyList_Check(argument.object) || slot_is_late(machine, argument) ||
                  slot_has_fact(machine, argument, FACT_CHANGING);
  if (!may_vary || !is_sequence_of_integers(argument.object)) return false;
  guard_type(machine, argument);
  for (int i = 0; i < sequence_length(machine, argument); i++) {
    admit_integer(machine, call, (TapeSize){position, i}, sequence_item(machine, argument, i),
                  sizes);
  }
  return true;
}
