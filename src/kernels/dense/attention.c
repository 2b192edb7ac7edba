/* Attention that never holds more than a block of scores.
 *
 * A task is one panel of queries of one head, with a query in each lane. Keys and values are then
 * the left operands, read as they lie; the softmax needs no reduction across lanes; and the weights
 * that it leaves are already the packed right operand of the second product.
 *
 * A few queries, as in decoding, would leave most lanes empty. They are taken one at a time, with
 * keys in the lanes of the scores and features in the lanes of the result. */
#include "kernels/dense/plan.h"

#include <math.h>

enum { MAX_BLOCK_KEYS = 256, MAX_CACHED_BIASES = 8, WIDENED_KEYS = 64 };

typedef struct Attention {
  DensePlan base;
  int64_t strides[DENSE_SLOT_COUNT][4];
  int64_t heads, group_heads, queries, keys, depth, features;
  bool causal, mask_is_bool;
  Format key_format, value_format;
  float scale;
  int64_t panels, block_keys, cached_biases;
  int64_t queries_offset, scores_offset, outputs_offset, peaks_offset, totals_offset, biases_offset;
  int64_t widened_offset;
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

/* Some keys or values as floats, which last until the next call. */
static Matrix read_block(const Attention *plan, float *scratch, Operand all, Span keys,
                         int64_t width) {
  Operand block = operand_at(all, keys.begin, 0);
  if (!format_is_half(block.format)) return operand_matrix(block);
  float *widened = scratch + plan->widened_offset;
  int64_t stride = round_up(width, LINE_FLOATS);
  plan->base.micro->widen(widened, stride, block, span_length(keys), width);
  return (Matrix){widened, stride, 1};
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

static void attend_block(const Attention *plan, float *scratch, const Head *head, Span queries,
                         Span keys, Matrix bias) {
  const MicroKernels *micro = plan->base.micro;
  int64_t width = round_up(span_length(queries), micro->lanes);
  float *scores = scratch + plan->scores_offset, *outputs = scratch + plan->outputs_offset;

  Multiplication job = {.left = read_block(plan, scratch, head->keys, keys, plan->depth),
                        .depth = plan->depth,
                        .destination = destination_plain(scores, width)};
  job.destination.terms[TERM_SCALE] = (Matrix){&plan->scale, 0, 0};
  job.destination.terms[TERM_SHIFT] = bias;
  Panel panel = panel_of(micro, scratch + plan->queries_offset, width, width);
  multiply_panels(micro, &job, (Span){0, span_length(keys)}, &panel, 1);

  micro->softmax_step(&(SoftmaxStep){
      .scores = scores,
      .keys = span_length(keys),
      .width = width,
      .peaks = scratch + plan->peaks_offset,
      .totals = scratch + plan->totals_offset,
      .outputs = outputs,
      .output_rows = keys.begin > 0 ? plan->features : 0,
      .diagonal = plan->causal ? queries.begin - keys.begin : plan->keys,
  });

  job = (Multiplication){
      .left = matrix_transposed(read_block(plan, scratch, head->values, keys, plan->features)),
      .depth = span_length(keys),
      .destination = destination_plain(outputs, width)};
  job.destination.accumulates = keys.begin > 0;
  panel.data = scores;
  multiply_panels(micro, &job, (Span){0, plan->features}, &panel, 1);
}

static void attend_panel(const Attention *plan, const Assignment *assignment, const Head *head,
                         int64_t panel, BiasCache *cache) {
  const MicroKernels *micro = plan->base.micro;
  float *scratch = assignment->scratch;
  Span vectors = span_part((Span){0, divide_up(plan->queries, micro->lanes)}, panel, plan->panels);
  Span queries = span_scaled(vectors, micro->lanes, plan->queries);
  int64_t width = span_length(vectors) * micro->lanes;
  micro->pack(scratch + plan->queries_offset, width,
              matrix_transposed(matrix_at(head->queries, queries.begin, 0)), plan->depth,
              span_length(queries));
  float *totals = scratch + plan->totals_offset;
  for (int64_t i = 0; i < width; i++) {
    scratch[plan->peaks_offset + i] = -INFINITY;
    totals[i] = 0;
  }

  int64_t visible = plan->causal ? lesser(queries.end, plan->keys) : plan->keys;
  int64_t entry = panel * divide_up(plan->keys, plan->block_keys);
  Span keys = {0};
  do {
    keys = (Span){keys.end, lesser(keys.end + plan->block_keys, visible)};
    Matrix bias = {0};
    if (plan->base.has_slot[DENSE_MASK]) {
      bias = find_bias(plan, assignment, head, queries, keys, entry++ % plan->cached_biases, cache);
    }
    attend_block(plan, scratch, head, queries, keys, bias);
  } while (keys.end < visible);

  for (int64_t i = 0; i < width; i++) totals[i] = reciprocal_or_zero(totals[i]);
  Destination result = head->result;
  destination_move(&result, queries.begin, 0);
  result.terms[TERM_SCALE] = (Matrix){totals, 1, 0};
  destination_store(micro, &result, (Matrix){scratch + plan->outputs_offset, 1, width},
                    span_length(queries), plan->features);
  assignment_report(assignment, (DenseTile){head->index, queries, {0, plan->features}});
}

static void run_panels(const DensePlan *base, const Assignment *assignment) {
  const Attention *plan = (const Attention *)base;
  BiasCache cache;
  for (int i = 0; i < MAX_CACHED_BIASES; i++) cache.entries[i].query = -1;
  for (int64_t task = assignment->tasks.begin; task < assignment->tasks.end; task++) {
    Head head = locate_head(plan, assignment->call, task / plan->panels);
    /* Early and late queries alternate, which evens out the shares of a causal head. */
    int64_t turn = task % plan->panels;
    attend_panel(plan, assignment, &head, turn % 2 ? plan->panels - 1 - turn / 2 : turn / 2,
                 &cache);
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
  int64_t keys = plan->causal ? lesser(query + 1, plan->keys) : plan->keys;
  score_query(plan, assignment, head, query, keys);
  float factor = reciprocal_or_zero(micro->softmax_row(scores, keys));

  Multiplication job = {.destination = head->result};
  destination_move(&job.destination, query, 0);
  int64_t step = format_is_half(plan->value_format) ? WIDENED_KEYS : keys;
  Span block = {0};
  do {
    block = (Span){block.end, lesser(block.end + step, keys)};
    job.left = (Matrix){scores + block.begin, 0, 1};
    job.depth = span_length(block);
    job.destination.accumulates = block.begin > 0;
    if (block.end == keys) job.destination.terms[TERM_SCALE] = (Matrix){&factor, 0, 0};
    mix_values(plan, &job,
               read_block(plan, assignment->scratch, head->values, block, plan->features));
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
}

static void plan_panels(Attention *plan) {
  DensePlan *base = &plan->base;
  int64_t width = (int64_t)base->micro->tile_vectors * base->micro->lanes;
  base->run = run_panels;
  plan->panels = divide_up(plan->queries, width);
  base->tasks *= plan->panels;
  plan->block_keys = even_block(plan->keys, MAX_BLOCK_KEYS, LINE_FLOATS);
  int64_t blocks = plan->panels * greater(divide_up(plan->keys, plan->block_keys), 1);
  bool is_shared = plan->strides[DENSE_MASK][1] == 0 && blocks <= MAX_CACHED_BIASES;
  plan->cached_biases = is_shared ? blocks : 1;
  plan->queries_offset = plan_reserve(base, plan->depth * width);
  plan->scores_offset = plan_reserve(base, plan->block_keys * width);
  plan->outputs_offset = plan_reserve(base, plan->features * width);
  plan->peaks_offset = plan_reserve(base, width);
  plan->totals_offset = plan_reserve(base, width);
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
  if (format_is_half(plan.key_format) || format_is_half(plan.value_format)) {
    int64_t width = round_up(greater(plan.depth, plan.features), LINE_FLOATS);
    plan.widened_offset = plan_reserve(&plan.base, greater(plan.block_keys, WIDENED_KEYS) * width);
  }
  double scores = (double)(query[0] * query[1]) * (double)(plan.queries * plan.keys);
  plan_limit_workers(&plan.base,
                     scores * (double)(plan.depth + plan.features) / plan.base.micro->lanes);
  return plan_finish(planning, &plan.base, sizeof plan);
}
