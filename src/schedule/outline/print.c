/* Prints an outline for people, one line for each stage. Slots are written `$n`. */
#include <inttypes.h>

#include "schedule/outline.h"

static void print_slots(const char *before, SlotList list, Text *text) {
  for (int32_t i = 0; i < list.count; i++) {
    if (list.items[i] == NO_SLOT) continue;
    text_append(text, "%s $%" PRId32, before, list.items[i]);
    before = "";
  }
}

static void print_part(const Outline *outline, const Stage *stage, Text *text) {
  text_append(text, "part %" PRId32 "(", stage->part);
  for (uint32_t i = 0; i < outline->parts.items[stage->part].graph->sizes->symbol_count; i++) {
    text_append(text, i > 0 ? ", " : "");
    if (stage->parameters[i].hint == SIZE_UNKNOWN) {
      text_append(text, "?");
    } else {
      size_print(outline->graph->sizes, stage->parameters[i], text);
    }
  }
  text_append(text, ")");
}

void outline_print(const Outline *outline, Text *text) {
  for (uint32_t index = 0; index < outline->stages.count; index++) {
    const Stage *stage = &outline->stages.items[index];
    text_append(text, "stage %" PRIu32 ": ", index);
    switch (stage->kind) {
    case STAGE_RUN:
    case STAGE_MEASURE: print_part(outline, stage, text); break;
    case STAGE_DEFINE: text_append(text, "read $%d", SLOT_INTEGER); break;
    case STAGE_JUMP: text_append(text, "go to %" PRId32, stage->target); break;
    case STAGE_JUMP_UNLESS:
      text_append(text, "go to %" PRId32 " unless $%d", stage->target, SLOT_CONDITION);
      break;
    case STAGE_NEXT_ROW:
      text_append(text, "go to %" PRId32 " or to the next row", stage->target);
      break;
    case STAGE_PUSH: text_append(text, "push"); break;
    case STAGE_POP: text_append(text, "pop"); break;
    }
    print_slots(" of", stage->inputs, text);
    print_slots(" ->", stage->outputs, text);
    for (int32_t i = 0; i < stage->symbol_count; i++) {
      text_append(text, ", s%" PRId32, outline->defined_symbols.items[stage->first_symbol + i]);
    }
    text_append(text, "\n");
  }
}
