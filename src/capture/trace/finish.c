/* Most of what a recording allocates is dead by its end: argument tuples, bound methods, iterators.
 * A late step is live if a frame holds its object or it changes a live object; all early objects
 * count as live. Marking is one pass over the log, and what it leaves is renumbered. */
#include "capture/trace/finish.h"

#include "capture/torch/sizes/symbols.h"
#include "capture/trace/cache.h"

typedef struct Mark {
  bool is_live;
  bool is_retained;
  Ref last_change;     /* the newest store into this register's object */
  Ref previous_change; /* of a store: the next older one with the same target */
  Ref renamed;
} Mark;

typedef struct Finisher {
  Machine *machine;
  Recorder *recorder;
  Segment *segment;
  Mark *marks;
  Refs pending;
  ARRAY(TapeId) outputs;
  bool out_of_memory;
} Finisher;

/* True once memory has run out. */
#define PUSH(finisher, array, ...) ((finisher)->out_of_memory |= !ARRAY_PUSH(array, __VA_ARGS__))

static bool is_late(const Step *step) { return step_flags(step->kind) & STEP_LATE; }

static void add_image(Finisher *finisher, const Frame *frame, int depth) {
  Segment *segment = finisher->segment;
  if (depth >= segment->kept_depth) add_image(finisher, frame->caller, depth - 1);
  FrameImage image = {frame->code, frame->position, frame->slot_count, 0};
  bool is_kept = depth < segment->kept_depth;
  for (int i = 0; i < frame->slot_count; i++) {
    Slot slot = frame->slots[i];
    Ref source = slot.object ? record_operand(finisher->machine, slot) : 0;
    const Step *step = &finisher->recorder->steps.items[source];
    bool is_in_place = step->kind == STEP_SLOT && step->count == depth && step->number == i;
    if (is_kept ? is_in_place : !source) continue;
    PUSH(finisher, &segment->writes, (SlotWrite){i, source});
    image.write_count++;
  }
  if (!finisher->out_of_memory && !PUSH(finisher, &segment->frames, image))
    Py_XINCREF(frame->code->object);
}

static void take_snapshot(Finisher *finisher) {
  const Machine *machine = finisher->machine;
  int depth = machine_is_nested(machine) ? machine->nested_depth : machine->depth;
  finisher->segment->kept_depth = finisher->recorder->kept_depth;
  add_image(finisher, frames_resumable(machine), depth - 1);
}

static bool stands_for_object(const Fact *fact) {
  return fact->object && (fact->flags & FACT_KNOWN) && !fact->same_as;
}

/* Two registers that held different objects may hold one in a replay. That matters if either is
 * written or used as a key, and is possible only if they have one type. */
static void guard_distinct(Finisher *finisher) {
  const Recorder *recorder = finisher->recorder;
  ARRAY(Slot) operands = {0};
  Map types = {0};
  for (uint32_t i = 0; i < recorder->facts.count; i++) {
    const Fact *fact = &recorder->facts.items[i];
    if (!stands_for_object(fact) || !(fact->flags & FACT_UNIQUE)) continue;
    PUSH(finisher, &operands, (Slot){fact->object, (Ref)i});
    finisher->out_of_memory |= !map_put(&types, (uintptr_t)Py_TYPE(fact->object), 1);
  }
  Step step = {.kind = STEP_ARE_DISTINCT, .number = operands.count};
  for (uint32_t i = 0; step.number && i < recorder->facts.count; i++) {
    const Fact *fact = &recorder->facts.items[i];
    if (stands_for_object(fact) && !(fact->flags & FACT_UNIQUE) &&
        map_find(&types, (uintptr_t)Py_TYPE(fact->object)))
      PUSH(finisher, &operands, (Slot){fact->object, (Ref)i});
  }
  if (operands.count > 1)
    record_listed(finisher->machine, step, operands.items, operands.count, NULL);
  ARRAY_RELEASE(&operands);
  map_release(&types);
}

static void require(Finisher *finisher, Ref ref) {
  if (finisher->marks[ref].is_live) return;
  finisher->marks[ref].is_live = true;
  PUSH(finisher, &finisher->pending, ref);
}

/* For what is used after the early steps, when a borrowed object might die. */
static void require_later(Finisher *finisher, Ref ref) {
  finisher->marks[ref].is_retained = true;
  require(finisher, ref);
}

static void link_changes(Finisher *finisher) {
  const Recorder *recorder = finisher->recorder;
  Map superseded = {0};
  for (Ref ref = (Ref)recorder->step_mark - 1; ref > 0; ref--) {
    const Step *step = &recorder->steps.items[ref];
    if (!is_late(step) || !step->a) continue;
    if (step->supersedes) {
      uint64_t key = hash_combine(hash_combine((uint64_t)step->a, (uintptr_t)step->word),
                                  (uint64_t)step->number);
      if (map_find(&superseded, key)) continue;
      finisher->out_of_memory |= !map_put(&superseded, key, 1);
    }
    Mark *target = &finisher->marks[step->a];
    finisher->marks[ref].previous_change = target->last_change;
    target->last_change = ref;
    if (!is_late(&recorder->steps.items[step->a])) require(finisher, step->a);
  }
  map_release(&superseded);
}

static void propagate(Finisher *finisher) {
  const Recorder *recorder = finisher->recorder;
  while (finisher->pending.count) {
    Ref ref = finisher->pending.items[--finisher->pending.count];
    const Step *step = &recorder->steps.items[ref];
    require(finisher, step->a);
    if (!(step_flags(step->kind) & STEP_LISTED)) {
      require(finisher, step->b);
    } else {
      for (int i = 0; i < step->count; i++)
        (is_late(step) ? require_later : require)(finisher,
                                                  recorder->operands.items[step->first + i]);
    }
    for (Ref change = finisher->marks[ref].last_change; change;
         change = finisher->marks[change].previous_change)
      require(finisher, change);
  }
}

static void mark_live(Finisher *finisher) {
  const Recorder *recorder = finisher->recorder;
  const Segment *segment = finisher->segment;
  require(finisher, 0);
  for (uint32_t i = 0; i < recorder->steps.count; i++)
    if (step_flags(recorder->steps.items[i].kind) & STEP_CHECKS) require(finisher, (Ref)i);
  if (segment->ending == ENDING_STEP) {
    link_changes(finisher);
    for (uint32_t i = 0; i < segment->writes.count; i++)
      require_later(finisher, segment->writes.items[i].source);
    for (uint32_t i = 0; i < recorder->inputs.count; i++)
      require_later(finisher, recorder->inputs.items[i]);
  }
  propagate(finisher);
}

/* The location to avoid because of this step, or 0. Besides what is opaque, a generator that was
 * dropped inside a `try` has run its handlers unseen; the step before it tells where it was made.
 */
static uint64_t obstacle_at(const Finisher *finisher, Ref ref) {
  const Recorder *recorder = finisher->recorder;
  const Step *step = &recorder->steps.items[ref];
  const Mark *mark = &finisher->marks[ref];
  if (mark->is_live) return step->kind == STEP_OPAQUE ? (uint64_t)step->number : 0;
  for (Ref change = mark->last_change; change; change = finisher->marks[change].previous_change)
    if (recorder->facts.items[change].flags & FACT_CLEANS_UP) return (uint64_t)step[-1].number;
  return 0;
}

static bool note_obstacles(Finisher *finisher) {
  bool found = false;
  for (uint32_t i = 1; i < finisher->recorder->steps.count; i++) {
    uint64_t location = obstacle_at(finisher, (Ref)i);
    if (!location) continue;
    finisher->out_of_memory |= !map_put(&finisher->machine->cache->avoided, location, 1);
    found = true;
  }
  return found;
}

static void move_step(Finisher *finisher, Ref ref) {
  Recorder *recorder = finisher->recorder;
  Segment *segment = finisher->segment;
  Mark *marks = finisher->marks;
  Step step = recorder->steps.items[ref];
  unsigned flags = step_flags(step.kind);
  Ref renamed = marks[ref].renamed = (Ref)segment->steps.count;
  step.a = marks[step.a].renamed;
  if (flags & STEP_LISTED) {
    int32_t first = (int32_t)segment->operands.count;
    for (int i = 0; i < step.count; i++)
      PUSH(finisher, &segment->operands, marks[recorder->operands.items[step.first + i]].renamed);
    step.first = first;
    if (step.count > segment->widest_operand_count) segment->widest_operand_count = step.count;
  } else {
    step.b = marks[step.b].renamed;
  }
  if (finisher->out_of_memory || PUSH(finisher, &segment->steps, step)) return;
  recorder->steps.items[ref].word = NULL;
  if (step.kind == STEP_TENSOR)
    PUSH(finisher, &finisher->outputs, recorder->facts.items[ref].tensor);
  if (flags & STEP_LATE) return;
  segment->guard_count += (flags & STEP_CHECKS) != 0;
  if (flags & STEP_OWNS) {
    PUSH(finisher, &segment->owned, renamed);
  } else if (ref && marks[ref].is_retained && step.kind != STEP_CONSTANT) {
    PUSH(finisher, &segment->retained, renamed);
  }
}

typedef enum Phase { PHASE_EARLY, PHASE_TENSORS, PHASE_LATE } Phase;

static void move_phase(Finisher *finisher, Phase phase) {
  const Recorder *recorder = finisher->recorder;
  for (uint32_t i = 0; i < recorder->steps.count; i++) {
    const Step *step = &recorder->steps.items[i];
    Phase own = step->kind == STEP_TENSOR ? PHASE_TENSORS
                : is_late(step)           ? PHASE_LATE
                                          : PHASE_EARLY;
    if (own == phase && finisher->marks[i].is_live) move_step(finisher, (Ref)i);
  }
}

static void move_steps(Finisher *finisher) {
  const Recorder *recorder = finisher->recorder;
  Segment *segment = finisher->segment;
  move_phase(finisher, PHASE_EARLY);
  segment->early_count = (int)segment->steps.count;
  move_phase(finisher, PHASE_TENSORS);
  segment->output_count = (int)finisher->outputs.count;
  move_phase(finisher, PHASE_LATE);
  for (uint32_t i = 0; i < segment->writes.count; i++)
    segment->writes.items[i].source = finisher->marks[segment->writes.items[i].source].renamed;
  for (uint32_t i = 0; i < recorder->inputs.count; i++)
    PUSH(finisher, &segment->inputs, finisher->marks[recorder->inputs.items[i]].renamed);
}

static bool compile_program(Finisher *finisher) {
  const Recorder *recorder = finisher->recorder;
  Segment *segment = finisher->segment;
  if (!recorder->tape) return true;
  segment->program = segment->ending == ENDING_EAGER
                         ? tape_finish_empty(recorder->tape)
                         : tape_finish(recorder->tape, recorder->tape_mark, finisher->outputs.items,
                                       segment->output_count, finisher->machine->session);
  return segment->program != NULL;
}

static void guard_sizes(Finisher *finisher) {
  Tape *tape = finisher->recorder->tape;
  if (!tape || !tape->symbols) return;
  const SizeTable *sizes = finisher->segment->sizes = symbolic_finish(tape);
  finisher->out_of_memory |= !sizes;
  if (sizes && sizes->pool.assumptions.count > 0)
    record_step(finisher->machine, (Step){.kind = STEP_SIZES_HOLD}, NULL);
}

static bool build(Finisher *finisher) {
  guard_sizes(finisher);
  if (finisher->segment->ending == ENDING_STEP) {
    take_snapshot(finisher);
    guard_distinct(finisher);
  }
  finisher->marks = memory_allocate(finisher->recorder->steps.count * sizeof(Mark));
  finisher->out_of_memory |= !finisher->marks || finisher->recorder->is_spoiled;
  if (finisher->out_of_memory) return false;
  mark_live(finisher);
  if (finisher->out_of_memory || note_obstacles(finisher)) return false;
  move_steps(finisher);
  return !finisher->out_of_memory && compile_program(finisher);
}

Segment *segment_finish(Machine *machine, Ending ending) {
  Segment *segment = memory_allocate(sizeof(Segment));
  if (!segment) return NULL;
  segment->references = 1;
  segment->ending = ending;
  Finisher finisher = {.machine = machine, .recorder = machine->recorder, .segment = segment};
  if (!build(&finisher)) {
    segment_release(segment);
    segment = NULL;
  }
  memory_free(finisher.marks);
  ARRAY_RELEASE(&finisher.pending);
  ARRAY_RELEASE(&finisher.outputs);
  return segment;
}
