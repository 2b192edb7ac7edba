/* An outline runs a graph that no single plan can: one with regions, or with sizes that vary.
 *
 * The graph is cut into parts, which are straight-line graphs, and a list of stages runs them, with
 * jumps for the regions. Tensors pass between parts in slots. Each size that varies is a parameter
 * of its part, which is planned once for each set of values. Where few nodes depend on such sizes,
 * they get parts of their own, and parts that are alike are kept once: a decoder whose cache has
 * grown plans one attention anew, not the model. Where all do, repeated layers are cut apart. */
#ifndef STATOR_SCHEDULE_OUTLINE_H
#define STATOR_SCHEDULE_OUTLINE_H

#include "ir/graph.h"

typedef int32_t SlotId;
/* The first slots are a bool and an int64 of the run's own, then the graph's inputs. */
enum { NO_SLOT = -1, SLOT_CONDITION, SLOT_INTEGER, SLOT_FIRST_INPUT };

typedef struct Slot {
  Type type;
  bool is_owned;   /* it holds a tensor of the host that the run must give back */
  SlotId sequence; /* of which it is the current row, or NO_SLOT */
  int32_t first_stage, last_stage;
  SlotId next_released;
} Slot;

typedef struct Part {
  Graph *graph;          /* with a pool of its own, whose symbols are the parameters */
  bool may_spoil_inputs; /* what it overwrites is the run's own */
} Part;

typedef enum StageKind {
  STAGE_RUN,     /* runs a part */
  STAGE_MEASURE, /* the same, for one host node whose results define `symbols` by their sizes */
  STAGE_DEFINE,  /* gives the first of `symbols` the value of SLOT_INTEGER */
  STAGE_JUMP,
  STAGE_JUMP_UNLESS, /* SLOT_CONDITION holds */
  /* Moves each output to the next row of its sequence, or jumps after `length` passes. */
  STAGE_NEXT_ROW,
  STAGE_PUSH, /* moves the tensors of its inputs to the run's stack */
  STAGE_POP,  /* moves those on top to its outputs */
} StageKind;

typedef struct SlotList {
  SlotId *items;
  int32_t count;
} SlotList;

typedef struct Stage {
  StageKind kind;
  SlotList inputs, outputs; /* as the part's; an output that overwrites an input is NO_SLOT */
  int32_t part;
  const Size *parameters; /* the constant SIZE_UNKNOWN for one that the stage will measure */
  const NodeId *origins;  /* of the part's nodes */
  int32_t target;
  Size length;
  int32_t first_symbol, symbol_count; /* in the outline's `defined_symbols` */
  SlotId first_released;              /* on arrival */
} Stage;

typedef struct Outline {
  const Graph *graph; /* borrowed; every size here is of its pool */
  Graph *rewritten;   /* what was cut in its place, or NULL */
  Arena arena;
  ARRAY(Part) parts;
  ARRAY(Stage) stages;
  ARRAY(Slot) slots;
  ARRAY(int32_t) defined_symbols; /* by data, in program order */
  SlotId *outputs;                /* of the graph; NO_SLOT where it overwrites an input */
} Outline;

bool outline_is_needed(const Graph *captured);

/* Takes a verified graph. The outline is to be released whether this succeeds or not. */
Status outline_create(const Graph *captured, Outline *outline, Error *error);
void outline_release(Outline *outline);

/* A copy of the part with these values for its parameters; one that is SIZE_UNKNOWN stays a symbol.
 * It borrows from the part. */
Status outline_specialize(const Part *part, const int64_t *parameters, Graph **graph, Error *error);

void outline_print(const Outline *outline, Text *text);

#endif
