/* Builders of dense problems. */
#include "support/dense_problems.h"

#include <math.h>

/* The dimension at a place in memory, counted from the outermost. */
static int dimension_at(Layout layout, int place, int rank) {
  if (layout == LAYOUT_TRANSPOSED && place >= rank - 2) return 2 * rank - 3 - place;
  if (layout == LAYOUT_CHANNELS_LAST && place > 0) return place == rank - 1 ? 1 : place + 1;
  if (layout == LAYOUT_HEADS_INSIDE && (place == 1 || place == 2)) return 3 - place;
  return place;
}

void dense_lay_out(DenseTensor *tensor, Layout layout, unsigned broadcast) {
  int64_t stride = layout == LAYOUT_SPREAD ? 2 : 1;
  if (layout == LAYOUT_REVERSED) stride = -1;
  for (int place = tensor->rank - 1; place >= 0; place--) {
    int dimension = dimension_at(layout, place, tensor->rank);
    bool is_broadcast = broadcast >> dimension & 1;
    tensor->strides[dimension] = is_broadcast ? 0 : stride;
    if (!is_broadcast && tensor->sizes[dimension] > 0) stride *= tensor->sizes[dimension];
  }
}

int64_t dense_element_count(const DenseTensor *tensor) {
  int64_t count = tensor->rank > 0;
  for (int i = 0; i < tensor->rank; i++) count *= tensor->sizes[i];
  return count;
}

Span dense_extent(const DenseTensor *tensor) {
  if (dense_element_count(tensor) == 0) return (Span){0, 0};
  Span extent = {0, 1};
  for (int i = 0; i < tensor->rank; i++) {
    int64_t reach = (tensor->sizes[i] - 1) * tensor->strides[i];
    *(reach < 0 ? &extent.begin : &extent.end) += reach;
  }
  return extent;
}

static DenseTensor make_tensor(int rank, const int64_t *sizes) {
  DenseTensor tensor = {.rank = rank, .dtype = DTYPE_FLOAT32};
  for (int i = 0; i < rank; i++) tensor.sizes[i] = sizes[i];
  dense_lay_out(&tensor, LAYOUT_ROW_MAJOR, 0);
  return tensor;
}

DenseProblem dense_matmul_problem(int64_t batch, int64_t m, int64_t n, int64_t k) {
  DenseProblem problem = {.kind = DENSE_MATMUL};
  problem.tensors[DENSE_FIRST] = make_tensor(3, (int64_t[]){batch, m, k});
  problem.tensors[DENSE_SECOND] = make_tensor(3, (int64_t[]){batch, k, n});
  problem.tensors[DENSE_RESULT] = make_tensor(3, (int64_t[]){batch, m, n});
  return problem;
}

static int64_t or_one(int64_t value) { return value ? value : 1; }

WindowCase dense_square_case(int64_t inputs, int64_t outputs, int64_t size, int64_t window,
                             int64_t stride) {
  int64_t padding = window % 2 ? window / 2 : 0;
  return (WindowCase){.spatial = 2,
                      .inputs = inputs,
                      .outputs = outputs,
                      .sizes = {size, size},
                      .window = {window, window},
                      .stride = {stride, stride},
                      .padding = {padding, padding}};
}

DenseProblem dense_convolution_problem(WindowCase shape) {
  DenseProblem problem = {.kind = DENSE_CONVOLUTION, .groups = or_one(shape.groups)};
  int64_t input[DENSE_MAX_RANK] = {or_one(shape.images), shape.inputs};
  int64_t weight[DENSE_MAX_RANK] = {shape.outputs, shape.inputs / problem.groups};
  int64_t result[DENSE_MAX_RANK] = {or_one(shape.images), shape.outputs};
  for (int i = 0; i < shape.spatial; i++) {
    problem.window[i] = shape.window[i];
    problem.stride[i] = or_one(shape.stride[i]);
    problem.padding[i] = shape.padding[i];
    problem.dilation[i] = or_one(shape.dilation[i]);
    input[2 + i] = shape.sizes[i];
    weight[2 + i] = shape.window[i];
    int64_t padded = shape.sizes[i] + 2 * shape.padding[i] + shape.extra_padding;
    int64_t reach = (shape.window[i] - 1) * problem.dilation[i] + 1;
    result[2 + i] = (padded - reach) / problem.stride[i] + 1;
  }
  problem.tensors[DENSE_FIRST] = make_tensor(2 + shape.spatial, input);
  problem.tensors[DENSE_SECOND] = make_tensor(2 + shape.spatial, weight);
  problem.tensors[DENSE_RESULT] = make_tensor(2 + shape.spatial, result);
  return problem;
}

DenseProblem dense_pool_problem(WindowCase shape, bool takes_maximum) {
  shape.outputs = shape.inputs;
  DenseProblem problem = dense_convolution_problem(shape);
  problem.kind = DENSE_POOL;
  problem.groups = 0;
  problem.takes_maximum = takes_maximum;
  problem.tensors[DENSE_SECOND] = (DenseTensor){0};
  return problem;
}

DenseProblem dense_attention_problem(AttentionCase shape) {
  DenseProblem problem = {.kind = DENSE_ATTENTION, .score_scale = 2 / sqrtf((float)shape.depth)};
  problem.tensors[DENSE_FIRST] =
      make_tensor(4, (int64_t[]){shape.batch, shape.heads, shape.queries, shape.depth});
  problem.tensors[DENSE_SECOND] =
      make_tensor(4, (int64_t[]){shape.batch, shape.groups, shape.keys, shape.depth});
  problem.tensors[DENSE_VALUES] =
      make_tensor(4, (int64_t[]){shape.batch, shape.groups, shape.keys, shape.features});
  problem.tensors[DENSE_RESULT] =
      make_tensor(4, (int64_t[]){shape.batch, shape.heads, shape.queries, shape.features});
  return problem;
}

void dense_add_mask(DenseProblem *problem, DType dtype, Layout layout, unsigned broadcast) {
  DenseTensor *mask = &problem->tensors[DENSE_MASK];
  *mask = problem->tensors[DENSE_FIRST];
  mask->dtype = dtype;
  mask->sizes[3] = problem->tensors[DENSE_SECOND].sizes[2];
  dense_lay_out(mask, layout, broadcast);
}

void dense_set_dtype(DenseProblem *problem, DType dtype) {
  problem->tensors[DENSE_FIRST].dtype = problem->tensors[DENSE_SECOND].dtype = dtype;
  if (dtype == DTYPE_FLOAT64) problem->tensors[DENSE_RESULT].dtype = dtype;
}

void dense_add_term(DenseProblem *problem, DenseSlot slot, Layout layout, unsigned broadcast) {
  problem->tensors[slot] = problem->tensors[DENSE_RESULT];
  problem->tensors[slot].dtype = DTYPE_FLOAT32;
  dense_lay_out(&problem->tensors[slot], layout, broadcast);
}
