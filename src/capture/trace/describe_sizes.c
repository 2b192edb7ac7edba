/* Words for a segment's symbols, each named after what it was read from. */
#include "capture/trace/describe.h"

#include "capture/torch/library.h"
#include "capture/torch/sizes/symbols.h"
#include "shape/spell.h"

static bool give_name(PyObject *names, int32_t symbol, const Segment *segment, Ref subject,
                      const char *format, int dimension) {
  if (symbol == SIZE_NOT_A_SYMBOL) return true;
  PyObject *owner = describe_subject(segment, subject);
  PyObject *name = owner ? PyUnicode_FromFormat(format, owner, dimension) : NULL;
  Py_XDECREF(owner);
  return name && PyUnicode_AsUTF8(name) && PyList_SetItem(names, symbol, name) == 0;
}

/* A list by symbol. One that data defines is named by its number. */
static PyObject *name_symbols(const Segment *segment) {
  PyObject *names = PyList_New(segment->sizes->pool.symbol_count);
  for (Py_ssize_t i = 0; names && i < PyList_GET_SIZE(names); i++) {
    names = list_fill(names, i, PyUnicode_FromFormat("s%zd", i));
  }
  for (int i = 1; names && i < segment->early_count; i++) {
    const Step *step = &segment->steps.items[i];
    bool is_named = step->kind != STEP_SYMBOL ||
                    give_name(names, (int32_t)step->number, segment, step->a, "%U", 0);
    int rank = 0;
    const Freedom *free =
        step->kind == STEP_IS_TENSOR ? tensor_guard_freedoms(step->tensor, &rank) : NULL;
    for (int d = 0; is_named && free && d < rank; d++) {
      is_named = give_name(names, free[d].size_symbol, segment, step->a, "%U.size(%d)", d) &&
                 give_name(names, free[d].stride_symbol, segment, step->a, "%U.stride(%d)", d);
    }
    if (!is_named) Py_CLEAR(names);
  }
  return names;
}

typedef struct Speller {
  PyObject *owner;
  const char **names;
  Text text;
} Speller;

static bool speller_open(Speller *speller, const Segment *segment) {
  uint32_t count = segment->sizes->pool.symbol_count;
  *speller = (Speller){name_symbols(segment),
                       (const char **)memory_allocate((count + 1) * sizeof(char *))};
  for (uint32_t i = 0; speller->owner && speller->names && i < count; i++) {
    speller->names[i] = PyUnicode_AsUTF8(PyList_GET_ITEM(speller->owner, i));
  }
  speller->text.failed = !speller->owner || !speller->names;
  return !speller->text.failed;
}

static PyObject *speller_close(Speller *speller) {
  PyObject *text = text_to_python(&speller->text);
  memory_free((void *)speller->names);
  Py_XDECREF(speller->owner);
  return text;
}

PyObject *describe_assumptions(const Segment *segment, const int64_t *symbols) {
  const SizePool *pool = &segment->sizes->pool;
  Speller speller;
  if (!speller_open(&speller, segment)) return speller_close(&speller);
  const SizeAssumption *broken = symbols ? size_table_check(segment->sizes, symbols) : NULL;
  text_append(&speller.text, broken ? "the sizes no longer satisfy " : "the sizes satisfy ");
  if (broken) {
    condition_spell(pool, *broken, speller.names, &speller.text);
    text_append(&speller.text, ": the sides are now %lld and %lld",
                (long long)size_evaluate(pool, broken->left, symbols),
                (long long)size_evaluate(pool, broken->right, symbols));
  }
  for (uint32_t i = 0; !broken && i < pool->assumptions.count; i++) {
    if (i > 0) text_append(&speller.text, " and ");
    condition_spell(pool, pool->assumptions.items[i], speller.names, &speller.text);
  }
  return speller_close(&speller);
}

static PyObject *describe_pin(const Segment *segment, const Pin *pin) {
  Speller speller;
  if (speller_open(&speller, segment))
    size_spell(&segment->sizes->pool, pin->size, speller.names, &speller.text);
  return Py_BuildValue("NL(ziz)", speller_close(&speller), (long long)pin->size.hint,
                       pin->source.file, pin->source.line, pin->source.function);
}

PyObject *describe_symbols(const Segment *segment, const Tape *tape) {
  PyObject *pins = PyList_New(tape->symbols->pins.count);
  for (uint32_t i = 0; pins && i < tape->symbols->pins.count; i++) {
    pins = list_fill(pins, i, describe_pin(segment, &tape->symbols->pins.items[i]));
  }
  return pins ? Py_BuildValue("{sNsN}", "symbols", name_symbols(segment), "pins", pins) : NULL;
}
