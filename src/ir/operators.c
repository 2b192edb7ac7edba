/* The rows of the operator table, and their index by name. */
#include "ir/operators.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const OpInfo OPERATORS[] = {
#define X(identifier, name, signature, class, flags) {name, signature, CLASS_##class, flags},
    STATOR_OPERATORS(X)
#undef X
};

static Op ops_by_name[OP_COUNT];

const OpInfo *op_info(Op op) { return &OPERATORS[op]; }

static int compare_name_with_op(const void *name, const void *op) {
  return strcmp(name, OPERATORS[*(const Op *)op].name);
}

static int compare_ops(const void *first, const void *second) {
  return compare_name_with_op(OPERATORS[*(const Op *)first].name, second);
}

static void sort_ops(void) {
  for (int row = 0; row < OP_COUNT; row++) ops_by_name[row] = (Op)row;
  qsort(ops_by_name, OP_COUNT, sizeof(Op), compare_ops);
}

bool op_find(const char *name, Op *op) {
  static pthread_once_t sorted = PTHREAD_ONCE_INIT;
  pthread_once(&sorted, sort_ops);
  const Op *found = bsearch(name, ops_by_name, OP_COUNT, sizeof(Op), compare_name_with_op);
  if (found) *op = *found;
  return found != NULL;
}
