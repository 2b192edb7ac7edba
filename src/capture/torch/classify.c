/* Gives each of PyTorch's C callables a role, by identity. In the namespaces of operators, a name
 * that no list below has is an operator: the tape checks what each call did, so the lists need only
 * hold what it could not notice, and what is known never to be recordable. */
#include "capture/torch/classify.h"

#include <string.h>

#include "base/array.h"
#include "base/map.h"
#include "capture/torch/bridge.h"
#include "capture/torch/library.h"

typedef struct RoleList {
  TorchRole role;
  const char *names;
} RoleList;

static const char residual_names[] =
    /* Memory that PyTorch shares with the outside. */
    "numpy from_numpy frombuffer from_file _from_blob *storage* apply_ map_ map2_ *pin_memory "
    "_lazy_clone _reshape_alias_copy record_stream "
    /* The identity, type or metadata of a tensor. */
    "__new__ __delitem__ as_subclass _make_* _dtensor* _fix_weakref *_view_func* _use_count _cdata "
    "_version _base name volatile set_* resize_* _resize_* as_strided_ "
    /* Autograd. */
    "backward retain_grad _grad _grad_fn grad_dtype *_hooks *_dual *_dual_copy "
    "_fw_primal* *_batch_dim *functional_tensor* _functionalize* *_functionalization* _sync "
    /* Effects and hidden state, and writes that no schema declares. */
    "_print manual_seed seed _cufft_* _sobol_* batch_norm_update_stats batch_norm_gather_stats* "
    "cudnn_* miopen_* fbgemm_* quantized_* _saturate_weight_to_fp16 _wrapped_* _propagate_xla_data "
    "_debug_has_internal_overlap is_set_to __complex__";

/* Functions and methods that are not operators. The first list with a name decides. */
static const RoleList tensor_roles[] = {
    {TORCH_TRUTH, "__bool__ __nonzero__ is_nonzero"},
    {TORCH_ITEM, "item"},
    {TORCH_INT, "__int__ __long__"},
    {TORCH_INDEX, "__index__"},
    {TORCH_FLOAT, "__float__"},
    {TORCH_TOLIST, "tolist"},
    {TORCH_METADATA,
     "shape size stride dim ndim ndimension numel nelement __len__ element_size itemsize nbytes "
     "dtype device layout requires_grad get_device dense_dim sparse_dim is_contiguous "
     "is_floating_point is_complex is_signed is_conj is_neg is_inference is_same_size "
     "is_distributed is_cpu is_cuda is_xpu is_mps is_xla is_ipu is_mtia is_maia is_vulkan is_meta "
     "is_sparse is_sparse_csr is_mkldnn is_quantized is_nested _is_zerotensor _python_dispatch "
     "_has_symbolic_sizes_strides _is_functional_tensor result_type can_cast promote_types "
     "_parse_to _nnpack_available is_vulkan_available"},
    {TORCH_QUERY, "data_ptr const_data_ptr storage_offset is_leaf retains_grad output_nr _is_view "
                  "is_pinned grad grad_fn"},
    {TORCH_UNKNOWN, residual_names},
};

static const char *const operator_namespaces[] = {
    "_C.TensorBase", "_C._VariableFunctionsClass", "_C._nn", "_C._linalg", "_C._fft", "_C._special",
};

/* Paths below `torch._C`. One that this PyTorch lacks is skipped. */
static const RoleList other_roles[] = {
    {TORCH_METADATA,
     "device finfo iinfo _infer_size is_grad_enabled is_inference_mode_enabled "
     "get_default_dtype _is_any_autocast_enabled _is_autocast_available _has_torch_function "
     "_has_torch_function_unary _has_torch_function_variadic _is_torch_function_mode_enabled "
     "_len_torch_dispatch_stack _are_functorch_transforms_active _is_tracing _get_tracing_state "
     "_has_storage _get_cpu_capability _log_api_usage_once _functorch.is_batchedtensor "
     "_functorch.is_functorch_wrapped_tensor _functorch.is_legacy_batchedtensor "
     "_functorch.is_gradtrackingtensor _functorch.peek_interpreter_stack"},
    {TORCH_QUERY,
     "get_num_threads get_num_interop_threads is_anomaly_enabled is_anomaly_check_nan_enabled "
     "_get_default_device _get_privateuse1_backend_name _get_deterministic_algorithms "
     "_get_deterministic_algorithms_warn_only _get_float32_matmul_precision _get_mkldnn_enabled "
     "_get_cudnn_enabled _get_cudnn_deterministic _get_cudnn_benchmark _get_nnpack_enabled "
     "_get_flash_sdp_enabled _get_math_sdp_enabled _get_mem_efficient_sdp_enabled "
     "_get_cudnn_sdp_enabled _get_warnAlways _is_fwd_grad_enabled _is_torch_function_enabled "
     "_is_torch_function_all_disabled _len_torch_function_stack _is_alias_of _cuda_getDeviceCount "
     "_autograd._profiler_enabled"},
    {TORCH_STATE, "is_autocast_enabled get_autocast_dtype is_autocast_cache_enabled"},
    {TORCH_SETTER, "_set_grad_enabled set_autocast_enabled set_autocast_dtype "
                   "set_autocast_cache_enabled autocast_increment_nesting "
                   "autocast_decrement_nesting clear_autocast_cache"},
};

/* Classes below `torch` whose call makes a tensor. */
static const char constructors[] = "Tensor FloatTensor DoubleTensor HalfTensor BFloat16Tensor "
                                   "LongTensor IntTensor ShortTensor CharTensor ByteTensor "
                                   "BoolTensor";

static Map roles; /* by address; it keeps each callable alive */

static int assign(PyObject *callable, TorchRole role) {
  if (!map_put(&roles, (uintptr_t)callable, role)) {
    PyErr_NoMemory();
    return -1;
  }
  Py_INCREF(callable);
  return 0;
}

static int assign_paths(PyObject *root, const char *paths, TorchRole role) {
  while (*paths) {
    char path[64];
    int length = (int)strcspn(paths, " ");
    PyOS_snprintf(path, sizeof path, "%.*s", length, paths);
    paths += length + (paths[length] == ' ');
    PyObject *callable = names_find(root, path);
    if (!callable) PyErr_Clear();
    int status = callable ? assign(callable, role) : 0;
    Py_XDECREF(callable);
    if (status < 0) return -1;
  }
  return 0;
}

static int assign_namespace(const char *path) {
  PyObject *owner = names_find(library.torch, path);
  PyObject *members = owner ? PyObject_GetAttrString(owner, "__dict__") : NULL;
  PyObject *names = members ? PyMapping_Keys(members) : NULL;
  int status = names ? 0 : -1;
  for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(names); i++) {
    PyObject *member = PyObject_GetAttr(owner, PyList_GET_ITEM(names, i));
    if (!member) status = -1;
    if (member && *classify_name(member)) status = assign(member, TORCH_OPERATOR);
    Py_XDECREF(member);
  }
  Py_XDECREF(owner);
  Py_XDECREF(members);
  Py_XDECREF(names);
  return status;
}

int classify_initialize(void) {
  for (size_t i = 0; i < COUNT_OF(operator_namespaces); i++) {
    if (assign_namespace(operator_namespaces[i]) < 0) return -1;
  }
  PyObject *extension = names_find(library.torch, "_C");
  int status = extension ? assign_paths(library.torch, constructors, TORCH_OPERATOR) : -1;
  for (size_t i = 0; status == 0 && i < COUNT_OF(other_roles); i++) {
    status = assign_paths(extension, other_roles[i].names, other_roles[i].role);
  }
  Py_XDECREF(extension);
  return status;
}

const char *classify_name(PyObject *callable) {
  if (PyCFunction_Check(callable)) return ((PyCFunctionObject *)callable)->m_ml->ml_name;
  bool is_descriptor = Py_IS_TYPE(callable, &PyMethodDescr_Type) ||
                       Py_IS_TYPE(callable, &PyWrapperDescr_Type) ||
                       Py_IS_TYPE(callable, &PyGetSetDescr_Type);
  const char *name = is_descriptor ? PyUnicode_AsUTF8(PyDescr_NAME(callable)) : "";
  if (!name) PyErr_Clear();
  return name ? name : "";
}

bool classify_is_residual(const char *name) {
  return is_listed(residual_names, name) || classify_switches_autograd(name);
}

bool classify_switches_autograd(const char *name) {
  return is_listed("requires_grad_ detach_", name);
}

/* The C function inside an operator does not say which overload it is, so only ATen's are taken:
 * the tape sees those in the dispatcher. */
static bool is_aten_function(PyObject *callable) {
  PyObject *module = PyCFunction_Check(callable) ? ((PyCFunctionObject *)callable)->m_module : NULL;
  return module && PyUnicode_Check(module) &&
         PyUnicode_CompareWithASCIIString(module, "torch._ops.aten") == 0 &&
         !classify_is_residual(classify_name(callable));
}

/* Marks an entry whose name has been looked up in the lists, which import leaves to first use. */
enum { SETTLED = 1 << 8 };

TorchRole bridge_classify(PyObject *callable) {
  uint64_t *entry = map_find(&roles, (uintptr_t)callable);
  if (!entry) {
    PyObject *type = (PyObject *)Py_TYPE(callable);
    bool is_operator =
        type == library.overload_type || type == library.packet_type || is_aten_function(callable);
    return is_operator ? TORCH_OPERATOR : TORCH_UNKNOWN;
  }
  for (size_t i = 0; *entry == TORCH_OPERATOR && i < COUNT_OF(tensor_roles); i++) {
    if (is_listed(tensor_roles[i].names, classify_name(callable))) *entry = tensor_roles[i].role;
  }
  *entry |= SETTLED;
  return (TorchRole)(*entry - SETTLED);
}

void bridge_look_up_operator(PyObject *owner, PyObject *name) {
  PyObject *type = (PyObject *)Py_TYPE(owner);
  if (owner == library.operators || type == library.namespace_type || type == library.packet_type) {
    drop_result(PyObject_GetAttr(owner, name));
  }
}

bool bridge_is_constant_type(PyTypeObject *type) {
  PyObject *object = (PyObject *)type;
  return object == library.dtype_type || object == library.device_type ||
         object == library.layout_type || object == library.memory_format_type ||
         object == library.finfo_type || object == library.iinfo_type;
}
