/* Writes each distinct nest of a plan once, then the table that says which step calls which. */
#include "emit/source.h"

#include "base/map.h"
#include "emit/build.h"
#include "emit/writer.h"

#include <inttypes.h>
#include <string.h>

/* About half a minute of compiling. */
enum { MAX_SOURCE_BYTES = 1 << 20, NO_FUNCTION = -1 };

/* Where a function's parameters and body lie in the source. */
typedef struct Function {
  size_t begin, length;
} Function;

typedef struct Unit {
  const Plan *plan;
  int lanes;
  Text source, table;
  ARRAY(Function) functions;
  Map numbers; /* of the functions, by the hash of their text */
} Unit;

static int add_function(Unit *unit, const Step *step, const Text *body) {
  uint64_t hash = hash_bytes(0, body->characters, body->length);
  const uint64_t *known = map_find(&unit->numbers, hash);
  if (known) {
    Function function = unit->functions.items[*known];
    if (function.length == body->length &&
        memcmp(unit->source.characters + function.begin, body->characters, body->length) == 0) {
      return (int)*known;
    }
  }
  if (unit->source.length + body->length > MAX_SOURCE_BYTES) return NO_FUNCTION;
  int number = (int)unit->functions.count;
  Text description = {0};
  plan_print_step(unit->plan, step, &description);
  text_append(&unit->source, "\n/* %s */\nstatic bool kernel%d", text_string(&description), number);
  Function function = {unit->source.length, body->length};
  text_append_bytes(&unit->source, body->characters, body->length);
  unit->source.failed |= description.failed || !ARRAY_PUSH(&unit->functions, function) ||
                         !map_put(&unit->numbers, hash, (uint64_t)number);
  text_release(&description);
  return number;
}

static void add_starts(Unit *unit, const Nest *nest) {
  const char *separator = "";
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    if (!expression_has_buffer(expression)) continue;
    const Buffer *buffer = &unit->plan->buffers.items[expression->place.buffer];
    int64_t offset =
        buffer->offset + expression->place.at.offset * (int64_t)dtype_bytes(expression->dtype);
    text_append(&unit->table, "%s{%d, %" PRId64 "}", separator, buffer->tensor, offset);
    separator = ", ";
  }
}

static void add_nest(Unit *unit, const Step *step, const Nest *nest) {
  Text body = {0};
  bool is_written =
      nest_source_write(unit->plan, nest, step->kind == STEP_DENSE, unit->lanes, &body);
  unit->source.failed |= body.failed;
  int number = is_written && !unit->source.failed ? add_function(unit, step, &body) : NO_FUNCTION;
  text_release(&body);
  if (number == NO_FUNCTION) {
    text_append(&unit->table, "    {NULL, NULL},\n");
    return;
  }
  text_append(&unit->table, "    {kernel%d, (const NativeStart[]){", number);
  add_starts(unit, nest);
  text_append(&unit->table, "}},\n");
}

bool source_write(const Plan *plan, InstructionSet set, Text *text) {
  Unit unit = {.plan = plan, .lanes = instruction_set_lanes(set)};
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    const Step *step = &plan->steps.items[i];
    if (step->kernel.nest_count == 0) continue;
    text_append(&unit.table, "  [%" PRIu32 "] = (const NativeNest[]){\n", i);
    for (int n = 0; n < step->kernel.nest_count; n++) add_nest(&unit, step, &step->kernel.nests[n]);
    text_append(&unit.table, "  },\n");
  }
  bool has_code = unit.functions.count > 0;
  if (has_code) {
    text_append(text,
                "/* The fused kernels of one plan, for %s. */\n#include \"emit/prelude.h\"\n%s\n",
                instruction_set_name(set), text_string(&unit.source));
    text_append(
        text,
        "/* Each step's functions, with the tensor and offset of each of their accesses. */\n"
        "const NativeStep %s[%" PRIu32 "] = {\n%s};\n",
        BUILD_SYMBOL, plan->steps.count, text_string(&unit.table));
  }
  text->failed |= unit.source.failed || unit.table.failed;
  text_release(&unit.source);
  text_release(&unit.table);
  ARRAY_RELEASE(&unit.functions);
  map_release(&unit.numbers);
  return has_code;
}
