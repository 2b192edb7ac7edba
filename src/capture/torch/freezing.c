/* Notices that a frozen weight has changed after all: it is another tensor, lies elsewhere, has had
 * its version counter bumped, or begins or ends otherwise. The last is for fused optimizers, a
 * batch norm's statistics and inference mode, where PyTorch writes and counts nothing. */
#include "capture/torch/freezing.h"

#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "ir/strided.h"

#include <string.h>

/* Weights that keep changing would cost a compilation on every call. */
enum { MAX_FROZEN_COMPILES = 4 };

/* A tensor that was made in inference mode has no counter. */
static int64_t version_of(PyObject *tensor) {
  PyObject *version = library_get(library.version, tensor);
  int64_t number = version ? PyLong_AsLongLong(version) : -1;
  Py_XDECREF(version);
  if (number < 0) PyErr_Clear();
  return number;
}

static void read_ends(const KeptWeight *weight, uint64_t *ends) {
  ends[0] = ends[1] = 0;
  memcpy(&ends[0], weight->data, weight->element_bytes);
  memcpy(&ends[1], (const char *)weight->data + weight->last_offset, weight->element_bytes);
}

static KeptWeight keep_weight(const Graph *graph, uint32_t input, HostTensor tensor) {
  const Type *type = graph_type(graph, graph->inputs.items[input]);
  KeptWeight weight = {input, Py_NewRef(tensor.handle), tensor.data,
                       .version = version_of(tensor.handle)};
  if (type_element_count(type) > 0) {
    Strided layout = strided_eager(type, NULL);
    weight.element_bytes = Py_MIN(dtype_bytes(type->dtype), sizeof *weight.ends);
    weight.last_offset = strided_span_bytes(type, &layout) - weight.element_bytes;
  }
  read_ends(&weight, weight.ends);
  return weight;
}

int freezing_choose(Freezing *freezing, PyObject *session, PyObject *const *inputs, uint32_t count,
                    HostTensor **frozen) {
  *frozen = NULL;
  if (!is_true_result(PyObject_GetAttrString(session, "freezing")))
    return PyErr_Occurred() ? -1 : 0;
  if (freezing->compile_count++ >= MAX_FROZEN_COMPILES) return 0;
  PyObject *is_weight = PyObject_CallMethod(session, "weight_test", NULL);
  if (!is_weight) return -1;
  *frozen = memory_allocate((count + 1) * sizeof **frozen);
  if (!*frozen) PyErr_NoMemory();
  for (uint32_t i = 0; *frozen && i < count && !PyErr_Occurred(); i++) {
    if (is_true_result(PyObject_CallOneArg(is_weight, inputs[i]))) {
      (*frozen)[i] = (HostTensor){tensor_data(inputs[i]), inputs[i]};
    }
  }
  Py_DECREF(is_weight);
  return PyErr_Occurred() ? -1 : 0;
}

int freezing_note(Freezing *freezing, const Executable *executable, const HostTensor *frozen,
                  uint32_t count) {
  if (frozen && !ARRAY_RESERVE(&freezing->weights, count)) {
    PyErr_NoMemory();
    return -1;
  }
  while (freezing->weights.count > 0)
    Py_DECREF(freezing->weights.items[--freezing->weights.count].tensor);
  for (uint32_t i = 0; frozen && i < count; i++) {
    if (!executable_keeps_input(executable, i)) continue;
    freezing->weights.items[freezing->weights.count++] =
        keep_weight(executable_graph(executable), i, frozen[i]);
  }
  return 0;
}

bool freezing_holds(const Freezing *freezing, const HostTensor *inputs) {
  for (uint32_t i = 0; i < freezing->weights.count; i++) {
    const KeptWeight *weight = &freezing->weights.items[i];
    HostTensor given = inputs[weight->input];
    if (given.handle != weight->tensor || given.data != weight->data) return false;
    if (weight->version >= 0 && version_of(weight->tensor) != weight->version) return false;
    uint64_t ends[2];
    read_ends(weight, ends);
    if (memcmp(ends, weight->ends, sizeof ends) != 0) return false;
  }
  return true;
}

void freezing_release(Freezing *freezing) {
  freezing_note(freezing, NULL, NULL, 0);
  ARRAY_RELEASE(&freezing->weights);
}
