/* The symbols of a tape: sizes that vary between calls, and sizes that data decides.
 *
 * The recording runs at one value of each, its hint. Whatever it does that would be different at
 * another value is noted as an assumption, which later calls must meet. To pin a size is to assume
 * its hint; that is always sound, so it is what happens wherever no rule says better.
 *
 * A tape has no symbols until it needs one. A failure is sticky, and shows when the tape is
 * finished. */
#ifndef STATOR_CAPTURE_TORCH_SIZES_SYMBOLS_H
#define STATOR_CAPTURE_TORCH_SIZES_SYMBOLS_H

#include "capture/torch/recording.h"
#include "shape/facts.h"

/* A size of the inputs that the program turned out to need as a constant. */
typedef struct Pin {
  Size size;
  Source source;
} Pin;

typedef struct Symbol {
  bool is_from_data;
} Symbol;

/* The symbol that a number of the graph has defined. */
typedef struct Definition {
  ValueId value;
  Size symbol;
} Definition;

/* A storage that stands for one row of another tensor: see rows.h. */
typedef struct Row {
  int32_t storage;
  TapeId base;
  int axis;
  ValueId index;
} Row;

typedef struct Symbols {
  SizeFacts facts;
  ARRAY(Symbol) all; /* by number */
  bool has_data_symbols;
  bool is_staged; /* it has those, or a region without gradients, and is not differentiated */
  uint32_t settled_count; /* of the pool's assumptions, which the facts have learnt */
  Map inputs;             /* the Varying of each guarded tensor that has one, by its address */
  ARRAY(Pin) pins;
  ARRAY(Definition) definitions; /* these two are of the open regions */
  ARRAY(Row) rows;

  /* The call in progress. */
  const struct Composite *composite;
  ARRAY(Size) call_sizes; /* that it may pass on; the first are its own integers */
  uint32_t own_size_count;
  bool is_inferred; /* the operator being recorded has been through its rule, or was pinned */
} Symbols;

/* Makes them if the tape has none. NULL without memory. */
Symbols *symbolic_open(Tape *tape);
void symbolic_destroy(Symbols *symbols);

/* Of a tensor that the segment has guarded; NULL if it is fixed. */
const Varying *symbolic_of_input(const Tape *tape, PyObject *tensor);

Size symbolic_add(Tape *tape, int64_t hint, Bounds range, bool is_from_data);
/* The symbol that takes its value from an int64 of the graph. */
Size symbolic_define(Tape *tape, ValueId value, int64_t hint);
/* Whether no gradient can be asked of what has been recorded, or of what is recorded now. */
bool symbolic_may_stage(const Tape *tape);
bool symbolic_depend_on_data(const Tape *tape, Size size);

static inline Size symbolic_apply(const Tape *tape, SizeOperation operation, Size a, Size b) {
  return facts_apply(&tape->symbols->facts, operation, a, b);
}
static inline Size symbolic_multiply(const Tape *tape, Size a, Size b) {
  return symbolic_apply(tape, SIZE_MULTIPLY, a, b);
}
/* In normal form; pinned if it has grown too long to work with. */
Size symbolic_simplify(Tape *tape, Size size);

/* These answer from the hints, and assume the answer unless it is proved. */
bool symbolic_equal(Tape *tape, Size a, Size b);
bool symbolic_less(Tape *tape, Size a, Size b);
/* Assumes which of the two is greater, or that neither is. */
void symbolic_keep_order(Tape *tape, Size a, Size b);
Size symbolic_pin(Tape *tape, Size size);
/* Learns what rules have assumed, and lets equal symbols stand for each other. */
void symbolic_settle(Tape *tape);

/* What a segment keeps of its symbols. */
typedef struct SizeTable {
  SizePool pool; /* only the assumptions that can be checked before the program runs */
} SizeTable;

/* Rewrites the tape's graph with all that has been learnt. NULL on failure, with no exception. */
SizeTable *symbolic_finish(Tape *tape);
void size_table_destroy(SizeTable *table);
/* The first assumption that does not hold, or NULL. */
const SizeAssumption *size_table_check(const SizeTable *table, const int64_t *symbols);

#endif
