/* What emitted code and the runtime agree on. Both are compiled against this text. */
#ifndef STATOR_EMIT_INTERFACE_H
#define STATOR_EMIT_INTERFACE_H

#include "kernels/block.h"

/* An entry of a run's table of tensors, laid out like the runtime's HostTensor. */
typedef struct NativeTensor {
  char *data;
  void *handle;
} NativeTensor;

/* Where a load or a store begins. Keeping this out of the code lets equal layers share it. */
typedef struct NativeStart {
  int64_t tensor, offset; /* in bytes */
} NativeStart;

typedef struct NativeCall {
  const NativeTensor *tensors;
  BlockPointwise *(*find_copy)(DType dtype); /* block_copy, for what does not lie along memory */
  int64_t part, parts;                       /* which share of a fused nest to run */
  int64_t batch, begins[2], ends[2]; /* or the rows and columns of an epilogue's DenseTile */
} NativeCall;

typedef struct NativeNest {
  /* NULL if it was not emitted. Gives false if an index is out of range. */
  bool (*run)(const NativeCall *call, const NativeStart *starts);
  const NativeStart *starts;
} NativeNest;

/* A library exports one of these per step of its plan: the step's nests, or NULL. */
typedef const NativeNest *NativeStep;

#endif
