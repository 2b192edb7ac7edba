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
  int64_t element_bytes, length; /* of a line */
  Block indices[MAX_RANK], source;
  bool is_whole;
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

static Block part_of(const Block *block, int64_t element_bytes, int64_t row, int64_t column) {
  int64_t elements = row * block->row_stride + column * block->step;
  return (Block){(char *)block->data + elements * element_bytes, 0, block->step};
}

/* Adds up the indices that move along a line, for some columns of one row; or those that do not,
 * for some rows. The second are where the lines begin. */
static bool find_offsets(const Scatter *scatter, bool moving, int64_t row, int64_t column,
                         int64_t count, int64_t *offsets) {
  Block sum = {offsets, 0, 1};
  memset(offsets, 0, (size_t)count * sizeof *offsets);
  for (int d = 0; d < scatter->type->rank; d++) {
    Block index = part_of(&scatter->indices[d], sizeof(int64_t), row, column);
    if ((index.step != 0) != moving) continue;
    if (!moving) index.step = scatter->indices[d].row_stride;
    if (!block_index(&sum, &sum, &index, scatter->type->sizes[d].hint, scatter->target->strides[d],
                     1, count)) {
      return false;
    }
  }
  return true;
}

/* Lines that begin at different offsets share no element. So every worker reads all beginnings, and
 * takes the lines that begin in its part of the target, which keeps each element's order. */
static Span owned_beginnings(const Scatter *scatter, const Worker *worker) {
  Span all = {0, 1};
  for (int d = 0; d < scatter->type->rank; d++) {
    int64_t reach = (scatter->type->sizes[d].hint - 1) * scatter->target->strides[d];
    if (scatter->indices[d].step == 0) *(reach < 0 ? &all.begin : &all.end) += reach;
  }
  Span share = team_share(worker, all.end - all.begin);
  return (Span){all.begin + share.begin, all.begin + share.end};
}

/* Whether each line of the block lands on adjacent elements, as a row of a table does. */
static bool lands_whole(const Scatter *scatter) {
  int64_t length = scatter->length;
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

static Block target_at(const Scatter *scatter, int64_t offset) {
  return part_of(&(Block){scatter->target->data, 0, 1}, scatter->element_bytes, 0, offset);
}

static bool scatter_line(const Scatter *scatter, int64_t row, int64_t beginning) {
  Block target = target_at(scatter, beginning);
  int64_t length = scatter->length, offsets[CHUNK];
  if (scatter->is_whole) {
    Block source = part_of(&scatter->source, scatter->element_bytes, row, 0);
    scatter->combine_whole(&target, scatter->overwrites ? &source : &target, &source, NULL, 1,
                           length);
    return true;
  }
  for (int64_t column = 0; column < length; column += CHUNK) {
    int64_t count = length - column < CHUNK ? length - column : CHUNK;
    if (!find_offsets(scatter, true, row, column, count, offsets)) return false;
    Block source = part_of(&scatter->source, scatter->element_bytes, row, column);
    scatter->combine(target.data, offsets, &source, count);
  }
  return true;
}

/* Asks for the start of a line that lands whole, which no prefetcher could foresee. */
static void request_line(const Scatter *scatter, int64_t row, int64_t beginning) {
  enum { MOST_BYTES = 4 * MEMORY_LINE_BYTES };
  const char *target = target_at(scatter, beginning).data;
  const char *source = part_of(&scatter->source, scatter->element_bytes, row, 0).data;
  int64_t bytes = scatter->length * scatter->element_bytes;
  for (int64_t at = 0; at < bytes && at < MOST_BYTES; at += MEMORY_LINE_BYTES) {
    __builtin_prefetch(target + at, 1);
    __builtin_prefetch(source + at);
  }
}

static bool scatter_rows(const Scatter *scatter, Span owned, int64_t first_row, int64_t row_count) {
  enum { LINES_AHEAD = 6 };
  int64_t beginnings[CHUNK], rows[CHUNK], count = 0;
  if (!find_offsets(scatter, false, first_row, 0, row_count, beginnings)) return false;
  for (int64_t i = 0; i < row_count; i++) {
    int64_t beginning = beginnings[count] = beginnings[i];
    rows[count] = first_row + i;
    count += (beginning >= owned.begin) & (beginning < owned.end);
  }
  for (int64_t i = 0; i < count; i++) {
    if (scatter->is_whole && i + LINES_AHEAD < count)
      request_line(scatter, rows[i + LINES_AHEAD], beginnings[i + LINES_AHEAD]);
    if (!scatter_line(scatter, rows[i], beginnings[i])) return false;
  }
  return true;
}

static bool run_scatter(Lines *lines, const Node *node, const Type *type, const Strided *places,
                        const Worker *worker) {
  Scatter scatter = {.type = type,
                     .target = &places[type->rank + 2],
                     .element_bytes = (int64_t)dtype_bytes(type->dtype),
                     .length = lines->length};
  find_scatter(node, type->dtype, &scatter);
  while (next_block(lines)) {
    for (int d = 0; d < type->rank; d++)
      scatter.indices[d] = block_of(lines, &places[1 + d], DTYPE_INT64);
    scatter.source = block_of(lines, &places[type->rank + 1], type->dtype);
    scatter.is_whole = lands_whole(&scatter);
    Span owned = owned_beginnings(&scatter, worker);
    for (int64_t row = 0; row < lines->rows; row += CHUNK) {
      int64_t count = lines->rows - row < CHUNK ? lines->rows - row : CHUNK;
      if (!scatter_rows(&scatter, owned, row, count)) return false;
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
  return lines_of(graph, node).left.end > 1;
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
  if (node->op != OP_SCATTER) lines.left = team_share(worker, lines.left.end);
  if (node->op == OP_SORT_ORDER) {
    OrderedSort sort = {lines.type->dtype, node->arguments[2].boolean, lines.length,
                        result->sizes[lines.along].hint};
    return run_sort(&lines, &sort, places, error);
  }
  if (node->op == OP_SCAN) {
    run_scan(&lines, node, places);
  } else if (!run_scatter(&lines, node, result, places, worker)) {
    error_set(error, STATUS_BAD_DATA, "an index is out of range");
    error->origin = node->origin;
    return STATUS_BAD_DATA;
  }
  return STATUS_OK;
}
