/* Python's operators, through the special methods of their operands. */
#ifndef STATOR_CAPTURE_MODEL_OPERATORS_H
#define STATOR_CAPTURE_MODEL_OPERATORS_H

#include "capture/model/call.h"

int operators_initialize(void);

Slot operator_unary(Machine *machine, UnaryOperator operation, Slot value);
/* The operation is CPython's NB_ number. */
Slot operator_binary(Machine *machine, int operation, Slot left, Slot right);
Slot operator_compare(Machine *machine, int operation, Slot left, Slot right);

/* These give 1, 0, or -1 on failure. */
int operator_truth(Machine *machine, Slot value);
int operator_holds(Machine *machine, int operation, Slot left, Slot right);
int operator_contains(Machine *machine, Slot container, Slot item);
/* As containers compare their items: an object equals itself. */
int items_equal(Machine *machine, Slot left, Slot right);

/* Takes what a `__len__` returned, and gives what `len` makes of it. */
Slot checked_length(Machine *machine, Slot length);

Slot item_load(Machine *machine, Slot container, Slot key);
/* An empty value deletes. */
int item_store(Machine *machine, Slot container, Slot key, Slot value);

/* Takes a result, and gives its truth. */
static inline int truth_of_result(Machine *machine, Slot result) {
  int truth = result.object ? operator_truth(machine, result) : -1;
  slot_drop(result);
  return truth;
}

#endif
