/* Attention that never holds more than a block of scores.
 *
 * A task is one panel of queries of one head, with a query in each lane. Keys and values are then
 * the left operands, read as they lie; the softmax needs no reduction across lanes; and the weights
 * that it leaves are already the packed right operand of the second product. A worker takes
 * several of its panels through each block of keys together.
 *
 * A few queries, as in decoding, would leave most lanes empty. They are taken one at a time, with
 * keys in the lanes of the scores and features in the lanes of the result. */
#include "kernels/dense/plan.h"

#include <math.h>

enum { MAX_BLOCK_KEYS = 256, MAX_GROUP_PANELS = 32, MAX_CACHED_BIASES = 8, WIDENED_KEYS = 64 };

typedef struct Attention {
  DensePlan base;
  int64_t strides[DENSE_SLOT_COUNT][4];
  int64_t heads, group_heads, queries, keys, depth, features;
  bool causal, mask_is_bool;
  Format key_format, value_format;
  float scale;
  int64_t panels, group_panels, panel_floats, block_keys, cached_biases;
  int64_t panels_offset, scores_offset, biases_offset, keys_offset, values_offset;
} Attention;

typedef struct Head {
  int64_t index;
  Matrix queries;
  Operand keys, values;
  Placement mask;
  Destination result;
} Head;

/* Blocks of the mask as [key][query] floats. Heads usually share a mask, and so share these. */
typedef struct BiasCache {
  struct {
    int64_t mask_offset, query, key;
  } entries[MAX_CACHED_BIASES];
} BiasCache;

static Head locate_head(const Attention *plan, const DenseCall *call, int64_t index) {
  Placement placements[DENSE_SLOT_COUNT];
  int64_t item = index / plan->heads, head = index % plan->heads, group = head / plan->group_heads;
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const int64_t *strides = plan->strides[slot];
    int64_t own = slot == DENSE_SECOND || slot == DENSE_VALUES ? group : head;
    placements[slot] = (Placement){item * strides[0] + own * strides[1], strides[2], strides[3]};
  }
  return (Head){
      .index = index,
      .queries = call_matrix(call, DENSE_FIRST, placements[DENSE_FIRST]),
      .keys = placed_operand(call->data[DENSE_SECOND], placements[DENSE_SECOND], plan->key_format),
      .values =
          placed_operand(call->data[DENSE_VALUES], placements[DENSE_VALUES], plan->value_format),
      .mask = placements[DENSE_MASK],
      .result = plan_destination(&plan->base, call, placements)};
}

/* The source as it lies, or in `room` if it has halves or a copy is asked for. */
static Matrix read_floats(const Attention *plan, Operand source, int64_t rows, int64_t columns,
                          float *room, bool copies) {
  int64_t stride = spread_stride(columns);
  if (format_is_half(source.format)) {
    plan->base.micro->widen(room, stride, source, rows, columns);
  } else if (copies) {
    plan->base.micro->pack(room, stride, operand_matrix(source), rows, columns);
  } else {
    return operand_matrix(source);
  }
  return (Matrix){room, stride, 1};
}

static float reciprocal_or_zero(float total) { return total == 0 ? 0 : 1 / total; }

/* One query's part of the mask as floats, in `room` if it has to be converted. */
static Matrix mask_row(const Attention *plan, const DenseCall *call, const Head *head,
                       int64_t query, Span keys, float *room) {
  Placement mask = head->mask;
  mask.offset += query * mask.row_stride + keys.begin * mask.column_stride;
  if (!plan->mask_is_bool) return call_matrix(call, DENSE_MASK, mask);
  const uint8_t *kept = (const uint8_t *)call->data[DENSE_MASK] + mask.offset;
  if (mask.column_stride == 1) {
    plan->base.micro->mask_to_bias(room, kept, span_length(keys));
  } else {
    for (int64_t i = 0; i < span_length(keys); i++) {
      room[i] = kept[i * mask.column_stride] ? 0 : -INFINITY;
    }
  }
  return (Matrix){room, span_length(keys), 1};
}

/* ---- Queries in the lanes ---- */

/* Converts through the scores' scratch, before they are computed. */
static Matrix find_bias(const Attention *plan, const Assignment *assignment, const Head *head,
                        Span queries, Span keys, int64_t entry, BiasCache *cache) {
  const MicroKernels *micro = plan->base.micro;
  int64_t width = round_up(span_length(queries), micro->lanes);
  float *bias = assignment->scratch + plan->biases_offset +
                entry * plan->block_keys * micro->tile_vectors * micro->lanes;
  if (cache->entries[entry].mask_offset == head->mask.offset &&
      cache->entries[entry].query == queries.begin && cache->entries[entry].key == keys.begin) {
    return (Matrix){bias, width, 1};
  }
  cache->entries[entry].mask_offset = head->mask.offset;
  cache->entries[entry].query = queries.begin;
  cache->entries[entry].key = keys.begin;

  float *room = assignment->scratch + plan->scores_offset;
  Matrix rows = mask_row(plan, assignment->call, head, queries.begin, keys, room);
  for (int64_t i = 1; i < span_length(queries) && plan->mask_is_bool; i++) {
    mask_row(plan, assignment->call, head, queries.begin + i, keys, room + i * rows.row_stride);
  }
  micro->pack(bias, width, matrix_transposed(rows), span_length(keys), span_length(queries));
  return (Matrix){bias, width, 1};
}

/* A panel whose softmax is under way. Its matrices have a query in each of `width` columns. */
typedef struct QueryPanel {
  int64_t index, width;
  Span queries;
  int64_t visible_keys;
  float *packed, *outputs, *peaks, *totals;
} QueryPanel;

/* [key][depth] and [feature][key]: the left operands of the two products. */
typedef struct KeyBlock {
  Span keys;
  Matrix scoring, mixing;
} KeyBlock;

static QueryPanel open_panel(const Attention *plan, const Head *head, int64_t index, float *room) {
  const MicroKernels *micro = plan->base.micro;
  Span vectors = span_part((Span){0, divide_up(plan->queries, micro->lanes)}, index, plan->panels);
  QueryPanel panel = {.index = index,
                      .width = span_length(vectors) * micro->lanes,
                      .queries = span_scaled(vectors, micro->lanes, plan->queries),
                      .packed = room};
  panel.visible_keys = plan->causal ? smaller(panel.queries.end, plan->keys) : plan->keys;
  panel.outputs = panel.packed + plan->depth * panel.width;
  panel.peaks = panel.outputs + plan->features * panel.width;
  panel.totals = panel.peaks + panel.width;
  micro->pack(panel.packed, panel.width,
              matrix_transposed(matrix_at(head->queries, panel.queries.begin, 0)), plan->depth,
              span_length(panel.queries));
  for (int64_t i = 0; i < panel.width; i++) {
    panel.peaks[i] = -INFINITY;
    panel.totals[i] = 0;
  }
  return panel;
}

/* A head's keys and values usually lie among those of the other heads. Where that makes them
 * compete for a few places in the cache, a copy pays once it has been read a few times. */
static bool is_worth_copying(Operand rows, int64_t readers) {
  enum { CROWDING_STRIDE = 256, LEAST_READERS = 3 };
  return readers >= LEAST_READERS && rows.row_stride % CROWDING_STRIDE == 0;
}

static KeyBlock open_block(const Attention *plan, float *scratch, const Head *head, Span keys,
                           int64_t readers) {
  Operand scoring = operand_at(head->keys, keys.begin, 0);
  Operand values = operand_at(head->values, keys.begin, 0);
  Operand mixing = {values.data, values.column_stride, values.row_stride, values.format};
  return (KeyBlock){keys,
                    read_floats(plan, scoring, span_length(keys), plan->depth,
                                scratch + plan->keys_offset, is_worth_copying(scoring, readers)),
                    read_floats(plan, mixing, plan->features, span_length(keys),
                                scratch + plan->values_offset, is_worth_copying(values, readers))};
}

static void attend_block(const Attention *plan, float *scores, const QueryPanel *panel,
                         const KeyBlock *block, Matrix bias, Errands *errands) {
  const MicroKernels *micro = plan->base.micro;
  int64_t first_key = block->keys.begin, width = panel->width;
  int64_t keys = smaller(block->keys.end, panel->visible_keys) - first_key;

  Multiplication job = {.left = block->scoring,
                        .depth = plan->depth,
                        .destination = destination_plain(scores, width),
                        .errands = errands};
  job.destination.terms[TERM_SCALE] = (Matrix){&plan->scale, 0, 0};
  job.destination.terms[TERM_SHIFT] = bias;
  Panel right = panel_of(micro, panel->packed, width, width);
  multiply_panels(micro, &job, (Span){0, keys}, &right, 1);

  micro->softmax_step(&(SoftmaxStep){
      .scores = scores,
      .keys = keys,
      .width = width,
      .peaks = panel->peaks,
      .totals = panel->totals,
      .outputs = panel->outputs,
      .output_rows = first_key > 0 ? plan->features : 0,
      .diagonal = plan->causal ? panel->queries.begin - first_key : plan->keys,
  });

  job = (Multiplication){.left = block->mixing,
                         .depth = keys,
                         .destination = destination_plain(panel->outputs, width),
                         .errands = errands};
  job.destination.accumulates = first_key > 0;
  right.data = scores;
  multiply_panels(micro, &job, (Span){0, plan->features}, &right, 1);
}

static void close_panel(const Attention *plan, const Assignment *assignment, const Head *head,
                        const QueryPanel *panel) {
  for (int64_t i = 0; i < panel->width; i++)
    panel->totals[i] = reciprocal_or_zero(panel->totals[i]);
  Destination result = head->result;
  destination_move(&result, panel->queries.begin, 0);
  result.terms[TERM_SCALE] = (Matrix){panel->totals, 1, 0};
  destination_store(plan->base.micro, &result, (Matrix){panel->outputs, 1, panel->width},
                    span_length(panel->queries), plan->features);
  assignment_report(assignment, (DenseTile){head->index, panel->queries, {0, plan->features}});
}

/* Some panels of one head take turns at each block of keys, while that is in cache. */
static void attend_group(const Attention *plan, const Assignment *assignment, const Head *head,
                         Span turns, BiasCache *cache, Errands *errands) {
  float *scratch = assignment->scratch;
  QueryPanel panels[MAX_GROUP_PANELS];
  int64_t count = span_length(turns), visible_keys = 0;
  for (int64_t i = 0; i < count; i++) {
    /* Early and late queries alternate, which evens out the shares of a causal head. */
    int64_t turn = turns.begin + i, index = turn % 2 ? plan->panels - 1 - turn / 2 : turn / 2;
    panels[i] =
        open_panel(plan, head, index, scratch + plan->panels_offset + i * plan->panel_floats);
    visible_keys = larger(visible_keys, panels[i].visible_keys);
  }

  int64_t blocks = divide_up(plan->keys, plan->block_keys);
  for (int64_t step = 0; step == 0 || step * plan->block_keys < visible_keys; step++) {
    Span keys = span_scaled((Span){step, step + 1}, plan->block_keys, visible_keys);
    KeyBlock block = open_block(plan, scratch, head, keys, count);
    for (const QueryPanel *panel = panels; panel < panels + count; panel++) {
      if (step > 0 && panel->visible_keys <= keys.begin) continue;
      Matrix bias = {0};
      if (plan->base.has_slot[DENSE_MASK]) {
        bias = find_bias(plan, assignment, head, panel->queries,
                         (Span){keys.begin, smaller(keys.end, panel->visible_keys)},
                         (panel->index * blocks + step) % plan->cached_biases, cache);
      }
      attend_block(plan, scratch + plan->scores_offset, panel, &block, bias, errands);
    }
  }
  for (int64_t i = 0; i < count; i++) close_panel(plan, assignment, head, &panels[i]);
}

/* Few keys give little work for each line of a head, so waiting for those lines would take as long
 * as the work. */
static void plan_errands(const Attention *plan, const Assignment *assignment, const Head *head,
                         Errands *errands) {
  if ((head->index + 1) * plan->panels < assignment->tasks.end) {
    Head next = locate_head(plan, assignment->call, head->index + 1);
    errands_add(errands, next.values, plan->keys, plan->features, false);
    errands_add(errands, next.keys, plan->keys, plan->depth, false);
    errands_add(errands, matrix_operand(next.queries), plan->queries, plan->depth, false);
  }
  errands_add_result(errands, &head->result, plan->queries, plan->features);
}

static void run_panels(const DensePlan *base, const Assignment *assignment) {
  const Attention *plan = (const Attention *)base;
  BiasCache cache;
  for (int i = 0; i < MAX_CACHED_BIASES; i++) cache.entries[i].query = -1;
  for (Span tasks = assignment->tasks; span_length(tasks) > 0;) {
    Head head = locate_head(plan, assignment->call, tasks.begin / plan->panels);
    int64_t turn = tasks.begin % plan->panels;
    int64_t count =
        even_block(smaller(plan->panels - turn, span_length(tasks)), plan->group_panels, 1);
    Errands errands = {0};
    if (count == plan->panels && plan->keys <= 2 * plan->block_keys)
      plan_errands(plan, assignment, &head, &errands);
    attend_group(plan, assignment, &head, (Span){turn, turn + count}, &cache, &errands);
    tasks.begin += count;
  }
}

/* ---- One query at a time ---- */

static void score_query(const Attention *plan, const Assignment *assignment, const Head *head,
                        int64_t query, int64_t keys) {
  float *scores = assignment->scratch + plan->scores_offset;
  Dots job = {.left = head->keys,
              .right = matrix_transposed(matrix_at(head->queries, query, 0)),
              .depth = plan->depth,
              .sums = scores};
  multiply_dots(plan->base.micro, &job, keys, 1);
  Destination scaled = destination_plain(scores, 0);
  scaled.terms[TERM_SCALE] = (Matrix){&plan->scale, 0, 0};
  if (plan->base.has_slot[DENSE_MASK]) {
    scaled.terms[TERM_SHIFT] = mask_row(plan, assignment->call, head, query, (Span){0, keys},
                                        assignment->scratch + plan->biases_offset);
  }
  destination_store(plan->base.micro, &scaled, (Matrix){scores, 0, 1}, 1, keys);
}

static void mix_values(const Attention *plan, Multiplication *job, Matrix values) {
  const MicroKernels *micro = plan->base.micro;
  Span vectors = {0, plan->features / micro->lanes};
  int64_t panels = count_panels(micro, plan->features);
  for (int64_t i = 0; i < panels; i++) {
    Span part = span_scaled(span_part(vectors, i, panels), micro->lanes, plan->features);
    Panel panel = panel_of(micro, values.data + part.begin, values.row_stride, span_length(part));
    panel.column = part.begin;
    multiply_panels(micro, job, (Span){0, 1}, &panel, 1);
  }
}

static void attend_query(const Attention *plan, const Assignment *assignment, const Head *head,
                         int64_t query) {
  const MicroKernels *micro = plan->base.micro;
  float *scores = assignment->scratch + plan->scores_offset;
  int64_t keys = plan->causal ? smaller(query + 1, plan->keys) : plan->keys;
  score_query(plan, assignment, head, query, keys);
  float factor = reciprocal_or_zero(micro->softmax_row(scores, keys));

  Multiplication job = {.destination = head->result};
  destination_move(&job.destination, query, 0);
  int64_t step = format_is_half(plan->value_format) ? WIDENED_KEYS : keys;
  Span block = {0};
  do {
    block = (Span){block.end, smaller(block.end + step, keys)};
    job.left = (Matrix){scores + block.begin, 0, 1};
    job.depth = span_length(block);
    job.destination.accumulates = block.begin > 0;
    if (block.end == keys) job.destination.terms[TERM_SCALE] = (Matrix){&factor, 0, 0};
    mix_values(plan, &job,
               read_floats(plan, operand_at(head->values, block.begin, 0), job.depth,
                           plan->features, assignment->scratch + plan->values_offset, false));
  } while (block.end < keys);
}

static void run_queries(const DensePlan *base, const Assignment *assignment) {
  const Attention *plan = (const Attention *)base;
  for (int64_t task = assignment->tasks.begin; task < assignment->tasks.end; task++) {
    Head head = locate_head(plan, assignment->call, task);
    for (int64_t query = 0; query < plan->queries; query++) {
      attend_query(plan, assignment, &head, query);
    }
    assignment_report(assignment, (DenseTile){task, {0, plan->queries}, {0, plan->features}});
  }
}

/* ---- Planning ---- */

static bool suits_single_queries(const Attention *plan) {
  int lanes = plan->base.micro->lanes;
  return plan->queries <= lanes / 4 && plan->features % lanes == 0 &&
         plan->strides[DENSE_FIRST][3] == 1 && plan->strides[DENSE_SECOND][3] == 1 &&
         plan->strides[DENSE_VALUES][3] == 1 && plan->strides[DENSE_VALUES][2] > 0 &&
         plan->strides[DENSE_RESULT][3] == 1;
}

static void plan_queries(Attention *plan) {
  plan->base.run = run_queries;
  plan->scores_offset = plan_reserve(&plan->base, plan->keys + DOT_ROWS);
  plan->biases_offset = plan_reserve(&plan->base, plan->mask_is_bool ? plan->keys : 0);
  if (format_is_half(plan->value_format))
    plan->values_offset = plan_reserve(&plan->base, WIDENED_KEYS * spread_stride(plan->features));
}

static void plan_panels(Attention *plan) {
  DensePlan *base = &plan->base;
  base->micro = fitting_kernels(base->micro, plan->keys, plan->queries);
  int64_t width = (int64_t)base->micro->tile_vectors * base->micro->lanes;
  base->run = run_panels;
  plan->panels = divide_up(plan->queries, width);
  base->tasks *= plan->panels;
  plan->block_keys = even_block(plan->keys, MAX_BLOCK_KEYS, LINE_FLOATS);
  int64_t blocks = plan->panels * larger(divide_up(plan->keys, plan->block_keys), 1);
  bool is_shared = plan->strides[DENSE_MASK][1] == 0 && blocks <= MAX_CACHED_BIASES;
  plan->cached_biases = is_shared ? blocks : 1;
  plan->panel_floats = round_up((plan->depth + plan->features + 2) * width, LINE_FLOATS);
  int64_t fitting = divide_up(plan_cache_floats() / 2, plan->panel_floats);
  plan->group_panels = smaller(smaller(fitting, MAX_GROUP_PANELS), larger(plan->panels, 1));
  plan->panels_offset = plan_reserve(base, plan->group_panels * plan->panel_floats);
  plan->scores_offset = plan_reserve(base, plan->block_keys * width);
  plan->keys_offset = plan_reserve(base, plan->block_keys * spread_stride(plan->depth));
  plan->values_offset = plan_reserve(base, plan->features * spread_stride(plan->block_keys));
  int64_t biases = base->has_slot[DENSE_MASK] ? plan->cached_biases : 0;
  plan->biases_offset = plan_reserve(base, biases * plan->block_keys * width);
}

Status attention_plan(const Planning *planning) {
  const DenseProblem *problem = planning->problem;
  const int64_t *query = problem->tensors[DENSE_FIRST].sizes;
  const int64_t *value = problem->tensors[DENSE_VALUES].sizes;
  Attention plan = {.base = planning->base,
                    .heads = query[1],
                    .group_heads = query[1] / value[1],
                    .queries = query[2],
                    .keys = value[2],
                    .depth = query[3],
                    .features = value[3],
                    .causal = problem->causal,
                    .key_format = dtype_format(problem->tensors[DENSE_SECOND].dtype),
                    .value_format = dtype_format(problem->tensors[DENSE_VALUES].dtype),
                    .scale = problem->score_scale};
  plan.mask_is_bool =
      plan.base.has_slot[DENSE_MASK] && problem->tensors[DENSE_MASK].dtype == DTYPE_BOOL;
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    for (int i = 0; i < 4; i++) plan.strides[slot][i] = problem->tensors[slot].strides[i];
  }
  plan.base.tasks = query[0] * query[1];
  if (suits_single_queries(&plan)) {
    plan_queries(&plan);
  } else {
    plan_panels(&plan);
  }
  double scores = (double)(query[0] * query[1]) * (double)(plan.queries * plan.keys);
  plan_limit_workers(&plan.base,
                     scores * (double)(plan.depth + plan.features) / plan.base.micro->lanes);
  return plan_finish(planning, &plan.base, sizeof plan);
}
