/* Reads a signature, and prints it. */
#include "model/signature.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/json.h"
#include "shape/spell.h"

static const char *const KIND_SPELLINGS[] = {
#define X(identifier, spelling) spelling,
    STATOR_PORT_KINDS(X)
#undef X
};

/* ---- Reading ---- */

static Status find_list(const Json *root, const char *key, uint32_t count, const Json **first,
                        Error *error) {
  const Json *list = json_member(root, key, JSON_ARRAY);
  if (!list || list->count != count) {
    return error_set(error, STATUS_INVALID, "`%s` must list the graph's %" PRIu32, key, count);
  }
  for (const Json *item = *first = list->first; item; item = item->next) {
    if (json_member(item, "name", JSON_STRING)) continue;
    return error_set(error, STATUS_INVALID, "each of `%s` must have a name", key);
  }
  return STATUS_OK;
}

static const char *name_of(const Json *item) {
  return json_member(item, "name", JSON_STRING)->string;
}

static Status add_port(Ports *ports, Port port, Error *error) {
  return ARRAY_PUSH(ports, port) ? STATUS_OK : error_no_memory(error);
}

static int compare_strings(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static Status check_names(const Ports *ports, Arena *arena, Error *error) {
  const char **names = ARENA_NEW(arena, const char *, ports->count);
  if (!names) return error_no_memory(error);
  for (uint32_t i = 0; i < ports->count; i++) names[i] = ports->items[i].name;
  qsort((void *)names, ports->count, sizeof *names, compare_strings);
  for (uint32_t i = 1; i < ports->count; i++) {
    if (strcmp(names[i - 1], names[i]) != 0) continue;
    return error_set(error, STATUS_INVALID, "the name `%s` is given twice", names[i]);
  }
  return STATUS_OK;
}

static const bool *find_overwritten(const Graph *graph, Arena *arena) {
  bool *is_overwritten = ARENA_NEW(arena, bool, graph->inputs.count);
  for (uint32_t i = 0; is_overwritten && i < graph->outputs.count; i++) {
    int32_t input = graph->outputs.items[i].into_input;
    if (input >= 0) is_overwritten[input] = true;
  }
  return is_overwritten;
}

static Status read_inputs(const Json *root, Signature *signature, Error *error) {
  const Graph *graph = signature->graph;
  const Json *item = NULL;
  TRY(find_list(root, "inputs", graph->inputs.count, &item, error));
  const bool *is_overwritten = find_overwritten(graph, &signature->arena);
  if (!is_overwritten) return error_no_memory(error);
  for (uint32_t i = 0; item; item = item->next, i++) {
    const Json *kind = json_member(item, "kind", JSON_STRING);
    Port port = {name_of(item), PORT_USER, graph_type(graph, graph->inputs.items[i]), i,
                 is_overwritten[i]};
    while (kind && port.kind < PORT_KIND_COUNT && strcmp(KIND_SPELLINGS[port.kind], kind->string)) {
      port.kind++;
    }
    if (!kind || port.kind == PORT_KIND_COUNT) {
      return error_set(error, STATUS_INVALID, "the input `%s` is of no known kind", port.name);
    }
    for (int d = 0; port.kind != PORT_USER && d < port.type->rank; d++) {
      if (size_is_constant(port.type->sizes[d]) && size_is_constant(port.type->strides[d]))
        continue;
      return error_set(error, STATUS_INVALID, "the sizes of the weight `%s` vary", port.name);
    }
    TRY(add_port(port.kind == PORT_USER ? &signature->inputs : &signature->weights, port, error));
  }
  return check_names(&signature->inputs, &signature->arena, error);
}

static Status read_outputs(const Json *root, Signature *signature, Error *error) {
  const Graph *graph = signature->graph;
  const Json *item = NULL;
  TRY(find_list(root, "outputs", graph->outputs.count, &item, error));
  for (uint32_t i = 0; item; item = item->next, i++) {
    const Output *output = &graph->outputs.items[i];
    Port port = {name_of(item), PORT_USER, graph_type(graph, output->value), i, false};
    if (output->into_input < 0) TRY(add_port(&signature->outputs, port, error));
  }
  return check_names(&signature->outputs, &signature->arena, error);
}

static Status read_symbols(const Json *root, Signature *signature, Error *error) {
  uint32_t count = signature->graph->sizes->symbol_count;
  const Json *item = NULL;
  TRY(find_list(root, "symbols", count, &item, error));
  signature->symbol_names = ARENA_NEW(&signature->arena, const char *, count + 1);
  signature->ranges = ARENA_NEW(&signature->arena, Bounds, count + 1);
  if (!signature->symbol_names || !signature->ranges) return error_no_memory(error);
  for (uint32_t i = 0; item; item = item->next, i++) {
    const Json *least = json_member(item, "min", JSON_INTEGER);
    const Json *greatest = json_member(item, "max", JSON_INTEGER);
    signature->ranges[i] =
        (Bounds){least ? least->integer : INT64_MIN, greatest ? greatest->integer : INT64_MAX};
    Text name = {0};
    name_print(name_of(item), &name);
    signature->symbol_names[i] =
        name.failed ? NULL : arena_copy_string(&signature->arena, text_string(&name));
    text_release(&name);
    if (!signature->symbol_names[i]) return error_no_memory(error);
  }
  return STATUS_OK;
}

Status signature_parse(const char *json, const Graph *graph, Signature *signature, Error *error) {
  *signature = (Signature){.graph = graph};
  const Json *root = NULL;
  TRY(json_parse(json, strlen(json), &signature->arena, &root, error));
  TRY(read_inputs(root, signature, error));
  TRY(read_outputs(root, signature, error));
  return read_symbols(root, signature, error);
}

void signature_release(Signature *signature) {
  ARRAY_RELEASE(&signature->inputs);
  ARRAY_RELEASE(&signature->weights);
  ARRAY_RELEASE(&signature->outputs);
  arena_release(&signature->arena);
}

/* ---- Printing ---- */

void name_print(const char *name, Text *text) {
  for (const char *at = name; *at; at++) {
    if ((unsigned char)*at < ' ' || *at == '\x7f') {
      text_append(text, "\\x%02x", *at);
    } else {
      text_append_bytes(text, at, 1);
    }
  }
}

void signature_print_size(const Signature *signature, Size size, Text *text) {
  size_spell(signature->graph->sizes, size, signature->symbol_names, text);
}

void signature_print_type(const Signature *signature, const Type *type, Text *text) {
  text_append(text, "%s[", dtype_name(type->dtype));
  for (int d = 0; d < type->rank; d++) {
    text_append(text, "%s", d ? ", " : "");
    signature_print_size(signature, type->sizes[d], text);
  }
  text_append(text, "]");
}

static void print_ports(const Signature *signature, const Ports *ports, const char *role,
                        Text *text) {
  const Graph *graph = signature->graph;
  for (uint32_t i = 0; i < ports->count; i++) {
    const Port *port = &ports->items[i];
    ValueId value = ports == &signature->outputs ? graph->outputs.items[port->position].value
                                                 : graph->inputs.items[port->position];
    text_append(text, "# %s ", role ? role : KIND_SPELLINGS[port->kind]);
    name_print(port->name, text);
    text_append(text, " (%%%" PRId32 "): ", value);
    signature_print_type(signature, port->type, text);
    text_append(text, "%s\n", port->is_written ? ", overwritten" : "");
  }
}

void signature_print(const Signature *signature, Text *text) {
  print_ports(signature, &signature->inputs, "input", text);
  print_ports(signature, &signature->outputs, "output", text);
  for (uint32_t i = 0; i < signature->graph->sizes->symbol_count; i++) {
    const Bounds *range = &signature->ranges[i];
    text_append(text, "# size %s (s%" PRIu32 ")", signature->symbol_names[i], i);
    if (range->least > INT64_MIN) text_append(text, " from %" PRId64, range->least);
    if (range->greatest < INT64_MAX) text_append(text, " up to %" PRId64, range->greatest);
    text_append(text, "\n");
  }
  print_ports(signature, &signature->weights, NULL, text);
}
