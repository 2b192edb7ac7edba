/* The C library, on the file of version 1 that every release must go on running.
 * Usage: test_library [each], which fails each allocation in turn rather than a sample. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <stator.h>

#include "model/disk.h"
#include "model/npy.h"
#include "model/safetensors.h"
#include "support/expect.h"

#define MODEL "tests/data/version1.stator"

enum { INPUTS = 2, OUTPUTS = 4, THREADS = 8, RUNS_EACH = 20 };

typedef struct Case {
  Mapping mappings[2];
  Safetensors files[2];
  StatorTensor inputs[INPUTS];
  const Ndarray *logits;
} Case;

static StatorTensor wrap(const Safetensors *file, const char *name, StatorDataType dtype) {
  Ndarray *array = (Ndarray *)&safetensors_find(file, name)->array;
  return stator_tensor_wrap(array->data, dtype, array->rank, array->sizes);
}

static bool open_case(Case *sample) {
  static const char *const PATHS[] = {"tests/data/version1_in.safetensors",
                                      "tests/data/version1_out.safetensors"};
  Error error;
  for (int i = 0; i < 2; i++) {
    Mapping *mapping = &sample->mappings[i];
    if (!EXPECT(!mapping_open(PATHS[i], mapping, &error) &&
                !safetensors_read(mapping->bytes, mapping->length, &sample->files[i], &error))) {
      return false;
    }
  }
  sample->inputs[0] = wrap(&sample->files[0], "ids", STATOR_INT64);
  sample->inputs[1] = wrap(&sample->files[0], "gain", STATOR_FLOAT32);
  sample->logits = &safetensors_find(&sample->files[1], "logits")->array;
  return true;
}

static bool are_logits(const Case *sample, const float *got, int64_t step) {
  const float *wanted = (const float *)sample->logits->data;
  for (int64_t i = 0; i < ndarray_count(sample->logits); i++) {
    if (!(fabsf(got[i * step] - wanted[i]) < 1e-4F)) return false;
  }
  return true;
}

static void release_all(StatorTensor *outputs) {
  for (int i = 0; i < OUTPUTS; i++) stator_tensor_release(&outputs[i]);
}

static void test_signature(const StatorModel *model, const Case *sample) {
  EXPECT(stator_model_input_count(model) == INPUTS && stator_model_output_count(model) == OUTPUTS);
  const StatorPort *gain = stator_model_input(model, 1), *logits = stator_model_output(model, 0);
  EXPECT(strcmp(gain->name, "gain") == 0 && gain->dtype.bits == 32 && gain->ndim == 1);
  EXPECT(gain->dimensions[0].size == -1 && strcmp(gain->dimensions[0].text, "length + 1") == 0);
  EXPECT(logits->dimensions[2].size == 10 && !stator_model_output(model, OUTPUTS));
  EXPECT(stator_model_symbol(model, 1)->max == 16);
  int64_t shape[3];
  EXPECT(!stator_model_output_shape(model, sample->inputs, INPUTS, 0, shape, NULL));
  EXPECT(shape[0] == 3 && shape[1] == 5 && shape[2] == 10);
  EXPECT(!stator_model_output_shape(model, sample->inputs, INPUTS, 2, shape, NULL) &&
         shape[0] == -1);
}

static void test_own_and_new_outputs(StatorModel *model, const Case *sample) {
  float spaced[3 * 5 * 10 * 2];
  int64_t shape[] = {3, 5, 10}, strides[] = {100, 20, 2};
  StatorTensor outputs[OUTPUTS] = {stator_tensor_wrap(spaced, STATOR_FLOAT32, 3, shape)};
  outputs[0].strides = strides;
  StatorError error;
  if (!EXPECT(stator_model_run(model, sample->inputs, INPUTS, outputs, OUTPUTS, &error) ==
              STATOR_OK))
    return;
  EXPECT(are_logits(sample, spaced, 2));
  const Ndarray *large = &safetensors_find(&sample->files[1], "large")->array;
  EXPECT(outputs[2].shape[0] == large->sizes[0] &&
         memcmp(outputs[2].data, large->data, ndarray_span_bytes(large)) == 0);
  outputs[0] = (StatorTensor){0};
  release_all(outputs);
}

static void expect_refusal(StatorModel *model, const StatorTensor *inputs, int count,
                           StatorTensor *outputs, StatorStatus status, const char *phrase) {
  StatorError error = {0};
  EXPECT(stator_model_run(model, inputs, count, outputs, OUTPUTS, &error) == status);
  EXPECT_THAT(error.status == status && strstr(error.message, phrase), "%s", error.message);
  EXPECT(!outputs[1].data);
}

static void test_errors(StatorModel *model, const Case *sample) {
  StatorTensor outputs[OUTPUTS] = {0}, inputs[] = {sample->inputs[0], sample->inputs[0]};
  expect_refusal(model, inputs, 1, outputs, STATOR_BAD_ARGUMENT, "has 2 inputs");
  expect_refusal(model, inputs, INPUTS, outputs, STATOR_BAD_ARGUMENT, "input `gain`: expected");
  inputs[1] = sample->inputs[1];
  inputs[0].data = NULL;
  expect_refusal(model, inputs, INPUTS, outputs, STATOR_BAD_ARGUMENT, "`ids` has no data");
  inputs[0].data = (int64_t[3 * 5]){10};
  expect_refusal(model, inputs, INPUTS, outputs, STATOR_BAD_DATA, "version1.py:14");
  outputs[0] = sample->inputs[1];
  expect_refusal(model, sample->inputs, INPUTS, outputs, STATOR_BAD_ARGUMENT, "output `logits`");
  StatorModel *none = model;
  EXPECT(stator_model_load("tests/data/none", &none, NULL) == STATOR_SYSTEM_ERROR && !none);
  EXPECT(stator_model_load("tests/data/version1_in.safetensors", &none, NULL) == STATOR_BAD_MODEL);
}

typedef struct Runner {
  StatorModel *model;
  const Case *sample;
  int right_count;
} Runner;

/* Every other run is at another size, so that threads plan while others run. */
static void *run_often(void *context) {
  Runner *runner = context;
  for (int i = 0; i < RUNS_EACH; i++) {
    StatorTensor outputs[OUTPUTS] = {0},
                 inputs[] = {runner->sample->inputs[0], runner->sample->inputs[1]};
    int64_t shape[] = {1 + i % 3, 5};
    if (i % 2) inputs[0].shape = shape;
    bool has_run = !stator_model_run(runner->model, inputs, INPUTS, outputs, OUTPUTS, NULL);
    runner->right_count += has_run && (i % 2 || are_logits(runner->sample, outputs[0].data, 1));
    release_all(outputs);
  }
  return NULL;
}

static void test_threads(StatorModel *model, const Case *sample) {
  pthread_t threads[THREADS];
  Runner runners[THREADS];
  stator_model_set_threads(model, 2);
  for (int i = 0; i < THREADS; i++) {
    runners[i] = (Runner){model, sample, 0};
    EXPECT(pthread_create(&threads[i], NULL, run_often, &runners[i]) == 0);
  }
  for (int i = 0; i < THREADS; i++) {
    pthread_join(threads[i], NULL);
    EXPECT(runners[i].right_count == RUNS_EACH);
  }
}

static StatorStatus run_checked(StatorModel *model, const Case *sample) {
  StatorTensor outputs[OUTPUTS] = {0};
  StatorStatus status = stator_model_run(model, sample->inputs, INPUTS, outputs, OUTPUTS, NULL);
  EXPECT(status == STATOR_OK ? are_logits(sample, outputs[0].data, 1) : !outputs[0].data);
  release_all(outputs);
  return status;
}

static StatorStatus load_and_run(const Case *sample) {
  StatorModel *model = NULL;
  StatorStatus status = stator_model_load(MODEL, &model, NULL);
  stator_model_set_threads(model, 1);
  if (model) status = run_checked(model, sample);
  if (model && status != STATOR_OK) EXPECT(run_checked(model, sample) == STATOR_OK);
  stator_model_destroy(model);
  return status;
}

static void test_running_out_of_memory(const Case *sample, bool fails_each) {
  enum { SAMPLES = 400 };
  memory_watch_begin(-1);
  EXPECT(load_and_run(sample) == STATOR_OK);
  int64_t requests = memory_watch_end().requests;
  int64_t step = fails_each ? 1 : requests / (SAMPLES / 2) + 1;
  for (int64_t failing = 0; failing < requests;
       failing += failing + step + SAMPLES / 2 < requests ? step : 1) {
    memory_watch_begin(failing);
    StatorStatus status = load_and_run(sample);
    MemoryReport report = memory_watch_end();
    EXPECT_THAT((status == STATOR_NO_MEMORY || status == STATOR_OK) && report.leaked_blocks == 0,
                "request %lld: status %d, %lld leaked", (long long)failing, status,
                (long long)report.leaked_blocks);
  }
}

/* Each reader is given a block of the exact length, so that a sanitizer sees any read past it. */
static Status read_damaged(const char *bytes, size_t length, size_t at, bool is_npy) {
  char *copy = malloc(length ? length : 1);
  if (!copy) return STATUS_NO_MEMORY;
  memcpy(copy, bytes, length);
  if (at < length) copy[at] = (char)hash_combine(length, at);
  Error error;
  Safetensors file = {0};
  Status status = is_npy ? npy_read(copy, length, &file.arena, &(Ndarray){0}, &error)
                         : safetensors_read(copy, length, &file, &error);
  safetensors_release(&file);
  free(copy);
  return status;
}

static void test_damaged_files(const Case *sample) {
  static const char NPY[] =
      "\x93NUMPY\1\0\x39\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 1)}\n1234";
  Mapping files[] = {sample->mappings[1], {.bytes = NPY, .length = sizeof NPY - 1}};
  for (int is_npy = 0; is_npy < 2; is_npy++) {
    const Mapping *file = &files[is_npy];
    EXPECT(read_damaged(file->bytes, file->length, SIZE_MAX, is_npy) == STATUS_OK);
    for (size_t at = 0; at < file->length; at++) {
      EXPECT(read_damaged(file->bytes, at, SIZE_MAX, is_npy) == STATUS_INVALID);
      EXPECT(read_damaged(file->bytes, file->length, at, is_npy) <= STATUS_INVALID);
    }
  }
}

static void test_json(void) {
  static const char *const WRONG[] = {
      "",        "{",      "[1,]",         "{\"a\":1,}", "01",    "1.",    "-",   "\"\\ud800\"",
      "\"\\x\"", "\"\t\"", "\"\xc0\x80\"", "nul",        "[1] 2", "{1:2}", "\"\\"};
  Arena arena = {0};
  const Json *root = NULL;
  Error error;
  for (size_t i = 0; i < COUNT_OF(WRONG); i++) {
    EXPECT_THAT(json_parse(WRONG[i], strlen(WRONG[i]), &arena, &root, &error) == STATUS_INVALID,
                "%s", WRONG[i]);
  }
  const char *text =
      " {\"n\": -9223372036854775808, \"r\": 1e2, \"s\": \"\\u00e9\\ud83d\\ude00\\n\\\"\"} ";
  if (EXPECT(json_parse(text, strlen(text), &arena, &root, &error) == STATUS_OK)) {
    EXPECT(json_member(root, "n", JSON_INTEGER)->integer == INT64_MIN &&
           json_member(root, "r", JSON_REAL));
    Text printed = {0};
    json_print_string(json_member(root, "s", JSON_STRING)->string, &printed);
    EXPECT(strcmp(text_string(&printed), "\"\xc3\xa9\xf0\x9f\x98\x80\\n\\\"\"") == 0);
    text_release(&printed);
  }
  arena_release(&arena);
}

int main(int argc, char **argv) {
  Case sample = {0};
  StatorModel *model = NULL;
  StatorError error = {0};
  test_json();
  if (open_case(&sample) &&
      EXPECT_THAT(!stator_model_load(MODEL, &model, &error), "%s", error.message)) {
    test_signature(model, &sample);
    test_own_and_new_outputs(model, &sample);
    test_errors(model, &sample);
    test_threads(model, &sample);
    stator_model_destroy(model);
    test_running_out_of_memory(&sample, argc > 1 && strcmp(argv[1], "each") == 0);
    test_damaged_files(&sample);
  }
  for (int i = 0; i < 2; i++) {
    safetensors_release(&sample.files[i]);
    mapping_release(&sample.mappings[i]);
  }
  return expect_summary();
}
