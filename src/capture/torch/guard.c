/* Nothing that a guard calls releases the GIL, so a caller's borrowed references stay good across
 * it. */
#include "capture/torch/guard.h"

#include <string.h>

#include "capture/torch/library.h"
#include "capture/torch/tensor.h"

struct TensorGuard {
  uint64_t keys, path;
  Freedom *freedoms; /* NULL unless it is relaxed */
  uint8_t rank, dtype;
  bool requires_grad, is_empty;
  struct {
    int64_t size, stride;
  } dimensions[];
};

TensorGuard *tensor_guard_create(PyObject *tensor, const char **reason) {
  Geometry geometry;
  char *data;
  const char *problem = tensor_inspect(tensor, &geometry, &data);
  if (problem) {
    *reason = problem;
    return NULL;
  }
  TensorGuard *guard =
      memory_allocate(sizeof *guard + (size_t)geometry.rank * sizeof guard->dimensions[0]);
  if (!guard) {
    PyErr_NoMemory();
    return NULL;
  }
  guard->keys = peek_keys(tensor);
  guard->rank = (uint8_t)geometry.rank;
  guard->dtype = (uint8_t)geometry.dtype;
  guard->requires_grad = tensor_requires_grad(tensor);
  guard->is_empty = geometry_count(&geometry) == 0;
  for (int d = 0; d < geometry.rank; d++) {
    guard->dimensions[d].size = geometry.sizes[d];
    guard->dimensions[d].stride = geometry.strides[d];
  }
  return guard;
}

void tensor_guard_destroy(TensorGuard *guard) {
  if (guard) memory_free(guard->freedoms);
  memory_free(guard);
}

static Geometry guarded_geometry(const TensorGuard *guard) {
  Geometry geometry = {.dtype = (DType)guard->dtype, .rank = guard->rank};
  for (int d = 0; d < guard->rank; d++) {
    geometry.sizes[d] = guard->dimensions[d].size;
    geometry.strides[d] = guard->dimensions[d].stride;
  }
  return geometry;
}

Geometry tensor_guard_locate(TensorGuard *guard, uint64_t path) {
  guard->path = path;
  return guarded_geometry(guard);
}

bool tensor_guard_relax(TensorGuard *guard, const Freedom *freedoms) {
  guard->freedoms = memory_allocate(guard->rank * sizeof *freedoms);
  if (guard->freedoms) memcpy(guard->freedoms, freedoms, guard->rank * sizeof *freedoms);
  return guard->freedoms != NULL;
}

const Freedom *tensor_guard_freedoms(const TensorGuard *guard, int *rank) {
  *rank = guard->rank;
  return guard->freedoms;
}

uint64_t tensor_guard_compare(const TensorGuard *guard, PyObject *tensor, uint64_t *path) {
  Geometry now;
  char *data;
  uint64_t changes = 0;
  *path = guard->path;
  if (tensor_inspect(tensor, &now, &data) || now.rank != guard->rank) return 0;
  for (int d = 0; d < now.rank; d++) {
    changes |= (uint64_t)(now.sizes[d] != guard->dimensions[d].size) << d;
    changes |= (uint64_t)(now.strides[d] != guard->dimensions[d].stride) << (MAX_RANK + d);
  }
  return changes;
}

static bool bind_symbol(int32_t symbol, int64_t seen, int64_t recorded, int64_t *symbols) {
  if (symbol == SIZE_NOT_A_SYMBOL) return seen == recorded;
  symbols[symbol] = seen;
  return seen > 1;
}

static bool bind_symbols(const TensorGuard *guard, const Peeked *seen, int64_t *symbols) {
  for (int d = 0; d < seen->rank; d++) {
    Freedom free = guard->freedoms[d];
    int64_t stride = free.inner < 0 ? guard->dimensions[d].stride
                                    : seen->sizes[free.inner] * seen->strides[free.inner];
    if (!bind_symbol(free.size_symbol, seen->sizes[d], guard->dimensions[d].size, symbols) ||
        !bind_symbol(free.stride_symbol, seen->strides[d], stride, symbols)) {
      return false;
    }
  }
  return true;
}

bool tensor_guard_check(const TensorGuard *guard, PyObject *tensor, void **data, int64_t *symbols) {
  Peeked seen;
  if (peek_keys(tensor) != guard->keys || !tensor_peek(tensor, &seen)) return false;
  if (seen.rank != guard->rank || seen.dtype != guard->dtype) return false;
  if (guard->freedoms && !bind_symbols(guard, &seen, symbols)) return false;
  for (int d = 0; !guard->freedoms && d < seen.rank; d++) {
    if (seen.sizes[d] != guard->dimensions[d].size) return false;
    if (seen.strides[d] != guard->dimensions[d].stride) return false;
  }
  *data = seen.data;
  return (*data || guard->is_empty) && tensor_requires_grad(tensor) == guard->requires_grad;
}

static const char *const guarded_names[] = {"size", "stride", "dtype", "requires_grad",
                                            "is_inference"};

/* A tuple with one item for each of `guarded_names`. */
static PyObject *guarded_values(const TensorGuard *guard) {
  Geometry geometry = guarded_geometry(guard);
  return Py_BuildValue("NNONN", tensor_pack_integers(geometry.sizes, geometry.rank),
                       tensor_pack_integers(geometry.strides, geometry.rank),
                       library.dtypes[guard->dtype], PyBool_FromLong(guard->requires_grad),
                       PyBool_FromLong(peek_are_inference(guard->keys)));
}

static PyObject *describe_difference(PyObject *expected, PyObject *tensor) {
  const char *reason = NULL;
  TensorGuard *now = tensor_guard_create(tensor, &reason);
  if (!now) return reason ? PyUnicode_FromString(reason) : NULL;
  PyObject *actual = guarded_values(now);
  tensor_guard_destroy(now);
  if (!actual) return NULL;
  size_t i = 0;
  while (i < COUNT_OF(guarded_names) &&
         PyObject_RichCompareBool(PyTuple_GET_ITEM(expected, i), PyTuple_GET_ITEM(actual, i),
                                  Py_EQ) == 1) {
    i++;
  }
  PyObject *text =
      i == COUNT_OF(guarded_names)
          ? PyUnicode_FromString("the tensor matches")
          : PyUnicode_FromFormat("%s mismatch: expected %S, actual %S", guarded_names[i],
                                 PyTuple_GET_ITEM(expected, i), PyTuple_GET_ITEM(actual, i));
  Py_DECREF(actual);
  return text;
}

PyObject *tensor_guard_describe(const TensorGuard *guard, PyObject *tensor) {
  PyObject *expected = guarded_values(guard);
  if (!expected) return NULL;
  PyObject *const *items = &PyTuple_GET_ITEM(expected, 0);
  PyObject *text = tensor ? describe_difference(expected, tensor)
                          : PyUnicode_FromFormat("Tensor(size=%S, stride=%S, dtype=%S, "
                                                 "requires_grad=%S, is_inference=%S)",
                                                 items[0], items[1], items[2], items[3], items[4]);
  Py_DECREF(expected);
  return text;
}
