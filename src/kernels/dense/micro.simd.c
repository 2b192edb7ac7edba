/* One instruction set's table of micro-kernels. */
#include "kernels/dense/registers.h"

const MicroKernels VECTOR_SYMBOL(dense_micro_kernels) = {
    .lanes = VECTOR_LANES,
    .tile_rows = TILE_ROWS,
    .tile_vectors = TILE_VECTORS,
    .dot_columns = DOT_COLUMNS,
    .tiles = VECTOR_SYMBOL(dense_tiles),
    .dots = VECTOR_SYMBOL(dense_dots),
    .multiply_vector = VECTOR_SYMBOL(dense_multiply_vector),
    .pack_pairs = VECTOR_SYMBOL(dense_pack_pairs),
    .pack = VECTOR_SYMBOL(dense_pack),
    .store = VECTOR_SYMBOL(dense_store),
    .gather_pixels = VECTOR_SYMBOL(dense_gather_pixels),
    .choose_window_kernel = VECTOR_SYMBOL(dense_choose_window_kernel),
    .softmax_step = VECTOR_SYMBOL(dense_softmax_step),
    .softmax_row = VECTOR_SYMBOL(dense_softmax_row),
    .mask_to_bias = VECTOR_SYMBOL(dense_mask_to_bias),
};
