/* Python numbers that the tensor program computes: what `item` gives, and arithmetic on that. Each
 * is a value of the graph with no dimensions, so reading one ends no segment. A bool is guessed
 * where it is branched on. Any other use that needs the number itself ends the segment there. */
#ifndef STATOR_CAPTURE_MODEL_SYMBOLIC_NUMBERS_H
#define STATOR_CAPTURE_MODEL_SYMBOLIC_NUMBERS_H

#include "capture/model/registry.h"

extern const Model number_models[];

static inline bool slot_is_number(const Machine *machine, Slot slot) {
  return slot_has_fact(machine, slot, FACT_NUMBER) && !slot_is_constant(machine, slot);
}
/* Also a size that data decides. */
static inline bool slot_is_from_data(const Machine *machine, Slot slot) {
  return slot_has_fact(machine, slot, FACT_NUMBER | FACT_SIZE) && slot_is_late(machine, slot) &&
         !slot_is_constant(machine, slot);
}

/* The register of `number`, which was just read from the tensor; 0 if the graph cannot hold it. */
Ref number_read(Machine *machine, TapeId tensor, PyObject *number);
ValueId number_value(const Machine *machine, Slot number);
/* What an operator takes in its place, which promotes as a Python number does. */
TapeId number_as_operand(Machine *machine, Slot number);
/* The symbol that an int defines. A constant once recording has stopped. */
Size number_as_size(Machine *machine, Slot number);
void number_pin(Machine *machine, Slot number);
/* Has every run check that a bool is true, and raise eager's error if not. */
void number_require(Machine *machine, Slot truth);

/* These give nothing, and no exception, unless one operand is from data and the graph can do it. */
Slot number_binary(Machine *machine, int operation, Slot left, Slot right);
Slot number_compare(Machine *machine, int comparison, Slot left, Slot right);
Slot number_extreme(Machine *machine, bool is_greatest, Slot left, Slot right);
Slot number_as_float(Machine *machine, Slot number);

#endif
