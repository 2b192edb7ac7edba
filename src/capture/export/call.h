/* One operator on its way through the tracer. */
#ifndef STATOR_CAPTURE_EXPORT_CALL_H
#define STATOR_CAPTURE_EXPORT_CALL_H

#include "capture/export/tracer.h"

typedef struct TracedOperand {
  PyObject *tensor; /* borrowed, and with it the shadow */
  Shadow *shadow;
  bool is_written;
} TracedOperand;

typedef struct TracedCall {
  Tracer *tracer;
  const Overload *overload;
  PyObject *const *values; /* borrowed; one for each parameter */
  Arena arena;
  PyObject *reals[MAX_PARAMETERS]; /* owned: the values, with real tensors and hints */
  Argument arguments[MAX_PARAMETERS];
  ARRAY(TracedOperand) operands;
  bool varies;      /* some operand's size, or some argument, is not a constant */
  bool is_constant; /* it gives the same in every run */
  bool is_exact;    /* as of a shadow */
  bool is_borrowed; /* its real result shares memory with others, though eager's would not */
} TracedCall;

/* call.c. A call is to be released whether it could be read or not. */
bool call_read(TracedCall *call);
void call_release(TracedCall *call);
PyObject *call_run_really(const TracedCall *call); /* on the real tensors */
bool call_is_named(const TracedCall *call, const char *names);
bool call_pin_sizes(TracedCall *call);
/* The positional arguments and the keywords, as a pair. */
PyObject *call_pack(const Overload *overload, PyObject *const *values);

/* shortcut.c. As `call_run_really`, but the elements of the result may be others. */
PyObject *call_run(TracedCall *call);

/* record.c. Adds the node of a call that has run, and gives its result with the model's tensors. */
PyObject *call_record(TracedCall *call, PyObject *real_result);

#endif
