/* What the interpreter needs to know about PyTorch's objects. All of `capture/torch` needs the GIL
 * and reports failure as CPython does, with an exception set. */
#ifndef STATOR_CAPTURE_TORCH_BRIDGE_H
#define STATOR_CAPTURE_TORCH_BRIDGE_H

#include <Python.h>
#include <stdbool.h>

/* Imports torch and adds the bridge's own functions to the extension module. */
int bridge_initialize(PyObject *module);

bool bridge_is_tensor(PyObject *object);       /* subclasses too */
bool bridge_is_plain_type(PyTypeObject *type); /* exactly Tensor or Parameter */

/* Whether instances are immutable and stand for their value: dtype, device, layout, memory_format,
 * finfo, iinfo. Their C attributes and methods are pure, and `==` tells them apart. */
bool bridge_is_constant_type(PyTypeObject *type);

typedef enum TorchRole {
  TORCH_UNKNOWN,  /* not PyTorch's, or not safe to record: a residual call */
  TORCH_OPERATOR, /* computes on tensors, through the dispatcher: `tape_call` */
  /* Depends only on constant arguments, on what a tensor's guard covers, and on what the ambient
   * guard covers: shape, dim(), is_contiguous(), finfo, is_grad_enabled, _has_torch_function. */
  TORCH_METADATA,
  /* Has no effect, is not covered by any guard, and no TORCH_SETTER changes it, so it is asked
   * again on each call: data_ptr(), storage_offset(), _get_mkldnn_enabled. */
  TORCH_QUERY,
  TORCH_STATE,  /* reads state that a TORCH_SETTER changes: `tape_touch_state` first */
  TORCH_SETTER, /* changes grad or autocast state, and nothing else: `tape_touch_state` first */
  TORCH_TRUTH,  /* __bool__, is_nonzero */
  TORCH_ITEM,   /* item */
  TORCH_INT,    /* __int__ */
  TORCH_INDEX,  /* __index__ */
  TORCH_FLOAT,  /* __float__ */
  TORCH_TOLIST, /* tolist */
} TorchRole;

/* Classifies a builtin function, an unbound method descriptor, a slot wrapper, a getset descriptor
 * (for reading), a C class (finfo, device), or an operator of `torch.ops`. Never raises. */
TorchRole bridge_classify(PyObject *callable);

/* `torch.ops`, its namespaces and its operators make each attribute when it is first read, by calls
 * that no trace could hold. This makes it beforehand, if `owner` is one of them. Never raises. */
void bridge_look_up_operator(PyObject *owner, PyObject *name);

/* What `tolist` gives, read straight from memory: a number for a 0-d tensor, else nested lists.
 * With `as_item`, the only element. Calls no operator and runs no Python. */
PyObject *bridge_read(PyObject *tensor, bool as_item);
/* What `(tensor + 1).item()` gives, in the same way, for a float32, a float64 or an int64. */
PyObject *bridge_read_successor(PyObject *tensor);

/* Why nothing can be compiled on this thread now (a function or dispatch mode, a functorch
 * transform, a JIT trace, forward-mode differentiation), or NULL. Asked once per call. */
const char *bridge_obstacle(void);

#endif
