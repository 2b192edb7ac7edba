/* Fuzzes the reader of safetensors files, and reads every element of what it accepts. */
#include "model/safetensors.h"
#include "fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Safetensors file;
  Error error;
  Status status = safetensors_read((const char *)data, size, &file, &error);
  for (uint32_t i = 0; status == STATUS_OK && i < file.count; i++) {
    const NamedArray *tensor = &file.tensors[i];
    require(safetensors_find(&file, tensor->name) == tensor, "a tensor is not found by its name");
    if (!tensor->obstacle) read_every_element(&tensor->array);
  }
  safetensors_release(&file);
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  return mutate_safetensors(data, size, room, &(Dice){.seed = seed});
}
