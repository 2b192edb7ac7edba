/* The table of element types. */
#include "base/dtype.h"

#include <string.h>

static const struct {
  const char *name;
  size_t bytes;
  DTypeCategory category;
} DTYPES[] = {
#define X(identifier, name, bytes, category) {name, bytes, DTYPE_##category},
    STATOR_DTYPES(X)
#undef X
};

const char *dtype_name(DType dtype) { return DTYPES[dtype].name; }
size_t dtype_bytes(DType dtype) { return DTYPES[dtype].bytes; }
DTypeCategory dtype_category(DType dtype) { return DTYPES[dtype].category; }

bool dtype_find(const char *name, DType *dtype) {
  for (int row = 0; row < DTYPE_COUNT; row++) {
    if (strcmp(DTYPES[row].name, name) == 0) {
      *dtype = (DType)row;
      return true;
    }
  }
  return false;
}
