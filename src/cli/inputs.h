/* The arrays that a command gives a model: read from files, or made up. */
#ifndef STATOR_CLI_INPUTS_H
#define STATOR_CLI_INPUTS_H

#include "cli/options.h"
#include "model/signature.h"

/* A zeroed one is empty. Each array is a copy that may be written. */
typedef struct Inputs {
  Ndarray *arrays; /* one per input of the signature */
  uint32_t count;
} Inputs;

/* Reads .npy files in order, or one safetensors file by name. Says on the standard error what it
 * converted. `inputs` is to be released whether these succeed or not. */
Status inputs_read(const Signature *signature, const Options *options, Inputs *inputs,
                   Error *error);
/* At the example's sizes. */
Status inputs_invent(const Signature *signature, Inputs *inputs, Error *error);
void inputs_release(Inputs *inputs);

/* Gives an array of a type, for `memory_free`: floats between -1 and 1, the same for each seed, and
 * otherwise ones, which suit a mask and an index alike. */
bool array_invent(const Type *type, uint64_t seed, Ndarray *array);

#endif
