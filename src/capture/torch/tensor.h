/* Reads and makes PyTorch's tensors, without linking to PyTorch. */
#ifndef STATOR_CAPTURE_TORCH_TENSOR_H
#define STATOR_CAPTURE_TORCH_TENSOR_H

#include <Python.h>

#include "capture/torch/bridge.h"
#include "capture/torch/geometry.h"
#include "capture/torch/peek.h"

int tensor_initialize(void);

/* As `peek_tensor`, but asks DLPack about what that cannot read. A dtype that we lack is
 * DTYPE_COUNT. Never raises. */
bool tensor_peek(PyObject *tensor, Peeked *peeked);

/* Describes a strided CPU tensor with nothing between its memory and its values. Otherwise returns
 * why it is not one. An empty tensor's data is where its first element would be. Never raises. */
const char *tensor_inspect(PyObject *tensor, Geometry *geometry, char **data);

/* These four never raise. */
bool tensor_is_ordinary(PyObject *tensor); /* neither a subclass, nor wrapped by a transform */
char *tensor_data(PyObject *tensor);       /* of a tensor that `tensor_inspect` accepts */
bool tensor_requires_grad(PyObject *tensor);
int64_t tensor_storage_offset(PyObject *tensor);

PyObject *tensor_pack_integers(const int64_t *integers, int count); /* as a tuple */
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

#endif
