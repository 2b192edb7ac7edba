/* Fuzzes the reader of .npy files, and reads every element of what it accepts. */
#include <string.h>

#include "fuzz/fuzzer.h"
#include "model/npy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Arena arena = {0};
  Ndarray array;
  Error error;
  if (npy_read((const char *)data, size, &arena, &array, &error) == STATUS_OK)
    read_every_element(&array);
  arena_release(&arena);
  return 0;
}

/* Half of the time, the length of the header follows the change. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  enum { LENGTH_AT = 8 };
  Dice dice = {.seed = seed};
  size_t changed = dice_one_in(&dice, 2) ? mutate_text((char *)data, size, room, &dice)
                                         : LLVMFuzzerMutate(data, size, room);
  uint16_t length = 0;
  if (changed < LENGTH_AT + sizeof length || dice_one_in(&dice, 2)) return changed;
  memcpy(&length, data + LENGTH_AT, sizeof length);
  length = (uint16_t)(length + changed - size);
  memcpy(data + LENGTH_AT, &length, sizeof length);
  return changed;
}
