/* Reads and writes `.stator` files, which docs/export.md specifies. */
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/format.h"
#include "ir/verify.h"

static const char VERSION_KEY[] = "stator.version", GRAPH_KEY[] = "stator.graph",
                  SIGNATURE_KEY[] = "stator.signature", CHECKSUM_KEY[] = "stator.checksum";

enum { NUMBER_BYTES = 16 };

Status model_parse(ModelTexts texts, Model *model, Error *error) {
  *model = (Model){0};
  if (graph_parse(texts.graph, &model->graph, error) || graph_verify(model->graph, error)) {
    return error_prefix(error, "in its graph");
  }
  if (signature_parse(texts.signature, model->graph, &model->signature, error)) {
    return error_prefix(error, "in its signature");
  }
  return STATUS_OK;
}

void model_release(Model *model) {
  signature_release(&model->signature);
  graph_destroy(model->graph);
  *model = (Model){0};
}

static void print_legend(const Graph *graph, Op opener, const char *legend, Text *text) {
  uint32_t id = 0;
  while (id < graph->nodes.count && graph->nodes.items[id].op != opener) id++;
  if (id < graph->nodes.count) text_append(text, "# %s\n", legend);
}

void model_print(const Model *model, Text *text) {
  signature_print(&model->signature, text);
  print_legend(model->graph, OP_IF, "if ... else ... end_if is a cond", text);
  print_legend(model->graph, OP_WHILE, "while ... do ... end_while is a while_loop", text);
  print_legend(model->graph, OP_FOR, "for ... end_for is a scan or a map", text);
  graph_print(model->graph, text);
}

Status model_compile(const Model *model, const CompileOptions *options, Executable **executable,
                     Error *error) {
  CompileOptions own = options ? *options : (CompileOptions){0};
  own.stands_alone = true;
  return executable_create(model->graph, &own, executable, error);
}

Status model_find_host_operators(const Model *model, Text *names, Error *error) {
  Executable *executable = NULL;
  TRY(model_compile(model, NULL, &executable, error));
  executable_list_host_operators(executable, names);
  executable_destroy(executable);
  return names->failed ? error_no_memory(error) : STATUS_OK;
}

/* ---- Files ---- */

void model_spell_checksum(ModelTexts texts, char spelling[MODEL_CHECKSUM_BYTES]) {
  uint32_t table[UINT8_MAX + 1];
  for (uint32_t byte = 0; byte <= UINT8_MAX; byte++) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; bit++)
      table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xedb88320U;
  }
  uint32_t sum = UINT32_MAX;
  const char *parts[] = {texts.graph, texts.signature};
  for (size_t i = 0; i < COUNT_OF(parts); i++) {
    for (const char *at = parts[i]; *at; at++)
      sum = sum >> 8 ^ table[(sum ^ (uint8_t)*at) & UINT8_MAX];
  }
  (void)snprintf(spelling, MODEL_CHECKSUM_BYTES, "%08" PRIx32, ~sum);
}

static const char *find_metadatum(const ModelFile *file, const char *key) {
  const Json *value = json_member(file->contents.metadata, key, JSON_STRING);
  return value ? value->string : NULL;
}

static Status check_version(const char *version, Error *error) {
  if (!version) {
    return error_set(error, STATUS_INVALID,
                     "it holds tensors but no model: its metadata lacks `%s`", VERSION_KEY);
  }
  if (version[0] < '1' || version[strspn(version, "0123456789")] != '\0') {
    return error_set(error, STATUS_INVALID, "it is corrupt: its version is not a number");
  }
  if (strtol(version, NULL, 10) <= MODEL_FORMAT_VERSION) return STATUS_OK;
  return error_set(error, STATUS_UNSUPPORTED,
                   "its format has version %s, and this release reads up to version %d: it needs a "
                   "newer Stator",
                   version, MODEL_FORMAT_VERSION);
}

static Status read_texts(ModelFile *file, Error *error) {
  TRY(check_version(find_metadatum(file, VERSION_KEY), error));
  file->texts = (ModelTexts){find_metadatum(file, GRAPH_KEY), find_metadatum(file, SIGNATURE_KEY)};
  const char *stated = find_metadatum(file, CHECKSUM_KEY);
  if (!file->texts.graph || !file->texts.signature || !stated) {
    return error_set(error, STATUS_INVALID, "it is corrupt: part of its metadata is missing");
  }
  char found[MODEL_CHECKSUM_BYTES];
  model_spell_checksum(file->texts, found);
  if (strcmp(stated, found) == 0) return STATUS_OK;
  return error_set(error, STATUS_INVALID, "it is corrupt: its checksum does not match its graph");
}

static Status check_weight(const Port *port, const Ndarray *weight, Error *error) {
  Ndarray wanted;
  if (weight && ndarray_of_type(port->type, NULL, &wanted) && wanted.dtype == weight->dtype &&
      ndarray_same_sizes(&wanted, weight)) {
    return STATUS_OK;
  }
  return error_set(error, STATUS_INVALID, "the weight `%s` is %s", port->name,
                   weight ? "not of the type that the graph gives it" : "missing");
}

static Status find_weights(ModelFile *file, Error *error) {
  const Ports *ports = &file->model.signature.weights;
  file->weights = ARENA_NEW(&file->contents.arena, Ndarray, ports->count + 1);
  if (!file->weights) return error_no_memory(error);
  for (uint32_t i = 0; i < ports->count; i++) {
    const NamedArray *tensor = safetensors_find(&file->contents, ports->items[i].name);
    const Ndarray *weight = tensor && !tensor->obstacle ? &tensor->array : NULL;
    if (check_weight(&ports->items[i], weight, error)) return error_prefix(error, "it is corrupt");
    if (weight) file->weights[i] = *weight;
  }
  return STATUS_OK;
}

static Status refuse_archive(const Mapping *mapping, Error *error) {
  static const char ZIP[] = "PK\3\4";
  if (mapping->length < sizeof ZIP || memcmp(mapping->bytes, ZIP, sizeof ZIP - 1) != 0)
    return STATUS_OK;
  return error_set(error, STATUS_INVALID,
                   "it is an archive, such as a .pt2 file: convert it in Python with "
                   "stator.load(path).save(other_path)");
}

Status model_file_open(const char *path, ModelFile *file, Error *error) {
  *file = (ModelFile){0};
  if (mapping_open(path, &file->mapping, error) || refuse_archive(&file->mapping, error) ||
      safetensors_read(file->mapping.bytes, file->mapping.length, &file->contents, error) ||
      read_texts(file, error) || model_parse(file->texts, &file->model, error) ||
      find_weights(file, error)) {
    return error_prefix(error, "%s", path);
  }
  return STATUS_OK;
}

void model_file_close(ModelFile *file) {
  model_release(&file->model);
  safetensors_release(&file->contents);
  mapping_release(&file->mapping);
}

Status model_file_write(const char *path, ModelTexts texts, const Model *model,
                        const Ndarray *weights, Error *error) {
  const Ports *ports = &model->signature.weights;
  NamedArray *tensors = memory_allocate(((size_t)ports->count + 1) * sizeof *tensors);
  Status status = tensors ? STATUS_OK : error_no_memory(error);
  for (uint32_t i = 0; tensors && status == STATUS_OK && i < ports->count; i++) {
    tensors[i] = (NamedArray){.name = ports->items[i].name, .array = weights[i]};
    status = check_weight(&ports->items[i], &weights[i], error);
  }
  char version[NUMBER_BYTES], checksum[MODEL_CHECKSUM_BYTES];
  (void)snprintf(version, sizeof version, "%d", MODEL_FORMAT_VERSION);
  model_spell_checksum(texts, checksum);
  Metadatum metadata[] = {{VERSION_KEY, version},
                          {CHECKSUM_KEY, checksum},
                          {SIGNATURE_KEY, texts.signature},
                          {GRAPH_KEY, texts.graph}};
  if (status == STATUS_OK) {
    status = safetensors_write(path, tensors, ports->count, metadata, COUNT_OF(metadata), error);
  }
  memory_free(tensors);
  return status == STATUS_OK ? STATUS_OK : error_prefix(error, "%s", path);
}
