/* The C library does the decimal conversions. Only its decimal point depends on the locale, so the
 * parser hands it none, and the printer replaces the one that it gets. */
#include "ir/format/real.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/element.h"

enum { MAX_DIGITS = 64, SPELLING_BYTES = 96, MAX_EXPONENT_DIGITS = 4, FRACTION_HEX_DIGITS = 13 };

static const char DIGITS[] = "0123456789";
static const int64_t FRACTION_MASK = (INT64_C(1) << (DBL_MANT_DIG - 1)) - 1;

static int64_t fraction_of(double real) { return (Element){.real = real}.integer & FRACTION_MASK; }

static const char *parse_nan(const char *after_word, double *real) {
  *real = NAN;
  if (strncmp(after_word, "(0x", 3) != 0) return after_word;
  const char *digits = after_word + 3;
  size_t count = strspn(digits, "0123456789abcdef");
  if (count == 0 || count > FRACTION_HEX_DIGITS || digits[count] != ')') return NULL;
  Element nan = {.real = INFINITY};
  nan.integer |= strtoll(digits, NULL, 16);
  *real = nan.real;
  return isnan(*real) ? digits + count + 1 : NULL;
}

static const char *parse_decimal(const char *text, double *real) {
  int whole_count = (int)strspn(text, DIGITS);
  const char *fraction = text + whole_count;
  int fraction_count = *fraction == '.' ? (int)strspn(++fraction, DIGITS) : 0;
  const char *end = fraction + fraction_count;
  long exponent = 0;
  if (*end == 'e') {
    const char *digits = end + 1 + (end[1] == '-' || end[1] == '+');
    size_t count = strspn(digits, DIGITS);
    if (count == 0 || count > MAX_EXPONENT_DIGITS) return NULL;
    exponent = strtol(end + 1, NULL, 10);
    end = digits + count;
  }
  if (whole_count == 0 || end == text + whole_count || end[-1] == '.') return NULL;
  if (whole_count > MAX_DIGITS - fraction_count) return NULL;
  char spelling[SPELLING_BYTES];
  snprintf(spelling, sizeof spelling, "%.*s%.*se%ld", whole_count, text, fraction_count, fraction,
           exponent - fraction_count);
  *real = strtod(spelling, NULL);
  return isinf(*real) ? NULL : end;
}

const char *real_parse(const char *text, double *real) {
  bool is_negative = *text == '-';
  const char *end = text + is_negative;
  double magnitude = INFINITY;
  if (strncmp(end, "inf", 3) == 0) {
    end += 3;
  } else if (strncmp(end, "nan", 3) == 0) {
    end = parse_nan(end + 3, &magnitude);
  } else {
    end = parse_decimal(end, &magnitude);
  }
  *real = copysign(magnitude, is_negative ? -1 : 1);
  return end;
}

/* Spells a finite real that is not negative. */
static void spell(double real, int digit_count, char *spelling) {
  char local[SPELLING_BYTES];
  snprintf(local, sizeof local, "%.*g", digit_count, real);
  int whole_count = (int)strspn(local, DIGITS);
  const char *rest = local + whole_count + strcspn(local + whole_count, "0123456789e");
  const char *point = ".";
  if (*rest == 'e' || *rest == '\0') point = *rest ? "" : ".0";
  snprintf(spelling, SPELLING_BYTES, "%.*s%s%s", whole_count, local, point, rest);
}

void real_print(double real, DType dtype, Text *text) {
  if (signbit(real)) text_append(text, "-");
  if (!isfinite(real)) {
    text_append(text, "%s", isnan(real) ? "nan" : "inf");
    if (isnan(real) && fraction_of(real) != fraction_of(NAN)) {
      text_append(text, "(0x%" PRIx64 ")", fraction_of(real));
    }
    return;
  }
  /* %g drops trailing zeros, so starting at the digits that every float holds loses no brevity. */
  char spelling[SPELLING_BYTES];
  for (int digit_count = dtype == DTYPE_FLOAT64 ? DBL_DIG : FLT_DIG;; digit_count++) {
    spell(fabs(real), digit_count, spelling);
    Element read = {0};
    if (digit_count == DBL_DECIMAL_DIG) break;
    if (!real_parse(spelling, &read.real)) continue;
    if (element_convert(dtype, DTYPE_FLOAT64, read).real == fabs(real)) break;
  }
  text_append(text, "%s", spelling);
}
