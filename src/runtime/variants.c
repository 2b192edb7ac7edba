/* A small cache of plans, which drops the one that has gone unused longest. A run holds a reference
 * to what it uses. The lock is never held while compiling, or while the host is called. */
#include "runtime/variants.h"

#include <string.h>

#include "runtime/task.h"

/* A plan takes one or two kilobytes for each captured node. */
enum { KEPT_NODES = 1 << 15, FEWEST_KEPT = 8, MOST_KEPT = 128 };

static size_t key_bytes(const Variants *variants) {
  return variants->part->graph->sizes->symbol_count * sizeof(int64_t);
}

static bool has_key(const Variants *variants, const Variant *variant, const int64_t *parameters) {
  return variant && memcmp(variant->parameters, parameters, key_bytes(variants)) == 0;
}

static void drop_reference(Variant *variant) {
  if (!variant || atomic_fetch_sub(&variant->references, 1) > 1) return;
  if (variant->host_state) variant->forget(variant->host_state);
  executable_destroy(variant->executable);
  graph_destroy(variant->graph);
  memory_free(variant);
}

static void note_needs(Variant *variant) {
  const Plan *plan = &variant->executable->plan;
  variant->has_host_nodes = variant->executable->stretches.count > 1;
  variant->calls_host =
      variant->has_host_nodes ||
      plan->tensor_count > TENSOR_FIRST_INPUT + (int32_t)plan->graph->inputs.count;
}

static Status compile(Variants *variants, const int64_t *parameters, Variant **result,
                      Error *error) {
  Variant *variant = memory_allocate(sizeof *variant + key_bytes(variants));
  if (!variant) {
    error_no_memory(error);
    return STATUS_NO_MEMORY;
  }
  memcpy(variant->parameters, parameters, key_bytes(variants));
  variant->references = 1;
  variants->compile_count++;
  Status status = outline_specialize(variants->part, parameters, &variant->graph, error);
  if (status == STATUS_OK)
    status =
        executable_create_fixed(variant->graph, &variants->options, &variant->executable, error);
  if (status != STATUS_OK) {
    drop_reference(variant);
    return status;
  }
  note_needs(variant);
  *result = variant;
  return STATUS_OK;
}

Status variants_create(Variants *variants, const Part *part, const int64_t *recorded,
                       const CompileOptions *options, Error *error) {
  *variants = (Variants){part, *options, .mutex = PTHREAD_MUTEX_INITIALIZER};
  variants->options.may_spoil_inputs |= part->may_spoil_inputs;
  Status status = compile(variants, recorded, &variants->first, error);
  /* Other sizes may never come again. */
  if (options->native == NATIVE_AT_ONCE) variants->options.native = NATIVE_WHEN_HOT;
  return status;
}

void variants_release(Variants *variants) {
  drop_reference(variants->first);
  for (uint32_t i = 0; i < variants->recent.count; i++) drop_reference(variants->recent.items[i]);
  ARRAY_RELEASE(&variants->recent);
}

static void move_to_front(Variants *variants, uint32_t index, Variant *variant) {
  Variant **items = variants->recent.items;
  memmove((void *)(items + 1), (void *)items, index * sizeof(Variant *));
  items[0] = variant;
  variant->references++;
}

static Variant *find(Variants *variants, const int64_t *parameters) {
  Variant *found = NULL;
  pthread_mutex_lock(&variants->mutex);
  for (uint32_t i = 0; i < variants->recent.count && !found; i++) {
    if (!has_key(variants, variants->recent.items[i], parameters)) continue;
    found = variants->recent.items[i];
    move_to_front(variants, i, found);
  }
  pthread_mutex_unlock(&variants->mutex);
  return found;
}

/* Without memory to keep it, a variant still serves the run that made it. */
static void remember(Variants *variants, Variant *variant) {
  uint32_t limit = KEPT_NODES / variants->part->graph->nodes.count;
  if (limit < FEWEST_KEPT) limit = FEWEST_KEPT;
  if (limit > MOST_KEPT) limit = MOST_KEPT;
  Variant *dropped = NULL;
  pthread_mutex_lock(&variants->mutex);
  if (variants->recent.count == limit) dropped = variants->recent.items[--variants->recent.count];
  if (ARRAY_PUSH(&variants->recent, variant)) {
    move_to_front(variants, variants->recent.count - 1, variant);
  }
  pthread_mutex_unlock(&variants->mutex);
  drop_reference(dropped);
}

void variants_let_go(const Variants *variants, Variant *held) {
  if (held != variants->first) drop_reference(held);
}

Status variants_hold(Variants *variants, const int64_t *parameters, Variant **held, Error *error) {
  if (has_key(variants, *held, parameters)) return STATUS_OK;
  variants_let_go(variants, *held);
  *held =
      has_key(variants, variants->first, parameters) ? variants->first : find(variants, parameters);
  if (*held) return STATUS_OK;
  TRY(compile(variants, parameters, held, error));
  remember(variants, *held);
  return STATUS_OK;
}
