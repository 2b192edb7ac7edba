#include "capture/torch/delivery.h"

#include "capture/torch/library.h"
#include "capture/torch/tensor.h"

bool delivery_fix(const Delivery *delivery, const SizePool *pool, const int64_t *symbols,
                  Delivery *fixed) {
  const Varying *varying = delivery->varying;
  *fixed = *delivery;
  fixed->varying = NULL;
  if (!delivery->geometry || !varying) {
    Py_XINCREF(fixed->geometry);
    return true;
  }
  Geometry geometry = {.dtype = delivery->dtype, .rank = varying->rank, .varying = varying};
  geometry = geometry_at(&geometry, pool, symbols);
  fixed->geometry = tensor_pack_geometry(&geometry);
  fixed->byte_offset =
      size_evaluate(pool, varying->offset, symbols) * (int64_t)dtype_bytes(delivery->dtype);
  return fixed->geometry != NULL;
}

static PyObject *make_view(const Delivery *delivery, PyObject *base) {
  if (delivery->dtype != delivery->source_dtype) {
    return tensor_reinterpret(base, delivery->source_dtype, delivery->geometry, delivery->dtype,
                              delivery->byte_offset);
  }
  bool had_grad = ambient_set_grad(delivery->grad_is_enabled);
  PyObject *view = tensor_view(base, delivery->geometry,
                               delivery->byte_offset / (int64_t)dtype_bytes(delivery->dtype));
  if (had_grad != delivery->grad_is_enabled) ambient_set_grad(had_grad);
  return view;
}

static PyObject *make_alias(const Delivery *delivery, PyObject *base) {
  if (delivery->linkage == LINKAGE_VIEW) return make_view(delivery, base);
  PyObject *alias = delivery->linkage == LINKAGE_DETACHED
                        ? PyObject_CallOneArg(library.detach, base)
                        : library_get(library.data, base);
  if (alias && !delivery->is_whole) Py_SETREF(alias, make_view(delivery, alias));
  return alias;
}

static PyObject *make_tensor(const Results *results, const Delivery *delivery) {
  const HostTensor *sources = delivery->is_from_input ? results->inputs : results->outputs;
  PyObject *source = sources[delivery->source].handle;
  if (delivery->is_number) return element_to_python(delivery->dtype, tensor_data(source));
  if (!delivery->geometry) return Py_NewRef(source);
  PyObject *base = delivery->parent < 0 ? source : delivery_make(results, delivery->parent);
  Delivery now;
  if (!base || !delivery_fix(delivery, results->pool, results->symbols, &now)) return NULL;
  if (base != source) now.byte_offset -= tensor_data(base) - tensor_data(source);
  PyObject *alias = make_alias(&now, base);
  Py_DECREF(now.geometry);
  return alias;
}

PyObject *delivery_make(const Results *results, uint32_t index) {
  PyObject **tensor = &results->tensors[index];
  if (!*tensor) *tensor = make_tensor(results, &results->deliveries[index]);
  return *tensor;
}
