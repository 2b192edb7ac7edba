/* A size as a sum of products. A size that does not fit is left as it is. */
#ifndef STATOR_SHAPE_POLYNOMIAL_H
#define STATOR_SHAPE_POLYNOMIAL_H

#include "shape/size.h"

/* Collects like terms, and writes them in a fixed order. */
Size polynomial_collect(SizePool *pool, Size size);

/* Finds the `quotient` and the constant `remainder` for which a is quotient * b + remainder. The
 * remainder lies in [0, b) if b is a positive constant, and is 0 otherwise. */
bool polynomial_divide(SizePool *pool, Size a, Size b, Size *quotient, int64_t *remainder);

/* Whether a size is slope * x + offset, for one factor x that is no sum or product. */
bool polynomial_is_linear(SizePool *pool, Size size, Size *x, int64_t *slope, int64_t *offset);

#endif
