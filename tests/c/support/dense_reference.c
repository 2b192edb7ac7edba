/* What the dense kernels compute, an element at a time in float64. */
#include "support/dense_check.h"

#include <math.h>

typedef struct Reference {
  const DenseProblem *problem;
  void *const *data;
} Reference;

void dense_index(const DenseTensor *tensor, int64_t number, int64_t *index) {
  for (int i = tensor->rank - 1; i >= 0; i--) {
    int64_t size = tensor->sizes[i] > 0 ? tensor->sizes[i] : 1;
    index[i] = number % size;
    number /= size;
  }
}

int64_t dense_offset(const DenseTensor *tensor, const int64_t *index) {
  int64_t offset = 0;
  for (int i = 0; i < tensor->rank; i++) offset += index[i] * tensor->strides[i];
  return offset;
}

/* Of a normal number or zero, which are all that the checks make. */
static double widen_float16(uint16_t bits) {
  int exponent = bits >> 10 & 31;
  double magnitude = exponent ? ldexp(1024 + (bits & 1023), exponent - 25) : 0;
  return bits >> 15 ? -magnitude : magnitude;
}

double dense_read(DType dtype, const void *data, int64_t offset) {
  if (dtype == DTYPE_FLOAT32) return ((const float *)data)[offset];
  if (dtype == DTYPE_FLOAT64) return ((const double *)data)[offset];
  if (dtype == DTYPE_BOOL) return ((const uint8_t *)data)[offset] ? 0 : -INFINITY;
  uint16_t half = ((const uint16_t *)data)[offset];
  if (dtype == DTYPE_FLOAT16) return widen_float16(half);
  union {
    uint32_t bits;
    float value;
  } wide = {(uint32_t)half << 16};
  return wide.value;
}

static double element(Reference reference, DenseSlot slot, const int64_t *index) {
  const DenseTensor *tensor = &reference.problem->tensors[slot];
  return dense_read(tensor->dtype, reference.data[slot], dense_offset(tensor, index));
}

static void add(Expected *sum, double value) {
  sum->value += value;
  sum->magnitude += fabs(value);
}

static Expected matmul_element(Reference reference, const int64_t *index) {
  const DenseTensor *first = &reference.problem->tensors[DENSE_FIRST];
  int64_t a[DENSE_MAX_RANK] = {0}, b[DENSE_MAX_RANK] = {0};
  for (int i = 0; i < first->rank; i++) a[i] = b[i] = index[i];
  Expected sum = {0};
  for (int64_t k = 0; k < first->sizes[first->rank - 1]; k++) {
    a[first->rank - 1] = b[first->rank - 2] = k;
    add(&sum, element(reference, DENSE_FIRST, a) * element(reference, DENSE_SECOND, b));
  }
  return sum;
}

static Expected window_element(Reference reference, const int64_t *index) {
  const DenseProblem *problem = reference.problem;
  const DenseTensor *input = &problem->tensors[DENSE_FIRST];
  bool is_pool = problem->kind == DENSE_POOL;
  DenseTensor window = {.rank = input->rank, .sizes = {1, 1}};
  for (int i = 2; i < input->rank; i++) window.sizes[i] = problem->window[i - 2];
  int64_t channels = is_pool ? 1 : input->sizes[1] / problem->groups;
  int64_t group = index[1];
  if (!is_pool) group /= problem->tensors[DENSE_RESULT].sizes[1] / problem->groups;

  Expected total = {problem->takes_maximum ? -INFINITY : 0, 0};
  for (int64_t number = 0; number < dense_element_count(&window); number++) {
    int64_t tap[DENSE_MAX_RANK] = {0}, at[DENSE_MAX_RANK] = {index[0]};
    dense_index(&window, number, tap);
    tap[0] = index[1];
    bool is_inside = true;
    for (int i = 2; i < input->rank; i++) {
      at[i] = index[i] * problem->stride[i - 2] - problem->padding[i - 2] +
              tap[i] * problem->dilation[i - 2];
      is_inside = is_inside && at[i] >= 0 && at[i] < input->sizes[i];
    }
    for (tap[1] = 0; tap[1] < channels && is_inside; tap[1]++) {
      at[1] = group * channels + tap[1];
      double value = element(reference, DENSE_FIRST, at);
      if (!problem->takes_maximum) {
        add(&total, is_pool ? value : value * element(reference, DENSE_SECOND, tap));
      } else if (value > total.value || isnan(value)) {
        total.value = value;
      }
    }
  }
  return total;
}

static double score(Reference reference, const int64_t *index, int64_t group, int64_t key) {
  const DenseProblem *problem = reference.problem;
  if (problem->causal && key > index[2]) return -INFINITY;
  double sum = 0;
  for (int64_t i = 0; i < problem->tensors[DENSE_FIRST].sizes[3]; i++) {
    sum += element(reference, DENSE_FIRST, (int64_t[]){index[0], index[1], index[2], i}) *
           element(reference, DENSE_SECOND, (int64_t[]){index[0], group, key, i});
  }
  sum *= problem->score_scale;
  if (problem->tensors[DENSE_MASK].rank == 0) return sum;
  return sum + element(reference, DENSE_MASK, (int64_t[]){index[0], index[1], index[2], key});
}

/* `scores` carries over from the first element of a row to the others. */
static Expected attention_element(Reference reference, const int64_t *index, double *scores) {
  const int64_t *sizes = reference.problem->tensors[DENSE_VALUES].sizes;
  int64_t group = index[1] / (reference.problem->tensors[DENSE_FIRST].sizes[1] / sizes[1]);
  double peak = -INFINITY, total = 0;
  for (int64_t key = 0; key < sizes[2]; key++) {
    if (index[3] == 0) scores[key] = score(reference, index, group, key);
    if (scores[key] > peak || isnan(scores[key])) peak = scores[key];
  }
  Expected sum = {0};
  if (peak == -INFINITY) return sum;
  for (int64_t key = 0; key < sizes[2]; key++) {
    double weight = exp(scores[key] - peak);
    total += weight;
    add(&sum,
        weight * element(reference, DENSE_VALUES, (int64_t[]){index[0], group, key, index[3]}));
  }
  /* An error in a score is magnified by the exponential. */
  return (Expected){sum.value / total, 4 * sum.magnitude / total};
}

static Expected apply_terms(Reference reference, const int64_t *index, Expected sum) {
  const DenseProblem *problem = reference.problem;
  if (problem->tensors[DENSE_SCALE].rank) {
    double scale = element(reference, DENSE_SCALE, index);
    sum = (Expected){sum.value * scale, (sum.magnitude + fabs(sum.value)) * fabs(scale)};
  }
  for (int slot = DENSE_SHIFT; slot <= DENSE_RESIDUAL; slot++) {
    if (problem->tensors[slot].rank) add(&sum, element(reference, (DenseSlot)slot, index));
  }
  if (problem->clamps && sum.value < problem->lowest) sum.value = problem->lowest;
  if (problem->clamps && sum.value > problem->highest) sum.value = problem->highest;
  return sum;
}

bool dense_reference(const DenseProblem *problem, void *const *data, Expected *expected) {
  Reference reference = {problem, data};
  size_t keys = (size_t)problem->tensors[DENSE_VALUES].sizes[2];
  double *scores = memory_allocate((keys + 1) * sizeof(double));
  if (!scores) return false;
  const DenseTensor *result = &problem->tensors[DENSE_RESULT];
  for (int64_t number = 0; number < dense_element_count(result); number++) {
    int64_t index[DENSE_MAX_RANK] = {0};
    dense_index(result, number, index);
    Expected sum;
    switch (problem->kind) {
    case DENSE_MATMUL: sum = matmul_element(reference, index); break;
    case DENSE_ATTENTION: sum = attention_element(reference, index, scores); break;
    default: sum = window_element(reference, index); break;
    }
    expected[number] = apply_terms(reference, index, sum);
  }
  memory_free(scores);
  return true;
}
