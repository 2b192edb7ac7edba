/* Tensors made from numbers alone. Their dtype and sizes are the recorded ones. */
#include "lower/rules.h"

/* The variant is the number. Uninitialised tensors are zeros. */
ValueId lower_constant(Builder *b) {
  return build_fill(b, result_dtype(b), result_shape(b, 0), argument_integer(b->variant));
}

/* The variant is the position of the number. */
ValueId lower_full(Builder *b) {
  return build_broadcast(b, argument_scalar_as(b, b->variant, result_dtype(b)), result_shape(b, 0));
}

/* The variant is the number of leading arguments: the end, a start before it, a step after it. */
ValueId lower_arange(Builder *b) {
  bool is_real = dtype_is_floating(result_dtype(b));
  DType wide = is_real ? DTYPE_FLOAT64 : DTYPE_INT64;
  ValueId x = count_up(b, shape_count(b, result_shape(b, 0)));
  if (b->variant == 3 && !argument_is_number(b, 2, 1))
    x = multiply(b, build_convert(b, x, wide), argument_tensor_as(b, 2, wide));
  if (b->variant >= 2 && !argument_is_number(b, 0, 0))
    x = add(b, build_convert(b, x, wide), argument_tensor_as(b, 0, wide));
  return result_round(b, x);
}

/* Each half is counted from its own end, so both ends are exact. */
static ValueId evenly_spaced(Builder *b, DType end_dtype) {
  Size count = shape_count(b, result_shape(b, 0));
  ValueId start = build_convert(b, argument_tensor_as(b, 0, end_dtype), DTYPE_FLOAT64);
  ValueId end = build_convert(b, argument_tensor_as(b, 1, end_dtype), DTYPE_FLOAT64);
  if (is_one(b, count)) return flatten(b, start);
  ValueId last = size_like(b, start, minus(b, count, fixed(1)));
  ValueId step = divide(b, subtract(b, end, start), last);
  ValueId index = convert_like(b, count_up(b, count), start);
  ValueId is_early = less(b, index, size_like(b, index, over(b, count, fixed(2))));
  return choose(b, is_early, multiply_add(b, step, index, start),
                multiply_add(b, step, subtract(b, index, last), end));
}

ValueId lower_linspace(Builder *b) {
  if (result_drifts_in_eager(b)) return decline(b);
  return result_round(b, evenly_spaced(b, result_dtype(b)));
}

ValueId lower_logspace(Builder *b) {
  if (result_dtype(b) != DTYPE_FLOAT32 && result_dtype(b) != DTYPE_FLOAT64) return decline(b);
  ValueId exponent = evenly_spaced(b, result_dtype(b));
  return result_round(b, binary(b, OP_POWER, like(b, exponent, argument_real(b, 3)), exponent));
}

ValueId lower_eye(Builder *b) {
  Shape shape = result_shape(b, 0);
  return result_round(b, equal(b, build_iota(b, shape, 0), build_iota(b, shape, 1)));
}
