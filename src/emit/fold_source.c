/* Writes the statements of a reduction, which call what the block primitives call: vector_fold.h
 * for float32 and scalar_fold.h for the rest. The expression's buffer holds its running totals. */
#include "emit/writer.h"

#include "kernels/scalar_ops.h"

#include <inttypes.h>

static const char *const REDUCTION_NAMES[OP_COUNT] = {
#define X(identifier, name) [OP_REDUCE_##identifier] = #identifier,
    STATOR_BLOCK_REDUCTIONS(X)
#undef X
};

static const char *const DTYPE_NAMES[DTYPE_COUNT] = {
#define X(identifier, type, prefix, unused) [DTYPE_##identifier] = #identifier,
    SCALAR_NUMBERS(X, )
#undef X
};

static bool is_float32(const Writer *writer, ExpressionId id) {
  return writer_expression(writer, id)->dtype == DTYPE_FLOAT32;
}

static const char *type_of(const Writer *writer, ExpressionId id) {
  return value_c_type(writer_expression(writer, id)->dtype);
}

/* A call of fold_<verb> for this reduction and dtype. */
static Phrase call(const Writer *writer, ExpressionId id, const char *verb, Phrase arguments) {
  const Expression *expression = writer_expression(writer, id);
  const char *reduction = REDUCTION_NAMES[expression->op];
  if (!is_float32(writer, id)) {
    return phrase("fold_%s_%s_%s(%s)", verb, reduction, DTYPE_NAMES[expression->dtype],
                  arguments.text);
  }
  return phrase("fold_%s(BLOCK_REDUCE_%s%s%s)", verb, reduction, arguments.text[0] ? ", " : "",
                arguments.text);
}

static Phrase identity(const Writer *writer, ExpressionId id) {
  return call(writer, id, "identity", (Phrase){""});
}

/* Then each row gets a total of its own, and those are folded in their turn. */
static bool reduces_both_ways(const Writer *writer) {
  return writer_reduces_along(writer) && writer_has_rows(writer, writer->nest->reduced);
}

void fold_clear_totals(Writer *writer, ExpressionId id) {
  writer_line(writer, "for (int i = 0; i < %" PRId64 "; i++) b%d[i] = %s;",
              value_buffer_elements(writer, id), id, identity(writer, id).text);
}

void fold_begin_rows(Writer *writer, ExpressionId id) {
  if (!reduces_both_ways(writer)) return;
  writer_line(writer, "%s rows%d[%" PRId64 "];", type_of(writer, id), id, writer->tile_rows);
}

void fold_begin_row(Writer *writer, ExpressionId id) {
  if (!reduces_both_ways(writer)) return;
  writer_line(writer, "%s total%d = %s;", is_float32(writer, id) ? "double" : type_of(writer, id),
              id, identity(writer, id).text);
}

void fold_begin_segment(Writer *writer, ExpressionId id) {
  if (!writer_reduces_along(writer)) return;
  if (is_float32(writer, id)) {
    writer_line(writer, "Fold fold%d = %s;", id, call(writer, id, "start", (Phrase){""}).text);
  } else {
    writer_line(writer, "LANES(%s, fold%d, %s);", type_of(writer, id), id,
                identity(writer, id).text);
  }
}

void fold_vector(Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  bool is_along = writer_reduces_along(writer);
  Phrase totals = is_along ? phrase("fold%d", id) : value_buffer_address(writer, id);
  Phrase terms = phrase("v%d", expression->operands[0]);
  if (expression->dtype == DTYPE_BOOL) {
    writer_line(writer, "uint8_t terms%d[VECTOR_LANES];", id);
    writer_line(writer, "mask_store(terms%d, %s, VECTOR_LANES);", id, terms.text);
    terms = phrase("terms%d", id);
  }
  bool is_vector = is_float32(writer, id);
  Phrase arguments =
      phrase("%s, %s, %s", totals.text, terms.text, is_vector ? "count" : "1, count");
  Phrase join = call(writer, id, is_vector && !is_along ? "across" : "push", arguments);
  if (is_vector && is_along) join = phrase("%s = %s", totals.text, join.text);
  writer_line(writer, "%s;", join.text);
}

void fold_end_segment(Writer *writer, ExpressionId id) {
  if (!writer_reduces_along(writer)) return;
  Phrase total = reduces_both_ways(writer) ? phrase("total%d", id)
                                           : phrase("*(%s)", value_buffer_address(writer, id).text);
  writer_line(writer, "%s = %s;", total.text,
              call(writer, id, "finish", phrase("fold%d, %s", id, total.text)).text);
}

void fold_end_row(Writer *writer, ExpressionId id) {
  if (!reduces_both_ways(writer)) return;
  writer_line(writer, "rows%d[row - top] = (%s)total%d;", id, type_of(writer, id), id);
}

void fold_end_rows(Writer *writer, ExpressionId id) {
  if (!reduces_both_ways(writer)) return;
  writer_line(writer, "*b%d = %s;", id,
              call(writer, id, "along", phrase("*b%d, rows%d, 1, bottom - top", id, id)).text);
}
