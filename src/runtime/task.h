/* The inside of an executable: a plan whose steps are bound to kernels and grouped for running. */
#ifndef STATOR_RUNTIME_TASK_H
#define STATOR_RUNTIME_TASK_H

#include "emit/native.h"
#include "kernels/dense.h"
#include "runtime/block_program.h"
#include "runtime/frozen.h"
#include "runtime/journal.h"

/* A dense operand's first element. */
typedef struct Address {
  int32_t tensor; /* negative if absent */
  int64_t offset; /* in bytes */
} Address;

/* One step, ready to run. */
typedef struct Task {
  const Step *step;
  BlockProgram *programs; /* one per nest */
  const DensePlan *dense;
  void *packed;                      /* its form of a frozen operand, or NULL */
  const struct Task *next_streaming; /* the next dense task, if it streams a weight */
  Address *addresses;                /* one per slot of a dense step */
  double nanoseconds;                /* a guess, for one core */
  bool is_by_lines;                  /* see lines.h */
  bool is_parallel;                  /* otherwise the first worker runs it alone */
} Task;

/* The tasks up to the next host node, which run in one parallel region or in none. */
typedef struct Stretch {
  int32_t begin, end; /* the step at `end`, if there is one, is the host's */
  bool is_parallel, is_long;
  BufferId first_allocated, first_released; /* before it, and after its host node */
} Stretch;

typedef struct BufferLinks {
  BufferId next_allocated, next_released;
} BufferLinks;

struct Executable {
  struct Staged *staged; /* if this is set, nothing else is but `arena` */
  Graph *graph;
  Plan plan;
  Arena arena;
  Task *tasks;
  ARRAY(Stretch) stretches;
  BufferLinks *links; /* per buffer */
  bool wants_threads;
  Native native;
  Frozen frozen;
  /* A workspace holds the table of tensors, then each of these, then the workers' scratch. */
  size_t operands_offset, dense_offset, arena_offset, workers_offset;
  size_t worker_bytes;
};

/* For a straight-line graph, at its recorded sizes. */
Status executable_create_fixed(const Graph *captured, const CompileOptions *options,
                               Executable **executable, Error *error);
/* Takes the graph, whether this succeeds or not. */
Status executable_create_simplified(Graph *graph, const CompileOptions *options,
                                    Executable **executable, Error *error);

/* What a run of a fixed executable notes on its way. Either may be NULL. */
typedef struct RunNotes {
  double *step_seconds;
  Journal *journal; /* of all that it overwrites in its inputs */
} RunNotes;

Status executable_run_fixed(Executable *executable, const HostTensor *inputs, HostTensor *outputs,
                            const Host *host, int threads, RunNotes notes, Error *error);

/* What a task needs of the run that it is part of. */
typedef struct TaskMemory {
  const Executable *executable;
  HostTensor *tensors;
  char *workspace;
  const NativeStep *native; /* per step, or NULL */
  Journal *journal;         /* or NULL */
} TaskMemory;

/* Lets each dense task prefetch for the one after it. */
void task_link_streams(Task *tasks, uint32_t count);

Status task_create(const Plan *plan, const Step *step, int threads, Arena *arena, Task *task,
                   Error *error);
/* Every worker calls a parallel task. Any other is called once, by a team of one. */
Status task_run(const Task *task, const TaskMemory *memory, const Worker *worker, Error *error);
/* Puts back what a `save` step kept. */
void task_restore(const Task *task, const TaskMemory *memory);

#endif
