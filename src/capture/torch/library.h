/* The objects of PyTorch that the bridge calls, looked up once at import and never released. */
#ifndef STATOR_CAPTURE_TORCH_LIBRARY_H
#define STATOR_CAPTURE_TORCH_LIBRARY_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/dtype.h"
#include "capture/cpython/names.h"
#include "capture/cpython/objects.h"

// clang-format off
#define STATOR_LIBRARY(X) /* field, path below `torch` */ \
  X(tensor_type, "Tensor") \
  X(parameter_type, "nn.Parameter") \
  X(size_type, "Size") \
  X(dtype_type, "dtype") \
  X(device_type, "device") \
  X(layout_type, "layout") \
  X(memory_format_type, "memory_format") \
  X(finfo_type, "finfo") \
  X(iinfo_type, "iinfo") \
  X(overload_type, "_ops.OpOverload") \
  X(packet_type, "_ops.OpOverloadPacket") \
  X(namespace_type, "_ops._OpNamespace") \
  X(operators, "ops") \
  X(empty_strided, "empty_strided") \
  X(as_strided, "_C.TensorBase.as_strided") \
  X(copy_in_place, "_C.TensorBase.copy_") \
  X(view, "_C.TensorBase.view") \
  X(detach, "_C.TensorBase.detach") \
  X(untyped_storage, "_C.TensorBase.untyped_storage") \
  X(tensor_use_count, "_C.TensorBase._use_count") \
  X(storage_use_count, "_C._storage_Use_Count") \
  X(storage_offset, "_C.TensorBase.storage_offset") \
  X(data, "_C.TensorBase.data") \
  X(requires_grad, "_C.TensorBase.requires_grad") \
  X(is_leaf, "_C.TensorBase.is_leaf") \
  X(keeps_graph, "_C._autograd._get_current_graph_task_keep_graph") \
  X(saved_tensor_hooks, "_C._autograd._top_saved_tensors_default_hooks") \
  X(version, "_C.TensorBase._version") \
  X(dispatch_keys, "_C._dispatch_keys") \
  X(increment_version, "_C._increment_version") \
  X(get_generator_state, "default_generator.get_state") \
  X(set_generator_state, "default_generator.set_state") \
  X(get_num_threads, "get_num_threads") \
  X(get_default_dtype, "_C.get_default_dtype") \
  X(is_grad_enabled, "_C.is_grad_enabled") \
  X(set_grad_enabled, "_C._set_grad_enabled") \
  X(is_inference_mode_enabled, "_C.is_inference_mode_enabled") \
  X(is_any_autocast_enabled, "_C._is_any_autocast_enabled") \
  X(is_autocast_enabled, "_C.is_autocast_enabled") \
  X(set_autocast_enabled, "_C.set_autocast_enabled") \
  X(get_autocast_dtype, "_C.get_autocast_dtype") \
  X(is_autocast_cache_enabled, "_C.is_autocast_cache_enabled") \
  X(set_autocast_cache_enabled, "_C.set_autocast_cache_enabled") \
  X(increment_autocast_nesting, "_C.autocast_increment_nesting") \
  X(decrement_autocast_nesting, "_C.autocast_decrement_nesting") \
  X(is_function_mode_enabled, "_C._is_torch_function_mode_enabled") \
  X(are_transforms_active, "_C._are_functorch_transforms_active") \
  X(is_tracing, "_C._is_tracing") \
  X(forward_ad_globals, "autograd.forward_ad.__dict__") \
  X(dispatch_mode_count, "_C._len_torch_dispatch_stack") \
  X(push_dispatch_mode, "_C._push_on_torch_dispatch_stack") \
  X(pop_dispatch_mode, "_C._pop_torch_dispatch_stack") \
  X(has_kernel, "_C._dispatch_has_kernel_for_dispatch_key") \
  X(is_key_excluded, "_C._dispatch_tls_is_dispatch_key_excluded") \
  X(set_key_excluded, "_C._dispatch_tls_set_dispatch_key_excluded") \
  X(cpu_key, "_C.DispatchKey.CPU") \
  X(composite_key, "_C.DispatchKey.CompositeImplicitAutograd") \
  X(explicit_composite_key, "_C.DispatchKey.CompositeExplicitAutograd") \
  X(autocast_key, "_C.DispatchKey.AutocastCPU") \
  X(view_key, "_C.DispatchKey.ADInplaceOrView") \
  X(conjugate_key, "_C.DispatchKey.Conjugate") \
  X(negative_key, "_C.DispatchKey.Negative") \
  X(seeded_tag, "Tag.nondeterministic_seeded") \
  X(dynamic_shape_tag, "Tag.dynamic_output_shape") \
  X(in_place_view_tag, "Tag.inplace_view") \
  X(pointwise_tag, "Tag.pointwise")
// clang-format on

typedef struct Library {
  PyObject *torch;
#define X(field, path) PyObject *field;
  STATOR_LIBRARY(X)
#undef X
  PyObject *dtypes[DTYPE_COUNT];
  PyObject *cpu_name; /* "cpu" */
} Library;

extern Library library;

int library_initialize(void);

/* The value of a getset descriptor. */
static inline PyObject *library_get(PyObject *descriptor, PyObject *object) {
  return Py_TYPE(descriptor)->tp_descr_get(descriptor, object, NULL);
}

#endif
