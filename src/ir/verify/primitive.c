/* The type rule of each primitive. Sizes are judged by their hints, which assumes nothing new. */
#include <string.h>

#include "ir/element.h"
#include "ir/verify/rules.h"

/* Of a window, stride, padding or dilation. */
#define MAX_WINDOW_NUMBER (INT64_C(1) << 31)

enum { FIRST_SPATIAL = 2 };

typedef struct Subject {
  const Graph *graph;
  Op op;
  const Argument *arguments;
  int argument_count;
  const Type *result; /* NULL if there is none */
  const Type *x;      /* the first argument, if that is a value */
} Subject;

static const Type *type_of(const Subject *subject, const Argument *argument) {
  return graph_type(subject->graph, argument->value);
}

static const Type *operand(const Subject *subject, int position) {
  return type_of(subject, &subject->arguments[position]);
}

static int64_t size(const Type *type, int dimension) { return type->sizes[dimension].hint; }

static int64_t item(const Argument *list, int position) {
  return list->items[position].integer.hint;
}

static bool is_dimension(int64_t dimension, const Type *type) {
  return dimension >= 0 && dimension < type->rank;
}

/* Whether the ranks agree, and all sizes whose bit is not set in `ignored`. */
static bool agree_except(const Type *a, const Type *b, unsigned ignored) {
  if (a->rank != b->rank) return false;
  for (int d = 0; d < a->rank; d++) {
    if (!(ignored >> d & 1) && size(a, d) != size(b, d)) return false;
  }
  return true;
}

static bool agree(const Type *a, const Type *b) { return agree_except(a, b, 0); }

static const char *keeps_dtype(const Subject *subject, const Type *type) {
  return type->dtype == subject->result->dtype ? NULL : "an operand and the result differ in dtype";
}

static const char *keeps_type(const Subject *subject) {
  RULE(agree(subject->x, subject->result), "the result must have the first operand's sizes");
  return keeps_dtype(subject, subject->x);
}

static const char *computes_in(DType dtype) {
  return is_half(dtype) ? "arithmetic on 16-bit floats must be spelled out in float32" : NULL;
}

static const char *check_how(const char *how, DType dtype) {
  static const char *const WAYS[] = {"add", "multiply", "maximum", "minimum"};
  if (strcmp(how, "set") == 0) return NULL;
  for (size_t i = 0; i < COUNT_OF(WAYS); i++) {
    if (strcmp(how, WAYS[i]) == 0) return computes_in(dtype);
  }
  return "`how` must be set, add, multiply, maximum or minimum";
}

/* ---- Sources and pointwise primitives ---- */

static const char *check_constant(const Subject *subject) {
  size_t bytes = (size_t)type_element_count(subject->result) * dtype_bytes(subject->result->dtype);
  const unsigned char *elements = subject->arguments[0].bytes;
  RULE(subject->arguments[0].count == bytes, "the number of elements is not the result's");
  for (size_t i = 0; subject->result->dtype == DTYPE_BOOL && i < bytes; i++) {
    RULE(elements[i] <= 1, "a bool must be 0 or 1");
  }
  return NULL;
}

static const char *check_iota(const Subject *subject) {
  RULE(is_dimension(subject->arguments[0].integer.hint, subject->result),
       "there is no such dimension");
  return subject->result->dtype == DTYPE_INT64 ? NULL : "the result must be int64";
}

static const char *check_test(const Subject *subject) {
  RULE(subject->x->dtype == DTYPE_BOOL, "the condition must be bool");
  RULE(subject->op != OP_CHECK || type_element_count(subject->x) == 1,
       "the condition must have one element");
  return NULL;
}

static const char *check_pointwise(const Subject *subject) {
  unsigned flags = op_info(subject->op)->flags;
  int first_data = subject->op == OP_SELECT ? 1 : 0;
  DType dtype = operand(subject, first_data)->dtype;
  for (int i = 0; i < subject->argument_count; i++) {
    RULE(agree(operand(subject, i), subject->result), "an operand and the result differ in sizes");
    RULE(i < first_data || operand(subject, i)->dtype == dtype, "the operands differ in dtype");
  }
  if (subject->op == OP_CONVERT) return NULL;
  if (flags & OP_COMPARES) {
    RULE(subject->result->dtype == DTYPE_BOOL, "the result must be bool");
  } else {
    RULES(keeps_dtype(subject, operand(subject, first_data)));
  }
  if (subject->op == OP_SELECT) return check_test(subject);
  RULE(!(flags & OP_FLOATING) || dtype_is_floating(dtype), "the operands must be floating");
  RULE(!(flags & OP_INTEGRAL) || !dtype_is_floating(dtype), "the operands must not be floating");
  return computes_in(dtype);
}

/* ---- Views and movement ---- */

/* The starts at `position` and the steps after them take each index of `part` to one of x. */
static const char *check_index_map(const Subject *subject, int position, const Type *part) {
  const Argument *starts = &subject->arguments[position];
  const Argument *steps = &subject->arguments[position + 1];
  RULE((int64_t)starts->count == subject->x->rank, "there must be one start per dimension");
  RULE(steps->count == starts->count * (uint32_t)part->rank,
       "there must be one step per pair of dimensions");
  for (int d = 0; type_element_count(part) > 0 && d < subject->x->rank; d++) {
    int64_t least = item(starts, d);
    int64_t greatest = least;
    for (int k = 0; k < part->rank; k++) {
      int64_t reach = 0;
      bool overflows =
          __builtin_mul_overflow(item(steps, d * part->rank + k), size(part, k) - 1, &reach);
      int64_t *bound = reach < 0 ? &least : &greatest;
      RULE(!overflows && !__builtin_add_overflow(*bound, reach, bound), "an index overflows");
    }
    RULE(least >= 0 && greatest < size(subject->x, d), "an index lies outside the operand");
  }
  return keeps_dtype(subject, subject->x);
}

static const char *check_reshape(const Subject *subject) {
  RULE(type_element_count(subject->x) == type_element_count(subject->result),
       "the number of elements changes");
  return keeps_dtype(subject, subject->x);
}

static const char *check_pad(const Subject *subject) {
  const Argument *before = &subject->arguments[1];
  RULE(subject->x->rank == subject->result->rank && (int64_t)before->count == subject->x->rank,
       "the operand, the padding and the result differ in rank");
  for (int d = 0; d < subject->x->rank; d++) {
    RULE(item(before, d) >= 0 && item(before, d) <= size(subject->result, d) - size(subject->x, d),
         "the operand does not fit in the result");
  }
  return keeps_dtype(subject, subject->x);
}

static const char *check_concatenate(const Subject *subject) {
  const Argument *parts = &subject->arguments[0];
  int64_t dimension = subject->arguments[1].integer.hint;
  RULE(is_dimension(dimension, subject->result), "there is no such dimension");
  RULE(parts->count > 0, "there must be a part");
  int64_t left = size(subject->result, (int)dimension);
  for (uint32_t i = 0; i < parts->count && left >= 0; i++) {
    const Type *part = type_of(subject, &parts->items[i]);
    RULE(agree_except(part, subject->result, 1U << dimension),
         "a part and the result differ in sizes");
    RULES(keeps_dtype(subject, part));
    left -= size(part, (int)dimension);
  }
  return left == 0 ? NULL : "the parts do not add up to the result";
}

/* Deciding whether any such map is one-to-one is hard, so this finds only the evident faults. */
static const char *check_update(const Subject *subject) {
  const Type *part = operand(subject, 1);
  RULES(keeps_type(subject));
  RULES(keeps_dtype(subject, part));
  RULES(check_index_map(subject, 2, part));
  bool repeats = type_element_count(part) > type_element_count(subject->x);
  for (int k = 0; type_element_count(part) > 0 && k < part->rank; k++) {
    bool moves = size(part, k) == 1;
    for (int d = 0; d < subject->x->rank; d++) {
      moves |= item(&subject->arguments[3], d * part->rank + k) != 0;
    }
    repeats |= !moves;
  }
  return repeats ? "an element is written twice" : NULL;
}

static const char *check_indices(const Subject *subject, const Type *walked) {
  const Argument *indices = &subject->arguments[1];
  RULE((int64_t)indices->count == subject->x->rank, "there must be one index per dimension");
  for (uint32_t d = 0; d < indices->count; d++) {
    const Type *index = type_of(subject, &indices->items[d]);
    RULE(index->dtype == DTYPE_INT64, "an index must be int64");
    RULE(agree(index, walked), "an index has the wrong sizes");
  }
  return keeps_dtype(subject, subject->x);
}

static const char *check_scatter(const Subject *subject) {
  RULES(keeps_type(subject));
  RULES(keeps_dtype(subject, operand(subject, 2)));
  RULES(check_indices(subject, operand(subject, 2)));
  return check_how(subject->arguments[3].string, subject->x->dtype);
}

/* ---- Along dimensions ---- */

static const char *check_reduction(const Subject *subject) {
  const Argument *dimensions = &subject->arguments[1];
  unsigned reduced = 0;
  RULE(subject->x->rank == subject->result->rank, "the result must have the operand's rank");
  for (int i = 0; i < (int)dimensions->count; i++) {
    int64_t dimension = item(dimensions, i);
    RULE(is_dimension(dimension, subject->x), "there is no such dimension");
    RULE(reduced >> dimension == 0, "the dimensions must rise");
    RULE(size(subject->result, (int)dimension) == 1, "a reduced dimension must have size 1");
    reduced |= 1U << dimension;
  }
  RULE(agree_except(subject->x, subject->result, reduced), "a kept dimension changes its size");
  RULES(keeps_dtype(subject, subject->x));
  return computes_in(subject->x->dtype);
}

static const char *check_scan(const Subject *subject) {
  RULE(is_dimension(subject->arguments[1].integer.hint, subject->x), "there is no such dimension");
  RULES(keeps_type(subject));
  return check_how(subject->arguments[2].string, subject->x->dtype);
}

static const char *check_sort_order(const Subject *subject) {
  int64_t dimension = subject->arguments[1].integer.hint;
  RULE(is_dimension(dimension, subject->x), "there is no such dimension");
  RULE(agree_except(subject->x, subject->result, 1U << dimension) &&
           size(subject->result, (int)dimension) <= size(subject->x, (int)dimension),
       "the result may only be shorter along the dimension");
  RULE(subject->result->dtype == DTYPE_INT64, "the result must be int64");
  return computes_in(subject->x->dtype);
}

/* ---- Dense primitives ---- */

static const char *check_dense_operands(const Subject *subject, int count, int least_rank) {
  RULE(subject->result->rank >= least_rank, "the result has too few dimensions");
  for (int i = 0; i < count; i++) {
    const Type *type = operand(subject, i);
    RULE(type->rank == subject->result->rank, "an operand and the result differ in rank");
    if (!dtype_is_floating(type->dtype) || !dtype_is_floating(subject->result->dtype)) {
      RULES(keeps_dtype(subject, type));
    }
  }
  return NULL;
}

static const char *check_matmul(const Subject *subject) {
  RULES(check_dense_operands(subject, 2, 2));
  const Type *b = operand(subject, 1);
  int last = b->rank - 1;
  RULE(size(subject->x, last) == size(b, last - 1), "the inner sizes differ");
  RULE(agree_except(subject->x, subject->result, 1U << last) &&
           agree_except(b, subject->result, 1U << (last - 1)),
       "the result's sizes are not those of the product");
  return NULL;
}

static const char *check_window_list(const Subject *subject, int position, int64_t least) {
  const Argument *list = &subject->arguments[position];
  RULE((int64_t)list->count == subject->x->rank - FIRST_SPATIAL,
       "a list must have one item per spatial dimension");
  for (int i = 0; i < (int)list->count; i++) {
    RULE(item(list, i) >= least && item(list, i) <= MAX_WINDOW_NUMBER,
         "a window, stride, padding or dilation is out of range");
  }
  return NULL;
}

/* A product that fits leaves room for the sums that kernels make of a few of them. */
static bool product_fits(int64_t a, int64_t b) { return a <= VERIFY_MAX_ELEMENTS / b; }

/* Stride, padding and dilation are at positions 2 to 4, after the weight or the window. */
static const char *check_windows(const Subject *subject) {
  RULES(check_window_list(subject, 2, 1));
  RULES(check_window_list(subject, 3, 0));
  RULES(check_window_list(subject, 4, 1));
  for (int d = FIRST_SPATIAL; d < subject->x->rank; d++) {
    int i = d - FIRST_SPATIAL;
    int64_t window =
        subject->op == OP_POOL ? item(&subject->arguments[1], i) : size(operand(subject, 1), d);
    RULE(window > 0, "the window is empty");
    RULE(product_fits(size(subject->result, d), item(&subject->arguments[2], i)) &&
             product_fits(window, item(&subject->arguments[4], i)),
         "an index overflows");
  }
  return size(subject->x, 0) == size(subject->result, 0) ? NULL : "the batch changes its size";
}

static const char *check_convolution(const Subject *subject) {
  RULES(check_dense_operands(subject, 2, FIRST_SPATIAL + 1));
  const Type *weight = operand(subject, 1);
  int64_t groups = subject->arguments[5].integer.hint;
  RULE(groups > 0 && size(subject->x, 1) % groups == 0 && size(weight, 0) % groups == 0,
       "the groups must divide the channels");
  RULE(size(subject->x, 1) / groups == size(weight, 1) &&
           size(weight, 0) == size(subject->result, 1),
       "the weight does not match the channels");
  return check_windows(subject);
}

static const char *check_pool(const Subject *subject) {
  const char *how = subject->arguments[5].string;
  RULES(check_dense_operands(subject, 1, FIRST_SPATIAL + 1));
  RULES(check_window_list(subject, 1, 1));
  RULE(size(subject->x, 1) == size(subject->result, 1), "the number of channels changes");
  RULE(strcmp(how, "maximum") == 0 || strcmp(how, "add") == 0, "`how` must be maximum or add");
  return check_windows(subject);
}

static const char *check_attention(const Subject *subject) {
  enum { BATCH, HEAD, ROW, FEATURE, RANK };
  RULES(check_dense_operands(subject, 3, RANK));
  const Type *q = subject->x;
  const Type *k = operand(subject, 1);
  const Type *v = operand(subject, 2);
  RULE(q->rank == RANK && dtype_is_floating(q->dtype), "the operands must be floating, of rank 4");
  RULE(agree_except(q, k, 1U << HEAD | 1U << ROW) && agree_except(k, v, 1U << FEATURE),
       "the queries, keys and values do not match");
  RULE(size(k, HEAD) > 0 && size(q, HEAD) % size(k, HEAD) == 0,
       "the heads of the keys must divide those of the queries");
  RULE(agree_except(q, subject->result, 1U << FEATURE) &&
           size(v, FEATURE) == size(subject->result, FEATURE),
       "the result has the wrong sizes");
  if (subject->arguments[3].kind == ARGUMENT_NONE) return NULL;
  const Type *mask = operand(subject, 3);
  RULE(mask->dtype == DTYPE_BOOL || dtype_is_floating(mask->dtype),
       "the mask must be bool or floating");
  RULE(agree_except(q, mask, 1U << FEATURE) && size(mask, FEATURE) == size(k, ROW),
       "the mask has the wrong sizes");
  return NULL;
}

/* ---- All of them ---- */

typedef struct OpaqueSearch {
  const Graph *graph;
  bool found;
} OpaqueSearch;

static void look_for_opaque(ValueId value, void *context) {
  OpaqueSearch *search = context;
  search->found |= dtype_category(graph_type(search->graph, value)->dtype) == DTYPE_OPAQUE;
}

static const char *check_opaque_dtypes(const Graph *graph, const Node *node) {
  if (op_info(node->op)->class == CLASS_VIEW || node->op == OP_CONSTANT) return NULL;
  OpaqueSearch search = {graph, false};
  node_visit_operands(node, look_for_opaque, &search);
  if (node->result_count > 0) look_for_opaque(node->first_result, &search);
  return search.found ? "only the host can work on this dtype" : NULL;
}

const char *verify_primitive(const Graph *graph, const Node *node) {
  if (node->op == OP_INPUT || node->op == OP_HOST) return NULL;
  RULES(check_opaque_dtypes(graph, node));
  Subject subject = {graph, node->op, node->arguments, node->argument_count, NULL, NULL};
  if (node->result_count > 0) subject.result = graph_type(graph, node->first_result);
  if (node->arguments[0].kind == ARGUMENT_VALUE) subject.x = operand(&subject, 0);
  if (node->op == OP_CHECK || node->op == OP_REQUIRE)
    return subject.x ? check_test(&subject) : "it needs an operand";
  RULE(subject.result, "it needs a result");
  if (node->op == OP_CONSTANT) return check_constant(&subject);
  if (node->op == OP_FILL) return NULL;
  if (node->op == OP_IOTA) return check_iota(&subject);
  if (node->op == OP_CONCATENATE) return check_concatenate(&subject);
  RULE(subject.x, "it needs an operand");
  if (op_info(node->op)->class == CLASS_POINTWISE) return check_pointwise(&subject);
  if (op_info(node->op)->class == CLASS_REDUCTION) return check_reduction(&subject);
  switch (node->op) {
  case OP_REINDEX: return check_index_map(&subject, 1, subject.result);
  case OP_RESHAPE: return check_reshape(&subject);
  case OP_PAD: return check_pad(&subject);
  case OP_UPDATE: return check_update(&subject);
  case OP_GATHER: return check_indices(&subject, subject.result);
  case OP_SCATTER: return check_scatter(&subject);
  case OP_SCAN: return check_scan(&subject);
  case OP_SORT_ORDER: return check_sort_order(&subject);
  case OP_MATMUL: return check_matmul(&subject);
  case OP_CONVOLUTION: return check_convolution(&subject);
  case OP_ATTENTION: return check_attention(&subject);
  case OP_POOL: return check_pool(&subject);
  default: return "this primitive has no type rule";
  }
}
