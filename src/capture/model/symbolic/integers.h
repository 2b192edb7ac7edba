/* Python integers that stand for symbolic sizes. Arithmetic on them builds expressions and a
 * comparison becomes an assumption, so a replay computes none of it. Anything else treats them as
 * variables. A variable integer becomes a symbol of its own once a size is made from it. */
#ifndef STATOR_CAPTURE_MODEL_SYMBOLIC_INTEGERS_H
#define STATOR_CAPTURE_MODEL_SYMBOLIC_INTEGERS_H

#include "capture/model/call.h"

static inline bool slot_is_size(const Machine *machine, Slot slot) {
  return slot_has_fact(machine, slot, FACT_SIZE) && !slot_is_constant(machine, slot);
}

Slot integer_create(Machine *machine, Size size);
/* Of an exact int. It is a constant if the int had to be pinned, or recording has stopped. */
Size integer_size(Machine *machine, Slot integer);
void integer_pin(Machine *machine, Slot integer);
/* The tape, with symbols, ready to blame the present line. NULL once recording has stopped. */
Tape *integer_tape(Machine *machine);

/* These give nothing, and no exception, where they do not apply. The operators are NB_ADD, Py_LT
 * and the like. */
Slot integer_binary(Machine *machine, int operation, Slot left, Slot right);
Slot integer_compare(Machine *machine, int comparison, Slot left, Slot right);
Slot integer_extreme(Machine *machine, bool is_greatest, Slot left, Slot right);

typedef ARRAY(TapeSize) TapeSizes;

/* Takes an operator's argument that is an int or a sequence of ints, some of which vary. False,
 * with no more than guards made, for any other. */
bool integers_admit(Machine *machine, const TapeCall *call, int position, Slot argument,
                    TapeSizes *sizes);

#endif
