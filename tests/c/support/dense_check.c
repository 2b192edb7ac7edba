/* Checks a dense problem against the reference. Each tensor and the scratch lie against a page that
 * faults: in every other check at their end, and otherwise at their start. */
#include "support/dense_check.h"

#include "base/balance.h"
#include "base/sanitizers.h"
#include "kernels/dense/plan.h"
#include "kernels/instruction_set.h"
#include "support/expect.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Of the sum of magnitudes. Winograd's method has twice the error of the direct one. */
static const double TOLERANCE = 1e-6, WINOGRAD_TOLERANCE = 2e-6, WIDE_TOLERANCE = 1e-14;
static const float UNWRITTEN = -12345.0F;

typedef struct Fenced {
  char *pages, *start;
  size_t mapped_bytes;
} Fenced;

typedef struct Check {
  const DenseProblem *problem;
  bool fences_end;
  Fenced tensors[DENSE_SLOT_COUNT];
  DenseCall call;
  const DensePlan *plan;
  int64_t count; /* of the result's elements */
  Expected *expected;
  double *seen, *seen_alone; /* by the epilogue; and when one worker ran */
  uint8_t *visits;
} Check;

static bool fence(Fenced *fenced, size_t bytes, bool at_end) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (bytes + page - 1) / page * page;
  char *pages = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return false;
  *fenced = (Fenced){pages, pages + page + (at_end ? inner - bytes : 0), inner + 2 * page};
  return inner == 0 || mprotect(pages + page, inner, PROT_READ | PROT_WRITE) == 0;
}

static void unfence(const Fenced *fenced) {
  if (fenced->pages) munmap(fenced->pages, fenced->mapped_bytes);
}

static float random_unit(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (float)(state >> 40) / (float)(1 << 23) - 1;
}

/* Halves are cut short, and have no subnormal numbers. */
static void write_element(DType dtype, void *data, int64_t offset, float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  uint32_t half = (bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112U << 23)) >> 13;
  switch (dtype) {
  case DTYPE_BOOL: ((uint8_t *)data)[offset] = value > -0.3F; break;
  case DTYPE_FLOAT16:
    ((uint16_t *)data)[offset] = fabsf(value) < 0x1p-14F ? 0 : (uint16_t)half;
    break;
  case DTYPE_BFLOAT16: ((uint16_t *)data)[offset] = (uint16_t)(bits >> 16); break;
  case DTYPE_FLOAT64: ((double *)data)[offset] = value; break;
  default: ((float *)data)[offset] = value; break;
  }
}

static bool create_tensor(Check *check, int slot) {
  const DenseTensor *tensor = &check->problem->tensors[slot];
  if (tensor->rank == 0) return true;
  Span extent = dense_extent(tensor);
  int64_t bytes = (int64_t)dtype_bytes(tensor->dtype), count = extent.end - extent.begin;
  if (!fence(&check->tensors[slot], (size_t)(count * bytes), check->fences_end)) return false;
  void *start = check->tensors[slot].start;
  check->call.data[slot] = (char *)start - extent.begin * bytes;
  for (int64_t i = 0; i < count; i++) {
    write_element(tensor->dtype, start, i, slot == DENSE_RESULT ? UNWRITTEN : random_unit());
  }
  return true;
}

/* Moves the tile out of the result, which must then stay as it was before the run. */
static void take_tile(void *context, const Worker *worker, const DenseTile *tile) {
  (void)worker;
  Check *check = context;
  const DenseTensor *result = &check->problem->tensors[DENSE_RESULT];
  bool is_image = check->problem->kind == DENSE_CONVOLUTION || check->problem->kind == DENSE_POOL;
  int64_t rows = result->sizes[is_image ? 1 : result->rank - 2];
  int64_t columns =
      is_image ? check->count / result->sizes[0] / rows : result->sizes[result->rank - 1];
  for (int64_t row = tile->rows.begin; row < tile->rows.end; row++) {
    for (int64_t column = tile->columns.begin; column < tile->columns.end; column++) {
      int64_t number = (tile->batch * rows + row) * columns + column, index[DENSE_MAX_RANK];
      dense_index(result, number, index);
      int64_t offset = dense_offset(result, index);
      check->seen[number] = dense_read(result->dtype, check->call.data[DENSE_RESULT], offset);
      check->visits[number]++;
      write_element(result->dtype, check->call.data[DENSE_RESULT], offset, UNWRITTEN);
    }
  }
}

static const char *describe(const DenseProblem *problem) {
  static char text[1024];
  size_t used = 0;
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    const DenseTensor *tensor = &problem->tensors[slot];
    for (int i = 0; i < tensor->rank && used < sizeof text; i++) {
      used += (size_t)snprintf(text + used, sizeof text - used, "%s%lld:%lld", i ? " " : " | ",
                               (long long)tensor->sizes[i], (long long)tensor->strides[i]);
    }
  }
  return text;
}

static double tolerance_for(const DenseProblem *problem) {
  if (problem->tensors[DENSE_RESULT].dtype == DTYPE_FLOAT64) return WIDE_TOLERANCE;
  bool is_winograd = problem->kind == DENSE_CONVOLUTION && convolution_suits_winograd(problem);
  return is_winograd ? WINOGRAD_TOLERANCE : TOLERANCE;
}

static bool is_close(double actual, Expected expected, double tolerance) {
  if (isnan(expected.value)) return isnan(actual);
  if (isinf(expected.value) || isinf(expected.magnitude)) return actual == (float)expected.value;
  return fabs(actual - expected.value) <= tolerance * expected.magnitude;
}

static const char *find_fault(const Check *check, int64_t *number) {
  DType dtype = check->problem->tensors[DENSE_RESULT].dtype;
  double tolerance = tolerance_for(check->problem);
  for (*number = 0; *number < check->count; ++*number) {
    double seen = check->seen[*number];
    if (check->visits[*number] != 1) return "is not in exactly one tile";
    if (!is_close(seen, check->expected[*number], tolerance)) return "is wrong";
    if (seen != check->seen_alone[*number] && !isnan(seen)) return "depends on the workers";
  }
  Span extent = dense_extent(&check->problem->tensors[DENSE_RESULT]);
  for (int64_t offset = extent.begin; offset < extent.end; offset++) {
    if (dense_read(dtype, check->call.data[DENSE_RESULT], offset) != UNWRITTEN)
      return "has a stray write";
  }
  return NULL;
}

/* Other ones each time: even, or leaning either way. */
static Balance uneven_shares(int workers) {
  static const float powers[] = {1, 0.55F, 1.7F, 0.8F, 1.2F};
  static size_t turn;
  float power = powers[turn++ % (sizeof powers / sizeof *powers)];
  Balance balance = {0};
  balance_prepare(&balance, workers);
  for (int i = 1; i < workers; i++) balance.bounds[i] = powf(balance.bounds[i], power);
  return balance;
}

typedef struct Turns {
  const DensePlan *plan;
  const DenseCall *call;
  int workers;
  Balance *balance;
} Turns;

static void take_turns(const Worker *thread, void *context) {
  Turns *turns = context;
  for (int index = turns->workers - 1 - thread->index; index >= 0; index -= thread->count) {
    dense_run(turns->plan, turns->call,
              &(Worker){.index = index, .count = turns->workers, .balance = turns->balance});
  }
}

void dense_run_workers(const DensePlan *plan, const DenseCall *call, int workers,
                       Balance *balance) {
  team_run(SANITIZES_THREADS ? workers : 1, take_turns, &(Turns){plan, call, workers, balance});
}

/* The scratch starts out as NaNs. */
static void run(Check *check, int planned, int workers) {
  Arena arena = {0};
  Error error;
  Fenced scratch = {0}, packed = {0};
  Status status = dense_prepare(check->problem, planned, &arena, &check->plan, &error);
  bool is_ready = status == STATUS_OK && fence(&scratch, dense_scratch_bytes(check->plan), true) &&
                  fence(&packed, dense_packed_bytes(check->plan), true);
  EXPECT_THAT(is_ready, "%s:%s", status ? error.message : "no memory", describe(check->problem));
  if (is_ready && scratch.start && packed.start) {
    DenseCall call = check->call;
    call.packed = memset(packed.start, 0xff, dense_packed_bytes(check->plan));
    dense_pack(check->plan, &call);
    if (dense_packed_bytes(check->plan)) call.data[dense_packed_slot(check->plan)] = NULL;
    int streamed = dense_streamed_slot(check->plan);
    if (streamed != DENSE_NO_SLOT) {
      call.next_plan = check->plan;
      call.next_data = call.data[streamed] ? call.data[streamed] : call.packed;
    }
    call.scratch = memset(scratch.start, 0xff, dense_scratch_bytes(check->plan));
    memset(check->visits, 0, (size_t)check->count);
    Balance balance = uneven_shares(workers);
    dense_run_workers(check->plan, &call, workers, &balance);
    if (planned == 1) memcpy(check->seen_alone, check->seen, (size_t)check->count * sizeof(double));
    int64_t number = 0;
    const char *fault = find_fault(check, &number);
    EXPECT_THAT(!fault, "%s, %d of %d workers: element %lld %s (%g for %g):%s",
                instruction_set_name(instruction_set_current()), workers, planned,
                (long long)number, fault, check->seen[number], check->expected[number].value,
                describe(check->problem));
  }
  unfence(&scratch);
  unfence(&packed);
  arena_release(&arena);
}

void dense_check_edited(const DenseProblem *problem, DenseEdit *edit) {
  static unsigned checks;
  Arena arena = {0};
  Check check = {.problem = problem, .fences_end = checks++ % 2 == 0};
  check.call = (DenseCall){.epilogue = take_tile, .context = &check};
  check.count = dense_element_count(&problem->tensors[DENSE_RESULT]);
  size_t room = (size_t)check.count + 1;
  check.expected = ARENA_NEW(&arena, Expected, room);
  check.seen = ARENA_NEW(&arena, double, room);
  check.seen_alone = ARENA_NEW(&arena, double, room);
  check.visits = ARENA_NEW(&arena, uint8_t, room);
  bool is_ready = check.expected && check.seen && check.seen_alone && check.visits;
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) is_ready &= create_tensor(&check, slot);
  if (is_ready && edit) edit(problem, check.call.data);
  is_ready = is_ready && dense_reference(problem, check.call.data, check.expected);
  EXPECT(is_ready);
  for (int set = 0; set < INSTRUCTION_SET_COUNT && is_ready; set++) {
    /* The sets share out their work by the same code, and these two take the sanitizer longest. */
    if (SANITIZES_THREADS && (set == INSTRUCTION_SET_PORTABLE || set == INSTRUCTION_SET_AVX512))
      continue;
    if (!instruction_set_select((InstructionSet)set)) continue;
    run(&check, 1, 1);
    run(&check, 2, 3);
    run(&check, 6, 4);
  }
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) unfence(&check.tensors[slot]);
  arena_release(&arena);
}

void dense_check(const DenseProblem *problem) { dense_check_edited(problem, NULL); }
