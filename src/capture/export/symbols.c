/* What it costs to rely on a condition. One on the sizes of inputs must hold wherever the user said
 * they may lie, and is checked at the start of each run. One on data can only be checked where it
 * arises, and never decides anything. */
#include "capture/export/tracer.h"

#include <stdio.h>

#include "shape/spell.h"

static void check_memory(Tracer *tracer, bool succeeded) {
  if (!succeeded) tracer->facts.pool->failed = tracer->facts.pool->out_of_memory = true;
}

Size symbols_add(Tracer *tracer, SymbolRecord record, const char *name, int64_t hint,
                 Bounds range) {
  char numbered[sizeof "u4294967295"];
  unsigned unnamed = 0;
  for (uint32_t i = 0; i < tracer->symbols.count; i++) {
    unnamed += tracer->symbols.items[i].origin > ORIGIN_AUTO;
  }
  snprintf(numbered, sizeof numbered, "u%u", unnamed);
  const char *kept = tracer_keep_string(tracer, name ? name : numbered);
  check_memory(tracer, kept && ARRAY_PUSH(&tracer->symbol_names, kept) &&
                           ARRAY_PUSH(&tracer->symbols, record));
  return facts_add_symbol(&tracer->facts, hint, range);
}

Size symbols_define(Tracer *tracer, SymbolRecord record, int64_t hint, Bounds range) {
  Size symbol = symbols_add(tracer, record, NULL, hint, range);
  Argument operands[] = {argument_value(record.value), argument_size(symbol)};
  graph_add_node(tracer->graph, OP_DEFINE_SIZE, NULL, operands, COUNT_OF(operands), NULL, 0);
  return symbol;
}

/* ---- The symbols of a size ---- */

typedef struct Survey {
  const Tracer *tracer;
  SymbolOrigin origin;
  int32_t sought;
  bool is_found, has_values; /* the second: some symbol is defined by a value */
} Survey;

static void survey_symbol(int32_t symbol, void *context) {
  Survey *survey = context;
  const SymbolRecord *record = &survey->tracer->symbols.items[symbol];
  if (record->origin > survey->origin) survey->origin = record->origin;
  survey->is_found |= symbol == survey->sought;
  survey->has_values |= record->value != NO_VALUE;
}

static Survey survey_size(const Tracer *tracer, Size size, int32_t sought) {
  Survey survey = {.tracer = tracer, .sought = sought};
  size_visit_symbols(tracer->facts.pool, size, survey_symbol, &survey);
  return survey;
}

SymbolOrigin symbols_origin(const Tracer *tracer, Size size) {
  return survey_size(tracer, size, SIZE_NOT_A_SYMBOL).origin;
}

typedef struct Pinning {
  Tracer *tracer;
  bool only_computed, has_failed;
} Pinning;

static void pin_symbol(int32_t number, void *context) {
  Pinning *pinning = context;
  Tracer *tracer = pinning->tracer;
  SymbolRecord record = tracer->symbols.items[number];
  Size symbol = tracer->facts.symbols.items[number].symbol;
  SizeAssumption pin = {RELATION_EQUAL, symbol, size_constant(symbol.hint)};
  if (pinning->has_failed) return;
  if (record.origin == ORIGIN_COMPUTED) {
    pinning->has_failed = !symbols_pin(tracer, record.basis);
    facts_replace(&tracer->facts, number, pin.right);
  } else if (!pinning->only_computed) {
    pinning->has_failed = !symbols_assume(tracer, pin, DEMAND_USER);
  }
}

static bool pin_symbols(Tracer *tracer, Size size, bool only_computed) {
  Pinning pinning = {tracer, only_computed, false};
  size_visit_symbols(tracer->facts.pool, size, pin_symbol, &pinning);
  return !pinning.has_failed;
}

bool symbols_pin(Tracer *tracer, Size size) { return pin_symbols(tracer, size, false); }

/* ---- Sizes as values ---- */

/* What data defines is computed with as a tensor, so that no plan is made for each of its values.
 */
ValueId symbols_compute(Tracer *tracer, Size size) {
  static const Op OPERATORS[] = {
      [SIZE_ADD] = OP_ATEN_ADD_TENSOR,          [SIZE_SUBTRACT] = OP_ATEN_SUB_TENSOR,
      [SIZE_MULTIPLY] = OP_ATEN_MUL_TENSOR,     [SIZE_FLOOR_DIVIDE] = OP_ATEN_FLOOR_DIVIDE,
      [SIZE_MODULO] = OP_ATEN_REMAINDER_TENSOR, [SIZE_MINIMUM] = OP_ATEN_MINIMUM,
      [SIZE_MAXIMUM] = OP_ATEN_MAXIMUM};
  Type type = scalar_type(DTYPE_INT64);
  size = facts_normalize(&tracer->facts, size);
  if (!survey_size(tracer, size, SIZE_NOT_A_SYMBOL).has_values) {
    return TRACER_ADD(tracer, OP_ATEN_SCALAR_TENSOR, type, argument_size(size),
                      argument_dtype(DTYPE_INT64), argument_none(), argument_none(),
                      argument_none());
  }
  SizeExpression term = tracer->facts.pool->expressions.items[size.expression - 1];
  if (term.operation == SIZE_SYMBOL) return tracer->symbols.items[term.left.hint].value;
  Argument arguments[] = {argument_value(symbols_compute(tracer, term.left)), argument_none(),
                          argument_integer(1)};
  arguments[1] = argument_value(symbols_compute(tracer, term.right));
  bool has_alpha = term.operation == SIZE_ADD || term.operation == SIZE_SUBTRACT;
  return graph_add(tracer->graph, OPERATORS[term.operation], arguments, 2 + has_alpha, type);
}

ValueId symbols_compute_truth(Tracer *tracer, SizeAssumption condition) {
  static const Op OPERATORS[] = {[RELATION_EQUAL] = OP_ATEN_EQ_TENSOR,
                                 [RELATION_NOT_EQUAL] = OP_ATEN_NE_TENSOR,
                                 [RELATION_LESS_EQUAL] = OP_ATEN_LE_TENSOR,
                                 [RELATION_LESS] = OP_ATEN_LT_TENSOR};
  Argument left = argument_value(symbols_compute(tracer, condition.left));
  Argument right = argument_value(symbols_compute(tracer, condition.right));
  return TRACER_ADD(tracer, OPERATORS[condition.relation], scalar_type(DTYPE_BOOL), left, right);
}

/* ---- Conditions on data ---- */

static bool add_check(Tracer *tracer, SizeAssumption condition) {
  if (!tracer_locate(tracer)) return false;
  Text message = {0};
  text_append(&message, "the model needs ");
  condition_spell(tracer->facts.pool, condition, tracer->symbol_names.items, &message);
  check_memory(tracer, !message.failed);
  Argument arguments[] = {argument_value(symbols_compute_truth(tracer, condition)),
                          argument_string(text_string(&message))};
  graph_add_node(tracer->graph, OP_ATEN__ASSERT_ASYNC_MSG, NULL, arguments, COUNT_OF(arguments),
                 NULL, 0);
  text_release(&message);
  return tracer_is_sound(tracer);
}

static bool check_and_learn(Tracer *tracer, SizeAssumption condition) {
  if (!add_check(tracer, condition)) return false;
  if (condition_holds_at_hints(condition)) facts_learn(&tracer->facts, condition);
  return tracer_is_sound(tracer);
}

typedef struct Provenance {
  const Tracer *tracer;
  Text *text;
} Provenance;

static void print_provenance(int32_t symbol, void *context) {
  const Provenance *provenance = context;
  const Tracer *tracer = provenance->tracer;
  ValueId value = tracer->symbols.items[symbol].value;
  if (value == NO_VALUE || tracer->symbols.items[symbol].origin < ORIGIN_DATA) return;
  const Source *source = &graph_producer(tracer->graph, value)->source;
  if (!source->file) return;
  text_append(provenance->text, "\n%s was read from a tensor at %s:%d.",
              tracer->symbol_names.items[symbol], source->file, source->line);
}

static bool refuse_decision(Tracer *tracer, SizeAssumption condition, SymbolOrigin origin) {
  if (origin == ORIGIN_TRUTH) {
    return tracer_refuse(tracer, "branch", "The code branches on the data of a tensor.");
  }
  Text text = {0};
  condition_spell(tracer->facts.pool, condition, tracer->symbol_names.items, &text);
  Provenance provenance = {tracer, &text};
  size_visit_symbols(tracer->facts.pool, condition.left, print_provenance, &provenance);
  size_visit_symbols(tracer->facts.pool, condition.right, print_provenance, &provenance);
  tracer_refuse(tracer, "decision", "%s", text_string(&text));
  text_release(&text);
  return false;
}

/* ---- Conditions on the sizes of inputs ---- */

/* Whether it holds once no size is below `least`, which is 1 or 2. */
static bool holds_from(Tracer *tracer, SizeAssumption condition, int64_t least) {
  SizeFacts facts = tracer->facts;
  size_t bytes = facts.symbols.count * sizeof(SymbolFacts);
  facts.symbols.items = memory_allocate(bytes + 1);
  if (!facts.symbols.items) return false;
  for (uint32_t i = 0; i < facts.symbols.count; i++) {
    SymbolFacts *symbol = &facts.symbols.items[i];
    *symbol = tracer->facts.symbols.items[i];
    if (symbol->range.least >= 0 && symbol->range.least < least && symbol->symbol.hint >= least) {
      symbol->range.least = least;
    }
  }
  Verdict verdict = facts_decide(&facts, condition);
  memory_free(facts.symbols.items);
  return verdict == VERDICT_TRUE;
}

/* Of two symbols the later gives way, and a name never does. */
static bool replace_if_free(Tracer *tracer, Size size, Size other) {
  int32_t symbol = size_symbol_number(tracer->facts.pool, size);
  if (symbol == SIZE_NOT_A_SYMBOL) return false;
  const SymbolRecord *record = &tracer->symbols.items[symbol];
  Survey survey = survey_size(tracer, other, symbol);
  if (record->origin == ORIGIN_NAMED || record->value != NO_VALUE || survey.is_found ||
      survey.has_values) {
    return false;
  }
  Bounds range = tracer->facts.symbols.items[symbol].range;
  facts_replace(&tracer->facts, symbol, other);
  SizeAssumption limits[] = {{RELATION_LESS_EQUAL, size_constant(range.least), other},
                             {RELATION_LESS_EQUAL, other, size_constant(range.greatest)}};
  for (size_t i = 0; i < COUNT_OF(limits); i++) {
    check_memory(tracer, ARRAY_PUSH(&tracer->kept, limits[i]));
    facts_learn(&tracer->facts, limits[i]);
  }
  return true;
}

static bool keep(Tracer *tracer, SizeAssumption condition) {
  Size a = condition.left, b = condition.right;
  bool is_in_order = a.expression > b.expression;
  if (condition.relation != RELATION_EQUAL ||
      !(replace_if_free(tracer, is_in_order ? a : b, is_in_order ? b : a) ||
        replace_if_free(tracer, is_in_order ? b : a, is_in_order ? a : b))) {
    check_memory(tracer, ARRAY_PUSH(&tracer->kept, condition));
    facts_learn(&tracer->facts, condition);
  }
  for (uint32_t i = 0; i < tracer->symbols.count; i++) {
    Size symbol = tracer->facts.symbols.items[i].symbol;
    if (tracer->symbols.items[i].origin != ORIGIN_DYNAMIC) continue;
    Bounds range = facts_bounds(&tracer->facts, facts_normalize(&tracer->facts, symbol));
    if (range.least < range.greatest) continue;
    return tracer_refuse(
        tracer, "pinned", "%s was declared dynamic, but %s%s fixes it at %lld.",
        tracer->symbol_names.items[i], tracer->pinner ? tracer->pinner : "the code",
        tracer->pinner ? " has no rule for sizes that vary, and" : "", (long long)symbol.hint);
  }
  return tracer_is_sound(tracer);
}

bool symbols_assume(Tracer *tracer, SizeAssumption condition, Demand demand) {
  if (!tracer_is_sound(tracer)) return false;
  Size a = condition.left = facts_normalize(&tracer->facts, condition.left);
  Size b = condition.right = facts_normalize(&tracer->facts, condition.right);
  if (facts_decide(&tracer->facts, condition) == VERDICT_TRUE) return true;
  SymbolOrigin origin = symbols_origin(tracer, a);
  if (symbols_origin(tracer, b) > origin) origin = symbols_origin(tracer, b);
  if (origin >= ORIGIN_COMPUTED && demand == DEMAND_CHECK)
    return check_and_learn(tracer, condition);
  if (origin >= ORIGIN_DATA) return refuse_decision(tracer, condition, origin);
  if (origin == ORIGIN_COMPUTED) {
    return pin_symbols(tracer, a, true) && pin_symbols(tracer, b, true) &&
           symbols_assume(tracer, condition, demand);
  }
  /* PyTorch takes short cuts at sizes 0 and 1, and its general way is right there too. That often
   * goes for a model's own code, but there it has to be shown. */
  if (holds_from(tracer, condition, 2)) {
    if (demand == DEMAND_LIBRARY) return true;
    /* A branch may be there just to keep an empty tensor from this operator. */
    if (demand == DEMAND_CHECK)
      return (tracer->regions.count ? add_check : keep)(tracer, condition);
    Doubt doubt = {condition, holds_from(tracer, condition, 1) ? 1 : 2};
    check_memory(tracer, ARRAY_PUSH(&tracer->doubts, doubt));
    return tracer_is_sound(tracer);
  }
  return (origin != ORIGIN_NAMED || violation_rule_out(tracer, condition)) &&
         keep(tracer, condition);
}

bool symbols_settle(Tracer *tracer) {
  const SizePool *pool = tracer->facts.pool;
  while (tracer->settled_count < pool->assumptions.count) {
    if (!symbols_assume(tracer, pool->assumptions.items[tracer->settled_count++], DEMAND_CHECK)) {
      return false;
    }
  }
  return true;
}
