#include "capture/torch/tensor.h"

#include <string.h>

#include "capture/torch/bridge.h"
#include "capture/torch/dlpack.h"
#include "capture/torch/library.h"

static const DLPackExchange *exchange;
static PyObject *fast_allocator; /* skips the dispatcher; NULL if this PyTorch lacks it */

static const uint8_t dlpack_codes[DTYPE_COUNT] = {
    [DTYPE_BOOL] = DLPACK_BOOL,         [DTYPE_UINT8] = DLPACK_UINT,
    [DTYPE_INT8] = DLPACK_INT,          [DTYPE_INT16] = DLPACK_INT,
    [DTYPE_INT32] = DLPACK_INT,         [DTYPE_INT64] = DLPACK_INT,
    [DTYPE_FLOAT16] = DLPACK_FLOAT,     [DTYPE_BFLOAT16] = DLPACK_BFLOAT,
    [DTYPE_FLOAT32] = DLPACK_FLOAT,     [DTYPE_FLOAT64] = DLPACK_FLOAT,
    [DTYPE_COMPLEX64] = DLPACK_COMPLEX, [DTYPE_COMPLEX128] = DLPACK_COMPLEX,
};

int tensor_initialize(void) {
  PyObject *capsule = names_find(library.tensor_type, "__dlpack_c_exchange_api__");
  exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
  Py_XDECREF(capsule);
  if (!exchange) return -1;
  while (exchange && exchange->major_version != DLPACK_MAJOR_VERSION) exchange = exchange->older;
  if (!exchange || !exchange->describe) {
    PyErr_SetString(PyExc_ImportError, "this PyTorch has no DLPack exchange table of version 1");
    return -1;
  }
  fast_allocator = names_find(library.torch, "_C._dynamo.guards._empty_strided_cpu");
  if (!fast_allocator) PyErr_Clear();
  return peek_initialize();
}

/* Reading. */

bool bridge_is_tensor(PyObject *object) {
  return PyObject_TypeCheck(object, (PyTypeObject *)library.tensor_type);
}

bool bridge_is_plain_type(PyTypeObject *type) {
  return (PyObject *)type == library.tensor_type || (PyObject *)type == library.parameter_type;
}

static bool has_dtype(const DLPackTensor *description, DType dtype) {
  return description->code == dlpack_codes[dtype] && description->bits == 8 * dtype_bytes(dtype) &&
         description->lanes == 1;
}

bool tensor_peek(PyObject *tensor, Peeked *peeked) {
  if (peek_tensor(tensor, peeked)) return true;
  DLPackTensor description;
  if (exchange->describe(tensor, &description) != 0) {
    PyErr_Clear();
    return false;
  }
  int dtype = 0;
  while (dtype < DTYPE_COUNT && !has_dtype(&description, (DType)dtype)) dtype++;
  *peeked = (Peeked){(DType)dtype, description.rank, description.sizes, description.strides,
                     description.data ? (char *)description.data + description.byte_offset : NULL};
  return true;
}

static const char *explain_keys(PyObject *tensor) {
  if (!is_true_result(PyObject_GetAttrString(tensor, "is_cpu")))
    return "a tensor is not on the CPU";
  if (is_true_result(PyObject_CallMethod(tensor, "is_conj", NULL)))
    return "a tensor is a conjugate view";
  if (is_true_result(PyObject_CallMethod(tensor, "is_neg", NULL)))
    return "a tensor is a negative view";
  return "a tensor is sparse, nested, quantized or wrapped";
}

/* DLPack gives no address for an empty tensor, though it may be a view. For a storage without
 * memory, the address of its own record stands in, so that its views are still known as such. */
static char *place_of_empty(PyObject *tensor, DType dtype) {
  PyObject *storage = PyObject_CallOneArg(library.untyped_storage, tensor);
  uint64_t address = word_result(storage ? PyObject_CallMethod(storage, "data_ptr", NULL) : NULL);
  if (storage && !address) address = word_result(PyObject_GetAttrString(storage, "_cdata"));
  Py_XDECREF(storage);
  address += (uint64_t)tensor_storage_offset(tensor) * dtype_bytes(dtype);
  return (char *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

const char *tensor_inspect(PyObject *tensor, Geometry *geometry, char **data) {
  if (!peek_are_plain(peek_keys(tensor))) return explain_keys(tensor);
  Peeked peeked;
  if (!tensor_peek(tensor, &peeked)) return "a tensor cannot be read through DLPack";
  if (peeked.rank > MAX_RANK) return "a tensor has too many dimensions";
  if (peeked.dtype == DTYPE_COUNT) return "a tensor has an unsupported dtype";
  *geometry = (Geometry){.dtype = peeked.dtype, .rank = peeked.rank};
  for (int d = 0; d < peeked.rank; d++) {
    geometry->sizes[d] = peeked.sizes[d];
    geometry->strides[d] = peeked.strides[d];
  }
  bool is_empty = geometry_count(geometry) == 0;
  *data = is_empty ? place_of_empty(tensor, geometry->dtype) : peeked.data;
  return *data || is_empty ? NULL : "a tensor has no memory";
}

bool tensor_is_ordinary(PyObject *tensor) {
  if (!bridge_is_plain_type(Py_TYPE(tensor))) return false;
  uint64_t keys = peek_keys(tensor);
  return peek_are_plain(keys) && !peek_are_inference(keys);
}

char *tensor_data(PyObject *tensor) {
  Peeked peeked;
  return tensor_peek(tensor, &peeked) ? peeked.data : NULL;
}

bool tensor_requires_grad(PyObject *tensor) {
  return is_true_result(library_get(library.requires_grad, tensor));
}

int64_t tensor_storage_offset(PyObject *tensor) {
  return (int64_t)word_result(PyObject_CallOneArg(library.storage_offset, tensor));
}

PyObject *element_to_python(DType dtype, const void *element) {
  const float *singles = element;
  const double *doubles = element;
  switch (dtype) {
  case DTYPE_BOOL: return PyBool_FromLong(*(const uint8_t *)element);
  case DTYPE_UINT8: return PyLong_FromLong(*(const uint8_t *)element);
  case DTYPE_INT8: return PyLong_FromLong(*(const int8_t *)element);
  case DTYPE_INT16: return PyLong_FromLong(*(const int16_t *)element);
  case DTYPE_INT32: return PyLong_FromLong(*(const int32_t *)element);
  case DTYPE_INT64: return PyLong_FromLongLong(*(const int64_t *)element);
  case DTYPE_FLOAT16: return PyFloat_FromDouble(PyFloat_Unpack2(element, PY_LITTLE_ENDIAN));
  case DTYPE_BFLOAT16: {
    uint32_t bits = (uint32_t) * (const uint16_t *)element << 16;
    float widened;
    memcpy(&widened, &bits, sizeof widened);
    return PyFloat_FromDouble(widened);
  }
  case DTYPE_FLOAT32: return PyFloat_FromDouble(singles[0]);
  case DTYPE_FLOAT64: return PyFloat_FromDouble(doubles[0]);
  case DTYPE_COMPLEX64: return PyComplex_FromDoubles(singles[0], singles[1]);
  default: return PyComplex_FromDoubles(doubles[0], doubles[1]);
  }
}

static PyObject *read_from(const Geometry *geometry, int d, const char *data, int64_t at) {
  if (d == geometry->rank) {
    return element_to_python(geometry->dtype, data + at * (int64_t)dtype_bytes(geometry->dtype));
  }
  PyObject *list = PyList_New(geometry->sizes[d]);
  for (int64_t i = 0; list && i < geometry->sizes[d]; i++) {
    list = list_fill(list, i, read_from(geometry, d + 1, data, at + i * geometry->strides[d]));
  }
  return list;
}

PyObject *bridge_read(PyObject *tensor, bool as_item) {
  Geometry geometry;
  char *data;
  const char *problem = tensor_inspect(tensor, &geometry, &data);
  if (!problem && as_item && geometry_count(&geometry) != 1)
    problem = "a tensor is not one element";
  if (problem) return PyErr_Format(PyExc_RuntimeError, "cannot be read: %s", problem);
  return read_from(&geometry, as_item ? geometry.rank : 0, data, 0);
}

PyObject *bridge_read_successor(PyObject *tensor) {
  Geometry geometry;
  char *data;
  const char *problem = tensor_inspect(tensor, &geometry, &data);
  if (problem) return PyErr_Format(PyExc_RuntimeError, "cannot be read: %s", problem);
  const void *element = data;
  switch (geometry.dtype) {
  case DTYPE_FLOAT32: return PyFloat_FromDouble(*(const float *)element + 1.0F);
  case DTYPE_FLOAT64: return PyFloat_FromDouble(*(const double *)element + 1);
  default: return PyLong_FromLongLong((int64_t)(*(const uint64_t *)element + 1));
  }
}

/* Making. */

PyObject *tensor_pack_integers(const int64_t *integers, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    tuple = list_fill(tuple, i, PyLong_FromLongLong(integers[i]));
  }
  return tuple;
}

PyObject *tensor_pack_geometry(const Geometry *geometry) {
  return Py_BuildValue("NNO", tensor_pack_integers(geometry->sizes, geometry->rank),
                       tensor_pack_integers(geometry->strides, geometry->rank),
                       library.dtypes[geometry->dtype]);
}

PyObject *tensor_allocate(PyObject *packed) {
  if (fast_allocator) return PyObject_Call(fast_allocator, packed, NULL);
  PyObject *names = Py_BuildValue("(s)", "dtype");
  if (!names) return NULL;
  PyObject *tensor =
      PyObject_Vectorcall(library.empty_strided, &PyTuple_GET_ITEM(packed, 0), 2, names);
  Py_DECREF(names);
  return tensor;
}

static PyObject *view_of_storage(PyObject *base, PyObject *packed, int64_t storage_offset) {
  PyObject *start = PyLong_FromLongLong(storage_offset);
  if (!start) return NULL;
  PyObject *arguments[] = {base, PyTuple_GET_ITEM(packed, 0), PyTuple_GET_ITEM(packed, 1), start};
  PyObject *view = PyObject_Vectorcall(library.as_strided, arguments, COUNT_OF(arguments), NULL);
  Py_DECREF(start);
  return view;
}

PyObject *tensor_view(PyObject *base, PyObject *packed, int64_t offset) {
  return view_of_storage(base, packed, tensor_storage_offset(base) + offset);
}

/* An empty view at the start of the storage can take any dtype, whatever the strides of `base`. */
PyObject *tensor_reinterpret(PyObject *base, DType base_dtype, PyObject *packed, DType dtype,
                             int64_t byte_offset) {
  byte_offset += tensor_storage_offset(base) * (int64_t)dtype_bytes(base_dtype);
  PyObject *view = PyObject_CallFunction(library.as_strided, "O(i)(i)i", base, 0, 1, 0);
  if (view)
    Py_SETREF(view, PyObject_CallFunctionObjArgs(library.view, view, library.dtypes[dtype], NULL));
  if (view)
    Py_SETREF(view, view_of_storage(view, packed, byte_offset / (int64_t)dtype_bytes(dtype)));
  return view;
}
