/* All that compiled code assumes of one tensor: dtype, device, sizes, strides, requires_grad, and
 * the conjugate and negative bits. It does not keep the tensor alive. */
#ifndef STATOR_CAPTURE_TORCH_GUARD_H
#define STATOR_CAPTURE_TORCH_GUARD_H

#include <Python.h>

#include "capture/torch/geometry.h"

typedef struct TensorGuard TensorGuard;

/* Returns NULL with no exception, and a reason, for a tensor that we cannot describe: sparse,
 * nested, on another device, of an unknown dtype or too high a rank, wrapped by functorch. */
TensorGuard *tensor_guard_create(PyObject *tensor, const char **reason);
void tensor_guard_destroy(TensorGuard *guard);
/* `tensor` is of a plain type. On a match `data` is its first element, and the symbols of a
 * relaxed guard are set. Never raises. */
bool tensor_guard_check(const TensorGuard *guard, PyObject *tensor, void **data, int64_t *symbols);
/* A str: the guard itself if `tensor` is NULL, else what differs, with the old and the new value.
 */
PyObject *tensor_guard_describe(const TensorGuard *guard, PyObject *tensor);

/* How one dimension of a guarded tensor may differ from the recorded one. */
typedef struct Freedom {
  int32_t size_symbol, stride_symbol; /* each at least 2; or SIZE_NOT_A_SYMBOL */
  int32_t inner;                      /* the dimension of which its stride is the extent, or -1 */
} Freedom;

/* Notes the path of the tensor, which is alike in every recording, and gives what is guarded. */
Geometry tensor_guard_locate(TensorGuard *guard, uint64_t path);
bool tensor_guard_relax(TensorGuard *guard, const Freedom *freedoms);      /* one per dimension */
const Freedom *tensor_guard_freedoms(const TensorGuard *guard, int *rank); /* or NULL */
/* A bit for each size that differs, and above MAX_RANK for each stride; 0 for another rank. */
uint64_t tensor_guard_compare(const TensorGuard *guard, PyObject *tensor, uint64_t *path);

#endif
