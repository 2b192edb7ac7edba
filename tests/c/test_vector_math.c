/* The error bounds of docs/vector-math.md, against libm in float64, on every instruction set.
 *
 * `test_vector_math STRIDE` tries every STRIDE-th float and prints the greatest errors. */
#include "kernels/instruction_set.h"
#include "kernels/vector_math.h"
#include "support/blocks.h"
#include "support/expect.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 1024, DEFAULT_STRIDE = 16411 };

static const float edges[] = {0,       FLT_TRUE_MIN, FLT_MIN, 0.5F,   1,   1.5F,    2,
                              3,       88.72F,       88.73F,  103.9F, 104, 0x1p19F, 0x1p24F,
                              FLT_MAX, INFINITY,     NAN};
enum { SIGNED_EDGES = 2 * (sizeof edges / sizeof *edges) };

typedef struct Worst {
  double error;
  float x, y;
} Worst;

typedef struct Trial {
  BlockOp op;
  int count;
  float x[BATCH], y[BATCH];
  Worst worst[INSTRUCTION_SET_COUNT];
} Trial;

static float signed_edge(int i) { return i % 2 ? -edges[i / 2] : edges[i / 2]; }

static float random_between(double low, double high) {
  return (float)(low + (high - low) * (double)(test_random() >> 11) * 0x1p-53);
}

static void flush(Trial *trial) {
  Element exact[BATCH];
  for (int i = 0; i < trial->count; i++) {
    Element operands[] = {{trial->x[i]}, {trial->y[i]}};
    exact[i] = element_apply(test_block_op(trial->op).op, DTYPE_FLOAT64, operands);
  }
  for (InstructionSet set = 0; set < INSTRUCTION_SET_COUNT; set++) {
    if (!instruction_set_select(set)) continue;
    float actual[BATCH];
    Block result = {actual, 0, 1}, x = {trial->x, 0, 1}, y = {trial->y, 0, 1};
    block_pointwise(trial->op, DTYPE_FLOAT32)(&result, &x, &y, NULL, 1, trial->count);
    for (int i = 0; i < trial->count; i++) {
      double error = test_distance(DTYPE_FLOAT32, (Element){actual[i]}, exact[i]);
      if (error > trial->worst[set].error)
        trial->worst[set] = (Worst){error, trial->x[i], trial->y[i]};
    }
  }
  trial->count = 0;
}

static void try_pair(Trial *trial, float x, float y) {
  trial->x[trial->count] = x;
  trial->y[trial->count] = y;
  if (++trial->count == BATCH) flush(trial);
}

/* An exponent that is whole, or one that takes the power anywhere in the range of floats. */
static float exponent_for(float base) {
  if (base < 0) return rintf(random_between(-9, 9));
  return random_between(-155, 130) / log2f(base);
}

static void test_bound(BlockOp op, uint64_t stride, bool prints) {
  Trial trial = {.op = op};
  for (int i = 0; i < SIGNED_EDGES * SIGNED_EDGES; i++) {
    try_pair(&trial, signed_edge(i / SIGNED_EDGES), signed_edge(i % SIGNED_EDGES));
  }
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += stride) {
    float x = 0;
    memcpy(&x, &(uint32_t){(uint32_t)bits}, sizeof x);
    try_pair(&trial, x, op == BLOCK_POWER ? exponent_for(x) : 0);
  }
  /* The floats nearest to the zeros of sine and cosine are the hardest to reduce. */
  for (int n = 1; (op == BLOCK_SIN || op == BLOCK_COS) && n < 400000; n++) {
    try_pair(&trial, (float)(n * M_PI_2), 0);
  }
  flush(&trial);
  for (InstructionSet set = 0; set < INSTRUCTION_SET_COUNT; set++) {
    Worst worst = trial.worst[set];
    char line[128];
    snprintf(line, sizeof line, "%-8s %-9s %.2f ULP at %.9g, %.9g", test_block_op(op).name,
             instruction_set_name(set), worst.error, worst.x, worst.y);
    EXPECT_THAT(worst.error <= test_error_bound(op), "%s", line);
    if (prints && instruction_set_is_supported(set)) puts(line);
  }
}

static float apply(BlockOp op, float x, float y) {
  float result = 0;
  BlockPointwise *function = block_pointwise(op, DTYPE_FLOAT32);
  function(&(Block){&result, 0, 1}, &(Block){&x, 0, 1}, &(Block){&y, 0, 1}, NULL, 1, 1);
  return result;
}

/* Programs rely on these: a saturated GELU is 0, and 10 ** 3 may become an index. */
static void test_exact_values(void) {
  EXPECT(apply(BLOCK_EXP, 0, 0) == 1 && apply(BLOCK_COS, 0, 0) == 1);
  EXPECT(apply(BLOCK_LOG, 1, 0) == 0 && apply(BLOCK_SIGMOID, 0, 0) == 0.5F);
  EXPECT(apply(BLOCK_EXP, -INFINITY, 0) == 0 && apply(BLOCK_EXPM1, -INFINITY, 0) == -1);
  EXPECT(apply(BLOCK_SIGMOID, 20, 0) == 1 && apply(BLOCK_SIGMOID, -INFINITY, 0) == 0);
  EXPECT(apply(BLOCK_ERF, -4, 0) == -1 && apply(BLOCK_TANH, -10, 0) == -1);
  for (int base = 2; base < 100; base++) {
    int exponent = 1;
    for (int power = base; power <= 1 << 24; power *= base) {
      EXPECT(apply(BLOCK_POWER, (float)base, (float)exponent++) == (float)power);
    }
  }
}

/* Dividends at and beside whole multiples are those whose quotient rounds the wrong way. */
static void test_remainder_is_exact(void) {
  for (int i = 0; i < 60000; i++) {
    float b = ldexpf(random_between(-2, 2), (int)random_between(-150, 110));
    float a = b * rintf(ldexpf(random_between(-1, 1), (int)random_between(0, 27)));
    if (i % 3) a = nextafterf(a, i % 3 == 1 ? 0 : INFINITY);
    if (i < SIGNED_EDGES * SIGNED_EDGES)
      a = signed_edge(i / SIGNED_EDGES), b = signed_edge(i % SIGNED_EDGES);
    float actual = apply(BLOCK_REMAINDER, a, b), exact = fmodf(a, b);
    bool is_same =
        isnan(exact) ? isnan(actual) : actual == exact && !signbit(actual) == !signbit(exact);
    if (!EXPECT_THAT(is_same, "%a %% %a gives %a", a, b, actual)) return;
  }
}

static long double long_sigmoid(long double x) { return 1 / (1 + expl(-x)); }

static double float64_error(double actual, long double exact) {
  double rounded = (double)exact;
  if (isnan(rounded)) return isnan(actual) ? 0 : INFINITY;
  if (isinf(rounded) || exact == 0)
    return actual == rounded && !signbit(actual) == !signbit(rounded) ? 0 : INFINITY;
  double unit = nextafter(fabs(rounded), INFINITY) - fabs(rounded);
  return isnan(actual) ? INFINITY : (double)(fabsl(actual - exact) / unit);
}

static double float64_argument(int i) {
  static const double limits[] = {DBL_TRUE_MIN, DBL_MIN, 20, 708, 709.7, 709.8, 745, 746, DBL_MAX};
  enum { LIMITS = sizeof limits / sizeof *limits };
  double fraction = (double)(int64_t)test_random() * 0x1p-63;
  if (i < SIGNED_EDGES) return signed_edge(i);
  if (i < SIGNED_EDGES + 2 * LIMITS)
    return i % 2 ? -limits[(i - SIGNED_EDGES) / 2] : limits[(i - SIGNED_EDGES) / 2];
  switch (i % 4) {
  case 0: return rint(fraction * 1e6) * M_PI_2;
  case 1: return ldexp(fraction, (int)random_between(-1074, 1024));
  case 2: return 1 + ldexp(fraction, (int)random_between(-30, 1));
  default: return ldexp(fraction, (int)random_between(-4, 11));
  }
}

static void test_float64_bounds(void) {
  static const struct {
    BlockOp op;
    long double (*exact)(long double);
    double bound;
  } functions[] = {{BLOCK_EXP, expl, 1}, {BLOCK_LOG, logl, 1.5}, {BLOCK_SIN, sinl, 2},
                   {BLOCK_COS, cosl, 2}, {BLOCK_TANH, tanhl, 3}, {BLOCK_SIGMOID, long_sigmoid, 3}};
  for (size_t f = 0; f < sizeof functions / sizeof *functions; f++) {
    double x[BATCH - 1], actual[BATCH - 1], worst = 0, worst_x = 0;
    for (int round = 0; round < 20; round++) {
      for (int i = 0; i < BATCH - 1; i++) x[i] = float64_argument(i);
      block_pointwise(functions[f].op, DTYPE_FLOAT64)(&(Block){actual, 0, 1}, &(Block){x, 0, 1},
                                                      NULL, NULL, 1, BATCH - 1);
      for (int i = 0; i < BATCH - 1; i++) {
        /* As in eager, a sigmoid is 0 once the exponential in its divisor overflows. */
        if (functions[f].op == BLOCK_SIGMOID && x[i] < -709 && actual[i] == 0) continue;
        double error = float64_error(actual[i], functions[f].exact(x[i]));
        if (error > worst) worst = error, worst_x = x[i];
      }
    }
    EXPECT_THAT(worst <= functions[f].bound, "%s: %.2f ULP at %a",
                test_block_op(functions[f].op).name, worst, worst_x);
  }
}

static void test_saturating_functions_stay_in_range(void) {
  static const BlockOp ops[] = {BLOCK_ERF, BLOCK_TANH, BLOCK_SIGMOID, BLOCK_SIN, BLOCK_COS};
  for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
    float greatest = 0;
    for (int step = 0; step < 20000; step++) {
      greatest = fmaxf(greatest, fabsf(apply(ops[i], (float)step / 1000, 0)));
    }
    EXPECT(greatest == 1);
  }
}

/* No block primitive has this function, so it is checked as this file compiles it: portably. */
static void test_exp_for_softmax(void) {
  double worst = 0;
  for (int i = 0; i < 100000; i++) {
    float x = random_between(-87.3, 0);
    Element actual = {vector_exp_nonpositive(vector_splat(x))[0]};
    worst = fmax(worst, test_distance(DTYPE_FLOAT32, actual, (Element){exp((double)x)}));
  }
  EXPECT_THAT(worst <= 2.5, "%.2f ULP", worst);
  Vector ends = vector_exp_nonpositive((Vector){0, -88, -INFINITY, NAN});
  EXPECT(ends[0] == 1 && ends[1] == 0 && ends[2] == 0 && isnan(ends[3]));
}

int main(int count, char **arguments) {
  static const BlockOp ops[] = {
#define X(identifier) BLOCK_##identifier,
      STATOR_VECTOR_FUNCTIONS(X)
#undef X
  };
  uint64_t stride = count > 1 ? strtoull(arguments[1], NULL, 10) : DEFAULT_STRIDE;
  if (!EXPECT(stride > 0)) return expect_summary();
  for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) test_bound(ops[i], stride, count > 1);
  test_every_instruction_set(test_exact_values);
  test_every_instruction_set(test_remainder_is_exact);
  test_every_instruction_set(test_float64_bounds);
  test_every_instruction_set(test_saturating_functions_stay_in_range);
  test_exp_for_softmax();
  return expect_summary();
}
