/* `stator run`: files in, one safetensors file out. */
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "model/instance.h"

static bool has_name(const Ports *ports, const char *name) {
  for (uint32_t i = 0; i < ports->count; i++) {
    if (strcmp(ports->items[i].name, name) == 0) return true;
  }
  return false;
}

/* An input that the model overwrote is written too, unless an output has taken its name. */
static Status write_results(const Signature *signature, const Ndarray *inputs,
                            const Ndarray *outputs, const char *path, Error *error) {
  size_t most = (size_t)signature->inputs.count + signature->outputs.count + 1;
  NamedArray *results = memory_allocate(most * sizeof *results);
  if (!results) return error_no_memory(error);
  uint32_t count = 0;
  for (; count < signature->outputs.count; count++) {
    results[count] = (NamedArray){signature->outputs.items[count].name, outputs[count], NULL};
  }
  for (uint32_t i = 0; i < signature->inputs.count; i++) {
    const Port *port = &signature->inputs.items[i];
    if (!port->is_written || has_name(&signature->outputs, port->name)) continue;
    results[count++] = (NamedArray){port->name, inputs[i], NULL};
  }
  Status status = safetensors_write(path, results, count, NULL, 0, error);
  memory_free(results);
  return status == STATUS_OK ? status : error_prefix(error, "%s", path);
}

static Status run_on(Instance *instance, const Inputs *inputs, const char *path, Error *error) {
  const Signature *signature = instance_signature(instance);
  Ndarray *outputs = memory_allocate(((size_t)signature->outputs.count + 1) * sizeof *outputs);
  if (!outputs) return error_no_memory(error);
  Status status = instance_run(instance, inputs->arrays, outputs, error);
  if (status == STATUS_OK) status = write_results(signature, inputs->arrays, outputs, path, error);
  for (uint32_t i = 0; i < signature->outputs.count; i++) memory_free(outputs[i].data);
  memory_free(outputs);
  return status;
}

static bool is_same_file(const char *first, const char *second) {
  struct stat a, b;
  return stat(first, &a) == 0 && stat(second, &b) == 0 && S_ISREG(a.st_mode) &&
         a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static Status check_output(const char *model, const Options *options, Error *error) {
  const char *output = options->values[OPTION_OUTPUT], *suffix = strrchr(output, '.');
  if (is_same_file(output, model))
    return error_set(error, STATUS_INVALID, "%s: the output would replace the model", output);
  for (int i = 0; i < options->input_count; i++) {
    if (is_same_file(output, options->inputs[i]))
      return error_set(error, STATUS_INVALID, "%s: the output would replace an input", output);
  }
  if (suffix && (strcmp(suffix, ".npy") == 0 || strcmp(suffix, ".npz") == 0))
    return error_set(error, STATUS_INVALID, "%s: the output is a safetensors file", output);
  return STATUS_OK;
}

Status run_model(const char *path, const CompileOptions *compilation, const Options *options,
                 Error *error) {
  Instance *instance = NULL;
  TRY(check_output(path, options, error));
  TRY(instance_create(path, compilation, &instance, error));
  instance->threads = options->threads;
  Inputs inputs;
  Status status = inputs_read(instance_signature(instance), options, &inputs, error);
  if (status == STATUS_OK)
    status = run_on(instance, &inputs, options->values[OPTION_OUTPUT], error);
  inputs_release(&inputs);
  instance_destroy(instance);
  return status;
}

Status command_run(const Options *options, Error *error) {
  return run_model(options->subject, NULL, options, error);
}
