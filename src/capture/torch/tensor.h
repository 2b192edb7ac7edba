/* Reads and makes PyTorch's tensors. */
#ifndef STATOR_CAPTURE_TORCH_TENSOR_H
#define STATOR_CAPTURE_TORCH_TENSOR_H

#include <Python.h>

#include "capture/torch/bridge.h"
#include "capture/torch/geometry.h"

int tensor_initialize(void);

/* Describes a strided CPU tensor with nothing between its memory and its values. Otherwise returns
 * why it is not one. An empty tensor's data is where its first element would be. Never raises. */
const char *tensor_inspect(PyObject *tensor, Geometry *geometry, char **data);

/* These four never raise. */
bool tensor_is_ordinary(PyObject *tensor); /* neither a subclass, nor wrapped by a transform */
char *tensor_data(PyObject *tensor);       /* of a tensor that `tensor_inspect` accepts */
bool tensor_requires_grad(PyObject *tensor);
int64_t tensor_storage_offset(PyObject *tensor);

/* The tuple (sizes, strides, dtype), which stands for a geometry in the calls below. */
PyObject *tensor_pack_geometry(const Geometry *geometry);

/* An ordinary tensor, not initialised. */
PyObject *tensor_allocate(PyObject *packed);
/* A view whose first element is `offset` elements after that of `base`. */
PyObject *tensor_view(PyObject *base, PyObject *packed, int64_t offset);
/* The same for a view of another dtype. */
PyObject *tensor_reinterpret(PyObject *base, DType base_dtype, PyObject *packed, DType dtype,
                             int64_t byte_offset);

/* The Python number in one element. */
PyObject *element_to_python(DType dtype, const void *element);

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
