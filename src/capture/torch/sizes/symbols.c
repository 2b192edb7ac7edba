#include "capture/torch/sizes/symbols.h"

#include "shape/polynomial.h"

enum {
  MAX_KNOWN = 24,  /* relations kept for proofs, each of which slows every question */
  MAX_LENGTH = 160 /* of an expression, in operations */
};

static void check_memory(const Tape *tape, bool succeeded) {
  if (!succeeded) tape->graph->sizes->failed = tape->graph->sizes->out_of_memory = true;
}

Symbols *symbolic_open(Tape *tape) {
  if (!tape->symbols) tape->symbols = memory_allocate(sizeof(Symbols));
  if (tape->symbols) tape->symbols->facts.pool = tape->graph->sizes;
  return tape->symbols;
}

void symbolic_destroy(Symbols *symbols) {
  if (!symbols) return;
  facts_release(&symbols->facts);
  map_release(&symbols->inputs);
  ARRAY_RELEASE(&symbols->all);
  ARRAY_RELEASE(&symbols->pins);
  ARRAY_RELEASE(&symbols->definitions);
  ARRAY_RELEASE(&symbols->rows);
  ARRAY_RELEASE(&symbols->call_sizes);
  memory_free(symbols);
}

const Varying *symbolic_of_input(const Tape *tape, PyObject *tensor) {
  const uint64_t *found =
      tape->symbols ? map_find(&tape->symbols->inputs, (uintptr_t)tensor) : NULL;
  return found ? (const Varying *)(uintptr_t)*found : NULL; // NOLINT(performance-no-int-to-ptr)
}

Size symbolic_add(Tape *tape, int64_t hint, Bounds range, bool is_from_data) {
  Symbols *symbols = tape->symbols;
  symbols->has_data_symbols |= is_from_data;
  symbols->is_staged |= is_from_data;
  check_memory(tape, ARRAY_PUSH(&symbols->all, (Symbol){is_from_data}));
  return facts_add_symbol(&symbols->facts, hint, range);
}

Size symbolic_define(Tape *tape, ValueId value, int64_t hint) {
  Symbols *symbols = tape->symbols;
  for (uint32_t i = 0; i < symbols->definitions.count; i++) {
    if (symbols->definitions.items[i].value == value) return symbols->definitions.items[i].symbol;
  }
  Size symbol = symbolic_add(tape, hint, (Bounds){INT64_MIN, INT64_MAX}, true);
  Argument arguments[] = {argument_value(value), argument_size(symbol)};
  graph_add_node(tape->graph, OP_DEFINE_SIZE, NULL, arguments, COUNT_OF(arguments), NULL, 0);
  check_memory(tape, ARRAY_PUSH(&symbols->definitions, (Definition){value, symbol}));
  return symbol;
}

static bool has_history(const Tape *tape) {
  for (uint32_t id = 0; tape->gradients.has_source && id < tape->tensors.count; id++) {
    const Tracked *tensor = tape_tensor(tape, (TapeId)id);
    const Storage *storage = tape_storage(tape, (TapeId)id);
    if (tensor->requires_grad && storage->input < 0 &&
        (tensor->grad_was_enabled || storage->is_written))
      return true;
  }
  return false;
}

bool symbolic_may_stage(const Tape *tape) {
  if (tape->gradients.has_region) return false;
  return !tape->gradients.has_source || (!ambient_grad_enabled() && !has_history(tape));
}

/* ---- Looking into expressions ---- */

typedef struct Census {
  const Symbols *symbols;
  int32_t below; /* symbols from this one on are passed over for `latest` */
  int32_t latest;
  bool has_data, has_limit;
} Census;

static void count_symbol(int32_t symbol, void *context) {
  Census *census = context;
  census->has_data |= census->symbols->all.items[symbol].is_from_data;
  census->has_limit |= symbol == census->below;
  if (symbol < census->below && symbol > census->latest) census->latest = symbol;
}

static Census take_census(const Tape *tape, Size size, int32_t below) {
  Census census = {tape->symbols, below, SIZE_NOT_A_SYMBOL};
  size_visit_symbols(tape->graph->sizes, size, count_symbol, &census);
  return census;
}

bool symbolic_depend_on_data(const Tape *tape, Size size) {
  return tape->symbols->has_data_symbols && take_census(tape, size, 0).has_data;
}

/* What is left of the budget, which is negative once it is spent. */
static int spend(const SizePool *pool, Size size, int budget) {
  if (size_is_constant(size) || budget < 0) return budget;
  const SizeExpression *expression = &pool->expressions.items[size.expression - 1];
  return spend(pool, expression->right, spend(pool, expression->left, budget - 1));
}

Size symbolic_simplify(Tape *tape, Size size) {
  size = facts_normalize(&tape->symbols->facts, size);
  return spend(tape->graph->sizes, size, MAX_LENGTH) < 0 ? symbolic_pin(tape, size) : size;
}

/* ---- Learning ---- */

static void note_pin(Tape *tape, Size size) {
  check_memory(tape, ARRAY_PUSH(&tape->symbols->pins, (Pin){size, tape->graph->source}));
}

static void replace(Tape *tape, int32_t number, Size size) {
  SizeFacts *facts = &tape->symbols->facts;
  if (size_is_constant(size)) note_pin(tape, facts->symbols.items[number].symbol);
  facts_replace(facts, number, size);
}

/* Solves `difference == 0` for its latest symbol that allows it. A symbol that data defines stays
 * as it is, since a node names it. */
static bool solve(Tape *tape, Size difference) {
  Census census = take_census(tape, difference, INT32_MAX);
  if (census.has_data) return false;
  Size factor;
  int64_t slope = 0, offset = 0;
  if (polynomial_is_linear(tape->graph->sizes, difference, &factor, &slope, &offset) &&
      size_symbol_number(tape->graph->sizes, factor) != SIZE_NOT_A_SYMBOL) {
    replace(tape, census.latest, size_constant(factor.hint));
    return true;
  }
  for (; census.latest >= 0; census = take_census(tape, difference, census.latest)) {
    Size symbol = tape->symbols->facts.symbols.items[census.latest].symbol;
    for (int is_negated = 0; is_negated < 2; is_negated++) {
      Size rest = symbolic_apply(tape, is_negated ? SIZE_ADD : SIZE_SUBTRACT, symbol, difference);
      if (take_census(tape, rest, census.latest).has_limit) continue;
      replace(tape, census.latest, rest);
      return true;
    }
  }
  return false;
}

static bool is_moderate(Size size) {
  return size.hint > INT64_MIN / 4 && size.hint < INT64_MAX / 4;
}

void symbolic_settle(Tape *tape) {
  Symbols *symbols = tape->symbols;
  const SizePool *pool = tape->graph->sizes;
  while (!pool->failed && symbols->settled_count < pool->assumptions.count) {
    SizeAssumption assumption = pool->assumptions.items[symbols->settled_count++];
    if (!is_moderate(assumption.left) || !is_moderate(assumption.right)) continue;
    Size difference = symbolic_apply(tape, SIZE_SUBTRACT, assumption.left, assumption.right);
    if (size_is_constant(difference)) continue;
    if (assumption.relation == RELATION_EQUAL && solve(tape, difference)) continue;
    if (assumption.relation == RELATION_EQUAL && size_is_constant(assumption.right) &&
        !symbolic_depend_on_data(tape, assumption.left)) {
      note_pin(tape, assumption.left);
    }
    facts_learn(&symbols->facts, assumption);
    if (symbols->facts.known.count > MAX_KNOWN) symbols->facts.known.count = MAX_KNOWN;
  }
}

/* ---- Questions ---- */

static bool decide(Tape *tape, SizeRelation relation, Size a, Size b) {
  bool holds = condition_compare(relation, a.hint, b.hint);
  if (size_identical(a, b) || (size_is_constant(a) && size_is_constant(b))) return holds;
  SizeFacts *facts = &tape->symbols->facts;
  if (facts_decide(facts, (SizeAssumption){relation, a, b}) != VERDICT_OPEN) return holds;
  a = facts_normalize(facts, a);
  (relation == RELATION_EQUAL ? size_equal : size_less)(facts->pool, a, facts_normalize(facts, b));
  symbolic_settle(tape);
  return holds;
}

bool symbolic_equal(Tape *tape, Size a, Size b) { return decide(tape, RELATION_EQUAL, a, b); }
bool symbolic_less(Tape *tape, Size a, Size b) { return decide(tape, RELATION_LESS, a, b); }

void symbolic_keep_order(Tape *tape, Size a, Size b) {
  if (a.hint == b.hint) {
    symbolic_equal(tape, a, b);
  } else {
    symbolic_less(tape, a.hint < b.hint ? a : b, a.hint < b.hint ? b : a);
  }
}

Size symbolic_pin(Tape *tape, Size size) {
  symbolic_equal(tape, size, size_constant(size.hint));
  return size_constant(size.hint);
}

/* ---- The end ---- */

static void normalize(Size *size, void *facts) { *size = facts_normalize(facts, *size); }

static SizeTable *make_table(const Tape *tape) {
  const SizePool *pool = tape->graph->sizes;
  SizeTable *table = pool->failed ? NULL : memory_allocate(sizeof *table);
  if (!table) return NULL;
  table->pool.symbol_count = pool->symbol_count;
  bool is_copied = true;
  for (uint32_t i = 0; is_copied && i < pool->expressions.count; i++) {
    is_copied = ARRAY_PUSH(&table->pool.expressions, pool->expressions.items[i]);
  }
  for (uint32_t i = 0; is_copied && i < pool->assumptions.count; i++) {
    SizeAssumption assumption = pool->assumptions.items[i];
    is_copied = symbolic_depend_on_data(tape, assumption.left) ||
                symbolic_depend_on_data(tape, assumption.right) ||
                ARRAY_PUSH(&table->pool.assumptions, assumption);
  }
  if (is_copied) return table;
  size_table_destroy(table);
  return NULL;
}

static bool are_all_pinned(const Tape *tape) {
  SizeFacts *facts = &tape->symbols->facts;
  bool is_fixed = !tape->symbols->has_data_symbols;
  for (uint32_t i = 0; is_fixed && i < facts->symbols.count; i++)
    is_fixed = size_is_constant(facts_normalize(facts, facts->symbols.items[i].symbol));
  return is_fixed;
}

static void fix(Size *size, void *unused) {
  (void)unused;
  *size = size_constant(size->hint);
}

SizeTable *symbolic_finish(Tape *tape) {
  const Graph *graph = tape->graph;
  bool is_fixed = are_all_pinned(tape);
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    node_visit_sizes(graph, &graph->nodes.items[i], is_fixed ? fix : normalize,
                     &tape->symbols->facts);
  }
  SizeTable *table = make_table(tape);
  if (!is_fixed) return table;
  size_pool_release(graph->sizes);
  for (uint32_t id = 0; id < tape->tensors.count; id++)
    tape->tensors.items[id].geometry.varying = NULL;
  return table;
}

void size_table_destroy(SizeTable *table) {
  if (table) size_pool_release(&table->pool);
  memory_free(table);
}

const SizeAssumption *size_table_check(const SizeTable *table, const int64_t *symbols) {
  for (uint32_t i = 0; i < table->pool.assumptions.count; i++) {
    const SizeAssumption *assumption = &table->pool.assumptions.items[i];
    int64_t left = size_evaluate(&table->pool, assumption->left, symbols);
    int64_t right = size_evaluate(&table->pool, assumption->right, symbols);
    if (left == SIZE_UNKNOWN || right == SIZE_UNKNOWN ||
        !condition_compare(assumption->relation, left, right)) {
      return assumption;
    }
  }
  return NULL;
}
