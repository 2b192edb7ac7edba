/* PyTorch as the host of a running graph: it owns the tensors, and runs the host nodes. */
#ifndef STATOR_CAPTURE_TORCH_HOST_H
#define STATOR_CAPTURE_TORCH_HOST_H

#include <Python.h>

#include "capture/torch/overload.h"
#include "runtime/executable.h"

/* What the runs of one graph share. A zeroed table is empty. */
typedef struct HostTable {
  const Graph *graph;
  const Overload **overloads; /* by node */
  PyObject **geometries;      /* by value; packed on first use */
  bool has_operators;
  bool is_seeded; /* some host node may draw random numbers */
} HostTable;

int host_table_fill(HostTable *table, const Graph *graph);
/* The same for what the host will be asked by the runs of an executable. */
int host_table_fill_for(HostTable *table, const Executable *executable);
void host_table_release(HostTable *table);

/* One run. A handle is a PyObject; when a callback fails, an exception is set. */
typedef struct HostRun {
  const HostTable *table;
  PyThreadState *thread; /* while the GIL is released */
  uint32_t polls;
  bool is_interrupted; /* the exception is a signal handler's */
} HostRun;

Host host_create(HostRun *run);

/* Memory that a result must not share. */
typedef struct Occupied {
  const char *data;
  size_t bytes;
} Occupied;

/* Makes a tensor that someone else computed fit to stand for `value`: itself if it has the value's
 * dtype and strides and meets nothing occupied, else a copy. Raises if its sizes differ. */
bool host_adopt(const HostTable *table, ValueId value, PyObject *tensor, const Occupied *occupied,
                size_t occupied_count, HostTensor *adopted);

#endif
