/* The part is walked a row at a time. A row of an update that lies along memory is one
 * copy. An element whose index is out of range is left out, since nothing will overwrite it. */
#include "runtime/save.h"

#include <string.h>

typedef struct Overwritten {
  const Type *whole;
  const Strided *places;
  int index_count; /* 0 for an update */
} Overwritten;

static int64_t offset_of(const Strided *place, const Cursor *row) {
  int64_t offset = 0;
  for (int d = 0; d < row->rank; d++) offset += row->index[d] * place->strides[d];
  return offset;
}

/* The offset in the target of one element of a scatter. False if one of its indices is out of
 * range. */
static bool find_element(const Overwritten *target, const int64_t *const *indices, int last,
                         int64_t column, int64_t *offset) {
  *offset = 0;
  for (int d = 0; d < target->index_count; d++) {
    int64_t index = indices[d][last < 0 ? 0 : column * target->places[1 + d].strides[last]];
    if (index < 0 || index >= target->whole->sizes[d].hint) return false;
    *offset += index * target->places[0].strides[d];
  }
  return true;
}

static void move(char *saved, char *original, size_t bytes, bool restores) {
  memcpy(restores ? original : saved, restores ? saved : original, bytes);
}

void save_move(const Graph *graph, const Step *step, const Strided *places, bool restores,
               Journal *journal) {
  const Node *node = &graph->nodes.items[step->node];
  const Type *part = graph_type(graph, step->value);
  Overwritten target = {graph_type(graph, node->first_result), places, step->place_count - 2};
  int last = part->rank - 1;
  int64_t width = last < 0 ? 1 : part->sizes[last].hint;
  int64_t bytes = (int64_t)dtype_bytes(part->dtype);
  int64_t step_in_update = last < 0 ? 0 : places[0].strides[last];
  bool is_update = node->op == OP_UPDATE;
  char *saved = places[step->place_count - 1].data;
  Type rows = {part->dtype, last < 0 ? 0 : last, .sizes = part->sizes};
  for (Cursor row = cursor_over(&rows); row.is_valid && width > 0; cursor_advance(&row)) {
    const int64_t *indices[MAX_RANK];
    for (int d = 0; d < target.index_count; d++) {
      indices[d] = (const int64_t *)places[1 + d].data + offset_of(&places[1 + d], &row);
    }
    char *first = (char *)places[0].data + (is_update ? offset_of(&places[0], &row) * bytes : 0);
    int64_t run = is_update && step_in_update == 1 ? width : 1;
    for (int64_t column = 0; column < width; column += run, saved += run * bytes) {
      int64_t offset = column * step_in_update;
      if (!is_update && !find_element(&target, indices, last, column, &offset)) continue;
      if (journal) journal_keep(journal, first + offset * bytes, (size_t)(run * bytes));
      if (run * bytes == sizeof(float)) {
        move(saved, first + offset * bytes, sizeof(float), restores); /* inlined */
      } else {
        move(saved, first + offset * bytes, (size_t)(run * bytes), restores);
      }
    }
  }
}
