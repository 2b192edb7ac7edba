/* A line runs along one dimension. Lines are numbered in row-major order of the others, and those
 * that differ only in the last of these make one block. */
#include "runtime/lines.h"

#include "kernels/ordered.h"

#include <string.h>

enum { CHUNK = 256, SORT_NANOSECONDS = 16, NO_DIMENSION = -1 };

typedef struct Lines {
  const Type *type;
  int along, across; /* either may be NO_DIMENSION */
  int64_t length;
  Span left;
  int64_t index[MAX_RANK], rows; /* of the latest block */
} Lines;

/* The operand whose elements are walked. */
static const Type *walked_type(const Graph *graph, const Node *node) {
  return graph_type(graph, node->arguments[node->op == OP_SCATTER ? 2 : 0].value);
}

static Lines lines_of(const Graph *graph, const Node *node) {
  Lines lines = {walked_type(graph, node), NO_DIMENSION, NO_DIMENSION, .length = 1, .left = {0, 1}};
  const Size *sizes = lines.type->sizes;
  for (int d = 0; d < lines.type->rank; d++) {
    if (sizes[d].hint != 1) lines.along = d;
  }
  if (node->op != OP_SCATTER) lines.along = (int)node->arguments[1].integer.hint;
  for (int d = 0; d < lines.type->rank; d++) {
    *(d == lines.along ? &lines.length : &lines.left.end) *= sizes[d].hint;
    if (d != lines.along && sizes[d].hint != 1) lines.across = d;
  }
  return lines;
}

static bool next_block(Lines *lines) {
  if (lines->left.begin == lines->left.end) return false;
  int64_t number = lines->left.begin;
  for (int d = lines->across; d >= 0; d--) {
    if (d == lines->along) continue;
    lines->index[d] = number % lines->type->sizes[d].hint;
    number /= lines->type->sizes[d].hint;
  }
  lines->rows = lines->left.end - lines->left.begin;
  if (lines->across != NO_DIMENSION) {
    int64_t rest = lines->type->sizes[lines->across].hint - lines->index[lines->across];
    if (rest < lines->rows) lines->rows = rest;
  }
  lines->left.begin += lines->rows;
  return true;
}

static Block block_of(const Lines *lines, const Strided *place, DType dtype) {
  Type type = *lines->type;
  type.dtype = dtype;
  return (Block){strided_at(&type, place, lines->index),
                 lines->across == NO_DIMENSION ? 0 : place->strides[lines->across],
                 lines->along == NO_DIMENSION ? 0 : place->strides[lines->along]};
}

/* False for "set". */
static bool find_reduction(const char *how, BlockReduction *reduction) {
  static const char *const NAMES[] = {
#define X(identifier, name) #name,
      STATOR_BLOCK_REDUCTIONS(X)
#undef X
  };
  for (*reduction = 0; *reduction < BLOCK_REDUCTION_COUNT; ++*reduction) {
    if (strcmp(how, NAMES[*reduction]) == 0) return true;
  }
  return false;
}

/* ---- Scans and sorts ---- */

static OrderedScan *find_scan(const Node *node, DType dtype) {
  BlockReduction reduction;
  if (!find_reduction(node->arguments[2].string, &reduction)) return NULL;
  return ordered_scan(reduction, dtype);
}

static void run_scan(Lines *lines, const Node *node, const Strided *places) {
  DType dtype = lines->type->dtype;
  OrderedScan *scan = find_scan(node, dtype);
  while (next_block(lines)) {
    Block source = block_of(lines, &places[0], dtype), result = block_of(lines, &places[1], dtype);
    scan(&result, &source, lines->rows, lines->length);
  }
}

static Status run_sort(Lines *lines, const OrderedSort *sort, const Strided *places, Error *error) {
  void *scratch = memory_allocate_aligned(ordered_sort_scratch_bytes(sort) + 1);
  if (!scratch) return error_no_memory(error);
  while (next_block(lines)) {
    Block source = block_of(lines, &places[0], sort->dtype);
    Block positions = block_of(lines, &places[1], DTYPE_INT64);
    ordered_sort(sort, &positions, &source, lines->rows, scratch);
  }
  memory_free(scratch);
  return STATUS_OK;
}

/* ---- Scatters ---- */

typedef struct Scatter {
  OrderedScatter *combine;
  BlockPointwise *combine_whole;
  bool overwrites;
  const Type *type; /* of the target */
  const Strided *target;
  Block indices[MAX_RANK], source;
} Scatter;

static bool find_scatter(const Node *node, DType dtype, Scatter *scatter) {
  static const BlockOp OPS[] = {[BLOCK_REDUCE_SUM] = BLOCK_ADD,
                                [BLOCK_REDUCE_PRODUCT] = BLOCK_MULTIPLY,
                                [BLOCK_REDUCE_MAXIMUM] = BLOCK_MAXIMUM,
                                [BLOCK_REDUCE_MINIMUM] = BLOCK_MINIMUM};
  BlockReduction reduction;
  scatter->overwrites = !find_reduction(node->arguments[3].string, &reduction);
  scatter->combine =
      scatter->overwrites ? ordered_overwrite(dtype) : ordered_scatter(reduction, dtype);
  scatter->combine_whole =
      scatter->overwrites ? block_copy(dtype) : block_pointwise(OPS[reduction], dtype);
  return scatter->combine && scatter->combine_whole;
}

static Block part_of(const Block *block, DType dtype, int64_t row, int64_t column) {
  int64_t elements = row * block->row_stride + column * block->step;
  return (Block){(char *)block->data + elements * (int64_t)dtype_bytes(dtype), 0, block->step};
}

/* Adds up the indices that move along the line or those that do not. */
static bool find_offsets(const Scatter *scatter, bool moving, int64_t row, Span columns,
                         int64_t *offsets) {
  int64_t count = columns.end - columns.begin;
  Block sum = {offsets, 0, 1};
  memset(offsets, 0, (size_t)count * sizeof *offsets);
  for (int d = 0; d < scatter->type->rank; d++) {
    Block index = part_of(&scatter->indices[d], DTYPE_INT64, row, columns.begin);
    if ((index.step != 0) == moving &&
        !block_index(&sum, &sum, &index, scatter->type->sizes[d].hint, scatter->target->strides[d],
                     1, count)) {
      return false;
    }
  }
  return true;
}

/* Whether each line of the block lands on adjacent elements, as a row of a table does. */
static bool lands_whole(const Scatter *scatter, int64_t length) {
  int moving_count = 0;
  for (int d = 0; d < scatter->type->rank; d++) {
    const Block *index = &scatter->indices[d];
    if (index->step == 0) continue;
    if (index->row_stride != 0 || scatter->target->strides[d] != 1) return false;
    if (length > scatter->type->sizes[d].hint) return false;
    for (int64_t j = 0; j < length; j++) {
      if (((const int64_t *)index->data)[j * index->step] != j) return false;
    }
    moving_count++;
  }
  return moving_count == 1 && scatter->source.step == 1;
}

static bool scatter_line(const Scatter *scatter, bool is_whole, int64_t row, int64_t length) {
  DType dtype = scatter->type->dtype;
  int64_t offsets[CHUNK];
  if (!find_offsets(scatter, false, row, (Span){0, 1}, offsets)) return false;
  Block target = part_of(&(Block){scatter->target->data, 0, 1}, dtype, 0, offsets[0]);
  if (is_whole) {
    Block source = part_of(&scatter->source, dtype, row, 0);
    scatter->combine_whole(&target, scatter->overwrites ? &source : &target, &source, NULL, 1,
                           length);
    return true;
  }
  for (int64_t column = 0; column < length; column += CHUNK) {
    Span columns = {column, length - column < CHUNK ? length : column + CHUNK};
    if (!find_offsets(scatter, true, row, columns, offsets)) return false;
    Block source = part_of(&scatter->source, dtype, row, column);
    scatter->combine(target.data, offsets, &source, columns.end - column);
  }
  return true;
}

static bool run_scatter(Lines *lines, const Node *node, const Type *type, const Strided *places) {
  Scatter scatter = {.type = type, .target = &places[type->rank + 2]};
  find_scatter(node, type->dtype, &scatter);
  while (next_block(lines)) {
    for (int d = 0; d < type->rank; d++)
      scatter.indices[d] = block_of(lines, &places[1 + d], DTYPE_INT64);
    scatter.source = block_of(lines, &places[type->rank + 1], type->dtype);
    bool is_whole = lands_whole(&scatter, lines->length);
    for (int64_t row = 0; row < lines->rows; row++) {
      if (!scatter_line(&scatter, is_whole, row, lines->length)) return false;
    }
  }
  return true;
}

/* ---- The interface ---- */

bool lines_take(const Graph *graph, const Node *node) {
  if (node->op != OP_SCAN && node->op != OP_SORT_ORDER && node->op != OP_SCATTER) return false;
  const Type *type = walked_type(graph, node);
  if (type_element_count(type) == 0) return false;
  if (node->op == OP_SORT_ORDER) return ordered_sort_takes(type->dtype);
  return node->op == OP_SCAN ? find_scan(node, type->dtype) != NULL
                             : find_scatter(node, type->dtype, &(Scatter){0});
}

bool lines_are_independent(const Graph *graph, const Node *node) {
  return node->op != OP_SCATTER && lines_of(graph, node).left.end > 1;
}

double lines_nanoseconds(const Graph *graph, const Node *node) {
  double elements = (double)type_element_count(walked_type(graph, node));
  if (node->op != OP_SORT_ORDER) return elements;
  return elements +
         SORT_NANOSECONDS * (double)type_element_count(graph_type(graph, node->first_result));
}

Status lines_run(const Graph *graph, const Node *node, const Strided *places, const Worker *worker,
                 Error *error) {
  const Type *result = graph_type(graph, node->first_result);
  Lines lines = lines_of(graph, node);
  lines.left = team_share(worker, lines.left.end);
  if (node->op == OP_SORT_ORDER) {
    OrderedSort sort = {lines.type->dtype, node->arguments[2].boolean, lines.length,
                        result->sizes[lines.along].hint};
    return run_sort(&lines, &sort, places, error);
  }
  if (node->op == OP_SCAN) {
    run_scan(&lines, node, places);
  } else if (!run_scatter(&lines, node, result, places)) {
    error_set(error, STATUS_BAD_DATA, "an index is out of range");
    error->origin = node->origin;
    return STATUS_BAD_DATA;
  }
  return STATUS_OK;
}
