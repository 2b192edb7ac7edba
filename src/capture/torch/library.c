/* Looks up PyTorch's objects by name. Nothing here imports a module that `import torch` has not. */
#include "capture/torch/library.h"

#include "base/array.h"

Library library;

int library_initialize(void) {
  static const struct {
    PyObject **field;
    const char *path;
  } entries[] = {
#define X(field, path) {&library.field, path},
      STATOR_LIBRARY(X)
#undef X
  };
  library.torch = PyImport_ImportModule("torch");
  if (!library.torch) return -1;
  for (size_t i = 0; i < COUNT_OF(entries); i++) {
    *entries[i].field = names_find(library.torch, entries[i].path);
    if (!*entries[i].field) return -1;
  }
  for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
    library.dtypes[dtype] = names_find(library.torch, dtype_name((DType)dtype));
    if (!library.dtypes[dtype]) return -1;
  }
  library.cpu_name = PyUnicode_InternFromString("cpu");
  return library.cpu_name ? 0 : -1;
}
