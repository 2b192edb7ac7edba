/* A tensor object points to its implementation, and that to its storage. */
#include "capture/torch/peek.h"

#include <dlfcn.h>
#include <string.h>

#include "base/array.h"
#include "capture/torch/library.h"

enum { SAMPLE_COUNT = 3, INLINE_RANK = 5, WORD = sizeof(uint64_t) };
enum { IMPLEMENTATION_SEARCH_BYTES = 192, STORAGE_SEARCH_BYTES = 64 };

/* In the order of the answers in `sample_program`. */
typedef enum Field {
  FIELD_IMPLEMENTATION, /* in the Python object */
  FIELD_KEYS,           /* from here on, in the implementation */
  FIELD_STORAGE,
  FIELD_RANK,
  FIELD_OFFSET,
  FIELD_TYPE, /* 16 bits */
  FIELD_SIZES,
  FIELD_STRIDES,
  FIELD_DATA, /* from here on, in the storage */
  FIELD_OWNED,
  FIELD_COUNT
} Field;

/* PyTorch's numbers for the dtypes, which its file formats fix. */
static const struct {
  bool is_known;
  DType dtype;
} TYPES[] = {{true, DTYPE_UINT8},          {true, DTYPE_INT8},    {true, DTYPE_INT16},
             {true, DTYPE_INT32},          {true, DTYPE_INT64},   {true, DTYPE_FLOAT16},
             {true, DTYPE_FLOAT32},        {true, DTYPE_FLOAT64}, [11] = {true, DTYPE_BOOL},
             [15] = {true, DTYPE_BFLOAT16}};

/* The user may import us under any mode. */
static const char sample_program[] =
    "def sample(dtype, number, sizes, strides, offset, negated=False):\n"
    "  t = torch.empty(4096, dtype=dtype, device='cpu').as_strided(sizes, strides, offset)\n"
    "  t = t._neg_view() if negated else t\n"
    "  s, keys = t.untyped_storage(), torch._C._dispatch_keys(t).raw_repr()\n"
    "  fields = t._cdata, keys, s._cdata, t.dim(), offset, number, sizes, strides\n"
    "  return t, (*fields, s.data_ptr(), s.data_ptr())\n"
    "with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():\n"
    "  with torch._C._DisableFuncTorch(), torch.inference_mode(False):\n"
    "    ordinary = sample(torch.float32, 6, (2, 3, 4, 6, 7), (8, 9, 10, 11, 12), 13)\n"
    "    negative = sample(torch.int64, 4, (14, 15), (16, 17), 18, negated=True)\n"
    "    with torch.inference_mode():\n"
    "      samples = ordinary, sample(torch.float64, 7, (19,), (20,), 21), negative\n";

static struct {
  Field found_count;
  size_t offsets[FIELD_COUNT];
  uint64_t ordinary_keys, inference_keys;
  void *c10; /* PyTorch's base library, or NULL */
} layout;

static uint64_t word_at(const char *address) {
  uint64_t word;
  memcpy(&word, address, sizeof word);
  return word;
}

static char *pointer_at(const char *address) {
  char *pointer;
  memcpy((void *)&pointer, address, sizeof pointer);
  return pointer;
}

static uint16_t type_at(const char *address) {
  uint16_t number;
  memcpy(&number, address, sizeof number);
  return number;
}

/* The object that holds a field, which needs the earlier fields to be found. */
static char *holder_of(PyObject *tensor, Field field) {
  char *holder = (char *)tensor;
  if (field >= FIELD_KEYS) holder = pointer_at(holder + layout.offsets[FIELD_IMPLEMENTATION]);
  if (field >= FIELD_DATA) holder = pointer_at(holder + layout.offsets[FIELD_STORAGE]);
  return holder;
}

static char *address_of(PyObject *tensor, Field field) {
  return holder_of(tensor, field) + layout.offsets[field];
}

/* ---- Finding the fields ---- */

static PyObject *answer_of(PyObject *samples, int sample, Field field) {
  return PyTuple_GET_ITEM(PyTuple_GET_ITEM(PyTuple_GET_ITEM(samples, sample), 1), field);
}

static bool holds(const char *address, const char *end, Field field, PyObject *answer) {
  if (field == FIELD_TYPE) return type_at(address) == PyLong_AsUnsignedLongLongMask(answer);
  if (!PyTuple_Check(answer))
    return address + WORD <= end && word_at(address) == PyLong_AsUnsignedLongLongMask(answer);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(answer); i++) {
    if (!holds(address + i * WORD, end, field, PyTuple_GET_ITEM(answer, i))) return false;
  }
  return true;
}

/* Finds the first offset at which every sample holds its answer. */
static bool find_field(PyObject *samples, Field field) {
  size_t limit = field >= FIELD_DATA ? STORAGE_SEARCH_BYTES : IMPLEMENTATION_SEARCH_BYTES;
  if (field == FIELD_IMPLEMENTATION) limit = ((PyTypeObject *)library.tensor_type)->tp_basicsize;
  size_t *at = &layout.offsets[field];
  *at = field == FIELD_OWNED ? layout.offsets[FIELD_DATA] + WORD : 0;
  for (; *at < limit; *at += field == FIELD_TYPE ? sizeof(uint16_t) : WORD) {
    bool fits = true;
    for (int i = 0; fits && i < SAMPLE_COUNT; i++) {
      const char *holder = holder_of(PyTuple_GET_ITEM(PyTuple_GET_ITEM(samples, i), 0), field);
      fits = holds(holder + *at, holder + limit, field, answer_of(samples, i, field));
    }
    if (fits) return true;
  }
  return false;
}

int peek_initialize(void) {
  layout.c10 = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  PyObject *globals = Py_BuildValue("{sO}", "torch", library.torch);
  bool made = globals && succeeded(PyRun_String(sample_program, Py_file_input, globals, globals));
  if (made) {
    PyObject *samples = PyDict_GetItemString(globals, "samples");
    layout.ordinary_keys = PyLong_AsUnsignedLongLongMask(answer_of(samples, 0, FIELD_KEYS));
    layout.inference_keys = PyLong_AsUnsignedLongLongMask(answer_of(samples, 1, FIELD_KEYS));
    while (layout.found_count < FIELD_COUNT && find_field(samples, layout.found_count))
      layout.found_count++;
    PyDict_Clear(globals); /* its function refers to it */
  }
  Py_XDECREF(globals);
  return made ? 0 : -1;
}

bool peek_found_all(void) {
  return layout.found_count == FIELD_COUNT && peek_thread_keys().are_known;
}

/* ---- Reading them ---- */

uint64_t peek_keys(PyObject *tensor) {
  if (layout.found_count > FIELD_KEYS) return word_at(address_of(tensor, FIELD_KEYS));
  PyObject *set = PyObject_CallOneArg(library.dispatch_keys, tensor);
  uint64_t keys = word_result(set ? PyObject_CallMethod(set, "raw_repr", NULL) : NULL);
  Py_XDECREF(set);
  return keys;
}

bool peek_are_inference(uint64_t keys) { return keys == layout.inference_keys; }

bool peek_are_plain(uint64_t keys) {
  return keys == layout.ordinary_keys || peek_are_inference(keys);
}

/* For a thread-local variable, dlsym gives the address of this thread's. */
ThreadKeys peek_thread_keys(void) {
  static _Thread_local struct {
    bool was_sought;
    const uint64_t *sets;
  } local;
  if (!local.was_sought && layout.c10) {
    local.sets = dlsym(layout.c10, "_ZN3c104impl26raw_local_dispatch_key_setE");
    local.was_sought = true;
  }
  const uint64_t *sets = local.sets;
  return sets ? (ThreadKeys){true, {sets[0], sets[1]}} : (ThreadKeys){false, {0, 0}};
}

bool peek_tensor(PyObject *tensor, Peeked *peeked) {
  if (layout.found_count < FIELD_COUNT || !peek_are_plain(peek_keys(tensor))) return false;
  uint64_t rank = word_at(address_of(tensor, FIELD_RANK));
  uint16_t type = type_at(address_of(tensor, FIELD_TYPE));
  if (rank > INLINE_RANK || type >= COUNT_OF(TYPES) || !TYPES[type].is_known) return false;
  if (!holder_of(tensor, FIELD_DATA)) return false;
  char *data = pointer_at(address_of(tensor, FIELD_DATA));
  if (!data || data != pointer_at(address_of(tensor, FIELD_OWNED))) return false;
  DType dtype = TYPES[type].dtype;
  *peeked = (Peeked){dtype, (int)rank, (int64_t *)(void *)address_of(tensor, FIELD_SIZES),
                     (int64_t *)(void *)address_of(tensor, FIELD_STRIDES),
                     data + word_at(address_of(tensor, FIELD_OFFSET)) * dtype_bytes(dtype)};
  for (int d = 0; d < peeked->rank; d++) {
    if (peeked->sizes[d] == 0) return false;
  }
  return true;
}
