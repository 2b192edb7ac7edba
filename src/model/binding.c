/* Holds a call's inputs to the signature, and solves their sizes for the symbols. */
#include <inttypes.h>

#include "model/signature.h"
#include "shape/spell.h"

/* Consumes the text. */
static Status refuse(Text *text, Error *error) {
  Status status = text->failed ? error_no_memory(error)
                               : error_set(error, STATUS_INVALID, "%s", text_string(text));
  text_release(text);
  return status;
}

static Text describe_mismatch(const Signature *signature, const Port *port, const Ndarray *given) {
  Text text = {0};
  text_append(&text, "input `");
  name_print(port->name, &text);
  text_append(&text, "`: expected ");
  signature_print_type(signature, port->type, &text);
  text_append(&text, ", found ");
  ndarray_print_type(given, &text);
  return text;
}

/* Undoes the steps from a symbol to a derived size such as 2 * n + 1. Gives the symbol's number,
 * with its value in `value`, or SIZE_NOT_A_SYMBOL. */
static int32_t solve(const SizePool *pool, Size size, int64_t *value) {
  while (!size_is_constant(size) && size_symbol_number(pool, size) == SIZE_NOT_A_SYMBOL) {
    const SizeExpression *step = &pool->expressions.items[size.expression - 1];
    if (!size_is_constant(step->right)) return SIZE_NOT_A_SYMBOL;
    if (step->operation == SIZE_MULTIPLY && step->right.hint > 0) {
      *value /= step->right.hint;
    } else if (step->operation != SIZE_ADD ||
               __builtin_sub_overflow(*value, step->right.hint, value)) {
      return SIZE_NOT_A_SYMBOL;
    }
    size = step->left;
  }
  return size_symbol_number(pool, size);
}

static Status bind_input(const Signature *signature, const Port *port, const Ndarray *given,
                         int64_t *symbols, Error *error) {
  if (given->dtype != port->type->dtype || given->rank != port->type->rank) {
    Text text = describe_mismatch(signature, port, given);
    return refuse(&text, error);
  }
  for (int d = 0; d < given->rank; d++) {
    int64_t value = given->sizes[d];
    int32_t symbol = solve(signature->graph->sizes, port->type->sizes[d], &value);
    if (symbol == SIZE_NOT_A_SYMBOL || symbols[symbol] != SIZE_UNKNOWN) continue;
    symbols[symbol] = value;
    Bounds range = signature->ranges[symbol];
    if (value >= range.least && value <= range.greatest) continue;
    Text text = describe_mismatch(signature, port, given);
    bool is_low = value < range.least;
    text_append(&text, ": %s must be at %s %" PRId64, signature->symbol_names[symbol],
                is_low ? "least" : "most", is_low ? range.least : range.greatest);
    return refuse(&text, error);
  }
  return STATUS_OK;
}

static void print_valued(const Signature *signature, Size size, const int64_t *values, Text *text) {
  int64_t value = size_value(size, values);
  if (size_is_constant(size) || value == SIZE_UNKNOWN) return;
  text_append(text, "; ");
  signature_print_size(signature, size, text);
  text_append(text, " is %" PRId64, value);
}

static Status check_input(const Signature *signature, const Port *port, const Ndarray *given,
                          const int64_t *values, Error *error) {
  for (int d = 0; d < given->rank; d++) {
    if (size_value(port->type->sizes[d], values) == given->sizes[d]) continue;
    Text text = describe_mismatch(signature, port, given);
    print_valued(signature, port->type->sizes[d], values, &text);
    return refuse(&text, error);
  }
  return STATUS_OK;
}

/* Brings the values up to date with the symbols, and checks all that is assumed of those. */
static Status check_symbols(const Signature *signature, const Binding *binding, Error *error) {
  const SizePool *pool = signature->graph->sizes;
  const SizeAssumption *broken = size_pool_evaluate(pool, binding->symbols, binding->values);
  if (!broken) return STATUS_OK;
  Text text = {0};
  text_append(&text, "the model needs ");
  condition_spell(pool, *broken, signature->symbol_names, &text);
  print_valued(signature, broken->left, binding->values, &text);
  print_valued(signature, broken->right, binding->values, &text);
  return refuse(&text, error);
}

Status signature_bind(const Signature *signature, const Ndarray *inputs, Binding *binding,
                      Error *error) {
  const SizePool *pool = signature->graph->sizes;
  size_t count = (size_t)pool->symbol_count + pool->expressions.count + 1;
  *binding = (Binding){.symbols = memory_allocate(count * sizeof(int64_t))};
  if (!binding->symbols) return error_no_memory(error);
  binding->values = binding->symbols + pool->symbol_count;
  for (uint32_t i = 0; i < pool->symbol_count; i++) binding->symbols[i] = SIZE_UNKNOWN;
  const Ports *ports = &signature->inputs;
  for (uint32_t i = 0; i < ports->count; i++) {
    TRY(bind_input(signature, &ports->items[i], &inputs[i], binding->symbols, error));
  }
  /* An input of the wrong size is the likelier cause of a broken assumption, so it is told first.
   */
  Status status = check_symbols(signature, binding, error);
  for (uint32_t i = 0; i < ports->count; i++) {
    TRY(check_input(signature, &ports->items[i], &inputs[i], binding->values, error));
  }
  return status;
}

Status signature_explain(const Signature *signature, Error *error) {
  if (error->status != STATUS_SIDE_EXIT && error->status != STATUS_BAD_DATA) return error->status;
  int32_t origin = error->origin;
  error->status = STATUS_BAD_DATA;
  if (origin < 0 || (uint32_t)origin >= signature->graph->nodes.count) return error->status;
  const Source *source = &signature->graph->nodes.items[origin].source;
  return source->file ? error_prefix(error, "%s:%d", source->file, source->line) : error->status;
}

void binding_release(Binding *binding) {
  memory_free(binding->symbols);
  *binding = (Binding){0};
}
