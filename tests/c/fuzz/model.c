/* Fuzzes model files, through the C library as a program would use it. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <stator.h>

#include "fuzz/fuzzer.h"
#include "model/instance.h"
#include "support/trial.h"

enum { MOST_PORTS = 16, MOST_PASSES = 64, PATH_BYTES = 32 };

static const char *put_in_file(const uint8_t *data, size_t size) {
  static int descriptor = -1;
  static char path[PATH_BYTES];
  if (descriptor < 0) descriptor = memfd_create("model", 0);
  require(ftruncate(descriptor, (off_t)size) == 0 &&
              pwrite(descriptor, data, size, 0) == (ssize_t)size,
          "the fuzzer cannot write its file");
  (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  return path;
}

/* The library has no way to stop a run, so loops that may not end are the graph fuzzer's. */
static bool is_sure_to_end(const Graph *graph) {
  for (uint32_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = &graph->nodes.items[i];
    if (node->op == OP_WHILE) return false;
    if (node->op == OP_FOR && node->arguments[2].integer.hint > MOST_PASSES) return false;
  }
  return true;
}

static void run(StatorModel *model, const Signature *signature, int sizing, Dice *dice) {
  int input_count = stator_model_input_count(model),
      output_count = stator_model_output_count(model);
  Ndarray arrays[MOST_PORTS] = {0};
  StatorTensor inputs[MOST_PORTS], outputs[MOST_PORTS] = {0};
  bool can_run = input_count <= MOST_PORTS && output_count <= MOST_PORTS;
  for (int i = 0; can_run && i < input_count; i++) {
    const Type *type = signature->inputs.items[i].type;
    arrays[i] = (Ndarray){.dtype = type->dtype, .rank = type->rank};
    for (int d = 0; d < type->rank; d++) {
      Size size = type->sizes[d];
      arrays[i].sizes[d] = trial_resize(size.hint, size.expression, size.expression ? sizing : 0);
    }
    can_run = ndarray_make_row_major(&arrays[i]) && trial_fill(&arrays[i], dice);
    inputs[i] = stator_tensor_wrap(arrays[i].data, stator_model_input(model, i)->dtype, type->rank,
                                   arrays[i].sizes);
  }
  if (can_run) {
    StatorError error;
    stator_model_output_shape(model, inputs, input_count, 0, (int64_t[MAX_RANK]){0}, NULL);
    require(stator_model_run(model, inputs, input_count, outputs, output_count, &error) !=
                STATOR_INTERNAL_ERROR,
            error.message);
  }
  for (int i = 0; i < MOST_PORTS; i++) {
    stator_tensor_release(&outputs[i]);
    memory_free(arrays[i].data);
  }
}

/* The public model hides what the caps must see, so the file is also loaded as an instance. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *path = put_in_file(data, size);
  StatorModel *model = NULL;
  StatorError error;
  require(stator_model_load(path, &model, &error) != STATOR_INTERNAL_ERROR, error.message);
  Instance *instance = NULL;
  if (model && instance_create(path, NULL, &instance, &(Error){0}) == STATUS_OK) {
    const Signature *signature = instance_signature(instance);
    Text text = {0};
    model_print(&instance->file.model, &text);
    text_release(&text);
    stator_model_set_threads(model, 1);
    Dice dice = {.seed = hash_bytes(0, data, size)};
    int sizings = stator_model_symbol_count(model) ? TRIAL_SIZINGS : 1;
    if (!trial_is_small(instance->executable) || !is_sure_to_end(signature->graph)) sizings = 0;
    for (int sizing = 0; sizing < sizings; sizing++) run(model, signature, sizing, &dice);
  }
  instance_destroy(instance);
  stator_model_destroy(model);
  return 0;
}

/* A checksum guards against damage and not against malice, so the mutator keeps it true. */
static void mend_checksum(uint8_t *data, size_t size) {
  static const char KEY[] = "\"stator.checksum\":\"";
  char *place = memmem(data, size, KEY, strlen(KEY));
  Safetensors file;
  if (safetensors_read((const char *)data, size, &file, &(Error){0}) == STATUS_OK && place) {
    const Json *graph = json_member(file.metadata, "stator.graph", JSON_STRING);
    const Json *signature = json_member(file.metadata, "stator.signature", JSON_STRING);
    char sum[MODEL_CHECKSUM_BYTES] = "";
    if (graph && signature)
      model_spell_checksum((ModelTexts){graph->string, signature->string}, sum);
    place += strlen(KEY);
    if (place + strlen(sum) <= (char *)data + size) memcpy(place, sum, strlen(sum));
  }
  safetensors_release(&file);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  size = mutate_safetensors(data, size, room, &(Dice){.seed = seed});
  mend_checksum(data, size);
  return size;
}
