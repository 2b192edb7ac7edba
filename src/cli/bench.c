/* `stator bench`: the time to load, of the first run and of warm runs, and where it goes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/team.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "emit/build.h"
#include "model/instance.h"
#include "schedule/plan.h"

enum { LEAST_RUNS = 5, MOST_RUNS = 1000000, BUILD_SECONDS = 600 };

static const double DEFAULT_SECONDS = 2, MILLISECONDS = 1e3;

/* Steps that differ only in their values and buffers share a line. */
typedef struct Line {
  char *name;
  double seconds;
  int64_t calls;
} Line;

typedef struct Bench {
  Instance *instance;
  Inputs inputs;
  Ndarray *outputs;
  ARRAY(double) times;
  Arena arena;
  ARRAY(Line) lines;
  /* For each step of the plan that is running: its line, and the time not yet charged to that. */
  ARRAY(uint32_t) step_lines;
  ARRAY(double) step_seconds;
  bool is_short_of_memory;
} Bench;

static Status run_once(Bench *bench, double *seconds, Error *error) {
  double start = clock_now();
  TRY(instance_run(bench->instance, bench->inputs.arrays, bench->outputs, error));
  for (uint32_t i = 0; i < instance_signature(bench->instance)->outputs.count; i++) {
    memory_free(bench->outputs[i].data);
  }
  *seconds = clock_now() - start;
  return STATUS_OK;
}

static int compare_times(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Leaves the times of the runs in order. */
static Status run_for(Bench *bench, double seconds, Error *error) {
  bench->times.count = 0;
  double end = clock_now() + seconds;
  do {
    double time = 0;
    TRY(run_once(bench, &time, error));
    if (!ARRAY_PUSH(&bench->times, time)) return error_no_memory(error);
  } while (bench->times.count < LEAST_RUNS ||
           (bench->times.count < MOST_RUNS && clock_now() < end));
  qsort(bench->times.items, bench->times.count, sizeof(double), compare_times);
  return STATUS_OK;
}

/* ---- The profile ---- */

/* The step's description, less the numbers of values and the placements. */
static void name_step(const Plan *plan, const Step *step, Text *name) {
  Text whole = {0};
  plan_print_step(plan, step, &whole);
  for (const char *at = text_string(&whole); *at;) {
    size_t word = strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789+-");
    if (*at == '%') {
      at += strcspn(at, " ");
      at += *at == ' ';
    } else if (at[word] == '{' && strchr(at, '}')) {
      at = strchr(at, '}') + 1;
    } else if (strncmp(at, " -> ", strlen(" -> ")) == 0) {
      at += strlen(" -> ");
    } else {
      text_append_bytes(name, at, word ? word : 1);
      at += word ? word : 1;
    }
  }
  text_release(&whole);
}

static bool add_step(Bench *bench, const char *name) {
  uint32_t i = 0;
  while (i < bench->lines.count && strcmp(bench->lines.items[i].name, name) != 0) i++;
  if (i == bench->lines.count) {
    Line line = {arena_copy_string(&bench->arena, name), 0, 0};
    if (!line.name || !ARRAY_PUSH(&bench->lines, line)) return false;
  }
  return ARRAY_PUSH(&bench->step_lines, i) && ARRAY_PUSH(&bench->step_seconds, 0);
}

static void charge_steps(Bench *bench) {
  for (uint32_t i = 0; i < bench->step_seconds.count; i++) {
    Line *line = &bench->lines.items[bench->step_lines.items[i]];
    line->seconds += bench->step_seconds.items[i];
    line->calls++;
  }
  bench->step_lines.count = bench->step_seconds.count = 0;
}

static double *begin_part(void *context, const Executable *part) {
  Bench *bench = context;
  const Plan *plan = executable_plan(part);
  charge_steps(bench);
  for (uint32_t i = 0; i < plan->steps.count && !bench->is_short_of_memory; i++) {
    Text name = {0};
    name_step(plan, &plan->steps.items[i], &name);
    bench->is_short_of_memory = !add_step(bench, text_string(&name));
    text_release(&name);
  }
  return bench->is_short_of_memory ? NULL : bench->step_seconds.items;
}

static int compare_lines(const void *a, const void *b) {
  return compare_times(&((const Line *)b)->seconds, &((const Line *)a)->seconds);
}

static Status profile(Bench *bench, double seconds, Text *report, Error *error) {
  bench->instance->step_seconds = begin_part;
  bench->instance->profile = bench;
  TRY(run_for(bench, seconds, error));
  charge_steps(bench);
  if (bench->is_short_of_memory) return error_no_memory(error);
  if (bench->lines.count == 0) return STATUS_OK;
  qsort(bench->lines.items, bench->lines.count, sizeof(Line), compare_lines);
  double total = 0;
  for (uint32_t i = 0; i < bench->lines.count; i++) total += bench->lines.items[i].seconds;
  text_append(report, "\n share     ms a run   calls  kernel\n");
  for (uint32_t i = 0; i < bench->lines.count; i++) {
    const Line *line = &bench->lines.items[i];
    text_append(report, "%5.1f%% %12.4f %7.0f  %s\n", total > 0 ? 100 * line->seconds / total : 0,
                MILLISECONDS * line->seconds / bench->times.count,
                (double)line->calls / bench->times.count, line->name);
  }
  return STATUS_OK;
}

/* ---- The command ---- */

static Status prepare_inputs(Bench *bench, const Options *options, Text *report, Error *error) {
  const Signature *signature = instance_signature(bench->instance);
  TRY(options->input_count ? inputs_read(signature, options, &bench->inputs, error)
                           : inputs_invent(signature, &bench->inputs, error));
  for (uint32_t i = 0; i < bench->inputs.count; i++) {
    text_append(report, "input      ");
    name_print(signature->inputs.items[i].name, report);
    text_append(report, ": ");
    ndarray_print_type(&bench->inputs.arrays[i], report);
    text_append(report, "%s\n", options->input_count ? "" : ", made up");
  }
  bench->outputs = ARENA_NEW(&bench->arena, Ndarray, signature->outputs.count + 1);
  return bench->outputs ? STATUS_OK : error_no_memory(error);
}

static Status measure(Bench *bench, const Options *options, Text *report, Error *error) {
  bool is_native = options->values[OPTION_NATIVE];
  CompileOptions compilation = {.native = is_native ? NATIVE_AT_ONCE : NATIVE_NEVER};
  double start = clock_now(), first = 0;
  TRY(instance_create(options->subject, &compilation, &bench->instance, error));
  double load = clock_now() - start;
  bench->instance->threads = options->threads;
  TRY(prepare_inputs(bench, options, report, error));
  TRY(run_once(bench, &first, error));
  if (is_native) build_wait(BUILD_SECONDS);
  double seconds = options->seconds > 0 ? options->seconds : DEFAULT_SECONDS;
  TRY(run_for(bench, seconds, error));
  const double *times = bench->times.items;
  uint32_t count = bench->times.count;
  text_append(report, "threads    %d\nload       %.3f ms\nfirst run  %.3f ms\n",
              options->threads ? options->threads : team_default_size(), MILLISECONDS * load,
              MILLISECONDS * first);
  text_append(report, "latency    %.4f ms median, %.4f ms least, %.4f ms most, of %u runs\n",
              MILLISECONDS * times[count / 2], MILLISECONDS * times[0],
              MILLISECONDS * times[count - 1], count);
  return options->values[OPTION_PROFILE] ? profile(bench, seconds, report, error) : STATUS_OK;
}

Status command_bench(const Options *options, Error *error) {
  Bench bench = {0};
  Text report = {0};
  Status status = measure(&bench, options, &report, error);
  if (status == STATUS_OK) status = print_and_release(&report, error);
  text_release(&report);
  inputs_release(&bench.inputs);
  ARRAY_RELEASE(&bench.times);
  ARRAY_RELEASE(&bench.lines);
  ARRAY_RELEASE(&bench.step_lines);
  ARRAY_RELEASE(&bench.step_seconds);
  arena_release(&bench.arena);
  instance_destroy(bench.instance);
  return status;
}
