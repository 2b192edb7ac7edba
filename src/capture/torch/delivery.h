/* Makes the tensors that outlive a segment from the inputs and outputs of its graph. */
#ifndef STATOR_CAPTURE_TORCH_DELIVERY_H
#define STATOR_CAPTURE_TORCH_DELIVERY_H

#include "capture/torch/recording.h"
#include "runtime/executable.h"

typedef struct Delivery {
  bool is_from_input;
  bool is_number; /* the one element of the output, as a Python number */
  int32_t source;
  PyObject *geometry;     /* packed; NULL if the tensor is the source itself */
  const Varying *varying; /* then `geometry` and `byte_offset` hold only at the hints */
  int64_t byte_offset;
  DType dtype, source_dtype;
  Linkage linkage;
  bool is_whole, grad_is_enabled;
  bool has_history; /* autograd connects it to its source, which requires grad */
  /* Of a view with a history, which must receive the gradient of all that was computed from it. */
  ValueId value;  /* as the graph reads it, or NO_VALUE */
  int32_t parent; /* the delivery of which it is a view, or -1 for the source */
} Delivery;

/* A copy that holds at these symbols. It owns its geometry. */
bool delivery_fix(const Delivery *delivery, const SizePool *pool, const int64_t *symbols,
                  Delivery *fixed);

/* The results of one run. */
typedef struct Results {
  const Delivery *deliveries;
  const SizePool *pool;
  const int64_t *symbols;
  const HostTensor *inputs;
  HostTensor *outputs;
  PyObject **tensors; /* owned, by delivery; NULL until it is made */
} Results;

/* Makes a tensor unless that has been done, and lends it. */
PyObject *delivery_make(const Results *results, uint32_t index);

#endif
