/* Looks for declared sizes at which a condition fails, and for the range in which it would hold.
 *
 * The search tries the ends of each range and the example's neighbours. It only serves to tell the
 * user early: a condition that it lets pass is still checked in each run. */
#include "capture/export/tracer.h"

#include "shape/spell.h"

enum { FAR = 1 << 24, LONGEST_PERIOD = 4096, NEIGHBOURS = 64 };

typedef struct Search {
  Tracer *tracer;
  SizeAssumption condition;
  int64_t *symbols, *values;
} Search;

static int64_t hint_of(const Search *search, uint32_t symbol) {
  return search->tracer->facts.symbols.items[symbol].symbol.hint;
}

/* Without 0 and 1, which are judged apart. */
static Bounds range_of(const Search *search, uint32_t symbol) {
  Bounds range = search->tracer->facts.symbols.items[symbol].range;
  int64_t hint = hint_of(search, symbol);
  if (range.least < 2) range.least = hint < 2 ? hint : 2;
  if (range.greatest > hint + FAR) range.greatest = hint + FAR;
  return range;
}

/* With the other symbols at their hints. */
static bool holds_at(const Search *search, uint32_t symbol, int64_t value) {
  search->symbols[symbol] = value;
  size_pool_evaluate(search->tracer->facts.pool, search->symbols, search->values);
  search->symbols[symbol] = hint_of(search, symbol);
  int64_t left = size_value(search->condition.left, search->values);
  int64_t right = size_value(search->condition.right, search->values);
  return left == SIZE_UNKNOWN || right == SIZE_UNKNOWN ||
         condition_compare(search->condition.relation, left, right);
}

/* The last value, on the way from the hint to `end`, before one that was found to fail. */
static int64_t reach(const Search *search, uint32_t symbol, int64_t end) {
  int64_t good = hint_of(search, symbol), sign = end < good ? -1 : 1;
  for (int i = 0; i < NEIGHBOURS && good != end; i++, good += sign) {
    if (!holds_at(search, symbol, good + sign)) return good;
  }
  if (holds_at(search, symbol, end)) return end;
  while (end - good != sign) {
    int64_t middle = good + (end - good) / 2;
    *(holds_at(search, symbol, middle) ? &good : &end) = middle;
  }
  return good;
}

static int64_t find_period(const Search *search, uint32_t symbol) {
  int64_t hint = hint_of(search, symbol);
  for (int64_t period = 2; period <= LONGEST_PERIOD; period++) {
    if (holds_at(search, symbol, hint + period)) {
      return holds_at(search, symbol, hint + period + 1) ? 0 : period;
    }
  }
  return 0;
}

static void report(const Search *search, uint32_t symbol, Bounds works) {
  Tracer *tracer = search->tracer;
  Bounds declared = tracer->facts.symbols.items[symbol].range, tried = range_of(search, symbol);
  bool is_point = works.least == works.greatest;
  int64_t period = is_point ? find_period(search, symbol) : 0;
  if (!is_point && works.least == tried.least) works.least = declared.least;
  if (!is_point && works.greatest == tried.greatest) works.greatest = declared.greatest;
  Text text = {0};
  condition_spell(tracer->facts.pool, search->condition, tracer->symbol_names.items, &text);
  PyObject *error =
      PyObject_CallMethod((PyObject *)tracer, "violation", "ssLLLz", text_string(&text),
                          tracer->symbol_names.items[symbol], (long long)works.least,
                          (long long)works.greatest, (long long)period, tracer->pinner);
  text_release(&text);
  if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
}

static void mark_symbol(int32_t symbol, void *is_mentioned) {
  ((bool *)is_mentioned)[symbol] = true;
}

bool violation_rule_out(Tracer *tracer, SizeAssumption condition) {
  const SizePool *pool = tracer->facts.pool;
  Arena arena = {0};
  Search search = {tracer, condition, ARENA_NEW(&arena, int64_t, pool->symbol_count + 1),
                   ARENA_NEW(&arena, int64_t, pool->expressions.count + 1)};
  bool *is_mentioned = ARENA_NEW(&arena, bool, pool->symbol_count + 1);
  bool holds = search.symbols && search.values && is_mentioned;
  if (holds) {
    for (uint32_t i = 0; i < pool->symbol_count; i++) search.symbols[i] = hint_of(&search, i);
    size_visit_symbols(pool, condition.left, mark_symbol, is_mentioned);
    size_visit_symbols(pool, condition.right, mark_symbol, is_mentioned);
  } else {
    PyErr_NoMemory();
  }
  for (uint32_t symbol = pool->symbol_count; holds && symbol-- > 0;) {
    if (!is_mentioned[symbol]) continue;
    Bounds range = range_of(&search, symbol);
    Bounds works = {reach(&search, symbol, range.least), reach(&search, symbol, range.greatest)};
    holds = works.least == range.least && works.greatest == range.greatest;
    if (!holds) report(&search, symbol, works);
  }
  arena_release(&arena);
  return holds;
}
