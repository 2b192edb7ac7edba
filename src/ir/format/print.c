/* Prints a graph. It need not be a valid one, since the verifier's errors quote nodes. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/element.h"
#include "ir/format.h"
#include "ir/format/real.h"

static const char *separator(size_t position) { return position ? ", " : ""; }

static void print_quoted(const char *string, char quote, Text *text) {
  text_append_bytes(text, &quote, 1);
  for (const char *at = string; *at; at++) {
    if ((unsigned char)*at < ' ' || *at == '\x7f') {
      text_append(text, "\\x%02x", *at);
      continue;
    }
    if (*at == quote || *at == '\\') text_append_bytes(text, "\\", 1);
    text_append_bytes(text, at, 1);
  }
  text_append_bytes(text, &quote, 1);
}

static void print_bytes(const unsigned char *bytes, size_t count, Text *text) {
  static const char HEX[] = "0123456789abcdef";
  text_append(text, "bytes\"");
  for (size_t i = 0; i < count; i++) {
    text_append_bytes(text, (char[]){HEX[bytes[i] / 16], HEX[bytes[i] % 16]}, 2);
  }
  text_append(text, "\"");
}

static void print_sizes(const Graph *graph, const Size *sizes, int count, const char *brackets,
                        Text *text) {
  text_append_bytes(text, &brackets[0], 1);
  for (int i = 0; i < count; i++) {
    if (i > 0) text_append(text, ", ");
    size_print(graph->sizes, sizes[i], text);
  }
  text_append_bytes(text, &brackets[1], 1);
}

void graph_print_type(const Graph *graph, const Type *type, Text *text) {
  text_append(text, "%s", dtype_name(type->dtype));
  print_sizes(graph, type->sizes, type->rank, "[]", text);
  if (type->strides && type->rank > 0) print_sizes(graph, type->strides, type->rank, "{}", text);
  if (type->is_number) text_append(text, " number");
}

static void print_arguments(const Graph *graph, const Argument *arguments, size_t count,
                            Text *text);

static void print_argument(const Graph *graph, const Argument *argument, Text *text) {
  switch (argument->kind) {
  case ARGUMENT_NONE: text_append(text, "none"); break;
  case ARGUMENT_VALUE: text_append(text, "%%%d", argument->value); break;
  case ARGUMENT_BOOLEAN: text_append(text, "%s", argument->boolean ? "true" : "false"); break;
  case ARGUMENT_INTEGER: size_print(graph->sizes, argument->integer, text); break;
  case ARGUMENT_FLOAT: real_print(argument->real, DTYPE_FLOAT64, text); break;
  case ARGUMENT_DTYPE: text_append(text, "%s", dtype_name(argument->dtype)); break;
  case ARGUMENT_STRING: print_quoted(argument->string, '"', text); break;
  case ARGUMENT_SYMBOL: print_quoted(argument->string, '\'', text); break;
  case ARGUMENT_BYTES: print_bytes(argument->bytes, argument->count, text); break;
  case ARGUMENT_LIST:
    text_append(text, "[");
    print_arguments(graph, argument->items, argument->count, text);
    text_append(text, "]");
    break;
  }
}

static void print_arguments(const Graph *graph, const Argument *arguments, size_t count,
                            Text *text) {
  for (size_t i = 0; i < count; i++) {
    if (i > 0) text_append(text, ", ");
    print_argument(graph, &arguments[i], text);
  }
}

/* Whether writing a constant's elements as numbers keeps all of its bits. */
static bool has_readable_elements(const Graph *graph, const Node *node) {
  if (node->op != OP_CONSTANT || node->result_count != 1 || node->argument_count != 1) return false;
  const Argument *bytes = &node->arguments[0];
  DType dtype = graph_type(graph, node->first_result)->dtype;
  size_t width = dtype_bytes(dtype);
  if (bytes->kind != ARGUMENT_BYTES || bytes->count % width != 0) return false;
  if (dtype_category(dtype) == DTYPE_OPAQUE) return false;
  for (size_t offset = 0; offset < bytes->count; offset += width) {
    const char *original = (const char *)bytes->bytes + offset;
    char stored[sizeof(Element)];
    element_store(dtype, stored, element_load(dtype, original));
    if (memcmp(stored, original, width) != 0) return false;
  }
  return true;
}

static void print_elements(const Graph *graph, DType dtype, const Argument *bytes, Text *text) {
  text_append(text, "<");
  for (size_t offset = 0; offset < bytes->count; offset += dtype_bytes(dtype)) {
    Argument number =
        element_to_number(dtype, element_load(dtype, (const char *)bytes->bytes + offset));
    text_append(text, "%s", separator(offset));
    if (number.kind == ARGUMENT_FLOAT) {
      real_print(number.real, dtype, text);
    } else {
      print_argument(graph, &number, text);
    }
  }
  text_append(text, ">");
}

static void print_results(const Graph *graph, const Node *node, Text *text) {
  for (int i = 0; i < node->result_count; i++) {
    ValueId value = node->first_result + i;
    ValueId alias_set = graph->values.items[value].alias_set;
    text_append(text, "%s%%%d: ", separator((size_t)i), value);
    graph_print_type(graph, graph_type(graph, value), text);
    if (alias_set != value) text_append(text, " aliases %%%d", alias_set);
  }
  if (node->result_count > 0) text_append(text, " = ");
}

void graph_print_node(const Graph *graph, NodeId node, Text *text) {
  const Node *printed = &graph->nodes.items[node];
  print_results(graph, printed, text);
  text_append(text, "%s", op_info(printed->op)->name);
  if (printed->target) {
    text_append(text, " ");
    print_quoted(printed->target, '"', text);
  }
  text_append(text, "(");
  if (has_readable_elements(graph, printed)) {
    print_elements(graph, graph_type(graph, printed->first_result)->dtype, printed->arguments,
                   text);
  } else {
    print_arguments(graph, printed->arguments, (size_t)printed->argument_count, text);
  }
  text_append(text, ")");
}

static void print_pool(const SizePool *pool, Text *text) {
  for (uint32_t i = 0; i < pool->expressions.count; i++) {
    const SizeExpression *expression = &pool->expressions.items[i];
    if (expression->operation != SIZE_SYMBOL) continue;
    text_append(text, "symbol s%" PRId64 " = %" PRId64 "\n", expression->left.hint,
                expression->right.hint);
  }
  for (uint32_t i = 0; i < pool->assumptions.count; i++) {
    const SizeAssumption *assumption = &pool->assumptions.items[i];
    text_append(text, "assume ");
    size_print(pool, assumption->left, text);
    text_append(text, " %s ", size_relation_spelling(assumption->relation));
    size_print(pool, assumption->right, text);
    text_append(text, "\n");
  }
}

static bool are_same_strings(const char *a, const char *b) {
  return a == b || (a && b && strcmp(a, b) == 0);
}

static bool are_same_sources(Source a, Source b) {
  if (!are_same_strings(a.file, b.file)) return false;
  return !a.file || (a.line == b.line && are_same_strings(a.function, b.function));
}

static void print_source(Source source, Text *text) {
  if (!source.file) {
    text_append(text, "at unknown\n");
    return;
  }
  text_append(text, "at ");
  print_quoted(source.file, '"', text);
  text_append(text, ":%d", source.line);
  if (source.function) {
    text_append(text, " in ");
    print_quoted(source.function, '"', text);
  }
  text_append(text, "\n");
}

void graph_print(const Graph *graph, Text *text) {
  print_pool(graph->sizes, text);
  Source source = {0};
  for (NodeId id = 0; (uint32_t)id < graph->nodes.count; id++) {
    const Node *node = &graph->nodes.items[id];
    if (!are_same_sources(source, node->source)) print_source(node->source, text);
    source = node->source;
    graph_print_node(graph, id, text);
    if (node->origin != id) text_append(text, " from %d", node->origin);
    text_append(text, "\n");
  }
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    Output output = graph->outputs.items[i];
    text_append(text, "output %%%d", output.value);
    if (output.into_input >= 0) text_append(text, " into %d", output.into_input);
    text_append(text, "\n");
  }
}
