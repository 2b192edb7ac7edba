/* The ATen operators that `lower` can decompose, one row each. Every row is pure: capture rewrites
 * in-place and `out=` forms.
 *
 * A name is `operator.overload`. A signature follows PyTorch's schema in order, keyword arguments
 * included, in the notation of `ir/primitives.h` with d for a dtype and y for a symbol; any item
 * may end in ?. A number may stand for T, and a value that is a number for n. The decomposition is
 * the function `lower_<rule>`, and the variant tells apart the rows that share it. The headings are
 * those of docs/operators.md. */
#ifndef STATOR_IR_ATEN_H
#define STATOR_IR_ATEN_H

#define STATOR_ATEN_AS_OPERATOR(X, identifier, name, signature, rule, variant)                     \
  X(ATEN_##identifier, "aten." name, signature, ATEN, 0)
#define STATOR_ATEN_OPERATORS(X) STATOR_ATEN_TABLE(STATOR_ATEN_AS_OPERATOR, X)

// clang-format off
#define STATOR_ATEN_TABLE(R, X) /* identifier, name, signature, rule, variant */ \
  /* Views and copies */ \
  R(X, ALIAS, "alias.default", "T", convert, 0) \
  R(X, ALIAS_COPY, "alias_copy.default", "T", convert, 0) \
  R(X, DETACH, "detach.default", "T", convert, 0) \
  R(X, DETACH_COPY, "detach_copy.default", "T", convert, 0) \
  R(X, CLONE, "clone.default", "T y?", convert, 0) \
  R(X, CONTIGUOUS, "contiguous.default", "T y", convert, 0) \
  R(X, LIFT_FRESH, "lift_fresh.default", "T", convert, 0) \
  R(X, LIFT_FRESH_COPY, "lift_fresh_copy.default", "T", convert, 0) \
  R(X, _CONJ_PHYSICAL, "_conj_physical.default", "T", convert, 0) \
  R(X, _TO_COPY, "_to_copy.default", "T d? y? y? b? b y?", convert, 0) \
  R(X, TO_DTYPE, "to.dtype", "T d b b y?", convert, 0) \
  R(X, TO_DTYPE_LAYOUT, "to.dtype_layout", "T d? y? y? b? b b y?", convert, 0) \
  R(X, TO_DEVICE, "to.device", "T y d b b y?", convert, 0) \
  R(X, TO_OTHER, "to.other", "T T b b y?", convert, 0) \
  R(X, TYPE_AS, "type_as.default", "T T", convert, 0) \
  R(X, COPY, "copy.default", "T T b", copy, 0) \
  R(X, VIEW, "view.default", "T [i]", reshape, 0) \
  R(X, VIEW_COPY, "view_copy.default", "T [i]", reshape, 0) \
  R(X, _UNSAFE_VIEW, "_unsafe_view.default", "T [i]", reshape, 0) \
  R(X, RESHAPE, "reshape.default", "T [i]", reshape, 0) \
  R(X, RESHAPE_AS, "reshape_as.default", "T T", reshape, 0) \
  R(X, VIEW_AS, "view_as.default", "T T", reshape, 0) \
  R(X, FLATTEN_USING_INTS, "flatten.using_ints", "T i i", reshape, 0) \
  R(X, UNFLATTEN_INT, "unflatten.int", "T i [i]", reshape, 0) \
  R(X, SQUEEZE, "squeeze.default", "T", reshape, 0) \
  R(X, SQUEEZE_DIM, "squeeze.dim", "T i", reshape, 0) \
  R(X, SQUEEZE_DIMS, "squeeze.dims", "T [i]", reshape, 0) \
  R(X, SQUEEZE_COPY, "squeeze_copy.default", "T", reshape, 0) \
  R(X, SQUEEZE_COPY_DIM, "squeeze_copy.dim", "T i", reshape, 0) \
  R(X, SQUEEZE_COPY_DIMS, "squeeze_copy.dims", "T [i]", reshape, 0) \
  R(X, UNSQUEEZE, "unsqueeze.default", "T i", reshape, 0) \
  R(X, UNSQUEEZE_COPY, "unsqueeze_copy.default", "T i", reshape, 0) \
  R(X, EXPAND, "expand.default", "T [i] b", expand, 0) \
  R(X, EXPAND_COPY, "expand_copy.default", "T [i] b", expand, 0) \
  R(X, EXPAND_AS, "expand_as.default", "T T", expand, 0) \
  R(X, PERMUTE, "permute.default", "T [i]", permute, 0) \
  R(X, PERMUTE_COPY, "permute_copy.default", "T [i]", permute, 0) \
  R(X, T, "t.default", "T", transpose, 0) \
  R(X, T_COPY, "t_copy.default", "T", transpose, 0) \
  R(X, TRANSPOSE_INT, "transpose.int", "T i i", transpose, 0) \
  R(X, TRANSPOSE_COPY_INT, "transpose_copy.int", "T i i", transpose, 0) \
  R(X, FLIP, "flip.default", "T [i]", flip, 0) \
  R(X, ROT90, "rot90.default", "T i [i]", rotate, 0) \
  R(X, SLICE_TENSOR, "slice.Tensor", "T i i? i? i", slice, OP_REINDEX) \
  R(X, SLICE_COPY_TENSOR, "slice_copy.Tensor", "T i i? i? i", slice, OP_REINDEX) \
  R(X, NARROW, "narrow.default", "T i i i", slice, OP_REINDEX) \
  R(X, NARROW_COPY, "narrow_copy.default", "T i i i", slice, OP_REINDEX) \
  R(X, SLICE_SCATTER, "slice_scatter.default", "T T i i? i? i", slice, OP_UPDATE) \
  R(X, SELECT_INT, "select.int", "T i i", select, OP_REINDEX) \
  R(X, SELECT_COPY_INT, "select_copy.int", "T i i", select, OP_REINDEX) \
  R(X, SELECT_SCATTER, "select_scatter.default", "T T i i", select, OP_UPDATE) \
  R(X, DIAGONAL, "diagonal.default", "T i i i", diagonal, OP_REINDEX) \
  R(X, DIAGONAL_COPY, "diagonal_copy.default", "T i i i", diagonal, OP_REINDEX) \
  R(X, DIAGONAL_SCATTER, "diagonal_scatter.default", "T T i i i", diagonal, OP_UPDATE) \
  R(X, DIAG_EMBED, "diag_embed.default", "T i i i", diagonal_embed, 0) \
  R(X, SPLIT_TENSOR, "split.Tensor", "T i i", split, 0) \
  R(X, SPLIT_COPY_TENSOR, "split_copy.Tensor", "T i i", split, 0) \
  R(X, SPLIT_WITH_SIZES, "split_with_sizes.default", "T [i] i", split, 0) \
  R(X, SPLIT_WITH_SIZES_COPY, "split_with_sizes_copy.default", "T [i] i", split, 0) \
  R(X, UNSAFE_SPLIT_TENSOR, "unsafe_split.Tensor", "T i i", split, 0) \
  R(X, UNSAFE_SPLIT_WITH_SIZES, "unsafe_split_with_sizes.default", "T [i] i", split, 0) \
  R(X, CHUNK, "chunk.default", "T i i", split, 0) \
  R(X, UNBIND_INT, "unbind.int", "T i", unbind, 0) \
  R(X, UNBIND_COPY_INT, "unbind_copy.int", "T i", unbind, 0) \
  R(X, UNFOLD, "unfold.default", "T i i i", unfold, 0) \
  R(X, UNFOLD_COPY, "unfold_copy.default", "T i i i", unfold, 0) \
  R(X, REPEAT, "repeat.default", "T [i]", repeat, 0) \
  R(X, PIXEL_SHUFFLE, "pixel_shuffle.default", "T i", pixel_shuffle, 0) \
  R(X, PIXEL_UNSHUFFLE, "pixel_unshuffle.default", "T i", pixel_unshuffle, 0) \
  R(X, CHANNEL_SHUFFLE, "channel_shuffle.default", "T i", channel_shuffle, 0) \
  /* In a graph the offset of the next two counts from the operand's first element, and they \
   * address only the operand's own elements, laid out with its eager strides. */ \
  R(X, AS_STRIDED, "as_strided.default", "T [i] [i] i", as_strided, 0) \
  R(X, AS_STRIDED_SCATTER, "as_strided_scatter.default", "T T [i] [i] i", as_strided_scatter, 0) \
  \
  /* Creation */ \
  R(X, EMPTY_MEMORY_FORMAT, "empty.memory_format", "[i] d? y? y? b? y?", constant, 0) \
  R(X, EMPTY_LIKE, "empty_like.default", "T d? y? y? b? y?", constant, 0) \
  R(X, EMPTY_STRIDED, "empty_strided.default", "[i] [i] d? y? y? b?", constant, 0) \
  R(X, EMPTY_PERMUTED, "empty_permuted.default", "[i] [i] d? y? y? b?", constant, 0) \
  R(X, NEW_EMPTY, "new_empty.default", "T [i] d? y? y? b?", constant, 0) \
  R(X, NEW_EMPTY_STRIDED, "new_empty_strided.default", "T [i] [i] d? y? y? b?", constant, 0) \
  R(X, ZEROS, "zeros.default", "[i] d? y? y? b?", constant, 0) \
  R(X, ZEROS_LIKE, "zeros_like.default", "T d? y? y? b? y?", constant, 0) \
  R(X, NEW_ZEROS, "new_zeros.default", "T [i] d? y? y? b?", constant, 0) \
  R(X, ZERO, "zero.default", "T", constant, 0) \
  R(X, ONES, "ones.default", "[i] d? y? y? b?", constant, 1) \
  R(X, ONES_LIKE, "ones_like.default", "T d? y? y? b? y?", constant, 1) \
  R(X, NEW_ONES, "new_ones.default", "T [i] d? y? y? b?", constant, 1) \
  R(X, SCALAR_TENSOR, "scalar_tensor.default", "n d? y? y? b?", full, 0) \
  R(X, FULL, "full.default", "[i] n d? y? y? b?", full, 1) \
  R(X, FULL_LIKE, "full_like.default", "T n d? y? y? b? y?", full, 1) \
  R(X, FILL_SCALAR, "fill.Scalar", "T n", full, 1) \
  R(X, NEW_FULL, "new_full.default", "T [i] n d? y? y? b?", full, 2) \
  R(X, FILL_TENSOR, "fill.Tensor", "T T", copy, 0) \
  R(X, ARANGE, "arange.default", "n d? y? y? b?", arange, 1) \
  R(X, ARANGE_START, "arange.start", "n n d? y? y? b?", arange, 2) \
  R(X, ARANGE_START_STEP, "arange.start_step", "n n n d? y? y? b?", arange, 3) \
  R(X, LINSPACE, "linspace.default", "n n i d? y? y? b?", linspace, 0) \
  R(X, LINSPACE_TENSOR_TENSOR, "linspace.Tensor_Tensor", "T T i d? y? y? b?", linspace, 0) \
  R(X, LINSPACE_TENSOR_SCALAR, "linspace.Tensor_Scalar", "T n i d? y? y? b?", linspace, 0) \
  R(X, LINSPACE_SCALAR_TENSOR, "linspace.Scalar_Tensor", "n T i d? y? y? b?", linspace, 0) \
  R(X, LOGSPACE, "logspace.default", "n n i f d? y? y? b?", logspace, 0) \
  R(X, LOGSPACE_TENSOR_TENSOR, "logspace.Tensor_Tensor", "T T i f d? y? y? b?", logspace, 0) \
  R(X, LOGSPACE_TENSOR_SCALAR, "logspace.Tensor_Scalar", "T n i f d? y? y? b?", logspace, 0) \
  R(X, LOGSPACE_SCALAR_TENSOR, "logspace.Scalar_Tensor", "n T i f d? y? y? b?", logspace, 0) \
  R(X, EYE, "eye.default", "i d? y? y? b?", eye, 0) \
  R(X, EYE_M, "eye.m", "i i d? y? y? b?", eye, 0) \
  \
  /* Joining and padding */ \
  R(X, CAT, "cat.default", "[T] i", cat, 0) \
  R(X, STACK, "stack.default", "[T] i", stack, 0) \
  R(X, BLOCK_DIAG, "block_diag.default", "[T]", block_diagonal, 0) \
  R(X, ROLL, "roll.default", "T [i] [i]", roll, 0) \
  R(X, TRIU, "triu.default", "T i", triangle, 1) \
  R(X, TRIL, "tril.default", "T i", triangle, -1) \
  R(X, PAD, "pad.default", "T [i] s f?", pad, 0) \
  R(X, CONSTANT_PAD_ND, "constant_pad_nd.default", "T [i] n", constant_pad, 0) \
  R(X, REFLECTION_PAD1D, "reflection_pad1d.default", "T [i]", edge_pad, EDGE_REFLECT) \
  R(X, REFLECTION_PAD2D, "reflection_pad2d.default", "T [i]", edge_pad, EDGE_REFLECT) \
  R(X, REFLECTION_PAD3D, "reflection_pad3d.default", "T [i]", edge_pad, EDGE_REFLECT) \
  R(X, REPLICATION_PAD1D, "replication_pad1d.default", "T [i]", edge_pad, EDGE_REPLICATE) \
  R(X, REPLICATION_PAD2D, "replication_pad2d.default", "T [i]", edge_pad, EDGE_REPLICATE) \
  R(X, REPLICATION_PAD3D, "replication_pad3d.default", "T [i]", edge_pad, EDGE_REPLICATE) \
  \
  /* Arithmetic */ \
  R(X, ADD_TENSOR, "add.Tensor", "T T n", add, OP_ADD) \
  R(X, ADD_SCALAR, "add.Scalar", "T n n", add, OP_ADD) \
  R(X, SUB_TENSOR, "sub.Tensor", "T T n", add, OP_SUBTRACT) \
  R(X, SUB_SCALAR, "sub.Scalar", "T n n", add, OP_SUBTRACT) \
  R(X, RSUB_TENSOR, "rsub.Tensor", "T T n", add, OP_SUBTRACT | SWAPPED) \
  R(X, RSUB_SCALAR, "rsub.Scalar", "T n n", add, OP_SUBTRACT | SWAPPED) \
  R(X, MUL_TENSOR, "mul.Tensor", "T T", multiply, 0) \
  R(X, MUL_SCALAR, "mul.Scalar", "T n", multiply, 0) \
  R(X, DIV_TENSOR, "div.Tensor", "T T", divide, 0) \
  R(X, DIV_SCALAR, "div.Scalar", "T n", divide, 0) \
  R(X, DIV_TENSOR_MODE, "div.Tensor_mode", "T T s?", divide, 0) \
  R(X, DIV_SCALAR_MODE, "div.Scalar_mode", "T n s?", divide, 0) \
  R(X, FLOOR_DIVIDE, "floor_divide.default", "T T", floor_divide, 0) \
  R(X, FLOOR_DIVIDE_SCALAR, "floor_divide.Scalar", "T n", floor_divide, 0) \
  R(X, FMOD_TENSOR, "fmod.Tensor", "T T", fmod, 0) \
  R(X, FMOD_SCALAR, "fmod.Scalar", "T n", fmod, 0) \
  R(X, REMAINDER_TENSOR, "remainder.Tensor", "T T", remainder, 0) \
  R(X, REMAINDER_SCALAR, "remainder.Scalar", "T n", remainder, 0) \
  R(X, REMAINDER_SCALAR_TENSOR, "remainder.Scalar_Tensor", "n T", remainder, 0) \
  R(X, POW_TENSOR_SCALAR, "pow.Tensor_Scalar", "T n", power, 0) \
  R(X, POW_TENSOR_TENSOR, "pow.Tensor_Tensor", "T T", power, 0) \
  R(X, POW_SCALAR, "pow.Scalar", "n T", power, 0) \
  R(X, SQUARE, "square.default", "T", square, 0) \
  R(X, RECIPROCAL, "reciprocal.default", "T", reciprocal, 0) \
  R(X, RSQRT, "rsqrt.default", "T", reciprocal_root, 0) \
  R(X, ADDCMUL, "addcmul.default", "T T T n", add_product, OP_MULTIPLY) \
  R(X, ADDCDIV, "addcdiv.default", "T T T n", add_product, OP_DIVIDE) \
  R(X, LERP_SCALAR, "lerp.Scalar", "T T n", lerp, 0) \
  R(X, LERP_TENSOR, "lerp.Tensor", "T T T", lerp, 0) \
  R(X, NEG, "neg.default", "T", unary, OP_NEGATE) \
  R(X, ABS, "abs.default", "T", unary, OP_ABSOLUTE) \
  R(X, SIGN, "sign.default", "T", sign, 0) \
  R(X, SGN, "sgn.default", "T", sign, 0) \
  R(X, COPYSIGN_TENSOR, "copysign.Tensor", "T T", binary, OP_COPY_SIGN) \
  R(X, COPYSIGN_SCALAR, "copysign.Scalar", "T n", binary, OP_COPY_SIGN) \
  R(X, HEAVISIDE, "heaviside.default", "T T", heaviside, 0) \
  R(X, MAXIMUM, "maximum.default", "T T", binary, OP_MAXIMUM) \
  R(X, MINIMUM, "minimum.default", "T T", binary, OP_MINIMUM) \
  R(X, FMAX, "fmax.default", "T T", extreme_ignoring_nan, OP_MAXIMUM) \
  R(X, FMIN, "fmin.default", "T T", extreme_ignoring_nan, OP_MINIMUM) \
  R(X, CLAMP, "clamp.default", "T n? n?", clamp, 0) \
  R(X, CLAMP_TENSOR, "clamp.Tensor", "T T? T?", clamp, 0) \
  R(X, CLAMP_MIN, "clamp_min.default", "T n", clamp_side, OP_MAXIMUM) \
  R(X, CLAMP_MIN_TENSOR, "clamp_min.Tensor", "T T", clamp_side, OP_MAXIMUM) \
  R(X, CLAMP_MAX, "clamp_max.default", "T n", clamp_side, OP_MINIMUM) \
  R(X, CLAMP_MAX_TENSOR, "clamp_max.Tensor", "T T", clamp_side, OP_MINIMUM) \
  R(X, NAN_TO_NUM, "nan_to_num.default", "T f? f? f?", nan_to_num, 0) \
  R(X, FLOOR, "floor.default", "T", round, OP_FLOOR) \
  R(X, CEIL, "ceil.default", "T", round, OP_CEIL) \
  R(X, TRUNC, "trunc.default", "T", round, OP_TRUNCATE) \
  R(X, ROUND, "round.default", "T", round, OP_ROUND) \
  R(X, ROUND_DECIMALS, "round.decimals", "T i", round_decimals, 0) \
  R(X, FRAC, "frac.default", "T", fraction, 0) \
  \
  /* Comparisons and logic */ \
  R(X, EQ_TENSOR, "eq.Tensor", "T T", compare, OP_EQUAL) \
  R(X, EQ_SCALAR, "eq.Scalar", "T n", compare, OP_EQUAL) \
  R(X, NE_TENSOR, "ne.Tensor", "T T", compare, OP_NOT_EQUAL) \
  R(X, NE_SCALAR, "ne.Scalar", "T n", compare, OP_NOT_EQUAL) \
  R(X, LT_TENSOR, "lt.Tensor", "T T", compare, OP_LESS) \
  R(X, LT_SCALAR, "lt.Scalar", "T n", compare, OP_LESS) \
  R(X, LE_TENSOR, "le.Tensor", "T T", compare, OP_LESS_EQUAL) \
  R(X, LE_SCALAR, "le.Scalar", "T n", compare, OP_LESS_EQUAL) \
  R(X, GT_TENSOR, "gt.Tensor", "T T", compare, OP_LESS | SWAPPED) \
  R(X, GT_SCALAR, "gt.Scalar", "T n", compare, OP_LESS | SWAPPED) \
  R(X, GE_TENSOR, "ge.Tensor", "T T", compare, OP_LESS_EQUAL | SWAPPED) \
  R(X, GE_SCALAR, "ge.Scalar", "T n", compare, OP_LESS_EQUAL | SWAPPED) \
  R(X, ISNAN, "isnan.default", "T", is_nan, 0) \
  R(X, ISINF, "isinf.default", "T", is_infinite, 0) \
  R(X, ISPOSINF, "isposinf.default", "T", is_infinite, 1) \
  R(X, ISNEGINF, "isneginf.default", "T", is_infinite, -1) \
  R(X, SIGNBIT, "signbit.default", "T", sign_bit, 0) \
  R(X, WHERE_SELF, "where.self", "T T T", where, 0) \
  R(X, WHERE_SCALARSELF, "where.ScalarSelf", "T n T", where, 0) \
  R(X, WHERE_SCALAROTHER, "where.ScalarOther", "T T n", where, 0) \
  R(X, WHERE_SCALAR, "where.Scalar", "T n n", where, 0) \
  R(X, MASKED_FILL_SCALAR, "masked_fill.Scalar", "T T n", masked_fill, 0) \
  R(X, MASKED_FILL_TENSOR, "masked_fill.Tensor", "T T T", masked_fill, 0) \
  R(X, BITWISE_NOT, "bitwise_not.default", "T", unary, OP_NOT) \
  R(X, LOGICAL_NOT, "logical_not.default", "T", unary, OP_NOT) \
  R(X, BITWISE_AND_TENSOR, "bitwise_and.Tensor", "T T", binary, OP_AND) \
  R(X, BITWISE_AND_SCALAR, "bitwise_and.Scalar", "T n", binary, OP_AND) \
  R(X, BITWISE_AND_SCALAR_TENSOR, "bitwise_and.Scalar_Tensor", "n T", binary, OP_AND) \
  R(X, LOGICAL_AND, "logical_and.default", "T T", binary, OP_AND) \
  R(X, BITWISE_OR_TENSOR, "bitwise_or.Tensor", "T T", binary, OP_OR) \
  R(X, BITWISE_OR_SCALAR, "bitwise_or.Scalar", "T n", binary, OP_OR) \
  R(X, BITWISE_OR_SCALAR_TENSOR, "bitwise_or.Scalar_Tensor", "n T", binary, OP_OR) \
  R(X, LOGICAL_OR, "logical_or.default", "T T", binary, OP_OR) \
  R(X, BITWISE_XOR_TENSOR, "bitwise_xor.Tensor", "T T", binary, OP_XOR) \
  R(X, BITWISE_XOR_SCALAR, "bitwise_xor.Scalar", "T n", binary, OP_XOR) \
  R(X, BITWISE_XOR_SCALAR_TENSOR, "bitwise_xor.Scalar_Tensor", "n T", binary, OP_XOR) \
  R(X, LOGICAL_XOR, "logical_xor.default", "T T", binary, OP_XOR) \
  R(X, BITWISE_LEFT_SHIFT_TENSOR, "bitwise_left_shift.Tensor", "T T", binary, OP_SHIFT_LEFT) \
  R(X, BITWISE_LEFT_SHIFT_TENSOR_SCALAR, "bitwise_left_shift.Tensor_Scalar", "T n", binary, OP_SHIFT_LEFT) \
  R(X, BITWISE_LEFT_SHIFT_SCALAR_TENSOR, "bitwise_left_shift.Scalar_Tensor", "n T", binary, OP_SHIFT_LEFT) \
  R(X, __LSHIFT___TENSOR, "__lshift__.Tensor", "T T", binary, OP_SHIFT_LEFT) \
  R(X, __LSHIFT___SCALAR, "__lshift__.Scalar", "T n", binary, OP_SHIFT_LEFT) \
  R(X, BITWISE_RIGHT_SHIFT_TENSOR, "bitwise_right_shift.Tensor", "T T", binary, OP_SHIFT_RIGHT) \
  R(X, BITWISE_RIGHT_SHIFT_TENSOR_SCALAR, "bitwise_right_shift.Tensor_Scalar", "T n", binary, OP_SHIFT_RIGHT) \
  R(X, BITWISE_RIGHT_SHIFT_SCALAR_TENSOR, "bitwise_right_shift.Scalar_Tensor", "n T", binary, OP_SHIFT_RIGHT) \
  R(X, __RSHIFT___TENSOR, "__rshift__.Tensor", "T T", binary, OP_SHIFT_RIGHT) \
  R(X, __RSHIFT___SCALAR, "__rshift__.Scalar", "T n", binary, OP_SHIFT_RIGHT) \
  R(X, _ASSERT_ASYNC, "_assert_async.default", "T", assert, 0) \
  R(X, _ASSERT_ASYNC_MSG, "_assert_async.msg", "T s", assert, 0) \
  \
  /* Mathematical functions */ \
  R(X, SQRT, "sqrt.default", "T", unary, OP_SQRT) \
  R(X, EXP, "exp.default", "T", unary, OP_EXP) \
  R(X, EXPM1, "expm1.default", "T", unary, OP_EXPM1) \
  R(X, LOG, "log.default", "T", unary, OP_LOG) \
  R(X, LOG1P, "log1p.default", "T", unary, OP_LOG1P) \
  R(X, TANH, "tanh.default", "T", unary, OP_TANH) \
  R(X, SIGMOID, "sigmoid.default", "T", unary, OP_SIGMOID) \
  R(X, ERF, "erf.default", "T", unary, OP_ERF) \
  R(X, ERFC, "erfc.default", "T", elementary, OP_ERFC) \
  R(X, SIN, "sin.default", "T", unary, OP_SIN) \
  R(X, COS, "cos.default", "T", unary, OP_COS) \
  R(X, TAN, "tan.default", "T", elementary, OP_TAN) \
  R(X, ASIN, "asin.default", "T", elementary, OP_ASIN) \
  R(X, ACOS, "acos.default", "T", elementary, OP_ACOS) \
  R(X, ATAN, "atan.default", "T", elementary, OP_ATAN) \
  R(X, SINH, "sinh.default", "T", elementary, OP_SINH) \
  R(X, COSH, "cosh.default", "T", elementary, OP_COSH) \
  R(X, ASINH, "asinh.default", "T", elementary, OP_ASINH) \
  R(X, ACOSH, "acosh.default", "T", elementary, OP_ACOSH) \
  R(X, ATANH, "atanh.default", "T", elementary, OP_ATANH) \
  R(X, LGAMMA, "lgamma.default", "T", unary, OP_LGAMMA) \
  R(X, ATAN2, "atan2.default", "T T", elementary, OP_ATAN2) \
  R(X, LOG2, "log2.default", "T", logarithm, 2) \
  R(X, LOG10, "log10.default", "T", logarithm, 10) \
  R(X, EXP2, "exp2.default", "T", exp2, 0) \
  R(X, LDEXP_TENSOR, "ldexp.Tensor", "T T", ldexp, 0) \
  R(X, LOGADDEXP, "logaddexp.default", "T T", log_add_exp, 0) \
  R(X, LOGADDEXP2, "logaddexp2.default", "T T", log_add_exp, 2) \
  R(X, XLOGY_TENSOR, "xlogy.Tensor", "T T", times_logarithm, OP_LOG) \
  R(X, XLOGY_SCALAR_SELF, "xlogy.Scalar_Self", "n T", times_logarithm, OP_LOG) \
  R(X, XLOGY_SCALAR_OTHER, "xlogy.Scalar_Other", "T n", times_logarithm, OP_LOG) \
  R(X, SPECIAL_XLOG1PY, "special_xlog1py.default", "T T", times_logarithm, OP_LOG1P) \
  R(X, SPECIAL_XLOG1PY_SELF_SCALAR, "special_xlog1py.self_scalar", "n T", times_logarithm, OP_LOG1P) \
  R(X, SPECIAL_XLOG1PY_OTHER_SCALAR, "special_xlog1py.other_scalar", "T n", times_logarithm, OP_LOG1P) \
  R(X, SPECIAL_ENTR, "special_entr.default", "T", entropy, 0) \
  R(X, LOGIT, "logit.default", "T f?", logit, 0) \
  R(X, HYPOT, "hypot.default", "T T", hypot, 0) \
  R(X, SINC, "sinc.default", "T", sinc, 1) \
  R(X, SPECIAL_SPHERICAL_BESSEL_J0, "special_spherical_bessel_j0.default", "T", sinc, 0) \
  R(X, ANGLE, "angle.default", "T", angle, 0) \
  R(X, DEG2RAD, "deg2rad.default", "T", to_radians, 0) \
  R(X, RAD2DEG, "rad2deg.default", "T", to_degrees, 0) \
  R(X, MVLGAMMA, "mvlgamma.default", "T i", multivariate_log_gamma, 0) \
  \
  /* Activations */ \
  R(X, RELU, "relu.default", "T", relu, 0) \
  R(X, RELU6, "relu6.default", "T", relu6, 0) \
  R(X, HARDTANH, "hardtanh.default", "T n n", clamp, 0) \
  R(X, GELU, "gelu.default", "T s", gelu, 0) \
  R(X, SILU, "silu.default", "T", silu, 0) \
  R(X, MISH, "mish.default", "T", mish, 0) \
  R(X, SOFTPLUS, "softplus.default", "T n n", softplus, 0) \
  R(X, LOG_SIGMOID_FORWARD, "log_sigmoid_forward.default", "T", log_sigmoid, 0) \
  R(X, ELU, "elu.default", "T n n n", elu, 0) \
  R(X, CELU, "celu.default", "T n", celu, 0) \
  R(X, LEAKY_RELU, "leaky_relu.default", "T n", leaky_relu, 0) \
  R(X, _PRELU_KERNEL, "_prelu_kernel.default", "T T", leaky_relu, 0) \
  R(X, HARDSIGMOID, "hardsigmoid.default", "T", hardsigmoid, 0) \
  R(X, HARDSWISH, "hardswish.default", "T", hardswish, 0) \
  R(X, THRESHOLD, "threshold.default", "T n n", threshold, 0) \
  R(X, HARDSHRINK, "hardshrink.default", "T n", hardshrink, 0) \
  R(X, SOFTSHRINK, "softshrink.default", "T n", softshrink, 0) \
  R(X, GLU, "glu.default", "T i", glu, 0) \
  R(X, DROPOUT, "dropout.default", "T f b", dropout, 0) \
  \
  /* Indexing */ \
  R(X, INDEX_TENSOR, "index.Tensor", "T [T?]", index, 0) \
  R(X, _UNSAFE_INDEX_TENSOR, "_unsafe_index.Tensor", "T [T?]", index, 0) \
  R(X, INDEX_PUT, "index_put.default", "T [T?] T b", index_put, 0) \
  R(X, _INDEX_PUT_IMPL, "_index_put_impl.default", "T [T?] T b b", index_put, 0) \
  R(X, _UNSAFE_INDEX_PUT, "_unsafe_index_put.default", "T [T?] T b", index_put, 0) \
  R(X, _UNSAFE_MASKED_INDEX, "_unsafe_masked_index.default", "T T [T?] n", masked_index, 0) \
  R(X, _UNSAFE_MASKED_INDEX_PUT_ACCUMULATE, "_unsafe_masked_index_put_accumulate.default", "T T [T?] T", masked_accumulate, 0) \
  R(X, EMBEDDING, "embedding.default", "T T i b b", embedding, 0) \
  R(X, _EMBEDDING_BAG, "_embedding_bag.default", "T T T b i b T? b i", embedding_bag, 0) \
  R(X, _EMBEDDING_BAG_FORWARD_ONLY, "_embedding_bag_forward_only.default", "T T T b i b T? b i", embedding_bag, 0) \
  R(X, INDEX_SELECT, "index_select.default", "T i T", index_select, 0) \
  R(X, INDEX_ADD, "index_add.default", "T i T T n", index_add, 0) \
  R(X, INDEX_COPY, "index_copy.default", "T i T T", index_copy, 0) \
  R(X, INDEX_FILL_INT_SCALAR, "index_fill.int_Scalar", "T i T n", index_fill, 0) \
  R(X, INDEX_FILL_INT_TENSOR, "index_fill.int_Tensor", "T i T T", index_fill, 0) \
  R(X, INDEX_REDUCE, "index_reduce.default", "T i T T s b", index_reduce, 0) \
  R(X, GATHER, "gather.default", "T i T b", gather, 0) \
  R(X, SCATTER_SRC, "scatter.src", "T i T T", scatter, 0) \
  R(X, SCATTER_VALUE, "scatter.value", "T i T n", scatter, 0) \
  R(X, SCATTER_REDUCE, "scatter.reduce", "T i T T s", scatter, 0) \
  R(X, SCATTER_VALUE_REDUCE, "scatter.value_reduce", "T i T n s", scatter, 0) \
  R(X, SCATTER_ADD, "scatter_add.default", "T i T T", scatter_add, 0) \
  R(X, SCATTER_REDUCE_TWO, "scatter_reduce.two", "T i T T s b", scatter_reduce, 0) \
  R(X, TAKE, "take.default", "T T", take, 0) \
  R(X, PUT, "put.default", "T T T b", put, 0) \
  R(X, MASKED_SCATTER, "masked_scatter.default", "T T T", masked_scatter, 0) \
  R(X, NONZERO_STATIC, "nonzero_static.default", "T i i", nonzero_static, 0) \
  R(X, REPEAT_INTERLEAVE_TENSOR, "repeat_interleave.Tensor", "T i?", repeat_positions, 0) \
  R(X, ONE_HOT, "one_hot.default", "T i", one_hot, 0) \
  R(X, TRIL_INDICES, "tril_indices.default", "i i i d? y? y? b?", triangle_indices, -1) \
  R(X, TRIU_INDICES, "triu_indices.default", "i i i d? y? y? b?", triangle_indices, 1) \
  \
  /* Reductions */ \
  R(X, SUM, "sum.default", "T d?", reduce, OP_REDUCE_SUM) \
  R(X, SUM_DIM_INTLIST, "sum.dim_IntList", "T [i]? b d?", reduce, OP_REDUCE_SUM) \
  R(X, PROD, "prod.default", "T d?", reduce, OP_REDUCE_PRODUCT) \
  R(X, PROD_DIM_INT, "prod.dim_int", "T i b d?", reduce, OP_REDUCE_PRODUCT) \
  R(X, MAX, "max.default", "T", reduce, OP_REDUCE_MAXIMUM) \
  R(X, AMAX, "amax.default", "T [i] b", reduce, OP_REDUCE_MAXIMUM) \
  R(X, MIN, "min.default", "T", reduce, OP_REDUCE_MINIMUM) \
  R(X, AMIN, "amin.default", "T [i] b", reduce, OP_REDUCE_MINIMUM) \
  R(X, NANSUM, "nansum.default", "T [i]? b d?", nansum, 0) \
  R(X, MEAN, "mean.default", "T d?", mean, 0) \
  R(X, MEAN_DIM, "mean.dim", "T [i]? b d?", mean, 0) \
  R(X, AMINMAX, "aminmax.default", "T i? b", both_extremes, 0) \
  R(X, ANY, "any.default", "T", any_or_all, OP_REDUCE_MAXIMUM) \
  R(X, ANY_DIM, "any.dim", "T i b", any_or_all, OP_REDUCE_MAXIMUM) \
  R(X, ANY_DIMS, "any.dims", "T [i]? b", any_or_all, OP_REDUCE_MAXIMUM) \
  R(X, _IS_ANY_TRUE, "_is_any_true.default", "T", any_or_all, OP_REDUCE_MAXIMUM) \
  R(X, ALL, "all.default", "T", any_or_all, OP_REDUCE_MINIMUM) \
  R(X, ALL_DIM, "all.dim", "T i b", any_or_all, OP_REDUCE_MINIMUM) \
  R(X, ALL_DIMS, "all.dims", "T [i]? b", any_or_all, OP_REDUCE_MINIMUM) \
  R(X, _IS_ALL_TRUE, "_is_all_true.default", "T", any_or_all, OP_REDUCE_MINIMUM) \
  R(X, COUNT_NONZERO, "count_nonzero.default", "T i?", count_nonzero, 0) \
  R(X, COUNT_NONZERO_DIM_INTLIST, "count_nonzero.dim_IntList", "T [i]", count_nonzero, 0) \
  R(X, TRACE, "trace.default", "T", trace, 0) \
  R(X, ARGMAX, "argmax.default", "T i? b", extreme_place, OP_REDUCE_MAXIMUM) \
  R(X, ARGMIN, "argmin.default", "T i? b", extreme_place, OP_REDUCE_MINIMUM) \
  R(X, MAX_DIM, "max.dim", "T i b", extreme_and_place, OP_REDUCE_MAXIMUM) \
  R(X, MIN_DIM, "min.dim", "T i b", extreme_and_place, OP_REDUCE_MINIMUM) \
  R(X, VAR_CORRECTION, "var.correction", "T [i]? n? b", spread, 0) \
  R(X, VAR_DIM, "var.dim", "T [i]? b b", spread, 0) \
  R(X, STD_CORRECTION, "std.correction", "T [i]? n? b", spread, SPREAD_ROOT) \
  R(X, VAR_MEAN_CORRECTION, "var_mean.correction", "T [i]? n? b", spread, SPREAD_WITH_MEAN) \
  R(X, STD_MEAN_CORRECTION, "std_mean.correction", "T [i]? n? b", spread, SPREAD_ROOT | SPREAD_WITH_MEAN) \
  R(X, LOGSUMEXP, "logsumexp.default", "T [i] b", log_sum_exp, 0) \
  R(X, LINALG_VECTOR_NORM, "linalg_vector_norm.default", "T n [i]? b d?", norm, 0) \
  R(X, NORM_SCALAR, "norm.Scalar", "T n", norm, 0) \
  R(X, NORM_SCALAROPT_DIM, "norm.ScalarOpt_dim", "T n? [i] b", norm, 0) \
  R(X, NORM_SCALAROPT_DTYPE, "norm.ScalarOpt_dtype", "T n? d", norm, 0) \
  R(X, NORM_SCALAROPT_DIM_DTYPE, "norm.ScalarOpt_dim_dtype", "T n? [i] b d", norm, 0) \
  R(X, LINALG__POWSUM, "linalg__powsum.default", "T n [i]? b d?", sum_of_powers, 0) \
  R(X, RENORM, "renorm.default", "T n i n", renorm, 0) \
  R(X, DIST, "dist.default", "T T n", distance, 0) \
  R(X, _CDIST_FORWARD, "_cdist_forward.default", "T T f i?", cross_distances, 0) \
  R(X, _EUCLIDEAN_DIST, "_euclidean_dist.default", "T T", euclidean_distances, 0) \
  R(X, _PDIST_FORWARD, "_pdist_forward.default", "T f", pair_distances, 0) \
  \
  /* Scans, sorting and search */ \
  R(X, CUMSUM, "cumsum.default", "T i d?", cumulative, OP_ADD) \
  R(X, CUMPROD, "cumprod.default", "T i d?", cumulative, OP_MULTIPLY) \
  R(X, CUMMAX, "cummax.default", "T i", running_extreme, OP_MAXIMUM) \
  R(X, CUMMIN, "cummin.default", "T i", running_extreme, OP_MINIMUM) \
  R(X, LOGCUMSUMEXP, "logcumsumexp.default", "T i", running_log_sum_exp, 0) \
  R(X, SORT, "sort.default", "T i b", sort, 1) \
  R(X, SORT_STABLE, "sort.stable", "T b? i b", sort, 2) \
  R(X, TOPK, "topk.default", "T i i b b", top, 0) \
  R(X, KTHVALUE, "kthvalue.default", "T i i b", kth_value, 0) \
  R(X, MEDIAN, "median.default", "T", median, false) \
  R(X, MEDIAN_DIM, "median.dim", "T i b", median, false) \
  R(X, NANMEDIAN, "nanmedian.default", "T", median, true) \
  R(X, NANMEDIAN_DIM, "nanmedian.dim", "T i b", median, true) \
  R(X, SEARCHSORTED_TENSOR, "searchsorted.Tensor", "T T b b s? T?", search_sorted, 0) \
  R(X, SEARCHSORTED_SCALAR, "searchsorted.Scalar", "T n b b s? T?", search_sorted, 0) \
  R(X, BUCKETIZE_TENSOR, "bucketize.Tensor", "T T b b", search_sorted, 1) \
  R(X, BUCKETIZE_SCALAR, "bucketize.Scalar", "n T b b", search_sorted, 1) \
  R(X, ISIN_TENSOR_TENSOR, "isin.Tensor_Tensor", "T T b b", is_in, 0) \
  R(X, ISIN_TENSOR_SCALAR, "isin.Tensor_Scalar", "T n b b", is_in, 0) \
  R(X, ISIN_SCALAR_TENSOR, "isin.Scalar_Tensor", "n T b b", is_in, 0) \
  \
  /* Normalisation */ \
  R(X, SOFTMAX_INT, "softmax.int", "T i d?", softmax, 0) \
  R(X, _SOFTMAX, "_softmax.default", "T i b", softmax, 0) \
  R(X, _SAFE_SOFTMAX, "_safe_softmax.default", "T i d?", safe_softmax, 0) \
  R(X, LOG_SOFTMAX_INT, "log_softmax.int", "T i d?", log_softmax, 0) \
  R(X, _LOG_SOFTMAX, "_log_softmax.default", "T i b", log_softmax, 0) \
  R(X, LAYER_NORM, "layer_norm.default", "T [i] T? T? f b", layer_norm, 0) \
  R(X, NATIVE_LAYER_NORM, "native_layer_norm.default", "T [i] T? T? f", layer_norm, 0) \
  R(X, RMS_NORM, "rms_norm.default", "T [i] T? f?", rms_norm, 0) \
  R(X, _FUSED_RMS_NORM, "_fused_rms_norm.default", "T [i] T? f?", rms_norm, 0) \
  R(X, GROUP_NORM, "group_norm.default", "T i T? T? f b", group_norm, 0) \
  R(X, NATIVE_GROUP_NORM, "native_group_norm.default", "T T? T? i i i i f", native_group_norm, 0) \
  R(X, _WEIGHT_NORM_INTERFACE, "_weight_norm_interface.default", "T T i", weight_norm, 0) \
  R(X, BATCH_NORM, "batch_norm.default", "T T? T? T? T? b f f b", batch_norm, 0) \
  R(X, NATIVE_BATCH_NORM, "native_batch_norm.default", "T T? T? T? T? b f f", batch_norm, 0) \
  R(X, _NATIVE_BATCH_NORM_LEGIT_NO_TRAINING, "_native_batch_norm_legit_no_training.default", "T T? T? T T f f", batch_norm_inference, 0) \
  R(X, _BATCH_NORM_NO_UPDATE, "_batch_norm_no_update.default", "T T? T? T? T? f f", batch_norm_inference, 0) \
  R(X, _NATIVE_BATCH_NORM_LEGIT_NO_STATS, "_native_batch_norm_legit.no_stats", "T T? T? b f f", batch_norm_without_statistics, 0) \
  R(X, _NATIVE_BATCH_NORM_LEGIT_FUNCTIONAL, "_native_batch_norm_legit_functional.default", "T T? T? T T b f f", batch_norm_functional, 0) \
  \
  /* Matrix products */ \
  R(X, MATMUL, "matmul.default", "T T", matmul, 0) \
  R(X, MM, "mm.default", "T T", matmul, 0) \
  R(X, BMM, "bmm.default", "T T", matmul, 0) \
  R(X, MV, "mv.default", "T T", matmul, 0) \
  R(X, DOT, "dot.default", "T T", matmul, 0) \
  R(X, VDOT, "vdot.default", "T T", matmul, 0) \
  R(X, LINEAR, "linear.default", "T T T?", linear, 0) \
  R(X, ADDMM, "addmm.default", "T T T n n", add_matmul, 0) \
  R(X, ADDMV, "addmv.default", "T T T n n", add_matmul, 0) \
  R(X, BADDBMM, "baddbmm.default", "T T T n n", add_matmul, 0) \
  R(X, _ADDMM_ACTIVATION, "_addmm_activation.default", "T T T n n b", add_matmul_and_activate, 0) \
  R(X, ADDBMM, "addbmm.default", "T T T n n", add_summed_matmul, 0) \
  R(X, ADDR, "addr.default", "T T T n n", add_outer_product, 0) \
  R(X, LINALG_CROSS, "linalg_cross.default", "T T i", cross, 0) \
  R(X, _TRILINEAR, "_trilinear.default", "T T T [i] [i] [i] [i] i", trilinear, 0) \
  \
  /* Attention and recurrence */ \
  R(X, SCALED_DOT_PRODUCT_ATTENTION, "scaled_dot_product_attention.default", "T T T T? f b f? b", attention, 0) \
  R(X, _SCALED_DOT_PRODUCT_FLASH_ATTENTION_FOR_CPU, "_scaled_dot_product_flash_attention_for_cpu.default", "T T T f b T? f?", flash_attention, 0) \
  R(X, _NATIVE_MULTI_HEAD_ATTENTION, "_native_multi_head_attention.default", "T T T i i T T T T T? b b i?", multi_head_attention, 0) \
  R(X, _TRANSFORMER_ENCODER_LAYER_FWD, "_transformer_encoder_layer_fwd.default", "T i i T T T T b b f T T T T T T T T T? i?", encoder_layer, 0) \
  R(X, LSTM_INPUT, "lstm.input", "T [T] [T] b i f b b b", recurrent, CELL_LSTM) \
  R(X, GRU_INPUT, "gru.input", "T T [T] b i f b b b", recurrent, CELL_GRU) \
  R(X, RNN_TANH_INPUT, "rnn_tanh.input", "T T [T] b i f b b b", recurrent, CELL_TANH) \
  R(X, RNN_RELU_INPUT, "rnn_relu.input", "T T [T] b i f b b b", recurrent, CELL_RELU) \
  R(X, MKLDNN_RNN_LAYER, "mkldnn_rnn_layer.default", "T T T T T T T b [i] i i i b b b b", lstm_layer, 0) \
  \
  /* Convolution */ \
  R(X, CONV1D, "conv1d.default", "T T T? [i] [i] [i] i", convolution, 6) \
  R(X, CONV2D, "conv2d.default", "T T T? [i] [i] [i] i", convolution, 6) \
  R(X, CONV3D, "conv3d.default", "T T T? [i] [i] [i] i", convolution, 6) \
  R(X, CONVOLUTION, "convolution.default", "T T T? [i] [i] [i] b [i] i", convolution, 8) \
  R(X, _CONVOLUTION, "_convolution.default", "T T T? [i] [i] [i] b [i] i b b b b", convolution, 8) \
  R(X, IM2COL, "im2col.default", "T [i] [i] [i] [i]", image_to_columns, 0) \
  R(X, COL2IM, "col2im.default", "T [i] [i] [i] [i] [i]", columns_to_image, 0) \
  \
  /* Pooling */ \
  R(X, MAX_POOL1D, "max_pool1d.default", "T [i] [i] [i] [i] b", max_pool, 1) \
  R(X, MAX_POOL2D, "max_pool2d.default", "T [i] [i] [i] [i] b", max_pool, 2) \
  R(X, MAX_POOL2D_WITH_INDICES, "max_pool2d_with_indices.default", "T [i] [i] [i] [i] b", max_pool, 2) \
  R(X, MAX_POOL3D, "max_pool3d.default", "T [i] [i] [i] [i] b", max_pool, 3) \
  R(X, MAX_POOL3D_WITH_INDICES, "max_pool3d_with_indices.default", "T [i] [i] [i] [i] b", max_pool, 3) \
  R(X, AVG_POOL1D, "avg_pool1d.default", "T [i] [i] [i] b b", average_pool, 1) \
  R(X, AVG_POOL2D, "avg_pool2d.default", "T [i] [i] [i] b b i?", average_pool, 2) \
  R(X, AVG_POOL3D, "avg_pool3d.default", "T [i] [i] [i] b b i?", average_pool, 3) \
  R(X, ADAPTIVE_AVG_POOL1D, "adaptive_avg_pool1d.default", "T [i]", adaptive_average_pool, 1) \
  R(X, ADAPTIVE_AVG_POOL2D, "adaptive_avg_pool2d.default", "T [i]", adaptive_average_pool, 2) \
  R(X, _ADAPTIVE_AVG_POOL2D, "_adaptive_avg_pool2d.default", "T [i]", adaptive_average_pool, 2) \
  R(X, ADAPTIVE_AVG_POOL3D, "adaptive_avg_pool3d.default", "T [i]", adaptive_average_pool, 3) \
  R(X, _ADAPTIVE_AVG_POOL3D, "_adaptive_avg_pool3d.default", "T [i]", adaptive_average_pool, 3) \
  R(X, ADAPTIVE_MAX_POOL2D, "adaptive_max_pool2d.default", "T [i]", adaptive_max_pool, 2) \
  R(X, ADAPTIVE_MAX_POOL3D, "adaptive_max_pool3d.default", "T [i]", adaptive_max_pool, 3) \
  R(X, MAX_UNPOOL2D, "max_unpool2d.default", "T T [i]", max_unpool, 2) \
  R(X, MAX_UNPOOL3D, "max_unpool3d.default", "T T [i] [i] [i]", max_unpool, 3) \
  \
  /* Resampling */ \
  R(X, UPSAMPLE_NEAREST1D, "upsample_nearest1d.default", "T [i] f?", resample_nearest, false) \
  R(X, UPSAMPLE_NEAREST2D, "upsample_nearest2d.default", "T [i] f? f?", resample_nearest, false) \
  R(X, UPSAMPLE_NEAREST3D, "upsample_nearest3d.default", "T [i] f? f? f?", resample_nearest, false) \
  R(X, UPSAMPLE_NEAREST2D_VEC, "upsample_nearest2d.vec", "T [i]? [f]?", resample_nearest, false) \
  R(X, _UPSAMPLE_NEAREST_EXACT1D, "_upsample_nearest_exact1d.default", "T [i] f?", resample_nearest, true) \
  R(X, _UPSAMPLE_NEAREST_EXACT2D, "_upsample_nearest_exact2d.default", "T [i] f? f?", resample_nearest, true) \
  R(X, _UPSAMPLE_NEAREST_EXACT3D, "_upsample_nearest_exact3d.default", "T [i] f? f? f?", resample_nearest, true) \
  R(X, UPSAMPLE_LINEAR1D, "upsample_linear1d.default", "T [i] b f?", resample, 2) \
  R(X, UPSAMPLE_BILINEAR2D, "upsample_bilinear2d.default", "T [i] b f? f?", resample, 2) \
  R(X, UPSAMPLE_TRILINEAR3D, "upsample_trilinear3d.default", "T [i] b f? f? f?", resample, 2) \
  R(X, UPSAMPLE_BILINEAR2D_VEC, "upsample_bilinear2d.vec", "T [i]? b [f]?", resample, 2) \
  R(X, UPSAMPLE_BICUBIC2D, "upsample_bicubic2d.default", "T [i] b f? f?", resample, 4) \
  R(X, _UPSAMPLE_BILINEAR2D_AA, "_upsample_bilinear2d_aa.default", "T [i] b f? f?", resample_antialiased, 2) \
  R(X, _UPSAMPLE_BICUBIC2D_AA, "_upsample_bicubic2d_aa.default", "T [i] b f? f?", resample_antialiased, 4) \
  R(X, GRID_SAMPLER_2D, "grid_sampler_2d.default", "T T i i b", grid_sample, 0) \
  R(X, GRID_SAMPLER_3D, "grid_sampler_3d.default", "T T i i b", grid_sample, 0) \
  R(X, AFFINE_GRID_GENERATOR, "affine_grid_generator.default", "T [i] b", affine_grid, 0) \
  \
  /* Losses */ \
  R(X, MSE_LOSS, "mse_loss.default", "T T i", regression_loss, LOSS_SQUARED) \
  R(X, SMOOTH_L1_LOSS, "smooth_l1_loss.default", "T T i f", regression_loss, LOSS_SMOOTH) \
  R(X, HUBER_LOSS, "huber_loss.default", "T T i f", regression_loss, LOSS_HUBER) \
  R(X, BINARY_CROSS_ENTROPY, "binary_cross_entropy.default", "T T T? i", binary_cross_entropy, 0) \
  R(X, BINARY_CROSS_ENTROPY_WITH_LOGITS, "binary_cross_entropy_with_logits.default", "T T T? T? i", binary_cross_entropy_of_logits, 0) \
  R(X, SOFT_MARGIN_LOSS, "soft_margin_loss.default", "T T i", soft_margin_loss, 0) \
  R(X, NLL_LOSS_FORWARD, "nll_loss_forward.default", "T T T? i i", negative_log_likelihood, 0) \
  R(X, NLL_LOSS2D_FORWARD, "nll_loss2d_forward.default", "T T T? i i", negative_log_likelihood, 0) \
  R(X, MULTI_MARGIN_LOSS, "multi_margin_loss.default", "T T n n T? i", multi_margin_loss, 0) \
  R(X, MULTILABEL_MARGIN_LOSS_FORWARD, "multilabel_margin_loss_forward.default", "T T i", multilabel_margin_loss, 0) \
  \
  /* Gradients */ \
  R(X, CONVOLUTION_BACKWARD, "convolution_backward.default", "T T T [i]? [i] [i] [i] b [i] i [b]", convolution_gradients, 0) \
  R(X, NATIVE_LAYER_NORM_BACKWARD, "native_layer_norm_backward.default", "T T [i] T T T? T? [b]", layer_norm_gradients, 0) \
  R(X, NATIVE_GROUP_NORM_BACKWARD, "native_group_norm_backward.default", "T T T T T? i i i i [b]", group_norm_gradients, 0) \
  R(X, EMBEDDING_DENSE_BACKWARD, "embedding_dense_backward.default", "T T i i b", embedding_gradient, 0) \
  R(X, MAX_POOL2D_WITH_INDICES_BACKWARD, "max_pool2d_with_indices_backward.default", "T T [i] [i] [i] [i] b T", max_pool_gradient, 2) \
  R(X, AVG_POOL2D_BACKWARD, "avg_pool2d_backward.default", "T T [i] [i] [i] b b i?", average_pool_gradient, 2) \
  R(X, _ADAPTIVE_AVG_POOL2D_BACKWARD, "_adaptive_avg_pool2d_backward.default", "T T", adaptive_average_pool_gradient, 2) \
  \
  /* Lists of tensors */ \
  R(X, _FOREACH_ADD_SCALAR, "_foreach_add.Scalar", "[T] n", foreach, OP_ATEN_ADD_TENSOR) \
  R(X, _FOREACH_ADD_LIST, "_foreach_add.List", "[T] [T] n", foreach, OP_ATEN_ADD_TENSOR) \
  R(X, _FOREACH_ADD_SCALARLIST, "_foreach_add.ScalarList", "[T] [n]", foreach, OP_ATEN_ADD_TENSOR) \
  R(X, _FOREACH_ADD_TENSOR, "_foreach_add.Tensor", "[T] T n", foreach, OP_ATEN_ADD_TENSOR) \
  R(X, _FOREACH_SUB_SCALAR, "_foreach_sub.Scalar", "[T] n", foreach, OP_ATEN_SUB_TENSOR) \
  R(X, _FOREACH_SUB_LIST, "_foreach_sub.List", "[T] [T] n", foreach, OP_ATEN_SUB_TENSOR) \
  R(X, _FOREACH_SUB_SCALARLIST, "_foreach_sub.ScalarList", "[T] [n]", foreach, OP_ATEN_SUB_TENSOR) \
  R(X, _FOREACH_MUL_SCALAR, "_foreach_mul.Scalar", "[T] n", foreach, OP_ATEN_MUL_TENSOR) \
  R(X, _FOREACH_MUL_LIST, "_foreach_mul.List", "[T] [T]", foreach, OP_ATEN_MUL_TENSOR) \
  R(X, _FOREACH_MUL_SCALARLIST, "_foreach_mul.ScalarList", "[T] [n]", foreach, OP_ATEN_MUL_TENSOR) \
  R(X, _FOREACH_MUL_TENSOR, "_foreach_mul.Tensor", "[T] T", foreach, OP_ATEN_MUL_TENSOR) \
  R(X, _FOREACH_DIV_SCALAR, "_foreach_div.Scalar", "[T] n", foreach, OP_ATEN_DIV_TENSOR) \
  R(X, _FOREACH_DIV_LIST, "_foreach_div.List", "[T] [T]", foreach, OP_ATEN_DIV_TENSOR) \
  R(X, _FOREACH_DIV_SCALARLIST, "_foreach_div.ScalarList", "[T] [n]", foreach, OP_ATEN_DIV_TENSOR) \
  R(X, _FOREACH_DIV_TENSOR, "_foreach_div.Tensor", "[T] T", foreach, OP_ATEN_DIV_TENSOR) \
  R(X, _FOREACH_ADDCMUL_SCALAR, "_foreach_addcmul.Scalar", "[T] [T] [T] n", foreach, OP_ATEN_ADDCMUL) \
  R(X, _FOREACH_ADDCMUL_SCALARLIST, "_foreach_addcmul.ScalarList", "[T] [T] [T] [n]", foreach, OP_ATEN_ADDCMUL) \
  R(X, _FOREACH_ADDCDIV_SCALAR, "_foreach_addcdiv.Scalar", "[T] [T] [T] n", foreach, OP_ATEN_ADDCDIV) \
  R(X, _FOREACH_ADDCDIV_SCALARLIST, "_foreach_addcdiv.ScalarList", "[T] [T] [T] [n]", foreach, OP_ATEN_ADDCDIV) \
  R(X, _FOREACH_LERP_SCALAR, "_foreach_lerp.Scalar", "[T] [T] n", foreach, OP_ATEN_LERP_TENSOR) \
  R(X, _FOREACH_LERP_LIST, "_foreach_lerp.List", "[T] [T] [T]", foreach, OP_ATEN_LERP_TENSOR) \
  R(X, _FOREACH_POW_SCALAR, "_foreach_pow.Scalar", "[T] n", foreach, OP_ATEN_POW_TENSOR_TENSOR) \
  R(X, _FOREACH_POW_LIST, "_foreach_pow.List", "[T] [T]", foreach, OP_ATEN_POW_TENSOR_TENSOR) \
  R(X, _FOREACH_POW_SCALARLIST, "_foreach_pow.ScalarList", "[T] [n]", foreach, OP_ATEN_POW_TENSOR_TENSOR) \
  R(X, _FOREACH_POW_SCALARANDTENSOR, "_foreach_pow.ScalarAndTensor", "n [T]", foreach, OP_ATEN_POW_TENSOR_TENSOR) \
  R(X, _FOREACH_CLAMP_MIN_SCALAR, "_foreach_clamp_min.Scalar", "[T] n", foreach, OP_ATEN_CLAMP_MIN) \
  R(X, _FOREACH_CLAMP_MIN_LIST, "_foreach_clamp_min.List", "[T] [T]", foreach, OP_ATEN_CLAMP_MIN) \
  R(X, _FOREACH_MAXIMUM_SCALAR, "_foreach_maximum.Scalar", "[T] n", foreach, OP_ATEN_CLAMP_MIN) \
  R(X, _FOREACH_MAXIMUM_LIST, "_foreach_maximum.List", "[T] [T]", foreach, OP_ATEN_CLAMP_MIN) \
  R(X, _FOREACH_CLAMP_MAX_SCALAR, "_foreach_clamp_max.Scalar", "[T] n", foreach, OP_ATEN_CLAMP_MAX) \
  R(X, _FOREACH_CLAMP_MAX_LIST, "_foreach_clamp_max.List", "[T] [T]", foreach, OP_ATEN_CLAMP_MAX) \
  R(X, _FOREACH_MINIMUM_SCALAR, "_foreach_minimum.Scalar", "[T] n", foreach, OP_ATEN_CLAMP_MAX) \
  R(X, _FOREACH_MINIMUM_LIST, "_foreach_minimum.List", "[T] [T]", foreach, OP_ATEN_CLAMP_MAX) \
  R(X, _FOREACH_NORM_SCALAR, "_foreach_norm.Scalar", "[T] n d?", foreach, OP_ATEN_LINALG_VECTOR_NORM) \
  R(X, _FOREACH_ABS, "_foreach_abs.default", "[T]", foreach, OP_ATEN_ABS) \
  R(X, _FOREACH_NEG, "_foreach_neg.default", "[T]", foreach, OP_ATEN_NEG) \
  R(X, _FOREACH_SIGN, "_foreach_sign.default", "[T]", foreach, OP_ATEN_SIGN) \
  R(X, _FOREACH_SQRT, "_foreach_sqrt.default", "[T]", foreach, OP_ATEN_SQRT) \
  R(X, _FOREACH_RSQRT, "_foreach_rsqrt.default", "[T]", foreach, OP_ATEN_RSQRT) \
  R(X, _FOREACH_RECIPROCAL, "_foreach_reciprocal.default", "[T]", foreach, OP_ATEN_RECIPROCAL) \
  R(X, _FOREACH_EXP, "_foreach_exp.default", "[T]", foreach, OP_ATEN_EXP) \
  R(X, _FOREACH_LOG, "_foreach_log.default", "[T]", foreach, OP_ATEN_LOG) \
  R(X, _FOREACH_TANH, "_foreach_tanh.default", "[T]", foreach, OP_ATEN_TANH) \
  R(X, _FOREACH_SIGMOID, "_foreach_sigmoid.default", "[T]", foreach, OP_ATEN_SIGMOID) \
  R(X, _FOREACH_MAX, "_foreach_max.default", "[T]", foreach, OP_ATEN_MAX) \
  R(X, _FOREACH_ZERO, "_foreach_zero.default", "[T]", foreach, OP_ATEN_ZERO) \
  R(X, _FOREACH_COPY, "_foreach_copy.default", "[T] [T] b", foreach, OP_ATEN_COPY)
// clang-format on

#endif
