/* Parses graph text by recursive descent, one statement per line. Failure is sticky, as in the
 * scanner: after one, each function returns something harmless and no more nodes are added. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/element.h"
#include "ir/format.h"
#include "ir/format/scanner.h"

enum { MAX_NESTING = 500 };

typedef struct Parser {
  Scanner *scanner;
  Graph *graph;
  Arena scratch;
  int nesting;
  ARRAY(Size) symbols;
  ARRAY(const char *) value_names;
  Map values_by_name;        /* names whose hashes collide take successive keys */
  ARRAY(Argument) arguments; /* a stack of the items of every open list */
  ARRAY(Type) result_types;  /* of the node being read */
  ARRAY(ValueId) alias_sets;
} Parser;

static bool is_going(const Parser *parser) { return parser->scanner->status == STATUS_OK; }

/* For `for (size_t i = 0; has_item(parser, i, "]"); i++)`, which also takes the closer. */
static bool has_item(Parser *parser, size_t position, const char *closer) {
  if (scanner_accept(parser->scanner, closer)) return false;
  if (position > 0 && !scanner_accept(parser->scanner, ",")) {
    scanner_fail(parser->scanner, "expected `,` or `%s`", closer);
  }
  return is_going(parser);
}

/* Whether it did; the caller then decrements `nesting` on its way out. */
static bool descend(Parser *parser) {
  if (parser->nesting == MAX_NESTING)
    scanner_fail(parser->scanner, "lists and sizes nest at most %d deep", MAX_NESTING);
  parser->nesting += is_going(parser);
  return is_going(parser);
}

static void *keep(Parser *parser, const void *source, size_t bytes) {
  void *copy = arena_copy(&parser->scratch, source, bytes);
  scanner_allocated(parser->scanner, copy != NULL);
  return copy;
}

/* ---- Sizes ---- */

/* The number in a word such as `s12`, or -1. */
static int64_t symbol_number(const char *word) {
  size_t digit_count = word[0] == 's' ? strspn(word + 1, "0123456789") : 0;
  return digit_count > 0 && word[1 + digit_count] == '\0' ? strtoll(word + 1, NULL, 10) : -1;
}

static Size find_symbol(Parser *parser, const char *word, const char *expected) {
  int64_t number = symbol_number(word);
  if (number >= 0 && number < parser->symbols.count) return parser->symbols.items[number];
  if (number >= 0) scanner_fail(parser->scanner, "the symbol %s is not declared", word);
  scanner_fail(parser->scanner, "expected %s, not `%s`", expected, word);
  return size_constant(0);
}

static void check_pool(Parser *parser) {
  const SizePool *pool = parser->graph->sizes;
  scanner_allocated(parser->scanner, !pool->out_of_memory);
  if (pool->failed) scanner_fail(parser->scanner, "this size overflows or divides by zero");
}

static SizeOperation parse_size_operation(Parser *parser) {
  for (int operation = 0; operation < SIZE_SYMBOL; operation++) {
    if (scanner_accept(parser->scanner, size_operation_spelling(operation))) return operation;
  }
  scanner_fail(parser->scanner, "expected an operation on sizes");
  return SIZE_ADD;
}

static bool begins_word(char c) { return c >= 'a' && c <= 'z'; }

static Size parse_size(Parser *parser) {
  Scanner *scanner = parser->scanner;
  if (begins_word(scanner_peek(scanner))) {
    return find_symbol(parser, scanner_word(scanner, "a size"), "a size");
  }
  if (!scanner_accept(scanner, "(") || !descend(parser)) {
    return size_constant(scanner_integer(scanner, INT64_MIN, INT64_MAX));
  }
  Size left = parse_size(parser);
  SizeOperation operation = parse_size_operation(parser);
  Size size = size_apply(parser->graph->sizes, operation, left, parse_size(parser));
  check_pool(parser);
  scanner_expect(scanner, ")");
  parser->nesting--;
  return size;
}

static void parse_symbol(Parser *parser) {
  Scanner *scanner = parser->scanner;
  if (symbol_number(scanner_word(scanner, "a symbol")) != parser->symbols.count) {
    scanner_fail(scanner, "the next symbol must be named s%u", parser->symbols.count);
  }
  scanner_expect(scanner, "=");
  Size symbol = size_symbol(parser->graph->sizes, scanner_integer(scanner, INT64_MIN, INT64_MAX));
  check_pool(parser);
  scanner_allocated(scanner, ARRAY_PUSH(&parser->symbols, symbol));
}

static void parse_assumption(Parser *parser) {
  SizePool *pool = parser->graph->sizes;
  Size left = parse_size(parser);
  int relation = 0;
  while (relation < RELATION_COUNT &&
         !scanner_accept(parser->scanner, size_relation_spelling(relation))) {
    relation++;
  }
  if (relation == RELATION_COUNT) scanner_fail(parser->scanner, "expected a comparison");
  Size right = parse_size(parser);
  bool holds = false;
  switch (relation) {
  case RELATION_LESS: holds = size_less(pool, left, right); break;
  case RELATION_LESS_EQUAL: holds = !size_less(pool, right, left); break;
  default: holds = size_equal(pool, left, right) == (relation == RELATION_EQUAL); break;
  }
  check_pool(parser);
  if (!holds) scanner_fail(parser->scanner, "the symbols' values break this assumption");
}

/* ---- Values and types ---- */

/* Returns the value of that name, or NO_VALUE with the key under which it belongs. */
static ValueId find_value(const Parser *parser, const char *name, uint64_t *key) {
  *key = hash_bytes(0, name, strlen(name));
  for (const uint64_t *found; (found = map_find(&parser->values_by_name, *key)); ++*key) {
    if (strcmp(parser->value_names.items[*found], name) == 0) return (ValueId)*found;
  }
  return NO_VALUE;
}

static const char *parse_value_name(Parser *parser) {
  scanner_expect(parser->scanner, "%");
  return scanner_word(parser->scanner, "a value's name");
}

/* Only the first `defined_count` values may be named. */
static ValueId parse_value(Parser *parser, uint32_t defined_count) {
  const char *name = parse_value_name(parser);
  uint64_t key = 0;
  ValueId value = find_value(parser, name, &key);
  if (value == NO_VALUE || (uint32_t)value >= defined_count) {
    scanner_fail(parser->scanner, "%%%s is not defined before this use", name);
  }
  return value;
}

static const Size *parse_sizes(Parser *parser, const char *closer, int *count) {
  Size sizes[MAX_RANK];
  for (*count = 0; has_item(parser, (size_t)*count, closer); ++*count) {
    if (*count == MAX_RANK) {
      scanner_fail(parser->scanner, "a tensor has at most %d dimensions", MAX_RANK);
      break;
    }
    sizes[*count] = parse_size(parser);
  }
  return keep(parser, sizes, (size_t)*count * sizeof(Size));
}

static Type parse_type(Parser *parser) {
  Scanner *scanner = parser->scanner;
  Type type = {0};
  const char *name = scanner_word(scanner, "a dtype");
  if (!dtype_find(name, &type.dtype)) scanner_fail(scanner, "there is no dtype `%s`", name);
  scanner_expect(scanner, "[");
  type.sizes = parse_sizes(parser, "]", &type.rank);
  if (scanner_accept(scanner, "{")) {
    int count = 0;
    type.strides = parse_sizes(parser, "}", &count);
    if (count != type.rank) scanner_fail(scanner, "%d sizes have %d strides", type.rank, count);
  }
  type.is_number = scanner_accept(scanner, "number");
  return type;
}

static void parse_result(Parser *parser) {
  Scanner *scanner = parser->scanner;
  const char *name = parse_value_name(parser);
  uint64_t key = 0;
  if (find_value(parser, name, &key) != NO_VALUE)
    scanner_fail(scanner, "%%%s is defined twice", name);
  scanner_expect(scanner, ":");
  Type type = parse_type(parser);
  ValueId value = (ValueId)parser->value_names.count;
  ValueId alias_set =
      scanner_accept(scanner, "aliases") ? parse_value(parser, (uint32_t)value) : value;
  scanner_allocated(scanner, ARRAY_PUSH(&parser->value_names, name) &&
                                 map_put(&parser->values_by_name, key, (uint64_t)value) &&
                                 ARRAY_PUSH(&parser->result_types, type) &&
                                 ARRAY_PUSH(&parser->alias_sets, alias_set));
}

/* ---- Arguments ---- */

static Argument parse_argument(Parser *parser);

static Argument parse_list(Parser *parser, const char *closer) {
  if (!descend(parser)) return argument_list(NULL, 0);
  uint32_t first = parser->arguments.count;
  for (size_t i = 0; has_item(parser, i, closer); i++) {
    Argument item = parse_argument(parser);
    scanner_allocated(parser->scanner, ARRAY_PUSH(&parser->arguments, item));
  }
  uint32_t count = parser->arguments.count - first;
  const Argument *items =
      count ? keep(parser, &parser->arguments.items[first], count * sizeof(Argument)) : NULL;
  parser->arguments.count = first;
  parser->nesting--;
  return argument_list(items, is_going(parser) ? count : 0);
}

static Argument make_bytes(Parser *parser, const void *bytes, size_t count) {
  if (count > UINT32_MAX) scanner_fail(parser->scanner, "a constant must be smaller than 4 GiB");
  return (Argument){.kind = ARGUMENT_BYTES, .count = (uint32_t)count, .bytes = bytes};
}

static bool is_element_of(DType dtype, const Argument *number) {
  if (number->kind != element_to_number(dtype, (Element){0}).kind) return false;
  if (number->kind != ARGUMENT_INTEGER) return true;
  return size_identical(number->integer, size_constant(element_from_number(dtype, number).integer));
}

/* `<1.0, 2.0>`: bytes, spelled as elements of the node's result. */
static Argument parse_elements(Parser *parser) {
  Scanner *scanner = parser->scanner;
  if (parser->result_types.count != 1 ||
      dtype_category(parser->result_types.items[0].dtype) == DTYPE_OPAQUE) {
    scanner_fail(scanner, "elements need one result, of a dtype that is not complex");
    return argument_none();
  }
  DType dtype = parser->result_types.items[0].dtype;
  Argument numbers = parse_list(parser, ">");
  char *bytes = arena_allocate(&parser->scratch, numbers.count, dtype_bytes(dtype));
  if (!scanner_allocated(scanner, bytes != NULL)) return argument_none();
  for (size_t i = 0; i < numbers.count; i++) {
    if (!is_element_of(dtype, &numbers.items[i])) {
      scanner_fail(scanner, "element %zu is not a value of %s", i, dtype_name(dtype));
      break;
    }
    element_store(dtype, bytes + i * dtype_bytes(dtype),
                  element_from_number(dtype, &numbers.items[i]));
  }
  return make_bytes(parser, bytes, numbers.count * dtype_bytes(dtype));
}

static Argument parse_word_argument(Parser *parser) {
  const char *word = scanner_word(parser->scanner, "an argument");
  Argument dtype = {.kind = ARGUMENT_DTYPE};
  if (strcmp(word, "none") == 0) return argument_none();
  if (strcmp(word, "true") == 0) return argument_boolean(true);
  if (strcmp(word, "false") == 0) return argument_boolean(false);
  if (dtype_find(word, &dtype.dtype)) return dtype;
  if (strcmp(word, "bytes") != 0) return argument_size(find_symbol(parser, word, "an argument"));
  size_t count = 0;
  const void *bytes = scanner_hexadecimal(parser->scanner, &count);
  return make_bytes(parser, bytes, count);
}

static Argument parse_argument(Parser *parser) {
  Scanner *scanner = parser->scanner;
  double real = 0;
  if (scanner_accept(scanner, "[")) return parse_list(parser, "]");
  if (scanner_accept(scanner, "<")) return parse_elements(parser);
  if (scanner_accept_real(scanner, &real)) return argument_float(real);
  char first = scanner_peek(scanner);
  if (first == '%') return argument_value(parse_value(parser, parser->graph->values.count));
  if (first == '"') return argument_string(scanner_quoted(scanner, first));
  if (first == '\'')
    return (Argument){.kind = ARGUMENT_SYMBOL, .string = scanner_quoted(scanner, first)};
  if (first == '(' || first == '-' || (first >= '0' && first <= '9')) {
    return argument_size(parse_size(parser));
  }
  return parse_word_argument(parser);
}

/* ---- Statements ---- */

static void check_graph(Parser *parser) {
  const Graph *graph = parser->graph;
  scanner_allocated(parser->scanner, graph->status != STATUS_NO_MEMORY);
  if (graph->status != STATUS_OK) scanner_fail(parser->scanner, "%s", graph->error.message);
}

static void parse_node(Parser *parser) {
  Scanner *scanner = parser->scanner;
  Graph *graph = parser->graph;
  parser->result_types.count = parser->alias_sets.count = 0;
  if (scanner_peek(scanner) == '%') {
    for (size_t i = 0; has_item(parser, i, "="); i++) parse_result(parser);
  }
  Op op = OP_INPUT;
  const char *name = scanner_word(scanner, "an operator");
  if (!op_find(name, &op)) scanner_fail(scanner, "there is no operator `%s`", name);
  const char *target = op == OP_HOST ? scanner_quoted(scanner, '"') : NULL;
  scanner_expect(scanner, "(");
  Argument arguments = parse_list(parser, ")");
  bool has_origin = scanner_accept(scanner, "from");
  graph->origin = has_origin ? (NodeId)scanner_integer(scanner, 0, INT32_MAX) : NO_NODE;
  if (!is_going(parser)) return;
  uint32_t first_result = graph->values.count;
  graph_add_node(graph, op, target, arguments.items, (int)arguments.count,
                 parser->result_types.items, (int)parser->result_types.count);
  check_graph(parser);
  for (uint32_t i = 0; is_going(parser) && i < parser->alias_sets.count; i++) {
    graph->values.items[first_result + i].alias_set = parser->alias_sets.items[i];
  }
}

static const char *parse_source_string(Parser *parser) {
  const char *kept = arena_copy_string(&parser->graph->arena, scanner_quoted(parser->scanner, '"'));
  scanner_allocated(parser->scanner, kept != NULL);
  return kept;
}

static Source parse_source(Parser *parser) {
  Source source = {0};
  if (scanner_accept(parser->scanner, "unknown")) return source;
  source.file = parse_source_string(parser);
  scanner_expect(parser->scanner, ":");
  source.line = (int)scanner_integer(parser->scanner, INT32_MIN, INT32_MAX);
  if (scanner_accept(parser->scanner, "in")) source.function = parse_source_string(parser);
  return source;
}

static void parse_output(Parser *parser) {
  ValueId value = parse_value(parser, parser->graph->values.count);
  bool overwrites = scanner_accept(parser->scanner, "into");
  int64_t into_input = overwrites ? scanner_integer(parser->scanner, 0, INT32_MAX) : -1;
  if (!is_going(parser)) return;
  graph_add_output(parser->graph, value, (int32_t)into_input);
  check_graph(parser);
}

static void parse_statement(Parser *parser) {
  Scanner *scanner = parser->scanner;
  if (scanner_accept(scanner, "symbol")) {
    parse_symbol(parser);
  } else if (scanner_accept(scanner, "assume")) {
    parse_assumption(parser);
  } else if (scanner_accept(scanner, "at")) {
    parser->graph->source = parse_source(parser);
  } else if (scanner_accept(scanner, "output")) {
    parse_output(parser);
  } else {
    parse_node(parser);
  }
  scanner_end_line(scanner);
}

Status graph_parse(const char *text, Graph **graph, Error *error) {
  *graph = NULL;
  Parser parser = {.graph = graph_create()};
  if (!parser.graph) return error_no_memory(error);
  Scanner scanner = scanner_start(text, &parser.scratch, error);
  parser.scanner = &scanner;
  while (scanner_begin_line(&scanner)) parse_statement(&parser);
  parser.graph->source = (Source){0};
  parser.graph->origin = NO_NODE;
  ARRAY_RELEASE(&parser.symbols);
  ARRAY_RELEASE(&parser.value_names);
  ARRAY_RELEASE(&parser.arguments);
  ARRAY_RELEASE(&parser.result_types);
  ARRAY_RELEASE(&parser.alias_sets);
  map_release(&parser.values_by_name);
  arena_release(&parser.scratch);
  if (scanner.status == STATUS_OK) {
    *graph = parser.graph;
  } else {
    graph_destroy(parser.graph);
  }
  return scanner.status;
}
