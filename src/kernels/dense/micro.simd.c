/* One instruction set's table of micro-kernels. */
#include "kernels/dense/registers.h"

static bool takes_twins(void) {
#if HAS_TWINS
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

#define COMMON_MEMBERS                                                                             \
  .lanes = VECTOR_LANES, .dot_columns = DOT_COLUMNS, .tiles = VECTOR_SYMBOL(dense_tiles),          \
  .dots = VECTOR_SYMBOL(dense_dots), .multiply_vector = VECTOR_SYMBOL(dense_multiply_vector),      \
  .pack_pairs = VECTOR_SYMBOL(dense_pack_pairs), .pack = VECTOR_SYMBOL(dense_pack),                \
  .widen = VECTOR_SYMBOL(dense_widen), .store = VECTOR_SYMBOL(dense_store),                        \
  .gather_pixels = VECTOR_SYMBOL(dense_gather_pixels),                                             \
  .choose_window_kernel = VECTOR_SYMBOL(dense_choose_window_kernel),                               \
  .combine = VECTOR_SYMBOL(dense_combine),                                                         \
  .winograd_weights = VECTOR_SYMBOL(dense_winograd_weights),                                       \
  .winograd_input = VECTOR_SYMBOL(dense_winograd_input),                                           \
  .winograd_output = VECTOR_SYMBOL(dense_winograd_output),                                         \
  .softmax_step = VECTOR_SYMBOL(dense_softmax_step),                                               \
  .softmax_row = VECTOR_SYMBOL(dense_softmax_row),                                                 \
  .mask_to_bias = VECTOR_SYMBOL(dense_mask_to_bias)

#if HAS_BROAD_TILES
static const MicroKernels broad_kernels = {
    COMMON_MEMBERS,
    .tile_rows = BROAD_ROWS,
    .tile_vectors = BROAD_VECTORS,
    .packing_tiles = VECTOR_SYMBOL(dense_broad_packing_tiles),
    .indexed_tiles = VECTOR_SYMBOL(dense_broad_indexed_tiles),
};
#endif

const MicroKernels VECTOR_SYMBOL(dense_micro_kernels) = {
    COMMON_MEMBERS,
    .tile_rows = TILE_ROWS,
    .tile_vectors = TILE_VECTORS,
    .packing_tiles = VECTOR_SYMBOL(dense_packing_tiles),
    .indexed_tiles = VECTOR_SYMBOL(dense_indexed_tiles),
    .multiply_wide = VECTOR_SYMBOL(dense_multiply_wide),
    .dot_wide = VECTOR_SYMBOL(dense_dot_wide),
    .takes_twins = takes_twins,
#if HAS_TWINS
    .twin_tiles = VECTOR_SYMBOL(dense_twin_tiles),
#endif
#if HAS_BROAD_TILES
    .broad = &broad_kernels,
#endif
};
