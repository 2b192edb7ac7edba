#include "support/compiled_run.h"

#include <stdlib.h>
#include <string.h>

#include "support/expect.h"

/* A tensor's handle is its heap block, of just its own size; a view's is the host itself. */
static bool is_refused(TestHost *state) {
  if (state->has_left) EXPECT_THAT(false, "the host was called between leave and enter");
  return ++state->requests == state->refused_request;
}

static HostTensor new_tensor(TestHost *state, ValueId value) {
  const Type *type = graph_type(state->graph, value);
  Strided layout = strided_eager(type, NULL);
  size_t bytes = strided_span_bytes(type, &layout);
  void *block = malloc(bytes ? bytes : 1);
  if (!block) abort();
  state->live_tensors++;
  return (HostTensor){block, block};
}

static bool allocate(void *context, ValueId value, HostTensor *tensor) {
  TestHost *state = context;
  if (is_refused(state)) return false;
  state->allocations++;
  *tensor = new_tensor(state, value);
  return true;
}

static bool view(void *context, ValueId value, HostTensor base, int64_t offset,
                 HostTensor *tensor) {
  TestHost *state = context;
  if (is_refused(state)) return false;
  state->views++;
  state->live_tensors++;
  int64_t bytes = (int64_t)dtype_bytes(graph_type(state->graph, value)->dtype);
  *tensor = (HostTensor){(char *)base.data + offset * bytes, state};
  return true;
}

static HostTensor keep_positives(TestHost *state, ValueId vector, const float *elements) {
  HostTensor result = new_tensor(state, vector);
  state->measured = 0;
  for (int64_t i = 0; i < type_element_count(graph_type(state->graph, vector)); i++) {
    if (elements[i] > 0) ((float *)result.data)[state->measured++] = elements[i];
  }
  return result;
}

static bool call(void *context, NodeId id, const HostTensor *operands, HostTensor *results) {
  TestHost *state = context;
  const Node *node = &state->graph->nodes.items[id];
  if (is_refused(state)) return false;
  if (strcmp(node->target, "test.positives.default") == 0) {
    results[0] = keep_positives(state, node->arguments[0].value, operands[0].data);
    return true;
  }
  if (strcmp(node->target, "test.copy.default") != 0) return false;
  const Type *type = graph_type(state->graph, node->first_result);
  results[0] = new_tensor(state, node->first_result);
  Strided to = strided_eager(type, results[0].data);
  Strided from =
      strided_eager(graph_type(state->graph, node->arguments[0].value), operands[0].data);
  strided_copy(type, &to, &from);
  return true;
}

static void release(void *context, HostTensor tensor) {
  TestHost *state = context;
  state->live_tensors--;
  if (tensor.handle != state) free(tensor.handle);
}

static void leave(void *context) {
  TestHost *state = context;
  state->leaves++;
  state->has_left = true;
}

static void enter(void *context) { ((TestHost *)context)->has_left = false; }

static bool select_graph(void *context, const Graph *graph, void **kept) {
  (void)kept;
  ((TestHost *)context)->graph = graph;
  return true;
}

static void measure(void *context, HostTensor tensor, int64_t *sizes, int64_t *strides) {
  (void)tensor;
  sizes[0] = ((TestHost *)context)->measured;
  strides[0] = 1;
}

static bool poll_loop(void *context) {
  return ++((TestHost *)context)->polls != ((TestHost *)context)->refused_poll;
}

Host test_host_open(TestHost *state, const Executable *executable) {
  state->graph = executable_graph(executable);
  return (Host){state, allocate,     view, call,    release,          leave,
                enter, select_graph, NULL, measure, .poll = poll_loop};
}

Status compiled_run(Executable *executable, const GraphData *data, int threads, TestHost *state,
                    Error *error) {
  const Graph *graph = data->graph;
  HostTensor *inputs = calloc(graph->inputs.count + graph->outputs.count + 1, sizeof *inputs);
  if (!inputs) abort();
  HostTensor *outputs = inputs + graph->inputs.count;
  for (uint32_t i = 0; i < graph->inputs.count; i++) inputs[i].data = data->inputs[i].data;
  Host host = test_host_open(state, executable);
  Status status =
      executable_run_sized(executable, state->symbols, inputs, outputs, &host, threads, error);
  for (uint32_t i = 0; status == STATUS_OK && i < graph->outputs.count; i++) {
    if (graph->outputs.items[i].into_input >= 0) continue;
    const Type *type = graph_type(graph, graph->outputs.items[i].value);
    Strided from = strided_eager(type, outputs[i].data);
    strided_copy(type, &data->outputs[i], &from);
    release(state, outputs[i]);
  }
  free(inputs);
  EXPECT_THAT(state->live_tensors == 0, "%d tensors were not given back", state->live_tensors);
  return status;
}
