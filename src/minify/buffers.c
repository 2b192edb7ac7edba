/* An Oracle whose data are row-major blocks, copied into each graph's own layout for a call. */
#include "minify/buffers.h"

#include <math.h>

#include "ir/element.h"
#include "ir/verify.h"
#include "minify/regions.h"

typedef struct Block {
  int references;
  Size sizes[MAX_RANK];
  Type type;
  Strided elements;
} Block;

typedef struct Adapter {
  const BufferOracle *oracle;
  FlatGraph flat;
} Adapter;

/* A candidate as the caller's oracle sees it. */
typedef struct View {
  Graph *graph;
  const Strided *inputs;
  Arena arena;
} View;

static size_t bytes_of(const Type *type) {
  return (size_t)type_element_count(type) * dtype_bytes(type->dtype);
}

/* With the elements of `from`, or NULL. */
static Block *block_create(const Type *type, const Strided *from) {
  Block *block = memory_allocate(sizeof *block + bytes_of(type));
  if (!block) return NULL;
  block->references = 1;
  for (int d = 0; d < type->rank; d++) block->sizes[d] = type->sizes[d];
  block->type = (Type){.dtype = type->dtype, .rank = type->rank, .sizes = block->sizes};
  block->elements = strided_row_major(type, block + 1);
  strided_copy(type, &block->elements, from);
  return block;
}

static void retain(Datum datum) { ((Block *)datum)->references++; }

static void release(Datum datum) {
  if (--((Block *)datum)->references == 0) memory_free(datum);
}

/* Makes a block of each buffer; all or none. `values` lie `step` bytes apart. */
static Status take_blocks(const Graph *graph, const ValueId *values, size_t step, uint32_t count,
                          const Strided *buffers, Datum *data, Error *error) {
  for (uint32_t i = 0; i < count; i++) {
    ValueId value = *(const ValueId *)((const char *)values + i * step);
    data[i] = block_create(graph_type(graph, value), &buffers[i]);
    if (data[i]) continue;
    while (i-- > 0) release(data[i]);
    return error_no_memory(error);
  }
  return STATUS_OK;
}

static bool lay_out(const Type *type, Arena *arena, Strided *buffer) {
  *buffer = strided_eager(type, NULL);
  buffer->data = arena_allocate(arena, strided_span_bytes(type, buffer) + 1, 1);
  return buffer->data != NULL;
}

/* The view is to be released whatever the status. */
static Status view_open(const Adapter *adapter, const Graph *candidate, const Datum *inputs,
                        bool is_trusted, View *view, Error *error) {
  *view = (View){0};
  TRY(regions_restore(&adapter->flat, candidate, is_trusted, &view->graph, error));
  const Graph *graph = view->graph;
  TRY(graph_verify(graph, error));
  Strided *buffers = ARENA_NEW(&view->arena, Strided, graph->inputs.count + 1);
  if (!buffers) return error_no_memory(error);
  for (uint32_t i = 0; i < graph->inputs.count; i++) {
    const Type *type = graph_type(graph, graph->inputs.items[i]);
    if (!lay_out(type, &view->arena, &buffers[i])) return error_no_memory(error);
    strided_copy(type, &buffers[i], &((const Block *)inputs[i])->elements);
  }
  view->inputs = buffers;
  return STATUS_OK;
}

static Status view_release(View *view, Status status) {
  graph_destroy(view->graph);
  arena_release(&view->arena);
  return status;
}

static Status run_view(const BufferOracle *oracle, View *view, Datum *outputs, Error *error) {
  const Graph *graph = view->graph;
  Strided *results = ARENA_NEW(&view->arena, Strided, graph->outputs.count + 1);
  if (!results) return error_no_memory(error);
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    if (!lay_out(graph_type(graph, graph->outputs.items[i].value), &view->arena, &results[i]))
      return error_no_memory(error);
  }
  Status status = oracle->run(oracle->context, graph, view->inputs, results, error);
  if (status != STATUS_OK) return status == STATUS_NO_MEMORY ? status : STATUS_INVALID;
  if (graph->outputs.count == 0 || !outputs) return STATUS_OK;
  return take_blocks(graph, &graph->outputs.items->value, sizeof(Output), graph->outputs.count,
                     results, outputs, error);
}

static Status run(void *context, const Graph *graph, const Datum *inputs, Datum *outputs,
                  Error *error) {
  const Adapter *adapter = context;
  View view;
  Status status = view_open(adapter, graph, inputs, true, &view, error);
  return view_release(&view, status ? status : run_view(adapter->oracle, &view, outputs, error));
}

/* The guessed sizes stand or fall as they are. */
static Status infer(void *context, Graph *graph, const Datum *inputs, Error *error) {
  return run(context, graph, inputs, NULL, error);
}

static void refill(Block *block, Filler filler) {
  DType dtype = block->type.dtype;
  Argument number = argument_integer(filler == FILLER_ONES);
  for (int64_t i = 0; i < type_element_count(&block->type); i++) {
    char *address = (char *)block->elements.data + (size_t)i * dtype_bytes(dtype);
    Element element = element_from_number(dtype, &number);
    if (filler == FILLER_ROUNDED) element.real = nearbyint(element_load(dtype, address).real);
    element_store(dtype, address, element);
  }
}

static Status derive(void *context, Datum from, const Derivation *how, Datum *derived,
                     Error *error) {
  (void)context;
  const Block *whole = from;
  if (how->filler != FILLER_KEPT && dtype_category(whole->type.dtype) == DTYPE_OPAQUE) {
    return STATUS_INVALID;
  }
  int64_t corner[MAX_RANK] = {0};
  for (int d = 0; how->from_end && d < how->type->rank; d++) {
    corner[d] = whole->sizes[d].hint - how->type->sizes[d].hint;
  }
  Strided part = whole->elements;
  part.data = strided_at(&whole->type, &whole->elements, corner);
  *derived = block_create(how->type, &part);
  if (!*derived) return error_no_memory(error);
  if (how->filler != FILLER_KEPT) refill(*derived, how->filler);
  return STATUS_OK;
}

static Status digest(void *context, Datum datum, uint64_t *hash, Error *error) {
  (void)context, (void)error;
  const Block *block = datum;
  *hash = hash_bytes(0, block->elements.data, bytes_of(&block->type));
  return STATUS_OK;
}

static Status fails(void *context, const Graph *graph, const Datum *inputs, bool *answer,
                    Error *error) {
  const BufferOracle *oracle = ((const Adapter *)context)->oracle;
  View view;
  Status status = view_open(context, graph, inputs, false, &view, error);
  *answer = false;
  if (status == STATUS_INVALID) return view_release(&view, STATUS_OK);
  if (status == STATUS_OK)
    status = oracle->fails(oracle->context, view.graph, view.inputs, answer, error);
  return view_release(&view, status);
}

static Status checkpoint(void *context, const Graph *graph, const Datum *inputs,
                         const MinifyProgress *progress, Error *error) {
  const BufferOracle *oracle = ((const Adapter *)context)->oracle;
  View view;
  Status status = view_open(context, graph, inputs, false, &view, error);
  if (status == STATUS_OK)
    status = oracle->checkpoint(oracle->context, view.graph, view.inputs, progress, error);
  return view_release(&view, status);
}

static Status minify_flat(Adapter *adapter, const Strided *inputs, MinifyOptions options,
                          MinifyProgress *progress, Error *error) {
  const Graph *graph = adapter->flat.graph;
  uint32_t count = graph->inputs.count;
  Datum *data = (Datum *)memory_allocate((count + 1) * sizeof *data);
  if (!data) return error_no_memory(error);
  Status status =
      take_blocks(graph, graph->inputs.items, sizeof(ValueId), count, inputs, data, error);
  if (status == STATUS_OK) {
    Oracle blocks = {adapter, run, infer, derive, digest, retain, release, fails, checkpoint};
    options.owners = adapter->flat.has_regions ? adapter->flat.owners.items : NULL;
    status = minify(graph, data, &blocks, &options, progress, error);
    for (uint32_t i = 0; i < count; i++) release(data[i]);
  }
  memory_free((void *)data);
  return status;
}

Status minify_buffers(const Graph *graph, const Strided *inputs, const BufferOracle *oracle,
                      const MinifyOptions *options, MinifyProgress *progress, Error *error) {
  *progress = (MinifyProgress){.strategy = "start"};
  Adapter adapter = {.oracle = oracle};
  Status status = regions_flatten(graph, &adapter.flat, error);
  if (status == STATUS_OK) status = minify_flat(&adapter, inputs, *options, progress, error);
  regions_release(&adapter.flat);
  return status;
}
