/* The primitives: all that a lowered graph holds, and all that the scheduler must understand.
 *
 * Nothing is implicit. The operands of a pointwise primitive have the result's sizes and one dtype
 * (broadcasting is `reindex`, promotion is `convert`). float16 and bfloat16 are only moved,
 * converted, selected, or read by a dense primitive; their arithmetic is spelled out in float32.
 * Integers wrap. A primitive flagged FAILS gives STATUS_BAD_DATA on bad data and touches no memory
 * outside its operands; it is kept even if its result is unused. `ir/evaluate.h` is the definition.
 *
 * A signature lists the arguments in order: T value, T? value or none, [T] values, i integer,
 * [i] integers, b boolean, f float, n any number, s string, x bytes. */
#ifndef STATOR_IR_PRIMITIVES_H
#define STATOR_IR_PRIMITIVES_H

// clang-format off
#define STATOR_PRIMITIVES(X) /* identifier, name, signature, class, flags */ \
  X(INPUT, "input", "", SOURCE, 0)        /* the next input of the graph */ \
  X(CONSTANT, "constant", "x", SOURCE, 0) /* the elements in row-major order */ \
  X(FILL, "fill", "n", SOURCE, 0)         /* the number, converted, in every element */ \
  X(IOTA, "iota", "i", SOURCE, 0)         /* int64: each element's index along the dimension */ \
  \
  /* A one-element bool that must be true, else STATUS_SIDE_EXIT. No result. */ \
  X(CHECK, "check", "T", EFFECT, OP_FAILS) \
  /* A bool of any shape that must be all true, else STATUS_BAD_DATA with the text. No result. */ \
  X(REQUIRE, "require", "T s", EFFECT, OP_FAILS) \
  /* The host runs Node.target on the node's arguments, whatever they are. */ \
  X(HOST, "host", "*", EFFECT, OP_FAILS) \
  \
  /* Brackets around regions, which nest. A region reads any value before it, and its own values \
   * are gone at its end. A condition is a one-element bool. */ \
  X(IF, "if", "T", CONTROL, OP_FAILS) \
  X(ELSE, "else", "[T]", CONTROL, OP_FAILS)     /* what the first branch gives */ \
  X(END_IF, "end_if", "[T]", CONTROL, OP_FAILS) /* the second's; the results are the taken one's */ \
  X(WHILE, "while", "[T]", CONTROL, OP_FAILS)   /* first carries; the results are a pass's own */ \
  X(DO, "do", "T", CONTROL, OP_FAILS)           /* leaves the loop unless the condition holds */ \
  X(END_WHILE, "end_while", "[T]", CONTROL, OP_FAILS) /* next carries; the results are the last */ \
  /* (first carries, sequences, length): the results are a pass's carries, then its rows. */ \
  X(FOR, "for", "[T] [T] i", CONTROL, OP_FAILS) \
  /* (next carries, rows): the results are the last carries, then each row stacked. */ \
  X(END_FOR, "end_for", "[T] [T]", CONTROL, OP_FAILS) \
  /* (x, symbol): from here on the symbol is the one element of an int64 x. No result. */ \
  X(DEFINE_SIZE, "define_size", "T i", CONTROL, OP_FAILS) \
  X(PUSH, "push", "[T]", CONTROL, OP_FAILS) /* puts copies on the run's stack; no result */ \
  X(POP, "pop", "", CONTROL, OP_FAILS)      /* takes its results off it, the last from the top */ \
  \
  X(CONVERT, "convert", "T", POINTWISE, 0) /* to the result's dtype, as Tensor.to does */ \
  X(SELECT, "select", "T T T", POINTWISE, 0) /* a ? b : c, for a bool a */ \
  X(NEGATE, "negate", "T", POINTWISE, 0) \
  X(ABSOLUTE, "absolute", "T", POINTWISE, 0) \
  X(ADD, "add", "T T", POINTWISE, OP_COMMUTES) \
  X(SUBTRACT, "subtract", "T T", POINTWISE, 0) \
  X(MULTIPLY, "multiply", "T T", POINTWISE, OP_COMMUTES) \
  X(MULTIPLY_ADD, "multiply_add", "T T T", POINTWISE, OP_FLOATING) /* a * b + c, rounded once */ \
  X(DIVIDE, "divide", "T T", POINTWISE, OP_FLOATING) \
  /* Towards zero; x / 0 is 0 (a `require` reports it) and the minimum over -1 wraps. */ \
  X(QUOTIENT, "quotient", "T T", POINTWISE, OP_INTEGRAL) \
  X(REMAINDER, "remainder", "T T", POINTWISE, 0) /* C's fmod and %; an integer x % 0 is 0 */ \
  X(POWER, "power", "T T", POINTWISE, 0) \
  X(MAXIMUM, "maximum", "T T", POINTWISE, 0) /* NaN if either is */ \
  X(MINIMUM, "minimum", "T T", POINTWISE, 0) \
  X(EQUAL, "equal", "T T", POINTWISE, OP_COMMUTES | OP_COMPARES) \
  X(NOT_EQUAL, "not_equal", "T T", POINTWISE, OP_COMMUTES | OP_COMPARES) \
  X(LESS, "less", "T T", POINTWISE, OP_COMPARES) \
  X(LESS_EQUAL, "less_equal", "T T", POINTWISE, OP_COMPARES) \
  X(NOT, "not", "T", POINTWISE, OP_INTEGRAL) /* bitwise; logical on bool, as are the next three */ \
  X(AND, "and", "T T", POINTWISE, OP_INTEGRAL | OP_COMMUTES) \
  X(OR, "or", "T T", POINTWISE, OP_INTEGRAL | OP_COMMUTES) \
  X(XOR, "xor", "T T", POINTWISE, OP_INTEGRAL | OP_COMMUTES) \
  X(SHIFT_LEFT, "shift_left", "T T", POINTWISE, OP_INTEGRAL) /* a count out of range shifts all out */ \
  X(SHIFT_RIGHT, "shift_right", "T T", POINTWISE, OP_INTEGRAL) \
  X(FLOOR, "floor", "T", POINTWISE, OP_FLOATING) \
  X(CEIL, "ceil", "T", POINTWISE, OP_FLOATING) \
  X(TRUNCATE, "truncate", "T", POINTWISE, OP_FLOATING) \
  X(ROUND, "round", "T", POINTWISE, OP_FLOATING) /* ties to even */ \
  X(COPY_SIGN, "copy_sign", "T T", POINTWISE, OP_FLOATING) \
  X(SQRT, "sqrt", "T", POINTWISE, OP_FLOATING) \
  X(EXP, "exp", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(EXPM1, "expm1", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(LOG, "log", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(LOG1P, "log1p", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(TANH, "tanh", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(SIGMOID, "sigmoid", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ERF, "erf", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ERFC, "erfc", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(SIN, "sin", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(COS, "cos", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(TAN, "tan", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ASIN, "asin", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ACOS, "acos", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ATAN, "atan", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ATAN2, "atan2", "T T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(SINH, "sinh", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(COSH, "cosh", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ASINH, "asinh", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ACOSH, "acosh", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(ATANH, "atanh", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  X(LGAMMA, "lgamma", "T", POINTWISE, OP_FLOATING | OP_COSTLY) \
  \
  /* (x, starts, steps): result[j] = x[i], where i[d] = starts[d] + sum over k of \
   * steps[d * result rank + k] * j[k]. Permutes, expands, slices, selects, flips and unfolds. */ \
  X(REINDEX, "reindex", "T [i] [i]", VIEW, 0) \
  X(RESHAPE, "reshape", "T", VIEW, 0) /* the same elements in row-major order */ \
  \
  /* (x, before, number): x begins at before[d] >= 0 in the result; the rest is the number. */ \
  X(PAD, "pad", "T [i] n", MOVEMENT, 0) \
  X(CONCATENATE, "concatenate", "[T] i", MOVEMENT, 0) \
  /* (x, part, starts, steps): x, with `part` where that one-to-one `reindex` of x would read. */ \
  X(UPDATE, "update", "T T [i] [i]", MOVEMENT, 0) \
  /* (x, indices): result[j] = x[indices[0][j], indices[1][j], ...]. There is one int64 index of \
   * the result's sizes per dimension of x, often a broadcast or an `iota`. None wraps. */ \
  X(GATHER, "gather", "T [T]", MOVEMENT, OP_FAILS) \
  /* (x, indices, source, how): x, with source[j] combined into the element that `gather` would \
   * read, in row-major order of j. `how` is set, add, multiply, maximum or minimum. */ \
  X(SCATTER, "scatter", "T [T] T s", MOVEMENT, OP_FAILS) \
  \
  /* (x, dimensions): those dimensions, in rising order, stay with size 1. NaN propagates. \
   * A long float32 sum does not drift. On bool, the maximum is `any` and the minimum `all`. */ \
  X(REDUCE_SUM, "reduce_sum", "T [i]", REDUCTION, 0) \
  X(REDUCE_PRODUCT, "reduce_product", "T [i]", REDUCTION, 0) \
  X(REDUCE_MAXIMUM, "reduce_maximum", "T [i]", REDUCTION, 0) \
  X(REDUCE_MINIMUM, "reduce_minimum", "T [i]", REDUCTION, 0) \
  \
  /* (x, dimension, how): inclusive, with `how` as for scatter. A float's total runs in float64. */ \
  X(SCAN, "scan", "T i s", ORDERED, 0) \
  /* (x, dimension, descending): the int64 positions that sort x stably, NaN greatest. The result \
   * may be shorter than x along the dimension, and then holds the first of them. */ \
  X(SORT_ORDER, "sort_order", "T i b", ORDERED, 0) \
  \
  /* a [..., m, k] times b [..., k, n], with equal leading sizes. */ \
  X(MATMUL, "matmul", "T T", DENSE, 0) \
  /* (x [n, c, ...], weight [o, c / groups, ...], stride, padding before, dilation, groups). \
   * The result's sizes imply the padding after, which is zeros too. */ \
  X(CONVOLUTION, "convolution", "T T [i] [i] [i] i", DENSE, 0) \
  /* (q [b, h, m, d], k [b, g, n, d], v [b, g, n, e], mask [b, h, m, n], causal, scale), where g \
   * divides h. A bool mask keeps, a float mask adds; causal keeps column <= row. A row with \
   * nothing kept gives zeros. */ \
  X(ATTENTION, "attention", "T T T T? b f", DENSE, 0) \
  /* (x [n, c, ...], window, stride, padding before, dilation, how): maximum or add over the \
   * elements of each window that lie inside x. */ \
  X(POOL, "pool", "T [i] [i] [i] [i] s", DENSE, 0)
// clang-format on

#endif
