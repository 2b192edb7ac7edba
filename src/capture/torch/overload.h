/* One overload of an operator in PyTorch's dispatcher, read from its schema once and kept for the
 * life of the process. */
#ifndef STATOR_CAPTURE_TORCH_OVERLOAD_H
#define STATOR_CAPTURE_TORCH_OVERLOAD_H

#include <Python.h>
#include <stdbool.h>

#include "ir/operators.h"

enum { MAX_PARAMETERS = 32, MAX_OUTS = 4, NO_PARAMETER = -1 };

typedef enum ParameterKind {
  PARAMETER_TENSOR,
  PARAMETER_SCALAR,
  PARAMETER_INTEGER,
  PARAMETER_FLOAT,
  PARAMETER_BOOLEAN,
  PARAMETER_STRING,
  PARAMETER_DTYPE,
  PARAMETER_DEVICE,
  PARAMETER_LAYOUT,
  PARAMETER_MEMORY_FORMAT,
  PARAMETER_OTHER, /* a generator, a storage, a script object: only None can be recorded */
} ParameterKind;

typedef struct Parameter {
  const char *name;
  PyObject *keyword;  /* the name, interned */
  PyObject *fallback; /* the default, or NULL */
  ParameterKind kind; /* of the items, for a list */
  int length;         /* of a list that one integer may stand for, else 0 */
  bool is_list, is_optional, has_optional_items, is_keyword_only, is_written;
} Parameter;

/* What the dispatcher holds for an operator, as far as a dispatch mode must know. */
typedef struct Kernels {
  bool is_known;
  PyObject *opening_key; /* whose kernel calls other operators and does nothing else, or NULL */
  bool has_autocast, tracks_views;
} Kernels;

typedef struct Overload {
  const char *name;      /* "aten.add_.Tensor" */
  const char *base_name; /* "add_" */
  PyObject *object;      /* the OpOverload */
  PyObject *function;    /* the C function inside it */
  Op op;                 /* its row, or OP_HOST */
  /* For an in-place or `out=` form, the row that computes what it writes, or NULL. It has the same
   * parameters less those of `out`, and for a factory also the options of its result. */
  const struct Overload *functional;
  Parameter *parameters;
  int parameter_count;
  int positional_count;
  int out_count;           /* the last parameters, which it only writes */
  PyObject *keyword_names; /* of the other parameters; NULL if there are none */
  int training;            /* the parameter that turns on dropout or running statistics */
  bool is_aten;
  bool is_residual;
  bool writes;
  bool is_seeded; /* may draw from the default generator */
  bool has_dynamic_shape;
  bool changes_view; /* changes the sizes or strides of `self` */
  bool is_pointwise;
  Kernels *kernels; /* see `overload_kernels` */
} Overload;

/* These return NULL with an exception on failure. */
const Overload *overload_of(PyObject *object);
const Overload *overload_named(const char *name);

/* Calls `visit` with the name of each row of the operator table that has this base name, until it
 * returns true. */
void overload_visit_rows(const char *base_name, bool (*visit)(const char *name, void *context),
                         void *context);

int overload_find_parameter(const Overload *overload, const char *name);
const Kernels *overload_kernels(const Overload *overload); /* never raises */

#endif
