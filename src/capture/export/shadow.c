/* Makes views and writes pure. A write to a view is carried to its root through the inverse of each
 * view between them, so unlike offsets in memory it holds at every size. */
#include "capture/export/tracer.h"

#include <string.h>
#include <structmember.h>

#include "capture/torch/library.h"
#include "capture/torch/tensor.h"

/* ---- Types ---- */

bool shadow_inspect(Tracer *tracer, PyObject *real, Geometry *geometry, const char **memory) {
  char *data;
  const char *problem = tensor_inspect(real, geometry, &data);
  if (problem) return tracer_refuse(tracer, "tensor", "A tensor cannot be exported: %s.", problem);
  int64_t skipped = tensor_storage_offset(real) * (int64_t)dtype_bytes(geometry->dtype);
  if (memory) *memory = data ? data - skipped : NULL;
  return true;
}

/* From the innermost dimension. A dimension that has no say keeps its place. */
static void find_order(const Geometry *real, int *order) {
  int places[MAX_RANK], count = 0;
  for (int i = 0; i < real->rank; i++) {
    int d = order[i] = real->rank - 1 - i;
    if (real->sizes[d] <= 1 || real->strides[d] == 0) continue;
    int at = count++;
    for (places[at] = i; at > 0 && real->strides[order[places[at - 1]]] > real->strides[d]; at--) {
      order[places[at]] = order[places[at - 1]];
    }
    order[places[at]] = d;
  }
}

/* With `keeps_gaps` the strides are as near to the real ones as the sizes allow. */
static void make_strides(Tracer *tracer, const Geometry *real, const Size *sizes, bool keeps_gaps,
                         Size *strides) {
  int order[MAX_RANK];
  find_order(real, order);
  Size next = size_constant(1);
  for (int i = 0; i < real->rank; i++) {
    int d = order[i];
    int64_t stride = real->strides[d];
    if (keeps_gaps && real->sizes[d] > 1 && stride != next.hint && next.hint > 0) {
      strides[d] = stride % next.hint ? size_constant(stride)
                                      : facts_apply(&tracer->facts, SIZE_MULTIPLY, next,
                                                    size_constant(stride / next.hint));
      if (stride == 0) continue;
      next = strides[d];
    }
    strides[d] = next;
    if (!size_identical(sizes[d], size_constant(0))) {
      next = facts_apply(&tracer->facts, SIZE_MULTIPLY, next, sizes[d]);
    }
  }
}

Type shadow_make_type(Tracer *tracer, const Geometry *real, const Dimensions *sizes,
                      TypeBuffer *buffer) {
  for (int d = 0; d < real->rank; d++) {
    buffer->sizes[d] = sizes ? sizes->sizes[d] : size_constant(real->sizes[d]);
  }
  make_strides(tracer, real, buffer->sizes, false, buffer->strides);
  return (Type){real->dtype, real->rank, buffer->sizes, buffer->strides, false};
}

/* ---- Shadows and their tensors ---- */

Shadow *shadow_root(Shadow *shadow) {
  while (shadow->parent) shadow = shadow->parent;
  return shadow;
}

/* A view by an index that varies is no constant, though its root may be. */
bool shadow_is_constant(const Shadow *shadow) {
  return shadow->is_constant && (!shadow->parent || shadow_is_constant(shadow->parent));
}

/* Whether its real elements are not eager's, as far as can be told. */
static bool shadow_is_made_up(Shadow *shadow) {
  const Shadow *root = shadow_root(shadow);
  bool is_example = root->is_input && root->version == 0;
  return shadow->tracer->took_shortcut && !is_example && !(shadow->is_exact && root->is_exact);
}

Shadow *shadow_create(Tracer *tracer, PyObject *real, ValueId value, Shadow *parent) {
  Shadow *shadow = tracer_is_sound(tracer) ? PyObject_New(Shadow, &shadow_type) : NULL;
  if (!shadow) return NULL;
  *shadow = (Shadow){.ob_base = shadow->ob_base,
                     .tracer = (Tracer *)Py_NewRef(tracer),
                     .real = Py_NewRef(real),
                     .parent = (Shadow *)Py_XNewRef(parent),
                     .view = tracer->graph->values.items[value].producer,
                     .value = value,
                     .region = regions_current(tracer),
                     .version = parent ? shadow_root(parent)->version : 0};
  return shadow;
}

static PyObject *wrap_sizes(Tracer *tracer, const Size *sizes, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int d = 0; tuple && d < count; d++)
    tuple = list_fill(tuple, d, number_wrap_size(tracer, sizes[d]));
  return tuple;
}

PyObject *shadow_wrap(Shadow *shadow) {
  if (!shadow) return NULL;
  Tracer *tracer = shadow->tracer;
  Type type = *graph_type(tracer->graph, shadow->value);
  Geometry real;
  Size strides[MAX_RANK] = {0};
  if (!shadow_inspect(tracer, shadow->real, &real, NULL)) {
    Py_DECREF(shadow);
    return NULL;
  }
  make_strides(tracer, &real, type.sizes, true, strides);
  PyObject *sizes = wrap_sizes(tracer, type.sizes, type.rank);
  return PyObject_CallFunction(tracer->tensor_type, "NNNO", shadow, sizes,
                               sizes ? wrap_sizes(tracer, strides, type.rank) : NULL,
                               library.dtypes[type.dtype]);
}

Shadow *shadow_add_input(Tracer *tracer, PyObject *real, const Dimensions *sizes, bool is_found) {
  Geometry geometry;
  TypeBuffer buffer;
  if (!shadow_inspect(tracer, real, &geometry, NULL)) return NULL;
  if (sizes && sizes->rank != geometry.rank) {
    return (Shadow *)PyErr_Format(PyExc_ValueError, "expected one size for each dimension");
  }
  if (!ARRAY_RESERVE(&tracer->inputs, tracer->inputs.count + 1) ||
      (is_found && !map_put(&tracer->found, (uintptr_t)real, tracer->inputs.count))) {
    return (Shadow *)PyErr_NoMemory();
  }
  ValueId value =
      graph_add_input(tracer->graph, shadow_make_type(tracer, &geometry, sizes, &buffer));
  Shadow *shadow = shadow_create(tracer, real, value, NULL);
  if (!shadow) return NULL;
  shadow->is_input = true;
  shadow->is_exact = is_found;
  shadow->region = 0; /* inputs are moved to the front at the end */
  tracer->inputs.items[tracer->inputs.count++] =
      (TracedInput){Py_NewRef(is_found ? real : Py_None), shadow, value};
  return shadow;
}

Shadow *shadow_of(Tracer *tracer, PyObject *tensor) {
  if (PyObject_TypeCheck(tensor, (PyTypeObject *)tracer->tensor_type)) {
    PyObject *found = PyObject_GetAttrString(tensor, "shadow");
    if (!found) return NULL;
    Shadow *shadow = Py_IS_TYPE(found, &shadow_type) ? (Shadow *)found : NULL;
    Py_DECREF(found);
    if (!shadow) return (Shadow *)PyErr_Format(PyExc_TypeError, "a traced tensor was altered");
    if (shadow->tracer == tracer) return shadow;
    if (shadow_is_made_up(shadow))
      return (Shadow *)tracer_refuse(tracer, "tensor", "A tensor was kept from an earlier export.");
    tensor = shadow->real; /* an earlier export left it behind */
  }
  const uint64_t *position = map_find(&tracer->found, (uintptr_t)tensor);
  if (position && *position < tracer->inputs.count) return tracer->inputs.items[*position].shadow;
  return shadow_add_input(tracer, tensor, NULL, true);
}

/* ---- Reads and writes ---- */

/* The view's node again, as `op`, on `base` and, after the first `before` arguments, on `part`. */
static ValueId add_like_view(const Shadow *view, Op op, ValueId base, ValueId part, int before,
                             Type type) {
  Graph *graph = view->tracer->graph;
  Node node = graph->nodes.items[view->view];
  Argument arguments[MAX_PARAMETERS + 2] = {argument_value(base)};
  int count = 1;
  for (int i = 1; i <= node.argument_count; i++) {
    if (part != NO_VALUE && i == before) arguments[count++] = argument_value(part);
    if (i < node.argument_count) arguments[count++] = node.arguments[i];
  }
  if (op == OP_ATEN_INDEX_PUT) arguments[count++] = argument_boolean(false);
  NodeId added =
      graph_add_node(graph, op, op == OP_HOST ? node.target : NULL, arguments, count, &type, 1);
  return added == NO_NODE ? NO_VALUE : graph->nodes.items[added].first_result;
}

ValueId shadow_read(Shadow *shadow) {
  Tracer *tracer = shadow->tracer;
  const Shadow *root = shadow_root(shadow);
  if (!regions_is_open(tracer, root->region)) {
    tracer_refuse(tracer, "body", "A tensor leaves a branch or a loop other than as its result.");
    return NO_VALUE;
  }
  if (shadow->version == root->version && regions_is_open(tracer, shadow->region)) {
    return shadow->value;
  }
  ValueId base = shadow_read(shadow->parent);
  if (base == NO_VALUE) return NO_VALUE;
  ValueId value = add_like_view(shadow, tracer->graph->nodes.items[shadow->view].op, base, NO_VALUE,
                                0, *graph_type(tracer->graph, shadow->value));
  if (!tracer_is_sound(tracer)) return NO_VALUE;
  shadow->version = root->version;
  shadow->region = regions_current(tracer);
  return shadow->value = value;
}

static ValueId add_reshape(Tracer *tracer, ValueId value, Type type) {
  Argument sizes[MAX_RANK];
  for (int d = 0; d < type.rank; d++) sizes[d] = argument_size(type.sizes[d]);
  return TRACER_ADD(tracer, OP_ATEN_RESHAPE, type, argument_value(value),
                    argument_list(sizes, (uint32_t)type.rank));
}

static ValueId add_inverse_permutation(Tracer *tracer, const Node *node, ValueId value, Type type) {
  Argument order[MAX_RANK];
  for (int d = 0; d < type.rank; d++) {
    order[(node->arguments[1].items[d].integer.hint + type.rank) % type.rank] = argument_integer(d);
  }
  return TRACER_ADD(tracer, OP_ATEN_PERMUTE, type, argument_value(value),
                    argument_list(order, (uint32_t)type.rank));
}

static const char RESHAPES[] =
    "aten.alias.* aten.detach.* aten.view.default aten._unsafe_view.* aten.reshape* aten.view_as.* "
    "aten.flatten.* aten.unflatten.* aten.squeeze.* aten.unsqueeze.* aten.expand* "
    "aten.contiguous.*";

/* The parent's value, given the view's. NO_VALUE without an exception if there is no inverse. */
static ValueId invert(const Shadow *view, ValueId value) {
  Tracer *tracer = view->tracer;
  Node node = tracer->graph->nodes.items[view->view];
  Type type = *graph_type(tracer->graph, view->parent->value);
  Op scatter = OP_HOST;
  switch (node.op) {
  case OP_ATEN_T:
  case OP_ATEN_TRANSPOSE_INT: return add_like_view(view, node.op, value, NO_VALUE, 0, type);
  case OP_ATEN_PERMUTE: return add_inverse_permutation(tracer, &node, value, type);
  case OP_ATEN_SLICE_TENSOR: scatter = OP_ATEN_SLICE_SCATTER; break;
  case OP_ATEN_SELECT_INT: scatter = OP_ATEN_SELECT_SCATTER; break;
  case OP_ATEN_DIAGONAL: scatter = OP_ATEN_DIAGONAL_SCATTER; break;
  case OP_ATEN_AS_STRIDED: scatter = OP_ATEN_AS_STRIDED_SCATTER; break;
  case OP_ATEN_INDEX_TENSOR: scatter = OP_ATEN_INDEX_PUT; break;
  default: {
    bool is_whole =
        type_element_count(&type) == type_element_count(graph_type(tracer->graph, value));
    bool is_reshape = is_whole && is_listed(RESHAPES, op_info(node.op)->name);
    return is_reshape ? add_reshape(tracer, value, type) : NO_VALUE;
  }
  }
  ValueId base = shadow_read(view->parent);
  if (base == NO_VALUE) return NO_VALUE;
  return add_like_view(view, scatter, base, value, scatter == OP_ATEN_INDEX_PUT ? 2 : 1, type);
}

bool shadow_prepare_write(Shadow *shadow) {
  Tracer *tracer = shadow->tracer;
  const Shadow *root = shadow_root(shadow);
  if (root->region != regions_current(tracer)) {
    return tracer_refuse(tracer, "body", "A branch or a loop writes to a tensor from outside it.");
  }
  return !root->is_input || root->version > 0 ||
         succeeded(PyObject_CallMethod((PyObject *)tracer, "before_write", "O", root->real));
}

bool shadow_write(Shadow *shadow, ValueId value, bool is_constant) {
  Tracer *tracer = shadow->tracer;
  Shadow *at = shadow;
  ValueId whole = value;
  for (; at->parent; at = at->parent) {
    whole = invert(at, whole);
    if (!tracer_is_sound(tracer)) return false;
    if (whole != NO_VALUE) continue;
    const Node *node = &tracer->graph->nodes.items[at->view];
    return tracer_refuse(tracer, "operator", "The code writes through a view that %s made.",
                         node->target ? node->target : op_info(node->op)->name);
  }
  at->value = whole;
  at->is_constant &= is_constant;
  shadow->value = value;
  shadow->version = ++at->version;
  shadow->region = at->region;
  return true;
}

/* ---- The type ---- */

static void destroy(Shadow *shadow) {
  Py_DECREF(shadow->real);
  Py_XDECREF(shadow->parent);
  Py_DECREF(shadow->tracer);
  PyObject_Free(shadow);
}

static PyObject *get_is_constant(Shadow *shadow, void *unused) {
  (void)unused;
  return PyBool_FromLong(shadow_is_constant(shadow));
}

static PyObject *get_is_made_up(Shadow *shadow, void *unused) {
  (void)unused;
  return PyBool_FromLong(shadow_is_made_up(shadow));
}

static PyGetSetDef properties[] = {
    {"is_constant", (getter)get_is_constant}, {"is_made_up", (getter)get_is_made_up}, {0}};

static PyMemberDef members[] = {
    {"real", T_OBJECT, offsetof(Shadow, real), READONLY, NULL},
    {"tracer", T_OBJECT, offsetof(Shadow, tracer), READONLY, NULL},
    {0},
};

// clang-format off
PyTypeObject shadow_type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "stator._C.Shadow",
    .tp_basicsize = sizeof(Shadow),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)destroy,
    .tp_members = members,
    .tp_getset = properties,
};
// clang-format on
