#include "capture/trace/recorder.h"

#include "base/clock.h"
#include "capture/cpython/internals.h"
#include "capture/trace/cache.h"

enum { STACK_OPERANDS = 16 };

static Ref spoil(Machine *machine) {
  recorder_abandon(machine);
  return 0;
}

void recorder_abandon(Machine *machine) {
  if (!machine->recording) return;
  machine->recording = false;
  machine->recorder->is_spoiled = true;
  frames_reveal(machine);
}

bool ref_is_late(const Machine *machine, Ref ref) {
  return step_flags(machine->recorder->steps.items[ref].kind) & STEP_LATE;
}

bool slot_is_late(const Machine *machine, Slot slot) {
  return machine->recording && ref_is_late(machine, slot.ref);
}

bool slot_has_fact(const Machine *machine, Slot slot, unsigned flags) {
  return machine->recording && (fact_of(machine, slot.ref)->flags & flags);
}

bool slot_is_constant(const Machine *machine, Slot slot) {
  return slot.ref == 0 || slot_has_fact(machine, slot, FACT_PINNED);
}

/* The part of a step's key or path that its object gives. Equal strings need not be one object. */
static uint64_t object_key(const Step *step) {
  if (step_holds_object(step->kind) && step->object && PyUnicode_CheckExact(step->object))
    return (uint64_t)PyObject_Hash(step->object);
  return (uint64_t)(uintptr_t)step->word;
}

/* Hashes a step over its operands' registers, or over their paths. */
static uint64_t hash_step(const Recorder *recorder, const Step *step, bool by_path) {
  const Fact *facts = recorder->facts.items;
  uint64_t hash = hash_combine(step->kind ^ (uint64_t)step->count << 8, (uint64_t)step->number);
  hash = hash_combine(hash ^ object_key(step), by_path ? facts[step->a].path : (uint64_t)step->a);
  bool is_listed = step_flags(step->kind) & STEP_LISTED;
  for (int i = 0; i < (is_listed ? step->count : 1); i++) {
    Ref operand = is_listed ? recorder->operands.items[step->first + i] : step->b;
    hash = hash_combine(hash, by_path ? facts[operand].path : (uint64_t)operand);
  }
  return hash;
}

static Ref append(Machine *machine, Step step, Fact fact) {
  Recorder *recorder = machine->recorder;
  if (!ARRAY_RESERVE(&recorder->facts, recorder->steps.count + 1) ||
      !ARRAY_PUSH(&recorder->steps, step)) {
    if (step.kind == STEP_IS_TENSOR) step_release(&step);
    return spoil(machine);
  }
  if (step_holds_object(step.kind)) Py_XINCREF(step.object);
  Py_XINCREF(fact.object);
  fact.tensor = TAPE_NONE;
  recorder->facts.items[recorder->facts.count] = fact;
  return (Ref)recorder->facts.count++;
}

Ref record_step(Machine *machine, Step step, PyObject *result) {
  if (!machine->recording) return 0;
  Recorder *recorder = machine->recorder;
  if (step_flags(step.kind) & STEP_LATE) return append(machine, step, (Fact){0});
  uint64_t key = hash_step(recorder, &step, false);
  const uint64_t *earlier = map_find(&recorder->repeated, key);
  if (earlier) {
    PyObject *before = fact_of(machine, (Ref)*earlier)->object;
    if (before == result || (result && is_constant(result) && constants_match(before, result)))
      return (Ref)*earlier;
    /* A query may make its result anew. Anything else was changed by code that we did not see: a
     * finalizer, a signal handler, another thread. */
    if (step.kind != STEP_QUERY) return spoil(machine);
  }
  Fact fact = {.object = result, .path = hash_step(recorder, &step, true)};
  if (step.kind == STEP_SLOT) fact.path = hash_combine(fact.path, recorder->site);
  if (result && map_find(&machine->cache->changing, fact.path)) fact.flags = FACT_CHANGING;
  Ref ref = append(machine, step, fact);
  return ref && map_put(&recorder->repeated, key, (uint64_t)ref) ? ref : spoil(machine);
}

Ref record_weak(Machine *machine, Step step, PyObject *target, PyObject *result) {
  step.object = PyWeakref_NewRef(target, NULL);
  if (!step.object) {
    PyErr_Clear();
    return spoil(machine);
  }
  Ref ref = record_step(machine, step, result);
  Py_DECREF(step.object);
  return ref;
}

Ref record_operand(Machine *machine, Slot slot) {
  if (!machine->recording) return 0;
  if (slot.ref || !slot.object) return slot.ref;
  Ref ref =
      is_collectable_class(slot.object)
          ? record_weak(machine, (Step){.kind = STEP_WEAK_CONSTANT}, slot.object, slot.object)
          : record_step(machine, (Step){.kind = STEP_CONSTANT, .object = slot.object}, slot.object);
  if (ref) fact_of(machine, ref)->flags |= FACT_PINNED;
  return ref;
}

Ref record_listed(Machine *machine, Step step, const Slot *operands, Py_ssize_t count,
                  PyObject *result) {
  if (!machine->recording) return 0;
  Refs *pool = &machine->recorder->operands;
  step.first = (int32_t)pool->count;
  step.count = (int32_t)count;
  for (Py_ssize_t i = 0; i < count; i++) {
    Ref operand = record_operand(machine, operands[i]);
    if (!machine->recording || !ARRAY_PUSH(pool, operand)) return spoil(machine);
    if (!(step_flags(step.kind) & STEP_LATE) && ref_is_late(machine, operand)) {
      recorder_stop(machine, STOP_OBJECT, "a new %s is inspected by C code",
                    Py_TYPE(operands[i].object)->tp_name);
      return 0;
    }
  }
  return record_step(machine, step, result);
}

Ref record_identity(Machine *machine, Slot slot) {
  if (!machine->recording) return 0;
  Ref ref = record_operand(machine, slot);
  if (!ref || ref_is_late(machine, ref)) return ref;
  Fact *fact = fact_of(machine, ref);
  if (fact->flags & FACT_KNOWN) return fact->same_as ? fact->same_as : ref;
  fact->flags |= FACT_KNOWN;
  Map *addresses = &machine->recorder->addresses;
  const uint64_t *first = map_find(addresses, (uintptr_t)slot.object);
  if (!first)
    return map_put(addresses, (uintptr_t)slot.object, (uint64_t)ref) ? ref : spoil(machine);
  Ref same = fact->same_as = (Ref)*first;
  record_step(machine, (Step){.kind = STEP_IS_SAME, .a = ref, .b = same}, NULL);
  return machine->recording ? same : 0;
}

Ref record_opaque(Machine *machine, Ref target) {
  if (!machine->recording) return 0;
  Frame *frame = frames_resumable(machine);
  frame->code->instructions[frame->position].may_be_avoided = true;
  Step step = {.kind = STEP_OPAQUE, .a = target, .number = (intptr_t)frames_location(frame)};
  return record_step(machine, step, NULL);
}

PyObject *native_run(Native native, const Slot *operands, Py_ssize_t count, intptr_t number) {
  PyObject *small[STACK_OPERANDS] = {0};
  PyObject **objects = small;
  if (count > STACK_OPERANDS)
    objects = (PyObject **)memory_allocate((size_t)count * sizeof(PyObject *));
  if (!objects) return PyErr_NoMemory();
  for (Py_ssize_t i = 0; i < count; i++) objects[i] = operands[i].object;
  PyObject *result = native(objects, count, number);
  if (objects != small) memory_free((void *)objects);
  return result;
}

Slot record_query(Machine *machine, Native native, const Slot *operands, Py_ssize_t count,
                  intptr_t number) {
  PyObject *result = native_run(native, operands, count, number);
  if (!result) return NO_SLOT;
  Step step = {.kind = STEP_QUERY, .native = native, .number = number};
  return (Slot){result, record_listed(machine, step, operands, count, result)};
}

Slot record_build(Machine *machine, Native native, const Slot *operands, Py_ssize_t count,
                  intptr_t number) {
  PyObject *result = native_run(native, operands, count, number);
  if (!result) return NO_SLOT;
  Step step = {.kind = STEP_BUILD, .native = native, .number = number};
  return (Slot){result, record_listed(machine, step, operands, count, NULL)};
}

Ref record_change(Machine *machine, Slot target, Step step, const Slot *operands,
                  Py_ssize_t count) {
  step.kind = STEP_STORE;
  step.a = record_identity(machine, target);
  if (!machine->recording) return 0;
  fact_of(machine, step.a)->flags |= FACT_WRITTEN | FACT_UNIQUE;
  return record_listed(machine, step, operands, count, NULL);
}

Slot record_store(Machine *machine, Slot target, Native native, const Slot *operands,
                  Py_ssize_t count, intptr_t number) {
  PyObject *result = native_run(native, operands, count, number);
  if (!result) return NO_SLOT;
  Step step = {.native = native, .number = number};
  return (Slot){result, record_change(machine, target, step, operands, count)};
}

PyObject *native_call(PyObject *const *operands, Py_ssize_t count, intptr_t number) {
  PyObject *names = number ? operands[--count] : NULL;
  Py_ssize_t positional = count - 1 - (names ? PyTuple_GET_SIZE(names) : 0);
  return PyObject_Vectorcall(operands[0], operands + 1, (size_t)positional, names);
}

static PyObject *slot_name(const Frame *frame, int index) {
  const Code *code = frame->code;
  if (!code->object || index >= FRAME_LOCALS + code->local_count) return NULL;
  if (index == FRAME_FUNCTION) return code->object->co_name;
  return index < FRAME_LOCALS ? NULL : bytecode_local_name(code, index - FRAME_LOCALS);
}

static void name_slots(Machine *machine, Frame *frame, int depth) {
  for (; frame; frame = frame->caller, depth--) {
    for (int i = 0; i < frame->slot_count; i++) {
      Slot *slot = &frame->slots[i];
      Step step = {.kind = STEP_SLOT, .count = depth, .number = i, .object = slot_name(frame, i)};
      slot->ref = slot->object ? record_step(machine, step, slot->object) : 0;
      if (slot->ref && slot->object == machine->last_read && frame == machine->top)
        fact_of(machine, slot->ref)->flags |= FACT_CHANGING;
    }
  }
}

int recorder_start(Machine *machine, uint64_t site, int variant_count) {
  Recorder *recorder = memory_allocate(sizeof(Recorder));
  if (!recorder) return -1;
  *recorder = (Recorder){.site = site,
                         .variant_count = variant_count,
                         .start_seconds = clock_now(),
                         .kept_depth = machine->depth};
  machine->recorder = recorder;
  machine->recording = true;
  append(machine, (Step){.kind = STEP_NOTHING}, (Fact){0});
  name_slots(machine, machine->top, machine->depth - 1);
  return 0;
}

void *recorder_allocate(Machine *machine, size_t bytes) {
  void *memory = arena_allocate(&machine->recorder->arena, 1, bytes);
  if (!memory) PyErr_NoMemory();
  return memory;
}

int recorder_keep(Machine *machine, PyObject *object) {
  Recorder *recorder = machine->recorder;
  if (!recorder->kept) recorder->kept = PyList_New(0);
  return recorder->kept ? PyList_Append(recorder->kept, object) : -1;
}

void recorder_mark(Machine *machine) {
  Recorder *recorder = machine->recorder;
  recorder->step_mark = recorder->steps.count;
  if (recorder->tape) recorder->tape_mark = tape_mark(recorder->tape);
  if (machine->depth < recorder->kept_depth) recorder->kept_depth = machine->depth;
}

void recorder_destroy(Machine *machine) {
  Recorder *recorder = machine->recorder;
  machine->recorder = NULL;
  machine->recording = false;
  PyObject *pending = exception_take();
  for (uint32_t i = 0; i < recorder->steps.count; i++) {
    Fact *fact = &recorder->facts.items[i];
    step_release(&recorder->steps.items[i]);
    Py_XDECREF(fact->object);
    Py_XDECREF(fact->entries);
    ARRAY_RELEASE(&fact->items);
  }
  if (recorder->tape) tape_destroy(recorder->tape);
  Py_XDECREF(recorder->class_writes);
  Py_XDECREF(recorder->kept);
  ARRAY_RELEASE(&recorder->steps);
  ARRAY_RELEASE(&recorder->facts);
  ARRAY_RELEASE(&recorder->operands);
  ARRAY_RELEASE(&recorder->tensors);
  ARRAY_RELEASE(&recorder->inputs);
  arena_release(&recorder->arena);
  map_release(&recorder->repeated);
  map_release(&recorder->addresses);
  map_release(&recorder->fields);
  memory_free(recorder);
  exception_restore(pending);
}
