/* The micro-kernels of depthwise convolution and pooling. A tile is one vector of channels at
 * several neighbouring pixels. Taps outside the input are skipped, so there is no padded copy. */
#include "kernels/dense/registers.h"

enum { TILE_PIXELS = 8, MAX_UNROLLED_WINDOW = 7 };

/* The constants of a kernel. A window of 0 stands for any window, stride and dilation. */
typedef struct Variant {
  WindowOperation operation;
  int window, stride;
} Variant;

VECTOR_INLINE Vector take_tap(WindowOperation operation, Vector total, Vector value,
                              Vector weight) {
  if (operation == WINDOW_CONVOLVE) return multiply_add(value, weight, total);
  return operation == WINDOW_SUM ? total + value : vector_maximum(value, total);
}

VECTOR_INLINE Vector load_weight(WindowOperation operation, const WindowRow *row, WindowLine line,
                                 int64_t tap, int64_t channel) {
  if (operation != WINDOW_CONVOLVE) return vector_zero();
  return vector_load(line.weights + tap * row->tap_stride + channel);
}

VECTOR_INLINE void take_any_line(Vector *tile, const WindowRow *row, WindowLine line, int64_t start,
                                 int64_t channel, WindowOperation operation) {
  for (int64_t tap = 0; tap < row->window; tap++) {
    Vector weight = load_weight(operation, row, line, tap, channel);
    int64_t position = start + tap * row->dilation;
    VECTOR_UNROLL
    for (int pixel = 0; pixel < TILE_PIXELS; pixel++) {
      if (is_inside(row->inside, position)) {
        Vector value = vector_load(line.pixels + (position * row->pixel_stride + channel));
        tile[pixel] = take_tap(operation, tile[pixel], value, weight);
      }
      position += row->stride;
    }
  }
}

VECTOR_INLINE int tile_reach(Variant variant) {
  return (TILE_PIXELS - 1) * variant.stride + variant.window;
}

/* A bit for each of a tile's positions that exists. */
VECTOR_INLINE uint32_t existing_positions(const WindowRow *row, int64_t start, Variant variant) {
  uint32_t bits = 0;
  for (int i = 0; i < tile_reach(variant); i++)
    bits |= (uint32_t)is_inside(row->inside, start + i) << i;
  return bits;
}

/* Loads each position once, for all the windows that cover it. */
VECTOR_INLINE void take_unrolled_line(Vector *tile, const WindowRow *row, WindowLine line,
                                      int64_t start, int64_t channel, Variant variant,
                                      uint32_t existing) {
  Vector weights[MAX_UNROLLED_WINDOW];
  VECTOR_UNROLL
  for (int tap = 0; tap < variant.window; tap++) {
    weights[tap] = load_weight(variant.operation, row, line, tap, channel);
  }
  int64_t step = row->pixel_stride;
  const float *source = line.pixels + (start * step + channel);
  VECTOR_UNROLL
  for (int i = 0; i < tile_reach(variant); i++, source += step) {
    OPAQUE(source);
    if (!(existing >> i & 1U)) continue;
    Vector value = vector_load(source);
    VECTOR_UNROLL
    for (int tap = 0; tap < variant.window; tap++) {
      int pixel = (i - tap) / variant.stride;
      if (i < tap || (i - tap) % variant.stride || pixel >= TILE_PIXELS) continue;
      tile[pixel] = take_tap(variant.operation, tile[pixel], value, weights[tap]);
    }
  }
}

VECTOR_INLINE void request_pixels(const float *pixel, int64_t stride, int count) {
  VECTOR_UNROLL
  for (int i = 0; i < count; i++, pixel += stride) {
    OPAQUE(pixel);
    __builtin_prefetch(pixel, 0, 2);
  }
}

/* Asks for what the tile below this one will read and write. */
VECTOR_INLINE void request_below(const WindowRow *row, int64_t first_pixel, int64_t start,
                                 int64_t channel, int stride) {
  if (row->lines_ahead == 0 || row->line_count == 0) return;
  const float *source =
      row->lines[row->line_count - 1].pixels + (start * row->pixel_stride + channel);
  for (int64_t line = 1; line <= row->lines_ahead; line++) {
    request_pixels(source + line * row->line_stride, row->pixel_stride, TILE_PIXELS * stride);
  }
  int64_t step = row->destination.row_stride;
  request_pixels(row->destination.data + ((row->pixels + first_pixel) * step + channel), step,
                 TILE_PIXELS);
}

VECTOR_INLINE void compute_tiles(const WindowRow *row, int64_t first_pixel, int pixels,
                                 Variant variant, bool at_edge) {
  int64_t start = row->start + first_pixel * row->stride;
  uint32_t existing =
      at_edge && variant.window ? existing_positions(row, start, variant) : UINT32_MAX;
  Vector identity = vector_splat(variant.operation == WINDOW_MAXIMUM ? -__builtin_inff() : 0.0F);
  for (int64_t channel = 0; channel < row->channels; channel += VECTOR_LANES) {
    if (variant.window) request_below(row, first_pixel, start, channel, variant.stride);
    Vector tile[TILE_PIXELS];
    VECTOR_UNROLL
    for (int pixel = 0; pixel < TILE_PIXELS; pixel++) tile[pixel] = identity;
    for (int64_t line = 0; line < row->line_count; line++) {
      if (variant.window) {
        if (at_edge) OPAQUE(existing); /* or each bit would get a place on the stack */
        take_unrolled_line(tile, row, row->lines[line], start, channel, variant, existing);
      } else {
        take_any_line(tile, row, row->lines[line], start, channel, variant.operation);
      }
    }
    TileShape shape = {TILE_PIXELS, 1, pixels, lanes_within(row->channels - channel)};
    tile_store(tile, shape, &row->destination, first_pixel, channel);
  }
}

VECTOR_INLINE void compute_row(const WindowRow *row, Variant variant) {
  for (int64_t pixel = 0; pixel < row->pixels; pixel += TILE_PIXELS) {
    int pixels = row->pixels - pixel < TILE_PIXELS ? (int)(row->pixels - pixel) : TILE_PIXELS;
    int64_t start = row->start + pixel * row->stride;
    if (variant.window && pixels == TILE_PIXELS && start >= row->inside.begin &&
        start + tile_reach(variant) <= row->inside.end) {
      compute_tiles(row, pixel, TILE_PIXELS, variant, false);
    } else {
      compute_tiles(row, pixel, pixels, variant, true);
    }
  }
}

/* Each operation ends with its kernel for any window. */
// clang-format off
#define VARIANTS(X) /* operation, window, stride */ \
  X(CONVOLVE, 3, 1) X(CONVOLVE, 3, 2) X(CONVOLVE, 5, 1) X(CONVOLVE, 5, 2) X(CONVOLVE, 7, 1) \
  X(CONVOLVE, 0, 0) X(MAXIMUM, 2, 2) X(MAXIMUM, 3, 2) X(MAXIMUM, 0, 0) X(SUM, 0, 0)
// clang-format on

#define DEFINE_KERNEL(operation, window, stride)                                                   \
  static void window_##operation##_##window##_by_##stride(const WindowRow *row) {                  \
    compute_row(row, (Variant){WINDOW_##operation, window, stride});                               \
  }
VARIANTS(DEFINE_KERNEL)

#define LIST_KERNEL(operation, window, stride)                                                     \
  {{WINDOW_##operation, window, stride}, window_##operation##_##window##_by_##stride},
static const struct {
  Variant variant;
  WindowKernel *kernel;
} kernels[] = {VARIANTS(LIST_KERNEL)};

WindowKernel *VECTOR_SYMBOL(dense_choose_window_kernel)(WindowOperation operation, int64_t window,
                                                        int64_t stride, int64_t dilation) {
  for (size_t i = 0;; i++) {
    Variant variant = kernels[i].variant;
    bool fits = variant.window == window && variant.stride == stride && dilation == 1;
    if (variant.operation == operation && (fits || !variant.window)) return kernels[i].kernel;
  }
}

VECTOR_INLINE void combine_lanes(float *totals, const float *values, int lanes,
                                 WindowOperation operation) {
  Vector total = take_tap(operation, vector_load_partial(totals, lanes),
                          vector_load_partial(values, lanes), vector_zero());
  vector_store_partial(totals, total, lanes);
}

void VECTOR_SYMBOL(dense_combine)(float *totals, const float *values, int64_t count,
                                  bool takes_maximum) {
  WindowOperation operation = takes_maximum ? WINDOW_MAXIMUM : WINDOW_SUM;
  int64_t at = 0;
  for (; at + VECTOR_LANES <= count; at += VECTOR_LANES)
    combine_lanes(totals + at, values + at, VECTOR_LANES, operation);
  if (at < count) combine_lanes(totals + at, values + at, (int)(count - at), operation);
}
