/* NumPy's .npy files, of versions 1 to 3, in either order of elements and of bytes. */
#ifndef STATOR_MODEL_NPY_H
#define STATOR_MODEL_NPY_H

#include "model/ndarray.h"

bool npy_has_magic(const char *bytes, size_t length);

/* The array borrows `bytes`, unless they had to be swapped; then its data is in `arena`. */
Status npy_read(const char *bytes, size_t length, Arena *arena, Ndarray *array, Error *error);

#endif
