#include "capture/trace/recorder.h"

#include <stddef.h>
#include <structmember.h>

#include "capture/cpython/internals.h"
#include "capture/symbolic/integers.h"
#include "capture/symbolic/numbers.h"
#include "capture/trace/cache.h"
#include "capture/trace/report.h"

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

static bool is_collectable_class(PyObject *object) {
  return PyType_Check(object) && (((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE);
}

/* Records a step whose object is a weak reference to `target`. */
static Ref record_weak(Machine *machine, Step step, PyObject *target, PyObject *result) {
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

PyTypeObject *guard_type(Machine *machine, Slot slot) {
  PyTypeObject *type = Py_TYPE(slot.object);
  if (!machine->recording || slot_is_constant(machine, slot) || slot_is_late(machine, slot))
    return type;
  const Fact *fact = fact_of(machine, slot.ref);
  if (fact->type_guard || (fact->flags & FACT_SIZE) ||
      (fact->same_as && fact_of(machine, fact->same_as)->type_guard))
    return type;
  Ref guard =
      record_weak(machine, (Step){.kind = STEP_HAS_TYPE, .a = slot.ref}, (PyObject *)type, NULL);
  if (guard) fact_of(machine, slot.ref)->type_guard = guard;
  return type;
}

void guard_value(Machine *machine, Slot slot) {
  if (!machine->recording || slot_is_constant(machine, slot)) return;
  if (slot_has_fact(machine, slot, FACT_SIZE | FACT_NUMBER)) {
    (slot_is_number(machine, slot) ? number_pin : integer_pin)(machine, slot);
    return;
  }
  if (slot_is_late(machine, slot)) {
    recorder_stop(machine, STOP_OBJECT, "the address of a new object is used as a number");
    return;
  }
  Fact *fact = fact_of(machine, slot.ref);
  Step step = {
      .kind = STEP_HAS_VALUE, .a = slot.ref, .number = (intptr_t)fact->path, .object = slot.object};
  if (is_collectable_class(slot.object)) {
    Ref expected = record_operand(machine, slot_constant(slot.object));
    record_step(machine, (Step){.kind = STEP_IS_SAME, .a = slot.ref, .b = expected}, NULL);
  } else if (fact->type_guard) {
    /* The value implies the type, so one guard does for both. */
    Step *weaker = &machine->recorder->steps.items[fact->type_guard];
    step_release(weaker);
    *weaker = step;
    Py_INCREF(step.object);
  } else {
    record_step(machine, step, NULL);
  }
  if (machine->recording) fact_of(machine, slot.ref)->flags |= FACT_PINNED;
}

bool guard_same(Machine *machine, Slot a, Slot b) {
  bool same = a.object == b.object;
  if (!machine->recording || (a.ref == b.ref && same)) return same;
  if (slot_is_constant(machine, a) && slot_is_constant(machine, b)) return same;
  if (slot_is_from_data(machine, a) || slot_is_from_data(machine, b)) {
    if (guard_type(machine, a) != guard_type(machine, b)) return same;
    guard_value(machine, a);
    guard_value(machine, b);
  }
  bool has_late = slot_is_late(machine, a) || slot_is_late(machine, b);
  if (has_late) {
    /* A new object is no other, but a number that data decides may be any of its type. */
    bool has_number = slot_has_fact(machine, a, FACT_SIZE | FACT_NUMBER) ||
                      slot_has_fact(machine, b, FACT_SIZE | FACT_NUMBER);
    if (has_number && guard_type(machine, a) == guard_type(machine, b)) {
      guard_value(machine, a);
      guard_value(machine, b);
    }
    return same;
  }
  if (same && !is_constant(a.object)) {
    record_identity(machine, a);
    record_identity(machine, b);
  } else if (same && (a.ref == 0 || b.ref == 0)) {
    guard_value(machine, a);
    guard_value(machine, b);
  } else if ((a.ref == 0 || b.ref == 0) && Py_TYPE(a.object) != Py_TYPE(b.object)) {
    /* The type is nearly always needed next, so this guard costs nothing more. */
    guard_type(machine, a);
    guard_type(machine, b);
  } else {
    Step step = {.kind = same ? STEP_IS_SAME : STEP_IS_OTHER, .a = record_operand(machine, a)};
    step.b = record_operand(machine, b);
    record_step(machine, step, NULL);
  }
  return same;
}

bool guard_subtype(Machine *machine, PyTypeObject *type, PyTypeObject *base) {
  bool is_subtype = PyType_IsSubtype(type, base);
  /* Only a class written in Python can be given other bases, and never another layout. */
  if (type != base && is_collectable_class((PyObject *)type) &&
      is_collectable_class((PyObject *)base)) {
    Step step = {.kind = STEP_IS_SUBTYPE, .number = is_subtype};
    step.a = record_operand(machine, slot_of_type(type));
    step.b = record_operand(machine, slot_of_type(base));
    record_step(machine, step, NULL);
  }
  return is_subtype;
}

void field_note(Machine *machine, Slot owner, intptr_t key, Ref ref) {
  Ref identity = record_identity(machine, owner);
  if (!machine->recording) return;
  uint64_t place = hash_combine((uint64_t)identity, (uint64_t)key);
  if (!map_put(&machine->recorder->fields, place, (uint64_t)ref)) spoil(machine);
}

bool field_recall(Machine *machine, Slot owner, intptr_t key, Ref *ref) {
  Ref identity = record_identity(machine, owner);
  if (!machine->recording) return false;
  const uint64_t *noted =
      map_find(&machine->recorder->fields, hash_combine((uint64_t)identity, (uint64_t)key));
  if (noted) *ref = (Ref)*noted;
  return noted != NULL;
}

/* For the texts of guards. */
static const char *field_name(PyTypeObject *type, Py_ssize_t offset) {
  if (type == &PyCell_Type) return "cell_contents";
  if (type == &PyFunction_Type) {
    if (offset == offsetof(PyFunctionObject, func_code)) return "__code__";
    if (offset == offsetof(PyFunctionObject, func_defaults)) return "__defaults__";
    if (offset == offsetof(PyFunctionObject, func_kwdefaults)) return "__kwdefaults__";
  }
  /* The name of a slot dies with its class. */
  for (; type; type = type->tp_base) {
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) continue;
    for (const PyMemberDef *member = type->tp_members; member && member->name; member++)
      if (member->offset == offset) return member->name;
  }
  return "<slot>";
}

Slot field_load(Machine *machine, Slot owner, Py_ssize_t offset) {
  Slot value = {*field_at(owner.object, offset), 0};
  if (!machine->recording) return value;
  if (slot_is_constant(machine, owner) && !PyType_Check(owner.object) &&
      (!value.object || is_constant(value.object)))
    return value;
  if (field_recall(machine, owner, offset, &value.ref)) return value;
  if (slot_is_late(machine, owner)) {
    if (value.object && value.object != Py_None)
      recorder_stop(machine, STOP_OBJECT, "a field of a new %s is read",
                    Py_TYPE(owner.object)->tp_name);
    return value;
  }
  Step step = {.kind = value.object ? STEP_FIELD : STEP_HAS_WORD, .number = offset};
  if (value.object) step.word = field_name(Py_TYPE(owner.object), offset);
  step.a = record_identity(machine, owner);
  Ref ref = record_step(machine, step, value.object);
  if (value.object) value.ref = ref;
  return value;
}

Slot cell_load(Machine *machine, Slot cell, PyObject *name) {
  Ref label = record_operand(machine, slot_constant(name));
  Slot content = field_load(machine, cell, offsetof(PyCellObject, ob_ref));
  if (!machine->recording || content.ref <= label) return content;
  Step *step = &machine->recorder->steps.items[content.ref];
  if (step->kind == STEP_FIELD && fact_of(machine, step->a)->object == cell.object) step->b = label;
  return content;
}

static PyObject *native_store_field(PyObject *const *operands, Py_ssize_t count, intptr_t offset) {
  (void)count;
  Py_XSETREF(*field_at(operands[0], offset), Py_XNewRef(operands[1]));
  Py_RETURN_NONE;
}

int field_store(Machine *machine, Slot owner, Py_ssize_t offset, Slot value) {
  Slot operands[] = {owner, value};
  Step step = {.native = native_store_field, .number = offset, .supersedes = true};
  record_change(machine, owner, step, operands, 2);
  field_note(machine, owner, offset, value.object ? value.ref : 0);
  return slot_status(slot_constant(native_run(native_store_field, operands, 2, offset)));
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
                         .start_seconds = clock_seconds(),
                         .is_entry = machine->depth == 1,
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
