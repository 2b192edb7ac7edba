#include "capture/torch/draws.h"

#include <string.h>

#include "capture/torch/library.h"
#include "capture/torch/tensor.h"
#include "kernels/twister.h"

/* Fewer would not repay fetching the state. It is also the size of the trial. */
enum { LEAST_DRAWS = 1024 };

enum { PROBABILITY = 1, GENERATOR = 2 }; /* positions in `bernoulli_.float` */

/* How `Generator.get_state()` begins. */
typedef struct SavedState {
  uint64_t seed;
  int32_t left, is_seeded; /* `left` counts down, and at 1 the words are used up */
  uint64_t next;
  uint64_t words[TWISTER_WORDS];
} SavedState;

/* NULL, with no exception, if `state` cannot hold one. */
static SavedState *saved_state(PyObject *state, size_t *bytes) {
  Geometry geometry;
  char *data;
  if (tensor_inspect(state, &geometry, &data)) return NULL;
  *bytes = geometry_span_bytes(&geometry);
  SavedState *saved = (SavedState *)(void *)data;
  return *bytes >= sizeof *saved && saved->left > 0 && saved->left <= TWISTER_WORDS ? saved : NULL;
}

static void draw(SavedState *saved, double probability, float *results, int64_t count) {
  Twister twister = {.used = TWISTER_WORDS + 1 - saved->left};
  for (int i = 0; i < TWISTER_WORDS; i++) twister.words[i] = (uint32_t)saved->words[i];
  twister_bernoulli(&twister, probability, results, count);
  for (int i = 0; i < TWISTER_WORDS; i++) saved->words[i] = twister.words[i];
  saved->left = TWISTER_WORDS + 1 - twister.used;
  saved->next = (uint64_t)twister.used;
}

/* `before` and `after` are the states around PyTorch's own draw. */
static bool is_reproduced(PyObject *before, PyObject *after, PyObject *drawn, double probability) {
  size_t bytes = 0, later_bytes = 0;
  SavedState *ours = saved_state(before, &bytes), *theirs = saved_state(after, &later_bytes);
  if (!ours || !theirs || bytes != later_bytes) return false;
  float results[LEAST_DRAWS];
  draw(ours, probability, results, LEAST_DRAWS);
  const float *expected = (const float *)(void *)tensor_data(drawn);
  for (int i = 0; i < LEAST_DRAWS; i++) {
    if (results[i] != expected[i]) return false;
  }
  return memcmp((const char *)ours, (const char *)theirs, bytes) == 0;
}

/* On a generator of its own, so that no other thread can tell. */
static bool passes_trial(void) {
  const double probability = 0.6;
  PyObject *generator = PyObject_CallMethod(library.torch, "Generator", NULL);
  PyObject *before = generator ? PyObject_CallMethod(generator, "get_state", NULL) : NULL;
  PyObject *packed =
      before ? tensor_pack_geometry(&(Geometry){DTYPE_FLOAT32, 1, {LEAST_DRAWS}, {1}}) : NULL;
  PyObject *drawn = packed ? tensor_allocate(packed) : NULL;
  PyObject *method = drawn ? PyObject_GetAttrString(drawn, "bernoulli_") : NULL;
  PyObject *keywords =
      method ? Py_BuildValue("{sdsO}", "p", probability, "generator", generator) : NULL;
  PyObject *after = keywords && succeeded(PyObject_VectorcallDict(method, NULL, 0, keywords))
                        ? PyObject_CallMethod(generator, "get_state", NULL)
                        : NULL;
  bool passes = after && is_reproduced(before, after, drawn, probability);
  PyObject *owned[] = {generator, before, packed, drawn, method, keywords, after};
  for (size_t i = 0; i < sizeof owned / sizeof(PyObject *); i++) Py_XDECREF(owned[i]);
  PyErr_Clear();
  return passes;
}

static bool is_row_major(const Type *type) {
  int64_t extent = 1;
  for (int d = type->rank - 1; d >= 0; d--) {
    if (!size_is_constant(type->sizes[d])) return false;
    if (type->sizes[d].hint > 1 && type->strides[d].hint != extent) return false;
    extent *= type->sizes[d].hint;
  }
  return true;
}

bool draws_replace(const Graph *graph, const Node *node, const Overload *overload) {
  static enum { UNTRIED, SAME, DIFFERENT } trial;
  if (!overload->is_seeded || strcmp(node->target, "aten.bernoulli_.float") != 0) return false;
  const Type *type = graph_type(graph, node->first_result);
  const Argument *probability = &node->arguments[PROBABILITY];
  if (node->result_count != 1 || type->dtype != DTYPE_FLOAT32 || !is_row_major(type) ||
      type_element_count(type) < LEAST_DRAWS || probability->kind != ARGUMENT_FLOAT ||
      !(probability->real >= 0 && probability->real <= 1) ||
      node->arguments[GENERATOR].kind != ARGUMENT_NONE)
    return false;
  if (trial == UNTRIED) trial = passes_trial() ? SAME : DIFFERENT;
  return trial == SAME;
}

bool draws_fill(const Graph *graph, const Node *node, float *result) {
  PyObject *state = PyObject_CallNoArgs(library.get_generator_state);
  if (!state) return false;
  size_t bytes = 0;
  SavedState *saved = saved_state(state, &bytes);
  if (saved) {
    draw(saved, node->arguments[PROBABILITY].real, result,
         type_element_count(graph_type(graph, node->first_result)));
  } else {
    PyErr_SetString(PyExc_RuntimeError, "the random generator has an invalid state");
  }
  bool is_done = saved && succeeded(PyObject_CallOneArg(library.set_generator_state, state));
  Py_DECREF(state);
  return is_done;
}
