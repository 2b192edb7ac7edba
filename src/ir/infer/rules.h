/* The vocabulary of the rules for sizes. Declining is sticky, and after it every query gives a
 * harmless answer, so a rule needs no error paths. */
#ifndef STATOR_IR_INFER_RULES_H
#define STATOR_IR_INFER_RULES_H

#include "ir/infer.h"

typedef struct Inference {
  const Graph *graph;
  SizeFacts *facts;
  const InferredCall *call;
  int variant; /* from the rule's row */
  const Dimensions *real;
  int index, count; /* a rule is called once for each result */
  bool declined;
} Inference;

typedef struct SizeRule {
  const char *names; /* with spaces between */
  Dimensions (*infer)(Inference *in);
  int variant;
} SizeRule;

/* Each ends with a row that has no names. */
extern const SizeRule MOVEMENT_SIZE_RULES[], ARITHMETIC_SIZE_RULES[];

static inline Dimensions infer_decline(Inference *in) {
  in->declined = true;
  return (Dimensions){0};
}

#define STATOR_INFER_ARITHMETIC(X)                                                                 \
  X(sum_of, ADD)                                                                                   \
  X(difference_of, SUBTRACT)                                                                       \
  X(product_of, MULTIPLY)                                                                          \
  X(least_of, MINIMUM)                                                                             \
  X(greatest_of, MAXIMUM)
#define X(name, operation)                                                                         \
  static inline Size name(Inference *in, Size a, Size b) {                                         \
    return facts_apply(in->facts, SIZE_##operation, a, b);                                         \
  }
STATOR_INFER_ARITHMETIC(X)
#undef X

Size quotient_of(Inference *in, Size a, Size b);
Size quotient_rounded_up(Inference *in, Size a, Size b);

/* These note the answer that the hints give, unless it is proved. */
bool infer_equal(Inference *in, Size a, Size b);
bool infer_less(Inference *in, Size a, Size b);
int64_t infer_pin(Inference *in, Size size);

/* A position beyond the last reads as none. */
const Argument *given_at(const Inference *in, int position);
Size given_size(Inference *in, const Argument *argument);
Size given_size_or(Inference *in, int position, int64_t otherwise);
int given_axis(Inference *in, const Argument *argument, int rank);
Dimensions given_tensor(Inference *in, const Argument *argument);
Dimensions given_list(Inference *in, int position);

static inline Dimensions operand_at(Inference *in, int position) {
  return given_tensor(in, given_at(in, position));
}
static inline int axis_at(Inference *in, int position, int rank) {
  return given_axis(in, given_at(in, position), rank);
}
static inline bool flag_at(const Inference *in, int position) {
  return given_at(in, position)->kind == ARGUMENT_BOOLEAN && given_at(in, position)->boolean;
}
static inline int real_rank(const Inference *in) { return in->real[in->index].rank; }

static inline Dimensions dimensions_of(Size size) { return (Dimensions){1, {size}}; }
Dimensions dimensions_part(Inference *in, Dimensions whole, int first, int end);
Dimensions dimensions_join(Inference *in, Dimensions front, Dimensions back);
/* Puts `middle` in the place of the dimensions from `first` up to `end`. */
Dimensions dimensions_splice(Inference *in, Dimensions whole, int first, int end,
                             Dimensions middle);
Dimensions dimensions_broadcast(Inference *in, Dimensions a, Dimensions b);
Size dimensions_count(Inference *in, Dimensions dimensions);
Size dimensions_from_end(Inference *in, Dimensions dimensions, int distance); /* 1 is the last */

#endif
