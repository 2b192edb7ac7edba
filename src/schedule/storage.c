/* The memory plan: each buffer's lifetime, and its place in the one arena.
 *
 * Steps are replayed in order against a list of holes. A buffer is placed before its first step and
 * freed after its last, so the buffers of one step never overlap. Where that leaves
 * gaps, placing the largest buffers first is tried as well. */
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "schedule/planner.h"

typedef struct Hole {
  int64_t begin, end;
} Hole;

typedef struct Allocator {
  ARRAY(Hole) holes; /* in rising order, and never adjacent */
  int64_t top;
} Allocator;

static void touch(Plan *plan, BufferId id, int32_t step) {
  if (id == NO_BUFFER) return;
  Buffer *buffer = &plan->buffers.items[id];
  if (buffer->first_step == NO_STEP) buffer->first_step = step;
  if (buffer->last_step < step) buffer->last_step = step;
}

static void touch_step(Plan *plan, int32_t index) {
  const Step *step = &plan->steps.items[index];
  for (int i = 0; i < step->place_count; i++) {
    touch(plan, step->places[i].buffer, index);
    /* A failure of any later step reads these again. */
    if (step->kind == STEP_SAVE) touch(plan, step->places[i].buffer, (int32_t)plan->steps.count);
  }
  for (int n = 0; n < step->kernel.nest_count; n++) {
    const Nest *nest = &step->kernel.nests[n];
    for (int i = 0; i < nest->expression_count; i++) {
      const Expression *expression = &nest->expressions[i];
      if (expression_has_buffer(expression)) touch(plan, expression->place.buffer, index);
    }
  }
}

static void find_lifetimes(Plan *plan) {
  int32_t end = (int32_t)plan->steps.count;
  for (int32_t index = 0; index < end; index++) touch_step(plan, index);
  for (uint32_t i = 0; i < plan->graph->outputs.count; i++) touch(plan, plan->outputs[i], end);
}

static void assign_tensors(Plan *plan) {
  plan->tensor_count = TENSOR_FIRST_INPUT;
  for (uint32_t id = 0; id < plan->buffers.count; id++) {
    Buffer *buffer = &plan->buffers.items[id];
    if (buffer->kind == BUFFER_ARENA) {
      buffer->tensor = TENSOR_ARENA;
    } else if (buffer->kind == BUFFER_CONSTANT) {
      buffer->tensor = TENSOR_CONSTANTS;
    } else if (buffer->kind == BUFFER_INPUT || buffer->first_step != NO_STEP) {
      buffer->tensor = plan->tensor_count++;
    }
  }
}

static void remove_hole(Allocator *allocator, uint32_t index) {
  Hole *hole = &allocator->holes.items[index];
  memmove(hole, hole + 1, sizeof *hole * (--allocator->holes.count - index));
}

/* Takes the smallest hole that fits, or else grows the arena by as little as it can. Only the
 * highest holes are tried, so that planning stays linear. */
static int64_t take(Allocator *allocator, int64_t bytes) {
  enum { MAX_TRIED = 256 };
  Hole *best = NULL;
  uint32_t count = allocator->holes.count;
  for (uint32_t i = count > MAX_TRIED ? count - MAX_TRIED : 0; i < count; i++) {
    Hole *hole = &allocator->holes.items[i];
    int64_t size = hole->end - hole->begin;
    if (size >= bytes && (!best || size < best->end - best->begin)) best = hole;
  }
  if (!best) {
    bool extends = count > 0 && allocator->holes.items[count - 1].end == allocator->top;
    int64_t begin =
        extends ? allocator->holes.items[--allocator->holes.count].begin : allocator->top;
    allocator->top = begin + bytes;
    return begin;
  }
  int64_t begin = best->begin;
  best->begin += bytes;
  if (best->begin == best->end) remove_hole(allocator, (uint32_t)(best - allocator->holes.items));
  return begin;
}

static bool give_back(Allocator *allocator, Hole freed) {
  if (!ARRAY_RESERVE(&allocator->holes, allocator->holes.count + 1)) return false;
  Hole *holes = allocator->holes.items;
  uint32_t index = 0;
  for (uint32_t end = allocator->holes.count; index < end;) {
    uint32_t middle = index + (end - index) / 2;
    if (holes[middle].end < freed.begin) {
      index = middle + 1;
    } else {
      end = middle;
    }
  }
  while (index < allocator->holes.count && holes[index].begin <= freed.end) {
    if (holes[index].begin < freed.begin) freed.begin = holes[index].begin;
    if (holes[index].end > freed.end) freed.end = holes[index].end;
    remove_hole(allocator, index);
  }
  memmove(&holes[index + 1], &holes[index], sizeof *holes * (allocator->holes.count++ - index));
  holes[index] = freed;
  return true;
}

/* Lists of the buffers that are born and that die at each step, linked by index plus one. */
typedef struct Calendar {
  int32_t *first_born, *first_dying; /* per step */
  int32_t *next_born, *next_dying;   /* per buffer */
} Calendar;

/* Also gives the most bytes that are live at once, which no arena can be smaller than. */
static bool replay(Plan *plan, const Calendar *calendar, int64_t *peak) {
  int64_t live = 0;
  Allocator allocator = {0};
  bool succeeded = true;
  for (uint32_t step = 0; step < plan->steps.count && succeeded; step++) {
    for (int32_t link = calendar->first_born[step]; link; link = calendar->next_born[link - 1]) {
      Buffer *buffer = &plan->buffers.items[link - 1];
      if (allocator.top > PLAN_MAX_BYTES) break;
      buffer->offset = take(&allocator, whole_lines(buffer->bytes));
      live += whole_lines(buffer->bytes);
    }
    if (allocator.top > PLAN_MAX_BYTES) break; /* before any sum overflows */
    if (live > *peak) *peak = live;
    for (int32_t link = calendar->first_dying[step]; link; link = calendar->next_dying[link - 1]) {
      const Buffer *buffer = &plan->buffers.items[link - 1];
      Hole freed = {buffer->offset, buffer->offset + whole_lines(buffer->bytes)};
      live -= freed.end - freed.begin;
      succeeded = succeeded && give_back(&allocator, freed);
    }
  }
  plan->arena_bytes = allocator.top;
  ARRAY_RELEASE(&allocator.holes);
  return succeeded;
}

static bool takes_room(const Buffer *buffer) {
  return buffer->kind == BUFFER_ARENA && buffer->first_step != NO_STEP && buffer->bytes > 0;
}

typedef struct Block {
  Buffer *buffer;
  int64_t bytes, offset;
} Block;

static int compare_largest_first(const void *a, const void *b) {
  const Block *first = a;
  const Block *second = b;
  if (first->bytes != second->bytes) return first->bytes < second->bytes ? 1 : -1;
  return (first->buffer > second->buffer) - (first->buffer < second->buffer);
}

/* Gives the block after `count` others, which are in order of offset, the lowest place that is free
 * throughout its life, and moves it into that order. Returns where it ends. */
static int64_t place_lowest(Block *blocks, size_t count) {
  Block block = blocks[count];
  for (size_t i = 0; i < count && blocks[i].offset < block.offset + block.bytes; i++) {
    bool meets = blocks[i].buffer->first_step <= block.buffer->last_step &&
                 block.buffer->first_step <= blocks[i].buffer->last_step;
    int64_t end = blocks[i].offset + blocks[i].bytes;
    if (meets && end > block.offset) block.offset = end;
  }
  for (; count > 0 && blocks[count - 1].offset > block.offset; count--)
    blocks[count] = blocks[count - 1];
  blocks[count] = block;
  return block.offset + block.bytes;
}

/* This is quadratic, so it is only for plans of moderate length. */
static bool try_largest_first(Plan *plan) {
  enum { MAX_BLOCKS = 1024 };
  Block *blocks = memory_allocate((MAX_BLOCKS + 1) * sizeof *blocks);
  if (!blocks) return false;
  size_t count = 0;
  for (uint32_t id = 0; id < plan->buffers.count && count <= MAX_BLOCKS; id++) {
    Buffer *buffer = &plan->buffers.items[id];
    if (takes_room(buffer)) blocks[count++] = (Block){buffer, whole_lines(buffer->bytes), 0};
  }
  int64_t top = count > MAX_BLOCKS ? plan->arena_bytes : 0;
  qsort(blocks, count, sizeof *blocks, compare_largest_first);
  for (size_t i = 0; i < count && top < plan->arena_bytes; i++) {
    int64_t end = place_lowest(blocks, i);
    if (end > top) top = end;
  }
  if (top < plan->arena_bytes) {
    plan->arena_bytes = top;
    for (size_t i = 0; i < count; i++) blocks[i].buffer->offset = blocks[i].offset;
  }
  memory_free(blocks);
  return true;
}

bool storage_assign(Plan *plan, const Target *target) {
  find_lifetimes(plan);
  if (target) feed_link(plan, target);
  assign_tensors(plan);
  size_t steps = (size_t)plan->steps.count + 1;
  size_t buffers = plan->buffers.count;
  int32_t *links = memory_allocate(2 * (steps + buffers) * sizeof *links);
  if (!links) return false;
  Calendar calendar = {links, links + steps, links + 2 * steps, links + 2 * steps + buffers};
  for (int32_t id = 0; id < (int32_t)buffers; id++) {
    const Buffer *buffer = &plan->buffers.items[id];
    if (!takes_room(buffer)) continue;
    calendar.next_born[id] = calendar.first_born[buffer->first_step];
    calendar.first_born[buffer->first_step] = id + 1;
    calendar.next_dying[id] = calendar.first_dying[buffer->last_step];
    calendar.first_dying[buffer->last_step] = id + 1;
  }
  int64_t peak = 0;
  bool succeeded = replay(plan, &calendar, &peak);
  memory_free(links);
  return succeeded && (plan->arena_bytes == peak || plan->arena_bytes > PLAN_MAX_BYTES ||
                       try_largest_first(plan));
}
