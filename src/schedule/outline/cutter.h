/* What the files that build an outline share. One part is open at a time. Failure is sticky. */
#ifndef STATOR_SCHEDULE_OUTLINE_CUTTER_H
#define STATOR_SCHEDULE_OUTLINE_CUTTER_H

#include "schedule/outline.h"

typedef struct OpenPart {
  Graph *graph;
  ValueId *values;       /* per value of the whole graph: its own, or NO_VALUE */
  ARRAY(ValueId) mapped; /* the values that have one */
  ARRAY(SlotId) inputs, outputs;
  ARRAY(Size) parameters;
  Map input_of_slot, symbol_of_expression;
  bool may_spoil_inputs;
} OpenPart;

typedef struct Cutter {
  const Graph *graph;
  Outline *outline;
  Arena arena;
  bool *is_view;      /* per node: it is repeated in each part that reads it, and never stored */
  NodeId *last_users; /* per value, through views; the node count for an output */
  SlotId *slots;      /* per value, or NO_SLOT */
  SlotId *homes;      /* per value: the input of which it is a version, or NO_SLOT */
  bool *is_known;     /* per expression: some node so far has mentioned it */
  uint32_t expression_count;
  OpenPart part;
  Map parts_by_hash;
  Error *error;
  Status status;
} Cutter;

/* Evaluates to whether all is well, and records a failure as a lack of memory. */
static inline bool cutter_check(Cutter *cutter, bool succeeded) {
  if (!succeeded && cutter->status == STATUS_OK) cutter->status = error_no_memory(cutter->error);
  return succeeded && cutter->status == STATUS_OK;
}

static inline bool cutter_is_work(const Cutter *cutter, NodeId id) {
  return !cutter->is_view[id] && cutter->graph->nodes.items[id].op != OP_INPUT;
}

/* ---- part.c ---- */

SlotId cutter_add_slot(Cutter *cutter, Type type, SlotId sequence);
/* Gives the stage's index. */
int32_t cutter_add_stage(Cutter *cutter, Stage stage);

void part_open(Cutter *cutter);
void part_add_node(Cutter *cutter, NodeId node);
/* Makes the part put a value in a new tensor of the slot's type, or overwrite the slot with it. */
void part_give(Cutter *cutter, ValueId value, SlotId slot);
void part_overwrite(Cutter *cutter, ValueId value, SlotId slot);
void part_give_blank(Cutter *cutter, SlotId slot);
/* Gives what the nodes from `next` on will read, adds a stage if the part does anything, and opens
 * the next part. */
void part_close(Cutter *cutter, NodeId next);
void part_release(OpenPart *part);

/* ---- sizes.c ---- */

bool sizes_begin(Cutter *cutter); /* knows those of the inputs */
void sizes_mention(Cutter *cutter, NodeId node);
bool sizes_are_known(const Cutter *cutter, Size size);
/* Appends to the outline's list the symbols that the node's results are the first to mention. */
int32_t sizes_list_measured(Cutter *cutter, NodeId id);
/* Marks the nodes of [begin, end) before which a part should end, so that those which depend on a
 * symbol lie apart from those which do not. */
void sizes_mark_cuts(Cutter *cutter, NodeId begin, NodeId end, bool *is_cut);

/* ---- versions.c ---- */

/* Fills `homes`. False if a cut might have a large input that is overwritten copied. */
bool versions_find_homes(Cutter *cutter);

/* ---- layers.c ---- */

/* The same, between the repeats of a layer. */
void layers_mark_cuts(Cutter *cutter, NodeId begin, NodeId end, bool *is_cut);

/* ---- counted.c ---- */

/* Leaves `rewritten` alone if there is nothing to rewrite; else it is the caller's, even on
 * failure. */
Status counted_rewrite(const Graph *captured, Graph **rewritten, Error *error);

#endif
