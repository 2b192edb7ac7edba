/* Times the dense kernels on the layers of well-known models, against the measured limits.
 *
 *   bench_dense [threads [frozen | dtype of the matmuls] [part of a layer's name or kind]...]
 *
 * As in a real model, each call's weights come from memory and its activations from the caches.
 * Calls are timed one by one, and the fastest is set against the limits: on a shared machine it is
 * the one that was left alone. STATOR_INSTRUCTION_SET chooses the kernels. */
#include "kernels/instruction_set.h"
#include "support/dense_problems.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

enum {
  WEIGHT_POOL_FLOATS = 80 << 20,
  ACTIVATION_FLOATS = 8 << 20,
  CHAINS = 12,
  TRAINING_BATCH = 8
};
enum { MAX_SAMPLES = 512, LEAST_SAMPLES = 3, CHAIN_STEPS = 1 << 14 };
static const double LAYER_SECONDS = 0.06, SAMPLE_SECONDS = 5e-6;

typedef enum LayerKind {
  LINEAR,      /* tokens, outputs, inputs; the weight is [outputs, inputs] */
  WARM_LINEAR, /* the same, in a model that fits in the cache */
  MATMUL,      /* the same, with a weight of [inputs, outputs] */
  GRADIENT,    /* outputs, inputs, tokens: of a linear layer's weight */
  ATTENTION,   /* heads, queries, keys, width, whether masked */
  PLANAR,      /* inputs, outputs, size, window, stride */
  CORRELATION, /* the same: the gradient of the weight, over a batch of 8 */
  DEPTHWISE,   /* the same, channels-last */
  MAX_POOL,
} LayerKind;

typedef struct Layer {
  const char *name;
  LayerKind kind;
  int64_t sizes[5];
} Layer;

static const Layer layers[] = {
    {"bert", LINEAR, {128, 768, 768}},
    {"bert", LINEAR, {128, 3072, 768}},
    {"bert", LINEAR, {128, 768, 3072}},
    {"bert", ATTENTION, {12, 128, 128, 64, 1}},
    {"minilm", LINEAR, {24, 384, 384}},
    {"minilm", LINEAR, {24, 1536, 384}},
    {"minilm", LINEAR, {24, 384, 1536}},
    {"minilm", ATTENTION, {12, 24, 24, 32, 1}},
    {"gpt2", MATMUL, {64, 2304, 768}},
    {"gpt2", MATMUL, {64, 768, 768}},
    {"gpt2", MATMUL, {64, 3072, 768}},
    {"gpt2", MATMUL, {64, 768, 3072}},
    {"gpt2", LINEAR, {64, 50257, 768}},
    {"llama", LINEAR, {32, 576, 576}},
    {"llama", LINEAR, {32, 192, 576}},
    {"llama", LINEAR, {32, 1536, 576}},
    {"llama", LINEAR, {32, 576, 1536}},
    {"decode", LINEAR, {1, 576, 576}},
    {"decode", LINEAR, {1, 1536, 576}},
    {"decode", LINEAR, {4, 1536, 576}},
    {"decode", MATMUL, {1, 3072, 768}},
    {"decode", ATTENTION, {9, 1, 256, 64, 0}},
    {"t5", LINEAR, {64, 512, 512}},
    {"t5", LINEAR, {64, 512, 2048}},
    {"t5", LINEAR, {16, 512, 512}},
    {"t5", LINEAR, {16, 2048, 512}},
    {"vit", PLANAR, {3, 384, 224, 16, 16}},
    {"vit", LINEAR, {197, 384, 384}},
    {"vit", LINEAR, {197, 1536, 384}},
    {"vit", LINEAR, {197, 384, 1536}},
    {"vit", ATTENTION, {6, 197, 197, 64, 0}},
    {"resnet", PLANAR, {3, 64, 224, 7, 2}},
    {"resnet", MAX_POOL, {64, 64, 112, 3, 2}},
    {"resnet", PLANAR, {64, 256, 56, 1, 1}},
    {"resnet", PLANAR, {256, 64, 56, 1, 1}},
    {"resnet", PLANAR, {128, 512, 28, 1, 1}},
    {"resnet", PLANAR, {512, 128, 28, 1, 1}},
    {"resnet", PLANAR, {256, 1024, 14, 1, 1}},
    {"resnet", PLANAR, {1024, 256, 14, 1, 1}},
    {"resnet", PLANAR, {512, 2048, 7, 1, 1}},
    {"resnet", PLANAR, {2048, 512, 7, 1, 1}},
    {"resnet", PLANAR, {512, 1024, 28, 1, 2}},
    {"resnet 3x3", PLANAR, {64, 64, 56, 3, 1}},
    {"resnet 3x3", PLANAR, {128, 128, 28, 3, 1}},
    {"resnet 3x3", PLANAR, {256, 256, 14, 3, 1}},
    {"resnet 3x3", PLANAR, {512, 512, 7, 3, 1}},
    {"resnet 3x3", PLANAR, {256, 256, 28, 3, 2}},
    {"resnet 3x3", PLANAR, {512, 512, 14, 3, 2}},
    {"mobilenet", PLANAR, {3, 32, 224, 3, 2}},
    {"mobilenet", LINEAR, {12544, 16, 32}},
    {"mobilenet", LINEAR, {12544, 96, 16}},
    {"mobilenet", LINEAR, {3136, 24, 144}},
    {"mobilenet", LINEAR, {784, 192, 32}},
    {"mobilenet", LINEAR, {196, 384, 64}},
    {"mobilenet", LINEAR, {196, 96, 576}},
    {"mobilenet", LINEAR, {49, 960, 160}},
    {"mobilenet", LINEAR, {49, 160, 960}},
    {"mobilenet", DEPTHWISE, {96, 96, 112, 3, 2}},
    {"mobilenet", DEPTHWISE, {144, 144, 56, 3, 1}},
    {"mobilenet", DEPTHWISE, {384, 384, 14, 3, 1}},
    {"mobilenet", DEPTHWISE, {960, 960, 7, 3, 1}},
    {"convnext", PLANAR, {3, 96, 224, 4, 4}},
    {"convnext", PLANAR, {192, 384, 28, 2, 2}},
    {"convnext", LINEAR, {3136, 384, 96}},
    {"convnext", LINEAR, {3136, 96, 384}},
    {"convnext", LINEAR, {784, 768, 192}},
    {"convnext", LINEAR, {49, 3072, 768}},
    {"convnext", DEPTHWISE, {96, 96, 56, 7, 1}},
    {"convnext", DEPTHWISE, {384, 384, 14, 7, 1}},
    {"training", GRADIENT, {384, 1536, 1024}},
    {"training", GRADIENT, {768, 768, 2048}},
    {"training", CORRELATION, {64, 64, 56, 3, 1}},
    {"training", CORRELATION, {256, 256, 14, 3, 1}},
    {"training", CORRELATION, {512, 512, 7, 3, 1}},
    {"tiny", WARM_LINEAR, {1, 64, 24}},
    {"tiny", WARM_LINEAR, {1, 6, 64}},
    {"tiny", WARM_LINEAR, {1, 192, 64}},
    {"large", MATMUL, {2048, 2048, 2048}},
    {"large", ATTENTION, {4, 2048, 2048, 64, 0}},
};

static const char *const kind_names[] = {"linear", "linear",   "matmul",    "gradient", "attention",
                                         "conv",   "gradient", "depthwise", "max pool"};

typedef struct Bench {
  int threads;
  bool is_frozen;
  DType dtype;
  float *weights;
  DenseCall call;
  double peak_flops, peak_bytes; /* per second */
  const DensePlan *plan;
  int64_t calls, weight_floats, next_weight; /* the calls make one sample */
} Bench;

/* ---- Timing ---- */

typedef void Work(const Worker *worker, void *context);

typedef struct Timing {
  Bench *bench;
  Work *work;
  int samples;
  double seconds[MAX_SAMPLES]; /* in rising order */
} Timing;

static void take_samples(const Worker *worker, void *context) {
  Timing *timing = context;
  for (int i = 0; i < timing->samples; i++) {
    team_barrier(worker);
    double start = omp_get_wtime();
    timing->work(worker, timing->bench);
    team_barrier(worker);
    if (worker->index == 0) timing->seconds[i] = omp_get_wtime() - start;
  }
}

static int compare_seconds(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static Timing time_work(Bench *bench, int threads, Work *work, double samples) {
  Timing timing = {bench, work, .samples = (int)fmin(fmax(samples, LEAST_SAMPLES), MAX_SAMPLES)};
  team_run(threads, take_samples, &timing);
  qsort(timing.seconds, (size_t)timing.samples, sizeof(double), compare_seconds);
  return timing;
}

/* ---- The limits ---- */

#define DEFINE_CHAINS(name, attributes, Type, multiply_add)                                        \
  attributes static void name(const Worker *worker, void *context) {                               \
    Type sums[CHAINS], factor = (Type){0} + 0.5F + (float)worker->index / 1024;                    \
    _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = factor + (float)i;         \
    for (int step = CHAIN_STEPS; step > 0; step--) {                                               \
      _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) {                                  \
        sums[i] = multiply_add(sums[i], factor, factor);                                           \
      }                                                                                            \
    }                                                                                              \
    _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) factor += sums[i];                   \
    ((Bench *)context)->weights[worker->index] = factor[0];                                        \
  }

typedef float Four __attribute__((vector_size(16)));
#define MULTIPLY_THEN_ADD(a, b, c) ((a) * (b) + (c))
DEFINE_CHAINS(chains_portable, , Four, MULTIPLY_THEN_ADD)
#if defined(__x86_64__)
DEFINE_CHAINS(chains_avx2, __attribute__((target("avx2,fma"))), __m256, _mm256_fmadd_ps)
DEFINE_CHAINS(chains_avx512, __attribute__((target("avx512f"))), __m512, _mm512_fmadd_ps)
#elif defined(__aarch64__)
#define FUSED_ON_NEON(a, b, c) vfmaq_f32(c, a, b)
DEFINE_CHAINS(chains_neon, , float32x4_t, FUSED_ON_NEON)
#endif

static void read_pool(const Worker *worker, void *context) {
  Bench *bench = context;
  Span share = team_share(worker, WEIGHT_POOL_FLOATS);
  float total = 0;
  for (int64_t i = share.begin; i < share.end; i += 16) {
    __builtin_prefetch(bench->weights + i + 2048, 0, 2);
    total += bench->weights[i];
  }
  bench->weights[share.begin] = total > 0 ? 0.5F : 0.25F;
}

static void measure_limits(Bench *bench) {
  InstructionSet set = instruction_set_current();
  int threads = bench->threads;
  double flops = 2.0 * CHAINS * instruction_set_lanes(set) * CHAIN_STEPS * threads;
  Work *chains = INSTRUCTION_SET_CHOOSE(chains, set);
  bench->peak_flops = flops / time_work(bench, threads, chains, MAX_SAMPLES).seconds[0];
  bench->peak_bytes = 4.0 * WEIGHT_POOL_FLOATS / time_work(bench, threads, read_pool, 5).seconds[0];
  printf("%s, %d threads: %.0f GFLOP/s, %.1f GB/s\n", instruction_set_name(set), bench->threads,
         bench->peak_flops / 1e9, bench->peak_bytes / 1e9);
}

/* ---- The layers ---- */

static DenseProblem describe_window(const Layer *layer) {
  const int64_t *sizes = layer->sizes;
  WindowCase shape = dense_square_case(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]);
  if (layer->kind == CORRELATION) {
    shape.images = shape.inputs;
    shape.inputs = TRAINING_BATCH;
    shape.window[0] = shape.window[1] = sizes[2];
    return dense_convolution_problem(shape);
  }
  if (layer->kind == DEPTHWISE) shape.groups = sizes[0];
  DenseProblem problem =
      layer->kind == MAX_POOL ? dense_pool_problem(shape, true) : dense_convolution_problem(shape);
  if (layer->kind != PLANAR) {
    dense_lay_out(&problem.tensors[DENSE_FIRST], LAYOUT_CHANNELS_LAST, 0);
    dense_lay_out(&problem.tensors[DENSE_RESULT], LAYOUT_CHANNELS_LAST, 0);
  }
  if (layer->kind == MAX_POOL) return problem;
  dense_add_term(&problem, DENSE_SCALE, LAYOUT_ROW_MAJOR, ~2U);
  dense_add_term(&problem, DENSE_SHIFT, LAYOUT_ROW_MAJOR, ~2U);
  problem.clamps = true;
  problem.highest = 6;
  return problem;
}

static DenseProblem describe(const Layer *layer) {
  const int64_t *sizes = layer->sizes;
  if (layer->kind > ATTENTION) return describe_window(layer);
  if (layer->kind == ATTENTION) {
    DenseProblem problem = dense_attention_problem(
        (AttentionCase){1, sizes[0], sizes[0], sizes[1], sizes[2], sizes[3], sizes[3]});
    for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
      dense_lay_out(&problem.tensors[slot], LAYOUT_HEADS_INSIDE, 0);
    }
    if (sizes[4]) dense_add_mask(&problem, DTYPE_BOOL, LAYOUT_ROW_MAJOR, 2);
    return problem;
  }
  DenseProblem problem = dense_matmul_problem(1, sizes[0], sizes[1], sizes[2]);
  if (layer->kind == GRADIENT) dense_lay_out(&problem.tensors[DENSE_FIRST], LAYOUT_TRANSPOSED, 0);
  if (layer->kind < MATMUL) dense_lay_out(&problem.tensors[DENSE_SECOND], LAYOUT_TRANSPOSED, 0);
  dense_add_term(&problem, DENSE_SHIFT, LAYOUT_ROW_MAJOR, 3);
  return problem;
}

/* Those of the direct method, whichever is used. */
static double count_flops(const Layer *layer, const DenseProblem *problem) {
  const int64_t *sizes = layer->sizes;
  double results = (double)dense_element_count(&problem->tensors[DENSE_RESULT]);
  if (layer->kind == ATTENTION) return results * 4 * (double)sizes[2];
  if (layer->kind == CORRELATION)
    return results * 2 * (double)(TRAINING_BATCH * sizes[2] * sizes[2]);
  if (layer->kind < ATTENTION) return results * 2 * (double)sizes[2];
  return results * 2 * (double)(sizes[3] * sizes[3] * (layer->kind == PLANAR ? sizes[0] : 1));
}

static void call_repeatedly(const Worker *worker, void *context) {
  Bench *bench = context;
  DenseCall call = bench->call;
  int64_t weight = bench->next_weight;
  for (int64_t i = 0; i < bench->calls; i++) {
    if (weight + bench->weight_floats > WEIGHT_POOL_FLOATS) weight = 0;
    call.packed = call.data[DENSE_SECOND] = bench->weights + weight;
    weight += (bench->weight_floats + 15) / 16 * 16;
    dense_run(bench->plan, &call, worker);
    team_barrier(worker);
  }
  if (worker->index == 0 && bench->weight_floats) bench->next_weight = weight;
}

static void print_layer(const Layer *layer) {
  char sizes[64] = "";
  for (int i = 0, used = 0; i < 5 && layer->sizes[i]; i++) {
    used += snprintf(sizes + used, sizeof sizes - (size_t)used, " %d", (int)layer->sizes[i]);
  }
  printf("%-10s %-9s%-19s", layer->name, kind_names[layer->kind], sizes);
}

static bool time_layer(Bench *bench, const Layer *layer, Arena *arena) {
  DenseProblem problem = describe(layer);
  problem.is_frozen[DENSE_SECOND] = bench->is_frozen;
  if (layer->kind < ATTENTION) dense_set_dtype(&problem, bench->dtype);
  if (bench->dtype == DTYPE_FLOAT64) problem.tensors[DENSE_SHIFT].rank = 0;
  Error error;
  if (dense_prepare(&problem, bench->threads, arena, &bench->plan, &error)) return false;
  bench->call.scratch = memory_allocate_aligned(dense_scratch_bytes(bench->plan) + 1);
  if (!bench->call.scratch) return false;
  bool is_cold = layer->kind != ATTENTION && layer->kind != WARM_LINEAR;
  const DenseTensor *weight = &problem.tensors[DENSE_SECOND];
  size_t packed = dense_packed_bytes(bench->plan),
         plain = (size_t)dense_element_count(weight) * dtype_bytes(weight->dtype);
  bench->weight_floats = is_cold ? (int64_t)((packed ? packed : plain) / sizeof(float)) : 0;

  double flops = count_flops(layer, &problem), bytes = 4.0 * (double)bench->weight_floats;
  double least = flops / bench->peak_flops + bytes / bench->peak_bytes + 1e-7;
  bench->calls = 1 + (int64_t)(SAMPLE_SECONDS / least);
  double calls = (double)bench->calls;
  Timing timing = time_work(bench, dense_worker_count(bench->plan), call_repeatedly,
                            LAYER_SECONDS / least / calls);
  double seconds = timing.seconds[0] / calls;
  print_layer(layer);
  printf("%9.2f us (median %9.2f) %4.0f%% of peak %4.0f%% of bandwidth\n", seconds * 1e6,
         timing.seconds[timing.samples / 2] / calls * 1e6,
         100 * flops / seconds / bench->peak_flops, 100 * bytes / seconds / bench->peak_bytes);
  memory_free(bench->call.scratch);
  return true;
}

static float *create_floats(int64_t count) {
  float *floats = memory_allocate_aligned((size_t)count * sizeof(float));
  for (int64_t i = 0; floats && i < count; i++) floats[i] = (float)(i * 7919 & 1023) / 1024 - 0.5F;
  return floats;
}

static bool is_chosen(const Layer *layer, int count, char **patterns) {
  for (int i = 0; i < count; i++) {
    if (strstr(layer->name, patterns[i]) || strstr(kind_names[layer->kind], patterns[i]))
      return true;
  }
  return count <= 0;
}

int main(int argc, char **argv) {
  Bench bench = {.threads = argc > 1 ? (int)strtol(argv[1], NULL, 10) : omp_get_max_threads()};
  bench.dtype = DTYPE_FLOAT32;
  bench.is_frozen = argc > 2 && strcmp(argv[2], "frozen") == 0;
  int names = 2 + (bench.is_frozen || (argc > 2 && dtype_find(argv[2], &bench.dtype)));
  bench.weights = create_floats(WEIGHT_POOL_FLOATS);
  bool succeeded = bench.weights && bench.threads > 0;
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) {
    bench.call.data[slot] = create_floats(ACTIVATION_FLOATS);
    succeeded = succeeded && bench.call.data[slot];
  }
  if (succeeded) {
    memset(bench.call.data[DENSE_MASK], 1, ACTIVATION_FLOATS);
    measure_limits(&bench);
  }
  Arena arena = {0};
  for (size_t i = 0; succeeded && i < sizeof layers / sizeof *layers; i++) {
    if (is_chosen(&layers[i], argc - names, argv + names))
      succeeded = time_layer(&bench, &layers[i], &arena);
  }
  arena_release(&arena);
  for (int slot = 0; slot < DENSE_SLOT_COUNT; slot++) memory_free(bench.call.data[slot]);
  memory_free(bench.weights);
  if (!succeeded) (void)fputs("bench_dense: a bad number of threads, or no memory\n", stderr);
  return !succeeded;
}
