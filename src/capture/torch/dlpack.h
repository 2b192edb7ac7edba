/* The part of the DLPack ABI, major version 1, that reads a tensor without copying or owning it. */
#ifndef STATOR_CAPTURE_TORCH_DLPACK_H
#define STATOR_CAPTURE_TORCH_DLPACK_H

#include <stdint.h>

enum { DLPACK_MAJOR_VERSION = 1, DLPACK_CPU = 1 };

enum {
  DLPACK_INT = 0,
  DLPACK_UINT = 1,
  DLPACK_FLOAT = 2,
  DLPACK_BFLOAT = 4,
  DLPACK_COMPLEX = 5,
  DLPACK_BOOL = 6,
};

/* `sizes` and `strides` point into the tensor, and last until PyTorch next runs. */
typedef struct DLPackTensor {
  void *data;
  int32_t device_type, device_index;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *sizes, *strides;
  uint64_t byte_offset;
} DLPackTensor;

typedef struct DLPackExchange {
  uint32_t major_version, minor_version;
  const struct DLPackExchange *older;
  void (*owning_functions[3])(void);
  int (*describe)(void *object, DLPackTensor *tensor); /* nonzero with a Python exception */
} DLPackExchange;

#endif
