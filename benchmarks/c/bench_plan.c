/* Compiles a graph's text and shows where the time of a run goes, step by step.
 *
 *   bench_plan GRAPH [threads] [seconds] [plan | native] [frozen]
 *
 * `STATOR_LOGS=graph` prints such texts. Inputs are made up: small reals, and zeros and ones for
 * integers. Steps that differ only in their operands' addresses share a line, and the time of each
 * is its least over the runs. With `plan`, the whole plan is printed first, with the
 * source of its native code. With `native`, that code is built and timed. With `frozen`, all
 * floating inputs but the first are weights that never change. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "emit/build.h"
#include "ir/format.h"
#include "schedule/plan.h"
#include "support/compiled_run.h"

enum { MIN_RUNS = 3, MAX_LINES = 32, PATIENCE_SECONDS = 600 };

typedef struct Line {
  Text name;
  int count;
  double seconds;
} Line;

typedef struct Bench {
  Executable *executable;
  HostTensor *inputs, *outputs;
  int threads;
} Bench;

static void *checked(void *block) {
  if (!block) abort();
  return block;
}

static void require(Status status, const Error *error) {
  if (status == STATUS_OK) return;
  (void)fprintf(stderr, "bench_plan: %s\n", error->message);
  exit(EXIT_FAILURE);
}

static Graph *read_graph(const char *path) {
  Error error;
  FILE *file = fopen(path, "rb");
  if (!file) require(error_set(&error, STATUS_INVALID, "cannot read %s", path), &error);
  Text text = {0};
  char chunk[BUFSIZ];
  while (!feof(file) && !ferror(file)) {
    text_append_bytes(&text, chunk, fread(chunk, 1, sizeof chunk, file));
  }
  (void)fclose(file);
  Graph *graph = NULL;
  require(graph_parse(text_string(&text), &graph, &error), &error);
  text_release(&text);
  return graph;
}

/* Vectors are positive, as variances must be; matrices keep their products near 1. */
static void *make_input(const Type *type) {
  enum { PERIOD = 1021 };
  Strided layout = strided_eager(type, NULL);
  size_t bytes = strided_span_bytes(type, &layout);
  size_t each = dtype_bytes(type->dtype);
  char *data = checked(memory_allocate_aligned(bytes + 1));
  double scale = 1;
  for (int d = 1; d < type->rank; d++) scale /= sqrt((double)type->sizes[d].hint);
  Dice dice = {.seed = bytes};
  for (size_t at = 0; at < bytes; at += each) {
    if (at >= PERIOD * each) {
      memcpy(data + at, data + at - PERIOD * each, each);
      continue;
    }
    double real = (double)dice_between(&dice, -1000, 1000) / 1000;
    Element element = {.real = type->rank > 1 ? real * scale : 0.75 + real / 4};
    if (!dtype_is_floating(type->dtype)) element.integer = !dice_one_in(&dice, 8);
    element_store(type->dtype, data + at, element);
  }
  return data;
}

static double run_once(const Bench *bench, double *step_seconds) {
  TestHost state = {0};
  Host host = test_host_open(&state, bench->executable);
  Error error;
  double start = clock_now();
  require(executable_time(bench->executable, bench->inputs, bench->outputs, &host, bench->threads,
                          step_seconds, &error),
          &error);
  double seconds = clock_now() - start;
  for (uint32_t i = 0; i < state.graph->outputs.count; i++) {
    if (bench->outputs[i].data) host.release(host.context, bench->outputs[i]);
  }
  return seconds;
}

/* The step's line without the numbers of its values and buffers. */
static Text name_step(const Plan *plan, const Step *step) {
  Text whole = {0};
  Text name = {0};
  plan_print_step(plan, step, &whole);
  for (const char *at = text_string(&whole); *at; at++) {
    text_append_bytes(&name, at, 1);
    size_t digits = strspn(at + 1, "0123456789+");
    if (*at == '%' || (isalpha((unsigned char)*at) && at[1 + digits] == '{')) at += digits;
  }
  text_release(&whole);
  return name;
}

static int compare_lines(const void *a, const void *b) {
  double difference = ((const Line *)b)->seconds - ((const Line *)a)->seconds;
  return (difference > 0) - (difference < 0);
}

static void print_profile(const Plan *plan, const double *least) {
  Line *lines = checked(calloc(plan->steps.count + 1, sizeof *lines));
  size_t count = 0;
  double total = 0;
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    Text name = name_step(plan, &plan->steps.items[i]);
    size_t line = 0;
    while (line < count && strcmp(text_string(&lines[line].name), text_string(&name)) != 0) line++;
    if (line == count) count++;
    text_release(&lines[line].name);
    lines[line] = (Line){name, lines[line].count + 1, lines[line].seconds + least[i]};
    total += least[i];
  }
  qsort(lines, count, sizeof *lines, compare_lines);
  for (size_t i = 0; i < count; i++) {
    if (i < MAX_LINES) {
      printf("%5.1f%% %4d x %9.2f us  %s\n", 100 * lines[i].seconds / total, lines[i].count,
             1e6 * lines[i].seconds / lines[i].count, text_string(&lines[i].name));
    }
    text_release(&lines[i].name);
  }
  free(lines);
}

static void measure(const Bench *bench, double seconds) {
  const Plan *plan = executable_plan(bench->executable);
  size_t count = plan->steps.count;
  double *least = checked(calloc(2 * count + 1, sizeof *least));
  double *latest = least + count;
  double fastest = INFINITY;
  double end = clock_now() + seconds;
  for (int run = 0; run < MIN_RUNS || clock_now() < end; run++) {
    fastest = fmin(fastest, run_once(bench, NULL));
    memset(latest, 0, count * sizeof *latest);
    run_once(bench, latest);
    for (size_t i = 0; i < count; i++) least[i] = run == 0 ? latest[i] : fmin(least[i], latest[i]);
  }
  printf("run %.4f ms on %d threads, %d kernels, arena %.2f MB\n", 1e3 * fastest, bench->threads,
         executable_kernel_count(bench->executable), (double)plan->arena_bytes / 1e6);
  print_profile(plan, least);
  free(least);
}

int main(int argc, char **argv) {
  if (argc < 2) {
    (void)fprintf(stderr, "usage: bench_plan GRAPH [threads] [seconds] [plan | native] [frozen]\n");
    return EXIT_FAILURE;
  }
  Graph *graph = read_graph(argv[1]);
  Bench bench = {.threads = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 1};
  Error error;
  uint32_t input_count = graph->inputs.count;
  bench.inputs = checked(calloc(input_count + graph->outputs.count + 1, sizeof(HostTensor)));
  bench.outputs = bench.inputs + input_count;
  for (uint32_t i = 0; i < input_count; i++) {
    bench.inputs[i].data = make_input(graph_type(graph, graph->inputs.items[i]));
  }
  bool is_native = argc > 4 && strcmp(argv[4], "native") == 0;
  HostTensor *frozen = checked(calloc(input_count + 1, sizeof(HostTensor)));
  for (uint32_t i = 1; i < input_count; i++) {
    if (dtype_is_floating(graph_type(graph, graph->inputs.items[i])->dtype))
      frozen[i] = bench.inputs[i];
  }
  CompileOptions options = {.native = is_native ? NATIVE_AT_ONCE : NATIVE_NEVER};
  if (strcmp(argv[argc - 1], "frozen") == 0) options.frozen = frozen;
  double start = clock_now();
  require(executable_create(graph, &options, &bench.executable, &error), &error);
  printf("compiled %u nodes in %.2f ms\n", graph->nodes.count, 1e3 * (clock_now() - start));
  build_wait(PATIENCE_SECONDS);
  const char *failure = executable_native_failure(bench.executable);
  if (failure) printf("no native code: %s\n", failure);
  if (argc > 4 && strcmp(argv[4], "plan") == 0) {
    Text text = {0};
    executable_print(bench.executable, &text);
    executable_print_source(bench.executable, &text);
    printf("%s", text_string(&text));
    text_release(&text);
  }
  double seconds = argc > 3 ? strtod(argv[3], NULL) : 1;
  if (seconds > 0) measure(&bench, seconds);
  for (uint32_t i = 0; i < input_count; i++) memory_free(bench.inputs[i].data);
  free(bench.inputs);
  free(frozen);
  executable_destroy(bench.executable);
  graph_destroy(graph);
  return EXIT_SUCCESS;
}
