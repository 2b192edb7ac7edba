/* Iteration. An iterator that the segment made is followed; one from before ends the segment, and
 * CPython advances it. */
#ifndef STATOR_CAPTURE_MODEL_ITERATOR_H
#define STATOR_CAPTURE_MODEL_ITERATOR_H

#include "capture/model/call.h"

bool is_iterable(Machine *machine, Slot value);
Slot iterator_create(Machine *machine, Slot iterable);
/* Empty without an exception when it is spent. */
Slot iterator_next(Machine *machine, Slot iterator);
/* Gives what it yields or, setting `has_returned`, what it returns. */
Slot iterator_send(Machine *machine, Slot iterator, Slot value, bool *has_returned);

/* Appends at most `limit` items. */
int iterable_take(Machine *machine, Slot iterable, Py_ssize_t limit, Slots *items);
static inline int iterable_drain(Machine *machine, Slot iterable, Slots *items) {
  return iterable_take(machine, iterable, PY_SSIZE_T_MAX, items);
}

/* Makes a call that gives an iterator, which will yield these items. */
Slot iterator_over(Machine *machine, const Call *call, const Slots *items);

Slot model_next(Machine *machine, const Call *call);

typedef int (*Adder)(Machine *machine, Slot container, Slot item);
/* Adds each item before it takes the next, since the iterable may look at the container. */
int iterable_feed(Machine *machine, Slot iterable, Slot container, Adder add);

#endif
