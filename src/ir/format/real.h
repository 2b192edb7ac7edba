/* Reals as text, exactly and whatever the process's locale is. */
#ifndef STATOR_IR_FORMAT_REAL_H
#define STATOR_IR_FORMAT_REAL_H

#include "base/dtype.h"
#include "base/text.h"

/* Few digits that give `real` back once rounded to `dtype`. The text never looks like an integer:
 * `1.0`, `-0.0`, `1e-05`, `inf`, `nan`, or `nan(0x1)` for a NaN with an unusual fraction. */
void real_print(double real, DType dtype, Text *text);

/* Returns the end of the real that `text` begins with, or NULL if there is none. An integer is
 * none, and neither is a number too large for a double. */
const char *real_parse(const char *text, double *real);

#endif
