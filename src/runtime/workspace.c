/* The pool of workspaces. It takes no lock, so it is safe across a fork. */
#include "runtime/workspace.h"

#include <stdatomic.h>

#include "base/memory.h"
#include "base/sanitizers.h"

enum { POOL_SLOTS = 256, LEAST_SHED_BYTES = 8 << 20 };

/* The first cache line of a block; the workspace follows it. */
typedef struct Header {
  size_t bytes;
  size_t touched_bytes;
} Header;

static _Atomic(Header *) pool[POOL_SLOTS];
static atomic_long users;

static Header *take_any(void) {
  for (int slot = 0; slot < POOL_SLOTS; slot++) {
    if (!atomic_load_explicit(&pool[slot], memory_order_relaxed)) continue;
    Header *block = atomic_exchange_explicit(&pool[slot], NULL, memory_order_acquire);
    if (block) return block;
  }
  return NULL;
}

char *workspace_acquire(size_t bytes) {
  Header *block = take_any();
  if (!block || block->bytes < bytes) {
    memory_free(block);
    block = memory_allocate_aligned(MEMORY_LINE_BYTES + bytes);
    if (!block) return NULL;
    *block = (Header){.bytes = bytes};
  }
  if (block->touched_bytes < bytes) block->touched_bytes = bytes;
  char *workspace = (char *)block + MEMORY_LINE_BYTES;
  fence_lower(workspace, bytes);
  fence_raise(workspace + bytes, block->bytes - bytes);
  return workspace;
}

void workspace_release(char *workspace) {
  Header *block = (Header *)(workspace - MEMORY_LINE_BYTES);
  for (int slot = 0; slot < POOL_SLOTS; slot++) {
    Header *empty = NULL;
    if (atomic_compare_exchange_strong_explicit(&pool[slot], &empty, block, memory_order_release,
                                                memory_order_relaxed)) {
      return;
    }
  }
  memory_free(block);
}

void workspace_shed(size_t needed, size_t most) {
  Header *block = most >= LEAST_SHED_BYTES ? take_any() : NULL;
  if (!block) return;
  char *workspace = (char *)block + MEMORY_LINE_BYTES;
  if (block->touched_bytes >= needed + LEAST_SHED_BYTES) {
    size_t idle = block->touched_bytes - needed, shed = idle < most ? idle : most;
    block->touched_bytes -= shed;
    memory_discard(workspace + block->touched_bytes, shed);
  }
  workspace_release(workspace);
}

void workspace_add_user(void) { atomic_fetch_add(&users, 1); }

void workspace_remove_user(void) {
  if (atomic_fetch_sub(&users, 1) != 1) return;
  for (Header *block = take_any(); block; block = take_any()) memory_free(block);
}
