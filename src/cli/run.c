/* `stator run`: files in, one safetensors file out. */
#include <string.h>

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

Status run_model(const char *path, const CompileOptions *compilation, const Options *options,
                 Error *error) {
  Instance *instance = NULL;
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
