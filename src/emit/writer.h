/* The state of writing one nest as a C function, shared by nest_source.c, which writes the loops,
 * and value_source.c and fold_source.c, which write what is inside them.
 *
 * The function walks the nest's tiles. For each it runs a few groups: loops over the tile's rows,
 * its columns, both or neither, in which the values stay in registers. A value that a later group
 * needs goes through a buffer on the stack. Expression 5 is `v5` in a register, `b5` in its buffer
 * and `p5` in a tensor. The tile is [top, bottom) x [left, right); the outer counters are i0... */
#ifndef STATOR_EMIT_WRITER_H
#define STATOR_EMIT_WRITER_H

#include "kernels/block.h"
#include "schedule/plan.h"

enum { NO_GROUP = 0 };

typedef struct ValueNotes {
  int32_t level;      /* how many reductions must end, one after another, before it is known */
  int32_t group;      /* in which it was last computed or, for a store, written */
  int32_t fetched_in; /* the group that last read it from memory */
  bool is_invariant;  /* the same in every tile */
  bool is_wanted;     /* by the section that is being written */
  bool is_buffered;
} ValueNotes;

typedef struct Writer {
  const Nest *nest;
  ValueNotes *values;
  bool is_epilogue;
  int row, column; /* loops */
  int64_t tile_rows, tile_columns;
  LoopSet tiled, repeated; /* the kept and the reduced loops that take more than one step */
  int lanes;
  int32_t group;
  bool prefetches;         /* the next group that has rows and columns */
  bool is_two_dimensional; /* the group */
  int lane_loop;           /* along which the group's vectors lie, or NO_LOOP */
  Text *text;
  int depth; /* of indentation */
} Writer;

/* One line, which indents what follows if it ends in an opening brace. */
void writer_line(Writer *writer, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A short piece of C, by value. The longest, an address over every loop, fits. */
typedef struct Phrase {
  char text[640];
} Phrase;

Phrase phrase(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline const Expression *writer_expression(const Writer *writer, ExpressionId id) {
  return &writer->nest->expressions[id];
}

static inline bool writer_has_rows(const Writer *writer, LoopSet loops) {
  return loops & loop_bit(writer->row);
}

static inline bool writer_has_columns(const Writer *writer, LoopSet loops) {
  return loops & loop_bit(writer->column);
}

static inline bool writer_reduces_along(const Writer *writer) {
  return writer_has_columns(writer, writer->nest->reduced);
}

/* The loop along which the vectors of a value that moves with `loops` lie, or NO_LOOP. */
static inline int writer_lane_loop(const Writer *writer, LoopSet loops) {
  if (writer_has_columns(writer, loops)) return writer->column;
  return writer_has_rows(writer, loops) ? writer->row : NO_LOOP;
}

bool value_is_supported(const Writer *writer, ExpressionId id);
const char *value_c_type(DType dtype);

/* A load or store that does not lie along memory, and so is copied through its buffer. */
bool value_is_staged(const Writer *writer, ExpressionId id);
/* A number, an iota or a load that each group reads where it is. */
bool value_is_leaf(const Writer *writer, ExpressionId id);

/* A reduction's buffer holds its running totals, which may be doubles. */
bool value_has_wide_totals(const Writer *writer, ExpressionId id);
int64_t value_buffer_elements(const Writer *writer, ExpressionId id);
/* The address, at the loops' present counters, of an element in the tensor or in the buffer. */
Phrase value_tensor_address(const Writer *writer, ExpressionId id);
Phrase value_buffer_address(const Writer *writer, ExpressionId id);

/* Each of these writes statements. */
void value_fetch(Writer *writer, ExpressionId id);
void value_compute(Writer *writer, ExpressionId id);   /* all but a leaf, a copy or a reduction */
void value_copy_tile(Writer *writer, ExpressionId id); /* of a staged load or store */

/* The statements of a reduction, from the outermost to the innermost and out again. */
void fold_clear_totals(Writer *writer, ExpressionId id);
void fold_begin_rows(Writer *writer, ExpressionId id);
void fold_begin_row(Writer *writer, ExpressionId id);
void fold_begin_segment(Writer *writer, ExpressionId id);
void fold_vector(Writer *writer, ExpressionId id);
void fold_end_segment(Writer *writer, ExpressionId id);
void fold_end_row(Writer *writer, ExpressionId id);
void fold_end_rows(Writer *writer, ExpressionId id);

/* Appends a function's parameters and body. False, with nothing appended, if the nest is left to
 * the block executor; running out of memory marks the text as failed. */
bool nest_source_write(const Plan *plan, const Nest *nest, bool is_epilogue, int lanes, Text *text);

#endif
