/* The micro-kernels of attention's softmax. A query that has seen only hidden keys has a peak of
 * minus infinity and weights of zero. A NaN among the scores reaches the total. */
#include "kernels/dense/registers.h"
#include "kernels/vector_math.h"

VECTOR_INLINE Vector hidden(void) { return vector_splat(-__builtin_inff()); }

/* What to subtract from the scores. */
VECTOR_INLINE Vector finite_peak(Vector peak) {
  return vector_select(vector_equal(peak, hidden()), vector_zero(), peak);
}

static void hide_later_keys(const SoftmaxStep *step, int64_t query) {
  int64_t last_shared = query + step->diagonal;
  for (int64_t key = last_shared < 0 ? 0 : last_shared + 1; key < step->keys; key++) {
    float *scores = step->scores + key * step->width + query;
    Mask too_early = mask_first(lanes_within(key - last_shared));
    vector_store(scores, vector_select(too_early, hidden(), vector_load(scores)));
  }
}

static Vector find_peaks(const float *scores, int64_t keys, int64_t width, Vector peak) {
  int64_t key = 0;
  for (; key + 2 <= keys; key += 2) {
    const float *pair = scores + key * width;
    peak = vector_max(vector_max(vector_load(pair), vector_load(pair + width)), peak);
  }
  return key < keys ? vector_max(vector_load(scores + key * width), peak) : peak;
}

void VECTOR_SYMBOL(dense_softmax_step)(const SoftmaxStep *step) {
  int64_t keys = step->keys, width = step->width;
  for (int64_t query = 0; query < width; query += VECTOR_LANES) {
    hide_later_keys(step, query);
    float *scores = step->scores + query;
    Vector old_peak = vector_load(step->peaks + query);
    Vector peak = find_peaks(scores, keys, width, old_peak);
    vector_store(step->peaks + query, peak);
    peak = finite_peak(peak);

    Vector total = vector_zero();
    for (int64_t key = 0; key < keys; key++) {
      Vector weight = vector_exp_nonpositive(vector_load(scores + key * width) - peak);
      vector_store(scores + key * width, weight);
      total += weight;
    }

    Vector decay = vector_exp_nonpositive(old_peak - peak);
    vector_store(step->totals + query, vector_load(step->totals + query) * decay + total);
    for (int64_t row = 0; row < step->output_rows; row++) {
      float *outputs = step->outputs + row * width + query;
      vector_store(outputs, vector_load(outputs) * decay);
    }
  }
}

VECTOR_INLINE Vector load_scores(const float *scores, int lanes) {
  return vector_select(mask_first(lanes), vector_load_partial(scores, lanes), hidden());
}

float VECTOR_SYMBOL(dense_softmax_row)(float *scores, int64_t count) {
  Vector peak = hidden();
  for (int64_t at = 0; at < count; at += VECTOR_LANES) {
    peak = vector_max(load_scores(scores + at, lanes_within(count - at)), peak);
  }
  peak = finite_peak(vector_splat(vector_reduce_max(peak)));
  Vector total = vector_zero();
  for (int64_t at = 0; at < count; at += VECTOR_LANES) {
    int lanes = lanes_within(count - at);
    Vector weight = vector_exp_nonpositive(load_scores(scores + at, lanes) - peak);
    vector_store_partial(scores + at, weight, lanes);
    total += weight;
  }
  return vector_reduce_sum(total);
}

VECTOR_INLINE void convert_mask(float *bias, const uint8_t *mask, int lanes) {
  vector_store_partial(bias, vector_select(mask_load(mask, lanes), vector_zero(), hidden()), lanes);
}

void VECTOR_SYMBOL(dense_mask_to_bias)(float *bias, const uint8_t *mask, int64_t count) {
  int64_t at = 0;
  for (; at + VECTOR_LANES <= count; at += VECTOR_LANES) {
    convert_mask(bias + at, mask + at, VECTOR_LANES);
  }
  if (at < count) convert_mask(bias + at, mask + at, (int)(count - at));
}
