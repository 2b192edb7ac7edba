/* The micro-kernels that bring operands into the shape that the others read, and results out of it.
 * A transposition goes through a square of registers. */
#include "kernels/dense/registers.h"

/* Row i of the square gets the source's row i, from a source whose columns are contiguous. */
VECTOR_INLINE void load_transposed(Vector *square, Operand source, int rows, int columns) {
  VECTOR_UNROLL
  for (int column = 0; column < VECTOR_LANES; column++) {
    square[column] =
        column < columns ? load_elements(source.data, rows, source.format) : vector_zero();
    source = operand_at(source, 0, 1);
    OPAQUE(source.data);
  }
  vector_transpose(square);
}

VECTOR_INLINE void store_rows(float *target, int64_t stride, const Vector *square, int rows) {
  VECTOR_UNROLL
  for (int row = 0; row < VECTOR_LANES; row++) {
    if (row < rows) vector_store(target, square[row]);
    target += stride;
    OPAQUE(target);
  }
}

/* ---- Packing ---- */

VECTOR_INLINE void pack_rows(float *target, int64_t target_stride, Operand source, int64_t rows,
                             int64_t columns) {
  int64_t whole = columns & -VECTOR_LANES, bytes = format_bytes(source.format);
  for (int64_t row = 0; row < rows; row++) {
    const char *from = operand_at(source, row, 0).data;
    float *to = target + row * target_stride;
    for (int64_t at = 0; at < whole; at += VECTOR_LANES) {
      vector_store(to + at, load_elements(from + at * bytes, VECTOR_LANES, source.format));
    }
    if (whole < columns) {
      vector_store(to + whole,
                   load_elements(from + whole * bytes, (int)(columns - whole), source.format));
    }
  }
}

VECTOR_INLINE void pack_square(float *target, int64_t target_stride, Operand source, int rows,
                               int columns) {
  Vector square[VECTOR_LANES];
  load_transposed(square, source, rows, columns);
  store_rows(target, target_stride, square, rows);
}

VECTOR_INLINE void pack_columns(float *target, int64_t target_stride, Operand source, int64_t rows,
                                int64_t columns) {
  for (int64_t column = 0; column < columns; column += VECTOR_LANES) {
    for (int64_t row = 0; row < rows; row += VECTOR_LANES) {
      float *to = target + row * target_stride + column;
      Operand from = operand_at(source, row, column);
      if (row + VECTOR_LANES <= rows && column + VECTOR_LANES <= columns) {
        pack_square(to, target_stride, from, VECTOR_LANES, VECTOR_LANES);
      } else {
        pack_square(to, target_stride, from, lanes_within(rows - row),
                    lanes_within(columns - column));
      }
    }
  }
}

VECTOR_INLINE float load_element(Operand source) {
  if (format_is_half(source.format)) return load_elements(source.data, 1, source.format)[0];
  return *operand_matrix(source).data;
}

VECTOR_INLINE void pack_elements(float *target, int64_t target_stride, Operand source, int64_t rows,
                                 int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    float *to = target + row * target_stride;
    if (columns % VECTOR_LANES) vector_store(to + (columns & -VECTOR_LANES), vector_zero());
    for (int64_t column = 0; column < columns; column++) {
      to[column] = load_element(operand_at(source, row, column));
    }
  }
}

VECTOR_INLINE void pack(float *target, int64_t target_stride, Operand source, int64_t rows,
                        int64_t columns, Format format) {
  source.format = format; /* now a constant */
  if (source.column_stride == 1) {
    pack_rows(target, target_stride, source, rows, columns);
  } else if (source.row_stride == 1 && rows > 1) {
    pack_columns(target, target_stride, source, rows, columns);
  } else {
    pack_elements(target, target_stride, source, rows, columns);
  }
}

void VECTOR_SYMBOL(dense_pack)(float *target, int64_t target_stride, Matrix source, int64_t rows,
                               int64_t columns) {
  pack(target, target_stride, matrix_operand(source), rows, columns, FORMAT_FLOAT32);
}

void VECTOR_SYMBOL(dense_widen)(float *target, int64_t target_stride, Operand source, int64_t rows,
                                int64_t columns) {
  if (source.format == FORMAT_FLOAT16) {
    pack(target, target_stride, source, rows, columns, FORMAT_FLOAT16);
  } else {
    pack(target, target_stride, source, rows, columns, FORMAT_BFLOAT16);
  }
}

/* Each column's even and odd rows go through the transposition as if they were two columns. */
VECTOR_INLINE void pack_pair_square(float *target, int64_t stride, Matrix source, int columns) {
  Vector square[VECTOR_LANES];
  VECTOR_UNROLL
  for (int lane = 0; lane < VECTOR_LANES; lane += 2) {
    bool exists = lane / 2 < columns;
    Vector first = exists ? vector_load(source.data) : vector_zero();
    Vector second = exists ? vector_load(source.data + VECTOR_LANES) : vector_zero();
    square[lane] = vector_evens(first, second);
    square[lane + 1] = vector_odds(first, second);
    source.data += source.column_stride;
    OPAQUE(source.data);
  }
  vector_transpose(square);
  store_rows(target, stride, square, VECTOR_LANES);
}

VECTOR_INLINE void pack_pair_vector(float *target, int64_t stride, Matrix source, int64_t rows,
                                    int columns) {
  const int64_t square_rows = (int64_t)2 * VECTOR_LANES;
  int64_t row = 0;
  for (; row + square_rows <= rows; row += square_rows, target += VECTOR_LANES * stride) {
    pack_pair_square(target, stride, matrix_at(source, row, 0), columns);
  }
  for (; row < rows; row += 2, target += stride) {
    VectorPairs pairs = {0};
    VECTOR_UNROLL
    for (int column = 0; column < VECTOR_LANES / 2; column++) {
      const float *pair = source.data + row + column * source.column_stride;
      if (column < columns) pairs[column] = *(const Pair *)pair;
    }
    vector_store(target, (Vector)pairs);
  }
}

void VECTOR_SYMBOL(dense_pack_pairs)(float *target, Matrix source, int64_t rows, int64_t columns) {
  int64_t stride = (2 * columns + VECTOR_LANES - 1) & -VECTOR_LANES, column = 0;
  for (; column + VECTOR_LANES / 2 <= columns; column += VECTOR_LANES / 2) {
    pack_pair_vector(target + 2 * column, stride, matrix_at(source, 0, column), rows,
                     VECTOR_LANES / 2);
  }
  if (column == columns) return;
  pack_pair_vector(target + 2 * column, stride, matrix_at(source, 0, column), rows,
                   (int)(columns - column));
}

/* ---- Storing ---- */

VECTOR_INLINE void store_square(const Destination *destination, Matrix source, int64_t row,
                                int64_t column, int rows, int columns) {
  Vector square[VECTOR_LANES];
  const float *from = matrix_at(source, row, column).data;
  if (source.column_stride == 1) {
    VECTOR_UNROLL
    for (int i = 0; i < VECTOR_LANES; i++) {
      square[i] = i < rows ? vector_load_partial(from, columns) : vector_zero();
      from += source.row_stride;
      OPAQUE(from);
    }
  } else {
    load_transposed(square, matrix_operand(matrix_at(source, row, column)), rows, columns);
  }
  tile_store(square, (TileShape){VECTOR_LANES, 1, rows, columns}, destination, row, column);
}

static void store_row(const Destination *destination, const float *source, int64_t row,
                      int64_t columns) {
  for (int64_t column = 0; column < columns; column += VECTOR_LANES) {
    int lanes = lanes_within(columns - column);
    Vector values = vector_load_partial(source + column, lanes);
    tile_store(&values, (TileShape){1, 1, 1, lanes}, destination, row, column);
  }
}

void VECTOR_SYMBOL(dense_store)(const Destination *destination, Matrix source, int64_t rows,
                                int64_t columns) {
  for (int64_t row = 0; row < rows; row += VECTOR_LANES) {
    int height = lanes_within(rows - row);
    if (height == 1 && source.column_stride == 1) {
      store_row(destination, matrix_at(source, row, 0).data, row, columns);
      return;
    }
    for (int64_t column = 0; column < columns; column += VECTOR_LANES) {
      if (height == VECTOR_LANES && column + VECTOR_LANES <= columns) {
        store_square(destination, source, row, column, VECTOR_LANES, VECTOR_LANES);
      } else {
        store_square(destination, source, row, column, height, lanes_within(columns - column));
      }
    }
  }
}

/* ---- Gathering pixels ---- */

/* The lanes that one masked load brings, or two for a lane stride of 2. */
typedef struct MaskedLoad {
  Mask low, high;
  int64_t offset;
} MaskedLoad;

VECTOR_INLINE Mask mask_between(int begin, int end) {
  Mask before_begin = mask_first(begin < 0 ? 0 : lanes_within(begin));
  return mask_first(end < 0 ? 0 : lanes_within(end)) & mask_not(before_begin);
}

/* Runs on different lines share a load when the lines follow each other in memory. */
VECTOR_INLINE int plan_loads(MaskedLoad *loads, const PixelGather *gather, int stride) {
  int count = 0;
  for (int i = 0; i < gather->run_count; i++) {
    PixelRun run = gather->runs[i];
    if (count == 0 || loads[count - 1].offset != run.offset) {
      loads[count++] = (MaskedLoad){mask_first(0), mask_first(0), run.offset};
    }
    int begin = run.begin * stride, end = (run.end - 1) * stride + 1;
    loads[count - 1].low |= mask_between(begin, end);
    loads[count - 1].high |= mask_between(begin - VECTOR_LANES, end - VECTOR_LANES);
  }
  return count;
}

VECTOR_INLINE Vector load_lanes(const float *source, const MaskedLoad *load, int stride) {
  Vector low = vector_load_masked(source + load->offset, load->low);
  if (stride == 1) return low;
  return vector_evens(low, vector_load_masked(source + load->offset + VECTOR_LANES, load->high));
}

VECTOR_INLINE void gather_loads(const PixelGather *gather, const MaskedLoad *loads, int count,
                                int stride) {
  int64_t source_step = gather->channel_stride, target_step = gather->target_stride;
  for (int64_t line = 0; line < gather->lines; line++) {
    const float *source = gather->source + line * gather->line_stride;
    float *target = gather->target + line * gather->target_line_stride;
    for (int64_t left = gather->channels; left > 0; left--) {
      VectorBits bits = {0};
      for (int i = 0; i < count; i++) bits |= (VectorBits)load_lanes(source, &loads[i], stride);
      vector_store(target, (Vector)bits);
      source += source_step;
      target += target_step;
    }
  }
}

VECTOR_INLINE void gather_from_planes(const PixelGather *gather, int stride) {
  MaskedLoad loads[VECTOR_LANES];
  int count = plan_loads(loads, gather, stride);
  if (count == 1) {
    gather_loads(gather, (MaskedLoad[]){loads[0]}, 1, stride);
  } else if (count == 2) {
    gather_loads(gather, (MaskedLoad[]){loads[0], loads[1]}, 2, stride);
  } else {
    gather_loads(gather, loads, count, stride);
  }
}

VECTOR_INLINE void gather_square(const float *const *pixels, int64_t offset, int channels,
                                 float *target, int64_t stride) {
  Vector square[VECTOR_LANES];
  VECTOR_UNROLL
  for (int lane = 0; lane < VECTOR_LANES; lane++) {
    square[lane] =
        pixels[lane] ? vector_load_partial(pixels[lane] + offset, channels) : vector_zero();
  }
  vector_transpose(square);
  store_rows(target, stride, square, channels);
}

static void gather_from_pixels(const PixelGather *gather) {
  const float *pixels[VECTOR_LANES] = {0};
  for (int i = 0; i < gather->run_count; i++) {
    PixelRun run = gather->runs[i];
    for (int lane = run.begin; lane < run.end; lane++) {
      pixels[lane] = gather->source + (run.offset + lane * gather->lane_stride);
    }
  }
  for (int64_t line = 0; line < gather->lines; line++) {
    float *target = gather->target + line * gather->target_line_stride;
    for (int64_t channel = 0; channel < gather->channels; channel += VECTOR_LANES) {
      gather_square(pixels, line * gather->line_stride + channel,
                    lanes_within(gather->channels - channel),
                    target + channel * gather->target_stride, gather->target_stride);
    }
  }
}

static void gather_elements(const PixelGather *gather, int64_t line) {
  for (int64_t channel = 0; channel < gather->channels; channel++) {
    const float *source =
        gather->source + (line * gather->line_stride + channel * gather->channel_stride);
    float *target =
        gather->target + line * gather->target_line_stride + channel * gather->target_stride;
    vector_store(target, vector_zero());
    for (int i = 0; i < gather->run_count; i++) {
      PixelRun run = gather->runs[i];
      for (int lane = run.begin; lane < run.end; lane++) {
        target[lane] = source[run.offset + lane * gather->lane_stride];
      }
    }
  }
}

void VECTOR_SYMBOL(dense_gather_pixels)(const PixelGather *gather) {
  if (gather->lane_stride == 1) {
    gather_from_planes(gather, 1);
  } else if (gather->lane_stride == 2) {
    gather_from_planes(gather, 2);
  } else if (gather->channel_stride == 1 && gather->channels >= VECTOR_LANES / 6) {
    gather_from_pixels(gather);
  } else {
    for (int64_t line = 0; line < gather->lines; line++) gather_elements(gather, line);
  }
}
