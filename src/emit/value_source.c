/* Writes the statements for one expression of a nest. A float32 is a Vector and a bool is a Mask,
 * and both go through the very functions that the block primitives call. Any other dtype is an
 * array with one element per lane, which goes through scalar_ops.h as they do. */
#include "emit/writer.h"

#include "ir/element.h"
#include "kernels/scalar_ops.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

Phrase phrase(const char *format, ...) {
  Phrase result;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  return result;
}

void writer_line(Writer *writer, const char *format, ...) {
  char line[4 * sizeof(Phrase)];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (line[0] == '}') writer->depth--;
  text_append(writer->text, "%*s%s\n", 2 * writer->depth, "", line);
  if (line[strlen(line) - 1] == '{') writer->depth++;
}

/* ---- What can be written ---- */

static const char *const FUNCTION_NAMES[OP_COUNT] = {
#define X(identifier, name, operands, dtypes) [OP_##identifier] = #name,
    STATOR_BLOCK_OPS(X)
#undef X
};

const char *value_c_type(DType dtype) {
  switch (dtype) {
#define X(identifier, type, prefix, unused)                                                        \
  case DTYPE_##identifier: return #type;
    SCALAR_NUMBERS(X, )
#undef X
  case DTYPE_FLOAT32: return "float";
  default: return is_half(dtype) ? "uint16_t" : NULL;
  }
}

static DType operand_dtype(const Writer *writer, const Expression *expression) {
  return writer_expression(writer, expression->operands[expression->operand_count - 1])->dtype;
}

/* Time spent in libm gains nothing, and a compiler that folds such a call may round differently.
 * The functions of float64 exist only as block primitives. */
static bool calls_libm(Op op, DType dtype) {
  switch (op) {
  case OP_REMAINDER: return dtype == DTYPE_FLOAT64;
#define X(identifier) case OP_##identifier:
    STATOR_VECTOR_FUNCTIONS(X)
#undef X
    return dtype == DTYPE_FLOAT64;
  default: return op_info(op)->flags & OP_COSTLY;
  }
}

bool value_is_supported(const Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  if (!value_c_type(expression->dtype)) return false;
  switch (expression->kind) {
  case EXPRESSION_NUMBER:
  case EXPRESSION_IOTA:
  case EXPRESSION_LOAD:
  case EXPRESSION_INDEX:
  case EXPRESSION_GATHER:
  case EXPRESSION_STORE: return true;
  case EXPRESSION_REDUCE: {
    LoopSet reduced = writer->nest->reduced;
    return !is_half(expression->dtype) && writer_lane_loop(writer, reduced) != NO_LOOP &&
           writer_has_columns(writer, reduced | expression->moving);
  }
  case EXPRESSION_POINTWISE: {
    DType from = operand_dtype(writer, expression), to = expression->dtype;
    if (expression->op != OP_CONVERT)
      return FUNCTION_NAMES[expression->op] && !calls_libm(expression->op, from);
    return is_half(from) ? to == DTYPE_FLOAT32 : !is_half(to) || from == DTYPE_FLOAT32;
  }
  default: return false;
  }
}

/* ---- Addresses ---- */

/* Between the lanes of an access. A scalar counts as lying along memory. */
static int64_t lane_step(const Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  int loop = writer_lane_loop(writer, expression->moving);
  return loop == NO_LOOP ? 1 : expression->place.at.steps[loop];
}

static bool is_strided(const Writer *writer, ExpressionId id) {
  ExpressionKind kind = writer_expression(writer, id)->kind;
  return (kind == EXPRESSION_LOAD || kind == EXPRESSION_STORE) && lane_step(writer, id) != 1;
}

static bool has_short_step(const Writer *writer, ExpressionId id) {
  return writer_expression(writer, id)->dtype == DTYPE_FLOAT32 &&
         block_step_is_short(lane_step(writer, id));
}

/* Strided, but moved in registers. Such a load is computed, as a pointwise expression is. */
static bool is_stepping(const Writer *writer, ExpressionId id) {
  return is_strided(writer, id) && has_short_step(writer, id);
}

bool value_is_staged(const Writer *writer, ExpressionId id) {
  return is_strided(writer, id) && !is_stepping(writer, id);
}

bool value_is_leaf(const Writer *writer, ExpressionId id) {
  return writer_expression(writer, id)->operand_count == 0 && !is_strided(writer, id);
}

bool value_has_wide_totals(const Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  return expression->kind == EXPRESSION_REDUCE && expression->dtype == DTYPE_FLOAT32 &&
         (expression->op == OP_REDUCE_SUM || writer_has_columns(writer, writer->nest->reduced));
}

/* The row stride in a buffer, whose rows each begin on a whole vector. */
static int64_t buffer_pitch(const Writer *writer, LoopSet moving) {
  if (!writer_has_columns(writer, moving)) return 1;
  return (writer->tile_columns + writer->lanes - 1) / writer->lanes * writer->lanes;
}

int64_t value_buffer_elements(const Writer *writer, ExpressionId id) {
  LoopSet moving = writer_expression(writer, id)->moving;
  return (writer_has_rows(writer, moving) ? writer->tile_rows : 1) * buffer_pitch(writer, moving);
}

static Phrase add_term(Phrase sum, int64_t factor, const char *counter) {
  if (factor == 0) return sum;
  if (factor == 1) return phrase("%s + %s", sum.text, counter);
  return phrase("%s + %" PRId64 " * %s", sum.text, factor, counter);
}

Phrase value_buffer_address(const Writer *writer, ExpressionId id) {
  LoopSet moving = writer_expression(writer, id)->moving;
  int64_t row_stride = writer_has_rows(writer, moving) ? buffer_pitch(writer, moving) : 0;
  Phrase address = add_term(phrase("b%d", id), row_stride, "(row - top)");
  return add_term(address, writer_has_columns(writer, moving), "(column - left)");
}

static Phrase add_affine(const Writer *writer, Phrase sum, const Affine *at, const char *row,
                         const char *column) {
  for (int k = 0; k < writer->row; k++) sum = add_term(sum, at->steps[k], phrase("i%d", k).text);
  return add_term(add_term(sum, at->steps[writer->row], row), at->steps[writer->column], column);
}

static Phrase tensor_address(const Writer *writer, ExpressionId id, const char *row,
                             const char *column) {
  return add_affine(writer, phrase("p%d", id), &writer_expression(writer, id)->place.at, row,
                    column);
}

Phrase value_tensor_address(const Writer *writer, ExpressionId id) {
  return tensor_address(writer, id, "row", "column");
}

/* Where a group reads or writes the value. */
static Phrase address_of(const Writer *writer, ExpressionId id) {
  bool is_in_tensor = writer_expression(writer, id)->kind == EXPRESSION_STORE
                          ? !value_is_staged(writer, id)
                          : value_is_leaf(writer, id);
  return is_in_tensor ? value_tensor_address(writer, id) : value_buffer_address(writer, id);
}

void value_copy_tile(Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  const int64_t *steps = expression->place.at.steps;
  bool rows = writer_has_rows(writer, expression->moving);
  bool columns = writer_has_columns(writer, expression->moving);
  Phrase tensor = phrase("&(Block){(void *)(%s), %" PRId64 ", %" PRId64 "}",
                         tensor_address(writer, id, "top", "left").text, steps[writer->row],
                         steps[writer->column]);
  Phrase buffer = phrase("&(Block){b%d, %" PRId64 ", %d}", id,
                         buffer_pitch(writer, expression->moving), columns);
  bool loads = expression->kind == EXPRESSION_LOAD;
  writer_line(writer, "copy%d(%s, %s, NULL, NULL, %s, %s);", id, loads ? buffer.text : tensor.text,
              loads ? tensor.text : buffer.text, rows ? "bottom - top" : "1",
              columns ? "right - left" : "1");
}

/* ---- Fetching ---- */

static Phrase number_literal(const Expression *expression) {
  DType dtype = expression->dtype;
  Element element = element_from_number(dtype, &expression->number);
  union {
    uint16_t half;
    uint32_t single;
    uint64_t whole;
  } bits = {.whole = 0};
  element_store(dtype, &bits, element);
  if (is_half(dtype)) return phrase("0x%04x /* %g */", bits.half, element.real);
  if (dtype == DTYPE_FLOAT32)
    return phrase("float_from_bits(0x%08" PRIx32 ") /* %g */", bits.single, element.real);
  if (dtype == DTYPE_FLOAT64)
    return phrase("double_from_bits(0x%016" PRIx64 ") /* %g */", bits.whole, element.real);
  return element.integer == INT64_MIN ? phrase("INT64_MIN") : phrase("%" PRId64, element.integer);
}

static void define(Writer *writer, ExpressionId id, const char *value) {
  bool is_mask = writer_expression(writer, id)->dtype == DTYPE_BOOL;
  writer_line(writer, "const %s v%d = %s;", is_mask ? "Mask" : "Vector", id, value);
}

static bool is_in_register(DType dtype) { return dtype == DTYPE_FLOAT32 || dtype == DTYPE_BOOL; }

/* From a scalar expression, which may use `lane`. */
static void define_by_lane(Writer *writer, ExpressionId id, const char *value) {
  DType dtype = writer_expression(writer, id)->dtype;
  if (dtype == DTYPE_BOOL) {
    /* With bytes here, a compiler would narrow the vectors of the whole loop. */
    writer_line(writer, "LANES(int32_t, lanes%d, (%s) != 0 ? -1 : 0);", id, value);
    define(writer, id, phrase("mask_from_lanes(lanes%d)", id).text);
  } else if (dtype == DTYPE_FLOAT32) {
    writer_line(writer, "LANES(float, lanes%d, %s);", id, value);
    define(writer, id, phrase("vector_load(lanes%d)", id).text);
  } else {
    writer_line(writer, "LANES(%s, v%d, %s);", value_c_type(dtype), id, value);
  }
}

static void define_splat(Writer *writer, ExpressionId id, const char *scalar) {
  DType dtype = writer_expression(writer, id)->dtype;
  if (!is_in_register(dtype)) {
    define_by_lane(writer, id, scalar);
    return;
  }
  define(writer, id, phrase("%s_splat(%s)", dtype == DTYPE_BOOL ? "mask" : "vector", scalar).text);
}

static void define_loaded(Writer *writer, ExpressionId id, const char *address) {
  DType dtype = writer_expression(writer, id)->dtype;
  if (value_has_wide_totals(writer, id)) {
    define(writer, id, phrase("vector_narrow(vector_load_wide(%s, count))", address).text);
  } else if (is_in_register(dtype)) {
    const char *load = dtype == DTYPE_BOOL ? "mask_load" : "vector_load_partial";
    define(writer, id, phrase("%s(%s, count)", load, address).text);
  } else {
    writer_line(writer, "LOAD_LANES(%s, v%d, %s);", value_c_type(dtype), id, address);
  }
}

static void define_stepping(Writer *writer, ExpressionId id, const char *address) {
  define(
      writer, id,
      phrase("vector_load_stepping(%s, %" PRId64 ", count)", address, lane_step(writer, id)).text);
}

static bool varies(const Writer *writer, ExpressionId id) {
  return writer->lane_loop != NO_LOOP &&
         (writer_expression(writer, id)->moving & loop_bit(writer->lane_loop));
}

void value_fetch(Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  if (expression->kind == EXPRESSION_NUMBER) {
    define_splat(writer, id, number_literal(expression).text);
  } else if (expression->kind == EXPRESSION_IOTA) {
    const Affine *at = &expression->place.at;
    Phrase first =
        add_affine(writer, phrase("INT64_C(%" PRId64 ")", at->offset), at, "row", "column");
    int64_t step = varies(writer, id) ? at->steps[writer->lane_loop] : 0;
    define_by_lane(writer, id, add_term(first, step, "(int64_t)lane").text);
  } else if (varies(writer, id)) {
    define_loaded(writer, id, address_of(writer, id).text);
  } else {
    define_splat(writer, id, phrase("*(%s)", address_of(writer, id).text).text);
  }
}

/* ---- Computing ---- */

static Phrase lane_of(const Writer *writer, ExpressionId id) {
  bool is_mask = writer_expression(writer, id)->dtype == DTYPE_BOOL;
  return phrase(is_mask ? "mask_lane(v%d, lane)" : "v%d[lane]", id);
}

static Phrase list_operands(const Writer *writer, const Expression *expression, bool by_lane) {
  Phrase list = {""};
  for (int i = 0; i < expression->operand_count; i++) {
    ExpressionId id = expression->operands[i];
    list = phrase("%s%s%s", list.text, i ? ", " : "",
                  (by_lane ? lane_of(writer, id) : phrase("v%d", id)).text);
  }
  return list;
}

static void convert(Writer *writer, ExpressionId id, ExpressionId source) {
  DType to = writer_expression(writer, id)->dtype, from = writer_expression(writer, source)->dtype;
  Phrase lane = lane_of(writer, source);
  if (is_half(from)) {
    define(writer, id, phrase("vector_load_%s(v%d, VECTOR_LANES)", dtype_name(from), source).text);
  } else if (is_half(to)) {
    writer_line(writer, "uint16_t v%d[VECTOR_LANES];", id);
    writer_line(writer, "vector_store_%s(v%d, v%d, VECTOR_LANES);", dtype_name(to), id, source);
  } else if (from == DTYPE_BOOL && to == DTYPE_FLOAT32) {
    define(writer, id, phrase("vector_from_mask(v%d)", source).text);
  } else if (from == DTYPE_BOOL && dtype_bytes(to) >= sizeof(float)) {
    const char *type = value_c_type(to);
    writer_line(writer, "LANES(%s, ones%d, 1);", type, id);
    writer_line(writer, "SELECT_LANES(%s, v%d, v%d, ones%d, (%s[VECTOR_LANES]){0});", type, id,
                source, id, type);
  } else if (dtype_bytes(from) == 1 && to == DTYPE_FLOAT32) {
    define(writer, id, phrase("FLOATS_FROM_BYTES(%s, v%d)", value_c_type(from), source).text);
  } else if (from == DTYPE_FLOAT32 && to == DTYPE_FLOAT64) {
    writer_line(writer, "double v%d[VECTOR_LANES];", id);
    writer_line(writer, "vector_store_wide(v%d, vector_widen(v%d), VECTOR_LANES);", id, source);
  } else if (from == DTYPE_FLOAT64 && to == DTYPE_FLOAT32) {
    define(writer, id, phrase("vector_narrow(vector_load_wide(v%d, VECTOR_LANES))", source).text);
  } else if (from == DTYPE_FLOAT32 && to == DTYPE_BOOL) {
    define(writer, id, phrase("vector_not_equal(v%d, vector_zero())", source).text);
  } else if (dtype_is_floating(from) && dtype_category(to) == DTYPE_INTEGRAL) {
    int bits = SCALAR_TRUNCATES_TO_INT64(to) ? 64 : 32;
    define_by_lane(writer, id, phrase("int%d_from_real(%s)", bits, lane.text).text);
  } else {
    define_by_lane(writer, id, lane.text);
  }
}

static void apply(Writer *writer, ExpressionId id) {
  static const char *const MASK_OPERATORS[OP_COUNT] = {
      [OP_AND] = "&", [OP_OR] = "|", [OP_XOR] = "^"};
  const Expression *expression = writer_expression(writer, id);
  const ExpressionId *operands = expression->operands;
  DType dtype = operand_dtype(writer, expression);
  Op op = expression->op;
  if (op == OP_CONVERT) {
    convert(writer, id, operands[0]);
  } else if (dtype == DTYPE_FLOAT32) {
    define(
        writer, id,
        phrase("vector_%s(%s)", FUNCTION_NAMES[op], list_operands(writer, expression, false).text)
            .text);
  } else if (dtype == DTYPE_BOOL && op == OP_NOT) {
    define(writer, id, phrase("mask_not(v%d)", operands[0]).text);
  } else if (dtype == DTYPE_BOOL && MASK_OPERATORS[op]) {
    define(writer, id, phrase("v%d %s v%d", operands[0], MASK_OPERATORS[op], operands[1]).text);
  } else if (op == OP_SELECT && dtype == DTYPE_BOOL) {
    define(writer, id,
           phrase("(v%d & v%d) | (mask_not(v%d) & v%d)", operands[0], operands[1], operands[0],
                  operands[2])
               .text);
  } else if (op == OP_SELECT && dtype_bytes(dtype) >= sizeof(float)) {
    writer_line(writer, "SELECT_LANES(%s, v%d, %s);", value_c_type(dtype), id,
                list_operands(writer, expression, false).text);
  } else if (op == OP_SELECT) {
    define_by_lane(writer, id,
                   phrase("%s ? %s : %s", lane_of(writer, operands[0]).text,
                          lane_of(writer, operands[1]).text, lane_of(writer, operands[2]).text)
                       .text);
  } else {
    const char *prefix = dtype == DTYPE_FLOAT64 ? "real" : "integer";
    Phrase call = phrase("%s_%s(%s)", prefix, FUNCTION_NAMES[op],
                         list_operands(writer, expression, true).text);
    define_by_lane(writer, id, phrase("(%s)%s", value_c_type(expression->dtype), call.text).text);
  }
}

static const char *lane_count_of(const Writer *writer) {
  return writer->lane_loop == NO_LOOP ? "1" : "count";
}

static void check_index(Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  const ExpressionId *operands = expression->operands;
  writer_line(writer, "if (!indices_fit(v%d, %" PRId64 ", %s)) return false;", operands[1],
              expression->index.size, lane_count_of(writer));
  define_by_lane(writer, id,
                 phrase("integer_add(v%d[lane], integer_multiply(v%d[lane], %" PRId64 "))",
                        operands[0], operands[1], expression->index.stride)
                     .text);
}

static void gather(Writer *writer, ExpressionId id) {
  ExpressionId distance = writer_expression(writer, id)->operands[0];
  Phrase address = value_tensor_address(writer, id);
  int64_t step = lane_step(writer, id);
  bool is_row = writer->lane_loop != NO_LOOP && !varies(writer, distance);
  if (is_row) address = phrase("%s + v%d[0]", address.text, distance);
  if (is_row && step == 1) {
    define_loaded(writer, id, address.text);
  } else if (is_row && has_short_step(writer, id)) {
    define_stepping(writer, id, address.text);
  } else {
    Phrase offset = phrase("INT64_C(%" PRId64 ") * lane", step);
    if (!is_row) offset = phrase("%s + v%d[lane]", offset.text, distance);
    Phrase element =
        phrase("lane < %s ? (%s)[%s] : 0", lane_count_of(writer), address.text, offset.text);
    if (writer_expression(writer, id)->dtype == DTYPE_FLOAT32) {
      define(writer, id, phrase("COLLECT_LANES(%s)", element.text).text);
    } else {
      define_by_lane(writer, id, element.text);
    }
  }
}

/* Writes `source` where `id` lies. */
static void put(Writer *writer, ExpressionId id, ExpressionId source) {
  DType dtype = writer_expression(writer, id)->dtype;
  Phrase address = address_of(writer, id);
  if (writer->lane_loop == NO_LOOP) {
    writer_line(writer, dtype == DTYPE_BOOL ? "*(%s) = mask_lane(v%d, 0);" : "*(%s) = v%d[0];",
                address.text, source);
  } else if (is_stepping(writer, id) && id != source) {
    writer_line(writer, "vector_store_stepping(%s, %" PRId64 ", v%d, count);", address.text,
                lane_step(writer, id), source);
  } else if (is_in_register(dtype)) {
    const char *store = dtype == DTYPE_BOOL ? "mask_store" : "vector_store_partial";
    writer_line(writer, "%s(%s, v%d, count);", store, address.text, source);
  } else {
    writer_line(writer, "memcpy(%s, v%d, count * sizeof *v%d);", address.text, source, source);
  }
}

void value_compute(Writer *writer, ExpressionId id) {
  const Expression *expression = writer_expression(writer, id);
  switch (expression->kind) {
  case EXPRESSION_STORE: put(writer, id, expression->operands[0]); return;
  case EXPRESSION_LOAD: define_stepping(writer, id, value_tensor_address(writer, id).text); break;
  case EXPRESSION_INDEX: check_index(writer, id); break;
  case EXPRESSION_GATHER: gather(writer, id); break;
  default: apply(writer, id);
  }
  if (writer->values[id].is_buffered) put(writer, id, id);
}
