/* An Oracle whose data are row-major blocks, copied into each graph's own layout for a call. */
#include "minify/buffers.h"

#include <math.h>

#include "ir/element.h"
#include "ir/verify.h"

typedef struct Block {
  int references;
  Size sizes[MAX_RANK];
  Type type;
  Strided elements;
} Block;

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

/* NULL if memory runs out. */
static const Strided *lay_out_inputs(const Graph *graph, const Datum *inputs, Arena *arena) {
  Strided *buffers = ARENA_NEW(arena, Strided, graph->inputs.count + 1);
  for (uint32_t i = 0; buffers && i < graph->inputs.count; i++) {
    const Type *type = graph_type(graph, graph->inputs.items[i]);
    if (!lay_out(type, arena, &buffers[i])) return NULL;
    strided_copy(type, &buffers[i], &((const Block *)inputs[i])->elements);
  }
  return buffers;
}

static Status run_in(const BufferOracle *oracle, const Graph *graph, const Datum *inputs,
                     Datum *outputs, Arena *arena, Error *error) {
  TRY(graph_verify(graph, error));
  const Strided *buffers = lay_out_inputs(graph, inputs, arena);
  Strided *results = ARENA_NEW(arena, Strided, graph->outputs.count + 1);
  if (!buffers || !results) return error_no_memory(error);
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    if (!lay_out(graph_type(graph, graph->outputs.items[i].value), arena, &results[i]))
      return error_no_memory(error);
  }
  Status status = oracle->run(oracle->context, graph, buffers, results, error);
  if (status != STATUS_OK) return status == STATUS_NO_MEMORY ? status : STATUS_INVALID;
  if (graph->outputs.count == 0 || !outputs) return STATUS_OK;
  return take_blocks(graph, &graph->outputs.items->value, sizeof(Output), graph->outputs.count,
                     results, outputs, error);
}

static Status run(void *context, const Graph *graph, const Datum *inputs, Datum *outputs,
                  Error *error) {
  Arena arena = {0};
  Status status = run_in(context, graph, inputs, outputs, &arena, error);
  arena_release(&arena);
  return status;
}

/* The guessed sizes stand or fall as they are. */
static Status infer(void *context, Graph *graph, const Datum *inputs, Error *error) {
  TRY(graph_verify(graph, error));
  Graph pure = *graph;
  pure.outputs.items = memory_allocate(graph->outputs.count * sizeof(Output) + 1);
  if (!pure.outputs.items) return error_no_memory(error);
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    pure.outputs.items[i] = (Output){graph->outputs.items[i].value, -1};
  }
  Status status = run(context, &pure, inputs, NULL, error);
  memory_free(pure.outputs.items);
  return status;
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
  const BufferOracle *oracle = context;
  Arena arena = {0};
  const Strided *buffers = lay_out_inputs(graph, inputs, &arena);
  Status status = buffers ? oracle->fails(oracle->context, graph, buffers, answer, error)
                          : error_no_memory(error);
  arena_release(&arena);
  return status;
}

static Status checkpoint(void *context, const Graph *graph, const Datum *inputs,
                         const MinifyProgress *progress, Error *error) {
  const BufferOracle *oracle = context;
  Arena arena = {0};
  const Strided *buffers = lay_out_inputs(graph, inputs, &arena);
  Status status = buffers ? oracle->checkpoint(oracle->context, graph, buffers, progress, error)
                          : error_no_memory(error);
  arena_release(&arena);
  return status;
}

Status minify_buffers(const Graph *graph, const Strided *inputs, const BufferOracle *oracle,
                      const MinifyOptions *options, MinifyProgress *progress, Error *error) {
  uint32_t count = graph->inputs.count;
  *progress = (MinifyProgress){.strategy = "start"};
  Datum *data = (Datum *)memory_allocate((count + 1) * sizeof *data);
  if (!data) return error_no_memory(error);
  Status status =
      take_blocks(graph, graph->inputs.items, sizeof(ValueId), count, inputs, data, error);
  if (status == STATUS_OK) {
    Oracle blocks = {(void *)oracle, run,     infer, derive,    digest,
                     retain,         release, fails, checkpoint};
    status = minify(graph, data, &blocks, options, progress, error);
    for (uint32_t i = 0; i < count; i++) release(data[i]);
  }
  memory_free((void *)data);
  return status;
}
