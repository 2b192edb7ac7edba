/* Loads, stores and conversions of single elements. */
#include "ir/element.h"

#include <math.h>
#include <string.h>

enum {
  HALF_SIGN = 0x8000,
  HALF_INFINITY = 0x7c00,
  HALF_NAN = 0x7e00,
  HALF_FRACTION_BITS = 10,
  HALF_LEAST_EXPONENT = -14,
  BFLOAT_NAN = 0x7fc0,
};

typedef union Storage {
  uint8_t uint8;
  int8_t int8;
  int16_t int16;
  int32_t int32;
  int64_t int64;
  uint16_t bits16;
  uint32_t bits32;
  float float32;
  double float64;
} Storage;

static double widen_half(uint16_t bits) {
  int one = 1 << HALF_FRACTION_BITS;
  int exponent = (bits & HALF_INFINITY) / one;
  int fraction = bits % one;
  double magnitude = fraction ? NAN : INFINITY;
  if ((bits & HALF_INFINITY) != HALF_INFINITY) {
    int scale = (exponent ? exponent - 1 : 0) + HALF_LEAST_EXPONENT - HALF_FRACTION_BITS;
    magnitude = ldexp(exponent ? one + fraction : fraction, scale);
  }
  return bits & HALF_SIGN ? -magnitude : magnitude;
}

/* Halves are ordered like their bits, so a fraction that rounds up carries into the exponent. */
static uint16_t narrow_to_half(float real) {
  int sign = signbit(real) ? HALF_SIGN : 0;
  if (!isfinite(real)) return (uint16_t)(sign | (isnan(real) ? HALF_NAN : HALF_INFINITY));
  int exponent = real == 0 ? HALF_LEAST_EXPONENT : ilogbf(real);
  if (exponent < HALF_LEAST_EXPONENT) exponent = HALF_LEAST_EXPONENT;
  int steps = (int)nearbyint(ldexp(fabsf(real), HALF_FRACTION_BITS - exponent));
  int bits = ((exponent - HALF_LEAST_EXPONENT) << HALF_FRACTION_BITS) + steps;
  return (uint16_t)(sign | (bits < HALF_INFINITY ? bits : HALF_INFINITY));
}

static uint16_t narrow_to_bfloat(float real) {
  if (isnan(real)) return BFLOAT_NAN;
  uint32_t bits = (Storage){.float32 = real}.bits32;
  uint32_t is_odd = (bits >> 16) & 1;
  return (uint16_t)((bits + 0x7fff + is_odd) >> 16);
}

Element element_load(DType dtype, const void *address) {
  Storage stored = {.int64 = 0};
  memcpy(&stored, address, dtype_bytes(dtype));
  switch (dtype) {
  case DTYPE_BOOL: return (Element){.integer = stored.uint8 != 0};
  case DTYPE_UINT8: return (Element){.integer = stored.uint8};
  case DTYPE_INT8: return (Element){.integer = stored.int8};
  case DTYPE_INT16: return (Element){.integer = stored.int16};
  case DTYPE_INT32: return (Element){.integer = stored.int32};
  case DTYPE_FLOAT16: return (Element){.real = widen_half(stored.bits16)};
  case DTYPE_BFLOAT16:
    return (Element){.real = (Storage){.bits32 = (uint32_t)stored.bits16 << 16}.float32};
  case DTYPE_FLOAT32: return (Element){.real = stored.float32};
  case DTYPE_FLOAT64: return (Element){.real = stored.float64};
  default: return (Element){.integer = stored.int64};
  }
}

/* PyTorch reaches the 16-bit floats through float32, and so rounds a double twice. */
void element_store(DType dtype, void *address, Element element) {
  Storage stored;
  switch (dtype) {
  case DTYPE_BOOL: stored.uint8 = element.integer != 0; break;
  case DTYPE_UINT8:
  case DTYPE_INT8: stored.uint8 = (uint8_t)element.integer; break;
  case DTYPE_INT16: stored.bits16 = (uint16_t)element.integer; break;
  case DTYPE_INT32: stored.bits32 = (uint32_t)element.integer; break;
  case DTYPE_FLOAT16: stored.bits16 = narrow_to_half((float)element.real); break;
  case DTYPE_BFLOAT16: stored.bits16 = narrow_to_bfloat((float)element.real); break;
  case DTYPE_FLOAT32: stored.float32 = (float)element.real; break;
  case DTYPE_FLOAT64: stored.float64 = element.real; break;
  default: stored.int64 = element.integer; break;
  }
  memcpy(address, &stored, dtype_bytes(dtype));
}

static int64_t integer_from_real(DType to, double real) {
  if (to == DTYPE_BOOL) return real != 0;
  int64_t least = to == DTYPE_INT64 || to == DTYPE_UINT8 ? INT64_MIN : INT32_MIN;
  return real > (double)least && real < -(double)least ? (int64_t)real : least;
}

Element element_convert(DType to, DType from, Element element) {
  if (dtype_is_floating(from) && !dtype_is_floating(to)) {
    element.integer = integer_from_real(to, element.real);
  } else if (!dtype_is_floating(from) && dtype_is_floating(to)) {
    element.real = to == DTYPE_FLOAT64 ? (double)element.integer : (float)element.integer;
  }
  Storage stored;
  element_store(to, &stored, element);
  return element_load(to, &stored);
}

Element element_from_number(DType dtype, const Argument *number) {
  if (number->kind == ARGUMENT_FLOAT) {
    return element_convert(dtype, DTYPE_FLOAT64, (Element){.real = number->real});
  }
  int64_t integer = number->kind == ARGUMENT_BOOLEAN ? number->boolean : number->integer.hint;
  return element_convert(dtype, DTYPE_INT64, (Element){.integer = integer});
}

Argument element_to_number(DType dtype, Element element) {
  if (dtype == DTYPE_BOOL) return argument_boolean(element.integer != 0);
  return dtype_is_floating(dtype) ? argument_float(element.real)
                                  : argument_integer(element.integer);
}
