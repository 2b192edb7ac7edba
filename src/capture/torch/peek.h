/* Reads a tensor's fields straight from PyTorch's memory, in a few nanoseconds.
 *
 * Asking for the dispatch keys takes 300 ns and DLPack's description over 100, which is most of a
 * small call. So import finds where each field lies, by comparing with PyTorch's answers for
 * several unlike tensors. Whatever is not found is asked for. */
#ifndef STATOR_CAPTURE_TORCH_PEEK_H
#define STATOR_CAPTURE_TORCH_PEEK_H

#include <Python.h>
#include <stdint.h>

#include "base/dtype.h"

int peek_initialize(void);
bool peek_found_all(void);

/* The set of dispatch keys, which says all that DLPack omits: sparse, conjugate, negative, wrapped,
 * inference. */
uint64_t peek_keys(PyObject *tensor);
bool peek_are_plain(uint64_t keys); /* those of a strided tensor on the CPU */
bool peek_are_inference(uint64_t keys);

/* The dispatch keys that this thread includes and excludes. Autocast, a dispatch mode, a functorch
 * transform and a JIT trace each act through one, so an answer about those holds while they stay.
 */
typedef struct ThreadKeys {
  bool are_known;
  uint64_t sets[2];
} ThreadKeys;

ThreadKeys peek_thread_keys(void);

static inline bool peek_are_same(const ThreadKeys *a, const ThreadKeys *b) {
  return a->are_known && b->are_known && a->sets[0] == b->sets[0] && a->sets[1] == b->sets[1];
}

typedef struct Peeked {
  DType dtype;
  int rank;
  const int64_t *sizes, *strides; /* borrowed from the tensor */
  char *data;                     /* the first element */
} Peeked;

/* False unless the tensor is plain, not empty, of low rank, and its storage simply owns its memory.
 * One that is copied on write does not, and must go through PyTorch. */
bool peek_tensor(PyObject *tensor, Peeked *peeked);

#endif
