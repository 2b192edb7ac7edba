/* The whole compiler behind two calls: a captured graph in, something that runs out. */
#ifndef STATOR_RUNTIME_EXECUTABLE_H
#define STATOR_RUNTIME_EXECUTABLE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/text.h"
#include "ir/graph.h"

/* A tensor that the host owns, laid out with the eager strides of its value. */
typedef struct HostTensor {
  void *data;   /* its first element */
  void *handle; /* means something to the host alone */
} HostTensor;

typedef struct Executable Executable;

/* What a run needs from whoever embeds it. All is called on the calling thread, outside any
 * parallel region; a callback that returns false ends the run with STATUS_HOST_FAILED. Values and
 * nodes are those of `executable_graph`, or of the graph that was last selected. */
typedef struct Host {
  void *context;
  /* A new tensor for an output or for a host node's operand. */
  bool (*allocate)(void *context, ValueId value, HostTensor *tensor);
  /* `value` as a view of `base`, `offset` elements after its first. */
  bool (*view)(void *context, ValueId value, HostTensor base, int64_t offset, HostTensor *tensor);
  /* Runs a host node, without changing its operands, which are in `node_visit_operands` order.
   * Each result has a storage of its own. One whose type has a symbol may have any sizes. */
  bool (*call)(void *context, NodeId node, const HostTensor *operands, HostTensor *results);
  /* Gives back what one of the three above gave. */
  void (*release)(void *context, HostTensor tensor);
  /* Bracket a stretch of kernels that is long enough to let the host's other threads run. */
  void (*leave)(void *context);
  void (*enter)(void *context);

  /* Only a graph with symbols or regions needs the rest. It runs in parts, each with a graph of
   * fixed sizes, which this selects. `*state` is the host's to set: it is NULL at first, stays with
   * that graph, and if it is set goes to `forget` at the end. */
  bool (*select)(void *context, const Graph *graph, void **state);
  void (*forget)(void *state);
  /* Of a tensor that `call` gave for a type with a symbol. */
  void (*measure)(void *context, HostTensor tensor, int64_t *sizes, int64_t *strides);
  bool (*poll)(void *context); /* on each pass of a loop, so that it can be stopped; or NULL */
  /* Before each run of a part: where to add the time of each step of its plan, or NULL. The part
   * may be gone after the run. May be NULL itself. */
  double *(*step_seconds)(void *context, const Executable *part);
} Host;

/* When the fused kernels are built as native code, which changes their speed and nothing else.
 * That always happens in the background; `build_wait` waits for it. */
typedef enum NativeMode { NATIVE_NEVER, NATIVE_WHEN_HOT, NATIVE_AT_ONCE } NativeMode;

typedef struct CompileOptions {
  bool use_evaluator;    /* run the plain evaluator instead of the tuned path */
  bool may_spoil_inputs; /* a failed run need not put back what it overwrote */
  /* NULL, or one per input: its tensor if every run will be given that, unchanged; else zeroed.
   * What depends only on those is computed now. It has no effect on a graph that runs in parts. */
  const HostTensor *frozen;
  bool tunes;        /* time the variants of the dense kernels; see tune.h */
  bool stands_alone; /* nobody runs it another way if it fails: see `lower_graph_alone` */
  NativeMode native;
  const char *cache_root; /* copied; where native code and tuning are kept, or NULL */
  /* Native code that was linked in beforehand, found by its source; or NULL. */
  const void *(*find_linked)(const char *source);
} CompileOptions;

/* `captured` must outlive the executable. */
Status executable_create(const Graph *captured, const CompileOptions *options,
                         Executable **executable, Error *error);
void executable_destroy(Executable *executable);

/* Runs on borrowed inputs. On success each output that is a new tensor is the caller's, and shares
 * storage with no other tensor; the entry of one that overwrites an input is zeroed. A run that
 * fails has changed nothing. An input that is overwritten overlaps no other. Many threads may run
 * one executable at once. */
Status executable_run(Executable *executable, const HostTensor *inputs, HostTensor *outputs,
                      const Host *host, int threads, Error *error);

/* The same at other sizes than the recorded ones. `symbols` has a value for each symbol of the
 * captured graph; those that data defines are ignored, and set on success. STATUS_SIDE_EXIT if an
 * assumption of the graph does not hold. The first run at new sizes plans what depends on them. */
Status executable_run_sized(Executable *executable, int64_t *symbols, const HostTensor *inputs,
                            HostTensor *outputs, const Host *host, int threads, Error *error);

/* Before a run whose results will last and take this many bytes: gives the system back as much of
 * the memory that larger runs left in the pool. */
void executable_make_room(const Executable *executable, size_t bytes);

/* A graph with symbols or regions runs in parts. These lend them, as compiled at the recorded
 * sizes; any other executable is its own only part. */
int executable_part_count(const Executable *executable);
Executable *executable_part(const Executable *executable, int index);
/* Whether it has made something from a frozen input, and so would miss a change to it. */
bool executable_keeps_input(const Executable *executable, uint32_t input);
bool executable_is_staged(const Executable *executable);
long executable_plan_count(const Executable *executable); /* how many it has ever made */

/* As `executable_run`, adding the time that each step of the plan takes to its entry in
 * `step_seconds`. A staged executable has no steps of its own: see `Host.step_seconds`. */
Status executable_time(Executable *executable, const HostTensor *inputs, HostTensor *outputs,
                       const Host *host, int threads, double *step_seconds, Error *error);

const struct Plan *executable_plan(const Executable *executable); /* see schedule/plan.h */
const Graph *executable_graph(const Executable *executable); /* simplified; if staged, captured */
int executable_kernel_count(const Executable *executable);
bool executable_wants_threads(const Executable *executable);     /* false: `threads` is ignored */
void executable_print(const Executable *executable, Text *text); /* kernels and memory */

/* Appends the name of each operator that the host must run, once, with commas between. */
void executable_list_host_operators(const Executable *executable, Text *names);

/* Appends the source of its native code. False, with nothing appended, if it would have none. */
bool executable_print_source(const Executable *executable, Text *text);
bool executable_is_native(const Executable *executable); /* whether that code is loaded */
const char *executable_native_failure(const Executable *executable); /* why it never will be */

#endif
