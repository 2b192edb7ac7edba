/* Equal problems are timed once. As in a real run, a weight comes from as far away as the size of
 * all the weights would have it, and the other operands come from the caches. */
#include "runtime/tune.h"

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/map.h"
#include "emit/cache.h"
#include "kernels/instruction_set.h"
#include "runtime/target.h"

#include <math.h>
#include <string.h>

enum { MAX_VARIANTS = 16, ROUNDS = 7, MAX_POOL_BYTES = 96 << 20 };

static const double SAMPLE_SECONDS = 1e-4;
static const double CLEAR_WIN = 0.97; /* a smaller gain over variant 0 is taken for noise */

typedef struct Tuner {
  Plan *plan;
  Text machine;
  Cache cache;
  bool has_cache;
  size_t weight_bytes;
  char *pool; /* through which the weights rotate; NULL until something is timed */
  size_t pool_bytes, pool_used;
} Tuner;

typedef struct Trial {
  Tuner *tuner;
  const DenseProblem *problem;
  DenseSlot weight; /* or DENSE_SLOT_COUNT */
  const DensePlan *plans[MAX_VARIANTS];
  int count;
  DenseCall call;
  int64_t repeats;
  double seconds[MAX_VARIANTS];
} Trial;

/* ---- Operands ---- */

/* The bytes that a tensor spans before its first element, and in all. */
typedef struct Reach {
  size_t before, bytes;
} Reach;

static Reach reach_of(const DenseTensor *tensor) {
  size_t each = dtype_bytes(tensor->dtype);
  Reach reach = {0, each};
  for (int d = 0; d < tensor->rank; d++) {
    int64_t distance = tensor->sizes[d] > 0 ? (tensor->sizes[d] - 1) * tensor->strides[d] : 0;
    size_t bytes = (size_t)(distance < 0 ? -distance : distance) * each;
    reach.before += distance < 0 ? bytes : 0;
    reach.bytes += bytes;
  }
  return reach;
}

static DenseSlot find_weight(const Plan *plan, const Step *step) {
  for (int slot = DENSE_SECOND; slot >= DENSE_FIRST; slot--) {
    BufferId id = step->places[slot].buffer;
    if (id != NO_BUFFER && plan->buffers.items[id].kind == BUFFER_INPUT) return (DenseSlot)slot;
  }
  return DENSE_SLOT_COUNT;
}

/* Written to, so that it has pages of its own. */
static char *allocate_zeros(size_t bytes) {
  char *block = memory_allocate_aligned(bytes + 1);
  return block ? memset(block, 0, bytes) : NULL;
}

static bool reserve_pool(Tuner *tuner, size_t bytes) {
  bytes = larger(bytes, smaller(tuner->weight_bytes, MAX_POOL_BYTES));
  if (tuner->pool && bytes <= tuner->pool_bytes) return true;
  memory_free(tuner->pool);
  tuner->pool = allocate_zeros(bytes);
  tuner->pool_bytes = bytes;
  return tuner->pool != NULL;
}

/* `used` is each worker's own copy of the pool's cursor. */
static char *next_in_pool(const Tuner *tuner, size_t bytes, size_t *used) {
  if (*used + bytes > tuner->pool_bytes) *used = 0;
  char *part = tuner->pool + *used;
  *used += whole_lines(bytes);
  return part;
}

/* ---- Timing ---- */

static double time_variant(const Trial *trial, const DensePlan *plan, const Worker *worker,
                           size_t *used) {
  DenseCall call = trial->call;
  size_t packed_bytes = dense_packed_bytes(plan);
  team_barrier(worker);
  double start = clock_now();
  for (int64_t i = 0; i < trial->repeats; i++) {
    if (packed_bytes > 0) call.packed = next_in_pool(trial->tuner, packed_bytes, used);
    if (trial->weight != DENSE_SLOT_COUNT) {
      Reach reach = reach_of(&trial->problem->tensors[trial->weight]);
      call.data[trial->weight] = next_in_pool(trial->tuner, reach.bytes, used) + reach.before;
    }
    dense_run(plan, &call, worker);
    team_barrier(worker);
  }
  return clock_now() - start;
}

/* The variants take turns, so that drift hits all alike. */
static void time_variants(const Worker *worker, void *context) {
  Trial *trial = context;
  size_t used = trial->tuner->pool_used;
  double once = time_variant(trial, trial->plans[0], worker, &used);
  team_barrier(worker);
  if (worker->index == 0) trial->repeats = 1 + (int64_t)(SAMPLE_SECONDS / fmax(once, 1e-6));
  for (int round = 0; round < ROUNDS; round++) {
    for (int v = 0; v < trial->count; v++) {
      double seconds = time_variant(trial, trial->plans[v], worker, &used);
      if (worker->index == 0 && (round == 0 || seconds < trial->seconds[v]))
        trial->seconds[v] = seconds;
    }
  }
  if (worker->index == 0) trial->tuner->pool_used = used;
}

/* `blocks` receives what is to be freed: one per slot, then the scratch. */
static bool prepare_trial(Trial *trial, Arena *arena, char **blocks) {
  size_t scratch_bytes = 0, pooled_bytes = 0;
  DenseProblem problem = *trial->problem;
  for (problem.variant = 0; problem.variant < trial->count; problem.variant++) {
    const DensePlan **plan = &trial->plans[problem.variant];
    Error error;
    if (dense_prepare(&problem, team_usual_size(), arena, plan, &error)) return false;
    scratch_bytes = larger(scratch_bytes, dense_scratch_bytes(*plan));
    pooled_bytes = larger(pooled_bytes, dense_packed_bytes(*plan));
  }
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    Reach reach = reach_of(&problem.tensors[slot]);
    if (slot == (int)trial->weight) pooled_bytes = larger(pooled_bytes, reach.bytes);
    if (slot == (int)trial->weight || problem.tensors[slot].rank == 0) continue;
    blocks[slot] = allocate_zeros(reach.bytes);
    if (!blocks[slot]) return false;
    trial->call.data[slot] = blocks[slot] + reach.before;
  }
  trial->call.scratch = blocks[DENSE_SLOT_COUNT] = allocate_zeros(scratch_bytes);
  return trial->call.scratch && reserve_pool(trial->tuner, pooled_bytes);
}

static bool measure(Trial *trial, uint8_t *best) {
  Arena arena = {0};
  char *blocks[DENSE_SLOT_COUNT + 1] = {NULL};
  bool is_ready = prepare_trial(trial, &arena, blocks);
  if (is_ready) team_run(team_default_size(), time_variants, trial);
  trial->seconds[0] *= CLEAR_WIN;
  *best = 0;
  for (int v = 1; is_ready && v < trial->count; v++) {
    if (trial->seconds[v] < trial->seconds[*best]) *best = (uint8_t)v;
  }
  for (size_t i = 0; i < COUNT_OF(blocks); i++) memory_free(blocks[i]);
  arena_release(&arena);
  return is_ready;
}

/* ---- Choosing ---- */

static uint8_t choose(Tuner *tuner, const Step *step, const DenseProblem *problem) {
  Trial trial = {tuner, problem, find_weight(tuner->plan, step),
                 .count = dense_variant_count(problem), .repeats = 1};
  if (trial.count > MAX_VARIANTS) trial.count = MAX_VARIANTS;
  Text key = {0};
  text_append(&key, "%s\n%d variants", text_string(&tuner->machine), trial.count);
  text_append_bytes(&key, (const char *)problem, sizeof *problem);
  bool caches = tuner->has_cache && !key.failed;
  uint8_t best = 0;
  bool is_known = caches && cache_recall(&tuner->cache, &key, &best) && best < trial.count;
  if (!is_known && measure(&trial, &best) && caches) cache_remember(&tuner->cache, &key, best);
  text_release(&key);
  return best;
}

static bool describe_tunable(const Plan *plan, const Step *step, DenseProblem *problem) {
  memset(problem, 0, sizeof *problem);
  return step->kind == STEP_DENSE && !step->is_feeder &&
         target_describe(plan->graph, step, problem) && dense_variant_count(problem) > 1;
}

void tune_plan(Plan *plan, const char *cache_root) {
  Tuner tuner = {.plan = plan};
  DenseProblem problem;
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    if (!describe_tunable(plan, &plan->steps.items[i], &problem)) continue;
    DenseSlot weight = find_weight(plan, &plan->steps.items[i]);
    if (weight != DENSE_SLOT_COUNT) tuner.weight_bytes += reach_of(&problem.tensors[weight]).bytes;
  }
  tuner.has_cache = cache_root && cache_open(cache_root, &tuner.cache);
  text_append(&tuner.machine, "%s on %d threads of ",
              instruction_set_name(instruction_set_current()), team_default_size());
  cache_describe_processor(&tuner.machine);
  Map chosen = {0}; /* by the hash of a problem */
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    Step *step = &plan->steps.items[i];
    if (!describe_tunable(plan, step, &problem)) continue;
    uint64_t hash = hash_bytes(0, &problem, sizeof problem);
    const uint64_t *known = map_find(&chosen, hash);
    step->variant = known ? (int)*known : choose(&tuner, step, &problem);
    (void)map_put(&chosen, hash, (uint64_t)step->variant);
  }
  map_release(&chosen);
  memory_free(tuner.pool);
  text_release(&tuner.machine);
}
