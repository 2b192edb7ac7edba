/* What libFuzzer and the four fuzzers ask of each other. */
#ifndef STATOR_TESTS_FUZZER_H
#define STATOR_TESTS_FUZZER_H

#include <stdio.h>
#include <stdlib.h>

#include "model/ndarray.h"
#include "support/dice.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* Changes words, numbers or lines, at times each place where one stands, so that types which agreed
 * still do. Gives the new size. */
size_t mutate_text(char *text, size_t size, size_t room, Dice *dice);

/* The same within the header of a safetensors file, whose length it keeps true. */
size_t mutate_safetensors(uint8_t *data, size_t size, size_t room, Dice *dice);

static inline void require(bool holds, const char *complaint) {
  if (holds) return;
  (void)fprintf(stderr, "FINDING: %s\n", complaint);
  abort();
}

/* As `stator run` does for an input of another layout or dtype. */
static inline void read_every_element(const Ndarray *array) {
  Ndarray copy = *array;
  if (dtype_category(copy.dtype) != DTYPE_OPAQUE) copy.dtype = DTYPE_FLOAT32;
  require(ndarray_make_row_major(&copy) && ndarray_allocate(&copy),
          "an array is larger than its file");
  ndarray_copy(&copy, array);
  memory_free(copy.data);
}

#endif
