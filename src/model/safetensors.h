/* The safetensors format: a length, a JSON header, then each tensor's bytes with no gap. */
#ifndef STATOR_MODEL_SAFETENSORS_H
#define STATOR_MODEL_SAFETENSORS_H

#include "model/json.h"
#include "model/ndarray.h"

typedef struct NamedArray {
  const char *name;
  Ndarray array;
  const char *obstacle; /* why a tensor of a file has no `array`: its dtype or rank; else NULL */
} NamedArray;

/* A zeroed one is empty. The arrays borrow the file's bytes. */
typedef struct Safetensors {
  Arena arena;
  NamedArray *tensors; /* in order of name */
  uint32_t count;
  const Json *metadata; /* an object of strings, or NULL */
} Safetensors;

/* `file` is to be released whether this succeeds or not. */
Status safetensors_read(const char *bytes, size_t length, Safetensors *file, Error *error);
void safetensors_release(Safetensors *file);
const NamedArray *safetensors_find(const Safetensors *file, const char *name); /* or NULL */

typedef struct Metadatum {
  const char *key, *value;
} Metadatum;

/* Writes atomically. The arrays may have any strides. Each tensor begins at a multiple of the
 * greatest power of two, up to 64, that divides its length. */
Status safetensors_write(const char *path, const NamedArray *tensors, uint32_t count,
                         const Metadatum *metadata, uint32_t metadata_count, Error *error);

#endif
