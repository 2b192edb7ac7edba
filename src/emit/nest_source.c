/* Writes the loops of one nest; writer.h has the vocabulary.
 *
 * A tile takes one section per level of reductions, and a section takes one group per shape. If the
 * reduced loops span several tiles, a section repeats for each, and computes again what it needs of
 * the values that move with them. Elements are folded in the block executor's order exactly. */
#include "emit/writer.h"

#include <inttypes.h>

enum {
  MAX_EXPRESSIONS = 512,
  MAX_BUFFER_BYTES = 96 << 10, /* on the stack of a thread that is not ours */
  CACHED_ELEMENTS = 1 << 17,   /* fewer are likely to be in L2 already */
  EPILOGUE_ROWS = 256,         /* of a tile that is not held in a buffer */
  EPILOGUE_COLUMNS = 1024,
};

static bool is_reduction(const Writer *writer, ExpressionId id) {
  return writer_expression(writer, id)->kind == EXPRESSION_REDUCE;
}

static bool is_store(const Writer *writer, ExpressionId id) {
  return writer_expression(writer, id)->kind == EXPRESSION_STORE;
}

/* The loops over which the expression's statement runs. */
static LoopSet loops_of(const Writer *writer, ExpressionId id) {
  return writer_expression(writer, id)->moving |
         (is_reduction(writer, id) ? writer->nest->reduced : 0);
}

static LoopSet shape_of(const Writer *writer, ExpressionId id) {
  return loops_of(writer, id) & (loop_bit(writer->row) | loop_bit(writer->column));
}

static int64_t tile_size(const Writer *writer, int loop) {
  return loop == writer->column ? writer->tile_columns
         : loop == writer->row  ? writer->tile_rows
                                : 1;
}

static int64_t step_count(const Writer *writer, int loop) {
  return (writer->nest->loops.sizes[loop] + tile_size(writer, loop) - 1) / tile_size(writer, loop);
}

/* ---- Groups ---- */

static bool is_member(const Writer *writer, ExpressionId id) {
  return writer->values[id].group == writer->group;
}

static void for_reductions(Writer *writer, void (*write)(Writer *, ExpressionId)) {
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    if (is_member(writer, id) && is_reduction(writer, id)) write(writer, id);
  }
}

/* The operands from outside the group: those that vary along its vectors, or the others. All come
 * before any store, which may overwrite one. */
static void fetch_operands(Writer *writer, bool varying) {
  LoopSet lane = writer->lane_loop == NO_LOOP ? 0 : loop_bit(writer->lane_loop);
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    const Expression *expression = writer_expression(writer, id);
    for (int i = 0; is_member(writer, id) && i < expression->operand_count; i++) {
      ExpressionId operand = expression->operands[i];
      ValueNotes *value = &writer->values[operand];
      if (is_member(writer, operand) || value->fetched_in == writer->group) continue;
      if (((writer_expression(writer, operand)->moving & lane) != 0) != varying) continue;
      value->fetched_in = writer->group;
      value->is_buffered = !value_is_leaf(writer, operand);
      value_fetch(writer, operand);
    }
  }
}

/* A tile that is reduced across its rows touches many short runs of memory, which the CPU does not
 * foresee. So its second pass asks for the next tile: a softmax over channels gains a third. */
static void prefetch_next_tile(Writer *writer) {
  int loop = writer->column;
  while (!(writer->tiled & loop_bit(loop))) loop--;
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    const Expression *expression = writer_expression(writer, id);
    if (expression->kind != EXPRESSION_LOAD && !is_store(writer, id)) continue;
    const int64_t *steps = expression->place.at.steps;
    if (steps[writer->column] != 1 || steps[loop] == 0) continue;
    if (extents_volume(&writer->nest->loops, expression->moving) < CACHED_ELEMENTS) continue;
    writer_line(writer, "__builtin_prefetch(%s + %" PRId64 ", %d);",
                value_tensor_address(writer, id).text, steps[loop] * tile_size(writer, loop),
                is_store(writer, id));
  }
}

static void write_statements(Writer *writer) {
  if (writer->prefetches && writer->is_two_dimensional) {
    prefetch_next_tile(writer);
    writer->prefetches = false;
  }
  fetch_operands(writer, true);
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    if (is_member(writer, id)) (is_reduction(writer, id) ? fold_vector : value_compute)(writer, id);
  }
}

static void write_vector_loop(Writer *writer, const char *range) {
  int loop = writer->lane_loop;
  bool is_whole = !writer->is_epilogue && writer->nest->loops.sizes[loop] % writer->lanes == 0 &&
                  tile_size(writer, loop) % writer->lanes == 0;
  for_reductions(writer, fold_begin_segment);
  writer_line(writer, "%s(%s, {", is_whole ? "EACH_WHOLE_VECTOR" : "EACH_VECTOR", range);
  write_statements(writer);
  writer_line(writer, "})");
  for_reductions(writer, fold_end_segment);
}

static void write_row(Writer *writer, bool has_reduction) {
  fetch_operands(writer, false);
  for_reductions(writer, fold_begin_row);
  if (writer->lane_loop == NO_LOOP) {
    write_statements(writer);
  } else if (writer->lane_loop == writer->row) {
    write_vector_loop(writer, "row, top, bottom");
  } else if (has_reduction && writer_reduces_along(writer) &&
             writer->tile_columns > BLOCK_SEGMENT) {
    writer_line(writer,
                "for (int64_t segment = left; segment < right; segment += BLOCK_SEGMENT) {");
    write_vector_loop(writer, "column, segment, smaller(segment + BLOCK_SEGMENT, right)");
    writer_line(writer, "}");
  } else {
    write_vector_loop(writer, "column, left, right");
  }
  for_reductions(writer, fold_end_row);
}

/* Of the wanted expressions that have this shape, and move with the repeats or not. */
static void write_group(Writer *writer, LoopSet shape, bool repeats) {
  int32_t copying_group = ++writer->group;
  writer->group++;
  bool has_members = false, has_reduction = false;
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    ValueNotes *value = &writer->values[id];
    if (!value->is_wanted || shape_of(writer, id) != shape) continue;
    if (((loops_of(writer, id) & writer->repeated) != 0) != repeats) continue;
    bool is_copied = value_is_staged(writer, id) && !is_store(writer, id);
    value->is_wanted = false;
    value->group = is_copied ? copying_group : writer->group;
    if (is_copied) value_copy_tile(writer, id);
    has_members |= !is_copied;
    has_reduction |= is_reduction(writer, id);
  }
  if (!has_members) return;

  writer->lane_loop = writer_lane_loop(writer, shape);
  writer->is_two_dimensional = writer_has_rows(writer, shape) && writer_has_columns(writer, shape);
  for_reductions(writer, fold_begin_rows);
  writer_line(writer,
              writer->is_two_dimensional ? "for (int64_t row = top; row < bottom; row++) {" : "{");
  write_row(writer, has_reduction);
  writer_line(writer, "}");
  for_reductions(writer, fold_end_rows);
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    if (is_member(writer, id) && value_is_staged(writer, id)) value_copy_tile(writer, id);
  }
}

static void write_groups(Writer *writer, bool repeats) {
  LoopSet row = loop_bit(writer->row), column = loop_bit(writer->column);
  const LoopSet shapes[] = {0, row, column, row | column};
  for (size_t i = 0; i < COUNT_OF(shapes); i++) write_group(writer, shapes[i], repeats);
}

/* ---- Sections ---- */

/* Whether one instruction gets it from what is in memory anyway, which beats storing it. */
static bool is_cheap_to_repeat(const Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  bool is_cheap =
      expression->op == OP_ADD || expression->op == OP_SUBTRACT || expression->op == OP_MULTIPLY;
  if (expression->kind != EXPRESSION_POINTWISE || !is_cheap || writer->values[id].is_invariant)
    return false;
  if (shape_of(writer, id) != (loop_bit(writer->row) | loop_bit(writer->column))) return false;
  for (int i = 0; i < expression->operand_count; i++) {
    if (writer->values[expression->operands[i]].fetched_in == NO_GROUP) return false;
  }
  return true;
}

static bool is_at_hand(const Writer *writer, ExpressionId id) {
  if (value_is_leaf(writer, id)) return true;
  if (writer->values[id].group == NO_GROUP) return false;
  return !(writer_expression(writer, id)->moving & writer->repeated) &&
         !is_cheap_to_repeat(writer, id);
}

/* Wants the level's stores, the reductions of its values, and whatever those lack. A value is thus
 * computed as late as can be, and most need no buffer. */
static void want_level(Writer *writer, int32_t level) {
  for (ExpressionId id = writer->nest->expression_count - 1; id >= 0; id--) {
    const Expression *expression = writer_expression(writer, id);
    ValueNotes *value = &writer->values[id];
    if (is_store(writer, id)) value->is_wanted = value->level == level;
    if (is_reduction(writer, id)) value->is_wanted = value->level == level + 1;
    for (int i = 0; value->is_wanted && i < expression->operand_count; i++) {
      ExpressionId operand = expression->operands[i];
      if (!is_at_hand(writer, operand)) writer->values[operand].is_wanted = true;
    }
  }
}

static const char *tile_begin(const Writer *writer, int loop) {
  return loop == writer->row ? "top" : "left";
}

static Phrase counter_of(const Writer *writer, int loop) {
  return loop < writer->row ? phrase("i%d", loop) : phrase("%s", tile_begin(writer, loop));
}

static void declare_tile_end(Writer *writer, int loop, const char *limit) {
  if (loop < writer->row) return;
  int64_t size = tile_size(writer, loop);
  bool is_even = !writer->is_epilogue && writer->nest->loops.sizes[loop] % size == 0;
  Phrase end = phrase("%s + %" PRId64, tile_begin(writer, loop), size);
  if (!is_even) end = phrase("smaller(%s, %s)", end.text, limit);
  writer_line(writer, "const int64_t %s = %s;", loop == writer->row ? "bottom" : "right", end.text);
}

static void open_loop(Writer *writer, int loop, const char *begin, const char *end) {
  Phrase counter = counter_of(writer, loop);
  writer_line(writer, "for (int64_t %s = %s; %s < %s; %s += %" PRId64 ") {", counter.text, begin,
              counter.text, end, counter.text, tile_size(writer, loop));
  declare_tile_end(writer, loop, end);
}

static Phrase loop_size(const Writer *writer, int loop) {
  return phrase("%" PRId64, writer->nest->loops.sizes[loop]);
}

static void close_loops(Writer *writer, int depth) {
  while (writer->depth > depth) writer_line(writer, "}");
}

static void write_section(Writer *writer, int32_t level) {
  want_level(writer, level);
  writer->prefetches =
      level == 1 && writer->tiled && !writer->repeated && !writer_reduces_along(writer);
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    if (writer->values[id].is_wanted && is_reduction(writer, id)) fold_clear_totals(writer, id);
  }
  write_groups(writer, false);
  writer->prefetches = false; /* the section may have had no group of two dimensions */
  bool repeats = false;
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++)
    repeats |= writer->values[id].is_wanted;
  if (!repeats) return;
  int depth = writer->depth;
  for (int loop = 0; loop <= writer->column; loop++) {
    if (writer->repeated & loop_bit(loop))
      open_loop(writer, loop, "0", loop_size(writer, loop).text);
  }
  write_groups(writer, true);
  close_loops(writer, depth);
}

/* ---- The function ---- */

static void declare_counter(Writer *writer, int loop, const char *value) {
  writer_line(writer, "const int64_t %s = %s;", counter_of(writer, loop).text, value);
  declare_tile_end(writer, loop, loop_size(writer, loop).text);
}

static void open_tiles(Writer *writer) {
  int64_t count = 1;
  for (int loop = 0; loop <= writer->column; loop++) {
    if (writer->tiled & loop_bit(loop)) count *= step_count(writer, loop);
  }
  writer_line(writer, "const int64_t end = share(%" PRId64 ", call->part + 1, call->parts);",
              count);
  writer_line(writer,
              "for (int64_t tile = share(%" PRId64
              ", call->part, call->parts); tile < end; tile++) {",
              count);
  for (int loop = 0; loop <= writer->column; loop++) {
    if (!(writer->tiled & loop_bit(loop))) continue;
    count /= step_count(writer, loop);
    Phrase value = count > 1 ? phrase("tile / %" PRId64, count) : phrase("tile");
    if (writer->tiled & (loop_bit(loop) - 1))
      value = phrase("%s %% %" PRId64, value.text, step_count(writer, loop));
    if (tile_size(writer, loop) > 1)
      value = phrase("%s * %" PRId64, value.text, tile_size(writer, loop));
    declare_counter(writer, loop, value.text);
  }
}

static void open_epilogue_tiles(Writer *writer) {
  declare_counter(writer, 0, "call->batch");
  for (int loop = writer->row; loop <= writer->column; loop++) {
    int side = (loop == writer->column) != writer->nest->is_transposed;
    open_loop(writer, loop, phrase("call->begins[%d]", side).text,
              phrase("call->ends[%d]", side).text);
  }
}

/* Gives the bytes of the buffers. */
static int64_t declare_memory(Writer *writer) {
  int64_t bytes = 0;
  for (ExpressionId id = 0, start = 0; id < writer->nest->expression_count; id++) {
    const Expression *expression = writer_expression(writer, id);
    const char *type = value_c_type(expression->dtype);
    if (expression_has_buffer(expression)) {
      writer_line(writer, "%s%s *const p%d = START(%s, %d);", is_store(writer, id) ? "" : "const ",
                  type, id, type, start++);
    }
    if (value_is_staged(writer, id)) {
      writer_line(writer, "BlockPointwise *const copy%d = call->find_copy(%d /* %s */);", id,
                  expression->dtype, dtype_name(expression->dtype));
    } else if (!writer->values[id].is_buffered) {
      continue;
    }
    DType dtype = value_has_wide_totals(writer, id) ? DTYPE_FLOAT64 : expression->dtype;
    int64_t elements = value_buffer_elements(writer, id);
    writer_line(writer, "_Alignas(Vector) %s b%d[%" PRId64 "];", value_c_type(dtype), id, elements);
    bytes += elements * (int64_t)dtype_bytes(dtype);
  }
  return bytes;
}

/* Gives the highest level, and wants what is invariant. */
static int32_t classify(Writer *writer) {
  LoopSet stepping = writer->tiled | writer->repeated;
  int32_t highest = 0;
  for (ExpressionId id = 0; id < writer->nest->expression_count; id++) {
    const Expression *expression = writer_expression(writer, id);
    ValueNotes *value = &writer->values[id];
    *value = (ValueNotes){.is_buffered = value->is_buffered};
    for (int i = 0; i < expression->operand_count; i++) {
      int32_t level = writer->values[expression->operands[i]].level + is_reduction(writer, id);
      if (level > value->level) value->level = level;
    }
    value->is_invariant =
        stepping && !(expression->moving & stepping) && value->level == 0 && !is_store(writer, id);
    value->is_wanted = value->is_invariant && !value_is_leaf(writer, id);
    if (value->level > highest) highest = value->level;
  }
  return highest;
}

static bool write_function(Writer *writer) {
  int32_t highest = classify(writer);
  writer->group = NO_GROUP;
  writer_line(writer, "(const NativeCall *call, const NativeStart *starts) {");
  bool fits = declare_memory(writer) <= MAX_BUFFER_BYTES;
  for (int loop = writer->row; loop <= writer->column; loop++) {
    if (!((writer->tiled | writer->repeated) & loop_bit(loop))) declare_counter(writer, loop, "0");
  }
  write_groups(writer, false);
  (writer->is_epilogue ? open_epilogue_tiles : open_tiles)(writer);
  for (int32_t level = 0; level <= highest; level++) write_section(writer, level);
  close_loops(writer, 1);
  writer_line(writer, "return true;");
  close_loops(writer, 0);
  return fits;
}

static Interval bytes_touched(const Plan *plan, const Nest *nest, const Expression *expression) {
  Interval range = affine_bounds(&expression->place.at, &nest->loops);
  int64_t bytes = (int64_t)dtype_bytes(expression->dtype);
  int64_t offset = plan->buffers.items[expression->place.buffer].offset;
  return (Interval){offset + range.lowest * bytes, offset + (range.highest + 1) * bytes - 1};
}

static bool may_overlap(const Plan *plan, const Nest *nest, const Expression *a,
                        const Expression *b) {
  const Buffer *buffers = plan->buffers.items;
  if (buffers[a->place.buffer].tensor != buffers[b->place.buffer].tensor) return false;
  Interval first = bytes_touched(plan, nest, a), second = bytes_touched(plan, nest, b);
  return first.lowest <= second.highest && second.lowest <= first.highest;
}

/* The groups run in another order than the expressions, which matters when working in place. */
static bool reads_after_overwriting(const Writer *writer, const Plan *plan) {
  const Nest *nest = writer->nest;
  for (ExpressionId store = 0; store < nest->expression_count; store++) {
    for (ExpressionId load = 0; is_store(writer, store) && load < nest->expression_count; load++) {
      const ValueNotes *value = &writer->values[load];
      int32_t last_read = value_is_leaf(writer, load) ? value->fetched_in : value->group;
      if (nest->expressions[load].kind == EXPRESSION_LOAD &&
          last_read > writer->values[store].group &&
          may_overlap(plan, nest, &nest->expressions[load], &nest->expressions[store])) {
        return true;
      }
    }
  }
  return false;
}

/* False if the nest is of a kind that is not emitted. */
static bool choose_tiles(Writer *writer) {
  const Nest *nest = writer->nest;
  if (nest->expression_count > MAX_EXPRESSIONS || extents_total(&nest->loops) == 0) return false;
  bool is_staged = false;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    if (!value_is_supported(writer, id)) return false;
    is_staged |= value_is_staged(writer, id);
  }
  bool is_free = writer->is_epilogue && !is_staged;
  writer->tile_rows = is_free ? EPILOGUE_ROWS : nest->tile_rows;
  writer->tile_columns = is_free ? EPILOGUE_COLUMNS : nest->tile_columns;
  for (int loop = 0; loop <= writer->column; loop++) {
    if (!writer->is_epilogue && step_count(writer, loop) == 1) continue;
    *(nest->reduced & loop_bit(loop) ? &writer->repeated : &writer->tiled) |= loop_bit(loop);
  }
  return true;
}

bool nest_source_write(const Plan *plan, const Nest *nest, bool is_epilogue, int lanes,
                       Text *text) {
  Text draft = {0};
  Writer writer = {.nest = nest,
                   .values = memory_allocate(sizeof(ValueNotes) * (size_t)nest->expression_count),
                   .is_epilogue = is_epilogue,
                   .row = nest->loops.count - 2,
                   .column = nest->loops.count - 1,
                   .lanes = lanes,
                   .text = &draft};
  bool is_written = writer.values && choose_tiles(&writer);
  if (is_written) {
    write_function(&writer); /* only to learn which values need a buffer */
    text_release(&draft);
    is_written = write_function(&writer) && !reads_after_overwriting(&writer, plan);
  }
  if (is_written) text_append_bytes(text, draft.characters, draft.length);
  text->failed |= draft.failed || !writer.values;
  text_release(&draft);
  memory_free(writer.values);
  return is_written;
}
