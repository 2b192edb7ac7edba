/* Early steps run no code of the user's and collect no garbage, so their registers can borrow. */
#include "capture/trace/replay.h"

#include "capture/cpython/internals.h"
#include "capture/torch/sizes/symbols.h"
#include "capture/trace/describe.h"
#include "capture/trace/recorder.h"

enum { STACK_WORDS = 512 };

typedef struct Run {
  const Segment *segment;
  Machine *machine;
  PyObject **registers;
  PyObject **operands; /* of the step under way; also the program's inputs */
  void **data;         /* of the program's inputs */
  int64_t *symbols;
  void *heap;
} Run;

static bool run_start(Run *run, const Segment *segment, Machine *machine, void **stack) {
  size_t input_count = segment->inputs.count, widest = (size_t)segment->widest_operand_count;
  size_t operand_count = input_count > widest ? input_count : widest;
  size_t symbol_count = segment->sizes ? segment->sizes->pool.symbol_count : 0;
  size_t words = segment->steps.count + operand_count + input_count + symbol_count;
  void **memory = words <= STACK_WORDS ? stack : (void **)PyMem_Malloc(words * sizeof(void *));
  if (!memory) return false;
  *run = (Run){.segment = segment,
               .machine = machine,
               .registers = (PyObject **)memory,
               .operands = (PyObject **)memory + segment->steps.count,
               .data = memory + segment->steps.count + operand_count,
               .symbols = (int64_t *)(memory + words - symbol_count),
               .heap = memory == stack ? NULL : (void *)memory};
  for (size_t i = 0; i < symbol_count; i++) run->symbols[i] = SIZE_UNKNOWN;
  return true;
}

/* Releases the early registers below `end`. */
static void run_end(const Run *run, int end) {
  const Refs *owned = &run->segment->owned;
  for (uint32_t i = 0; i < owned->count && owned->items[i] < end; i++)
    Py_DECREF(run->registers[owned->items[i]]);
  if (run->heap) PyMem_Free(run->heap);
}

static void gather(const Run *run, const Ref *refs, int count) {
  for (int i = 0; i < count; i++) run->operands[i] = run->registers[refs[i]];
}

static PyObject *call_native(const Run *run, const Step *step) {
  gather(run, run->segment->operands.items + step->first, step->count);
  return step->native(run->operands, step->count, step->number);
}

static PyObject *load_slot(const Machine *machine, const Step *step) {
  const Frame *frame = machine->top;
  for (int depth = machine->depth - 1; depth > step->count; depth--) frame = frame->caller;
  return frame->slots[step->number].object;
}

static PyObject *load_sequence_item(PyObject *sequence, Py_ssize_t index) {
  if (index < 0) index += Py_SIZE(sequence);
  return index >= 0 && index < Py_SIZE(sequence) ? PySequence_Fast_ITEMS(sequence)[index] : NULL;
}

static bool has_length(PyObject *container, Py_ssize_t length) {
  return length < 0 ? container_size(container) != 0 : container_size(container) == length;
}

static bool are_distinct(const Run *run, const Step *step) {
  enum { FILTER_BITS = 4096, WORD_BITS = 64 };
  uint64_t filter[FILTER_BITS / WORD_BITS] = {0};
  gather(run, run->segment->operands.items + step->first, step->count);
  for (int i = 0; i < step->count; i++) {
    PyObject *object = run->operands[i];
    size_t bit = (size_t)(((uint64_t)(uintptr_t)object * 0x9e3779b97f4a7c15U) >> 52);
    uint64_t mask = (uint64_t)1 << (bit % WORD_BITS);
    if (filter[bit / WORD_BITS] & mask)
      for (int j = 0; j < i && j < step->number; j++)
        if (run->operands[j] == object) return false;
    if (i < step->number) filter[bit / WORD_BITS] |= mask;
  }
  return true;
}

static inline PyObject *find_in_type(PyTypeObject *type, Step *step) {
  if (step->version && step->version == type_version(type)) return step->found;
  step->found = _PyType_Lookup(type, step->object);
  step->version = type_version(type);
  return step->found;
}

/* NULL with an exception set if the look-up fails. */
static inline PyObject *find_in_dict(const Run *run, PyObject *dict, Step *step) {
  if (step->b) return PyDict_GetItemWithError(dict, run->registers[step->b]);
  if (step->version && step->version == dict_version(dict)) return step->found;
  step->found = PyDict_GetItemWithError(dict, step->object);
  step->version = step->found || !PyErr_Occurred() ? dict_version(dict) : 0;
  return step->found;
}

static inline bool lacks_in_dict(const Run *run, PyObject *dict, Step *step) {
  return !find_in_dict(run, dict, step) && (step->version || !PyErr_Occurred());
}

static inline bool lacks_own(const Run *run, PyObject *object, Step *step) {
  PyObject **dict = _PyObject_GetDictPtr(object);
  return !dict || !*dict || (step->object && lacks_in_dict(run, *dict, step));
}

static PyObject *evaluate_size(const Run *run, const Step *step) {
  Size size = {.expression = (uint32_t)step->number};
  int64_t value = size_evaluate(&run->segment->sizes->pool, size, run->symbols);
  return value == SIZE_UNKNOWN ? PyErr_Format(PyExc_OverflowError, "a size is out of range")
                               : PyLong_FromLongLong(value);
}

static bool bind_symbol(const Run *run, const Step *step, PyObject *integer) {
  int overflow = 0;
  run->symbols[step->number] = PyLong_AsLongLongAndOverflow(integer, &overflow);
  return !overflow && run->symbols[step->number] != SIZE_UNKNOWN;
}

/* A guard's register is never read, so any object says that it held. NULL is failure. */
static inline PyObject *held(bool holds) { return holds ? Py_True : NULL; }

static inline PyObject *run_early_step(const Run *run, Step *step) {
  PyObject *const *registers = run->registers;
  PyObject *a = registers[step->a];
  switch (step->kind) {
  case STEP_CONSTANT: return step->object;
  case STEP_WEAK_CONSTANT:
    return weak_target(step->object) == Py_None ? NULL : weak_target(step->object);
  case STEP_SLOT: return load_slot(run->machine, step);
  case STEP_FIELD: return *field_at(a, step->number);
  case STEP_INSTANCE_DICT: return instance_own_dict(a);
  case STEP_TYPE_ATTRIBUTE: return find_in_type((PyTypeObject *)a, step);
  case STEP_NO_TYPE_ATTRIBUTE: return held(!find_in_type((PyTypeObject *)a, step));
  case STEP_NO_OWN_ATTRIBUTE: return held(lacks_own(run, a, step));
  case STEP_DICT_ITEM: return find_in_dict(run, a, step);
  case STEP_NO_DICT_ITEM: return held(lacks_in_dict(run, a, step));
  case STEP_SEQUENCE_ITEM: return load_sequence_item(a, step->number);
  case STEP_QUERY: return call_native(run, step);
  case STEP_ADDRESS: return PyLong_FromVoidPtr(a);
  case STEP_SIZE: return evaluate_size(run, step);
  case STEP_SYMBOL: return held(bind_symbol(run, step, a));
  case STEP_SIZES_HOLD: return held(!size_table_check(run->segment->sizes, run->symbols));
  case STEP_HAS_WORD: return held((const void *)*field_at(a, step->number) == step->word);
  case STEP_HAS_TYPE:
    return held((PyObject *)Py_TYPE(a) == ((PyWeakReference *)step->object)->wr_object);
  case STEP_HAS_VALUE: return held(a == step->object || constants_match(a, step->object));
  case STEP_HAS_LENGTH: return held(has_length(a, step->number));
  case STEP_IS_SAME: return held(a == registers[step->b]);
  case STEP_IS_OTHER: return held(a != registers[step->b]);
  case STEP_IS_SUBTYPE:
    return held(PyType_IsSubtype((PyTypeObject *)a, (PyTypeObject *)registers[step->b]) ==
                step->number);
  case STEP_ARE_DISTINCT: return held(are_distinct(run, step));
  case STEP_IS_TENSOR: {
    void *unused;
    return held(tensor_guard_check(
        step->tensor, a, step->number < 0 ? &unused : &run->data[step->number], run->symbols));
  }
  default: return NULL;
  }
}

/* A load is mostly followed by a guard on its type, and for a table of hooks by one on its length.
 * Passing them here spares two jumps that are hard to predict. Returns the last step passed. */
static inline int pass_followers(const Run *run, int index, PyObject *loaded) {
  const Step *next = &run->segment->steps.items[index + 1];
  int left = run->segment->early_count - index - 1;
  if (left < 2 || next->kind != STEP_HAS_TYPE || next->a != index ||
      (PyObject *)Py_TYPE(loaded) != ((PyWeakReference *)next->object)->wr_object)
    return index;
  bool is_measured =
      next[1].kind == STEP_HAS_LENGTH && next[1].a == index && has_length(loaded, next[1].number);
  return index + 1 + is_measured;
}

/* Most of a model's guards are look-ups in dicts that have not changed, each followed by a guard on
 * the type or the length. This passes a run of those in a loop of its own, and asks for the objects
 * that later ones found last time. Returns the first step that it leaves, at most the last. */
static inline int pass_unchanged_items(const Run *run, int index) {
  enum { LOOK_AHEAD = 24 };
  const Step *steps = run->segment->steps.items;
  PyObject **registers = run->registers;
  for (int end = run->segment->early_count - LOOK_AHEAD; index < end; index++) {
    const Step *step = &steps[index];
    PyObject *a = registers[step->a];
    __builtin_prefetch(step[LOOK_AHEAD].found);
    if (step->kind == STEP_HAS_TYPE) {
      if ((PyObject *)Py_TYPE(a) != ((PyWeakReference *)step->object)->wr_object) break;
    } else if (step->kind == STEP_DICT_ITEM || step->kind == STEP_NO_DICT_ITEM) {
      if (step->b || !step->version || step->version != dict_version(a) ||
          (step->found != NULL) != (step->kind == STEP_DICT_ITEM))
        break;
      registers[index] = step->found;
    } else if (step->kind != STEP_HAS_LENGTH || !has_length(a, step->number)) {
      break;
    }
  }
  return index;
}

/* Returns the step that failed, or `early_count`. */
static int run_early_steps(const Run *run, int index) {
  const Segment *segment = run->segment;
  Step *steps = segment->steps.items;
  int was_collecting = PyGC_Disable();
  run->registers[0] = NULL;
  for (; index < segment->early_count; index++) {
    index = pass_unchanged_items(run, index);
    PyObject *result = run_early_step(run, &steps[index]);
    run->registers[index] = result;
    if (!result) {
      PyErr_Clear();
      break;
    }
    index = pass_followers(run, index, result);
  }
  if (was_collecting) PyGC_Enable();
  return index;
}

static void write_slots(const Run *run, Frame *frame, const FrameImage *image,
                        const SlotWrite *writes) {
  frame_truncate(frame, image->slot_count);
  while (frame->slot_count < image->slot_count) frame->slots[frame->slot_count++] = NO_SLOT;
  for (int i = 0; i < image->write_count; i++)
    Py_XSETREF(frame->slots[writes[i].index].object, Py_XNewRef(run->registers[writes[i].source]));
  frame->position = image->position;
}

static bool restore_snapshot(const Run *run) {
  const Segment *segment = run->segment;
  Machine *machine = run->machine;
  while (machine->depth > segment->kept_depth) frame_destroy(frame_pop(machine));
  const SlotWrite *writes = segment->writes.items;
  for (uint32_t i = 0; i < segment->frames.count; i++) {
    const FrameImage *image = &segment->frames.items[i];
    if (i > 0) {
      Frame *frame = frame_create(image->code);
      if (!frame || frame_push(machine, frame) < 0) return false;
    }
    write_slots(run, machine->top, image, writes);
    writes += image->write_count;
  }
  return true;
}

static Replay run_late_steps(const Run *run) {
  const Segment *segment = run->segment;
  int index = segment->early_count + segment->output_count;
  for (; index < (int)segment->steps.count; index++) {
    const Step *step = &segment->steps.items[index];
    run->registers[index] =
        step->kind == STEP_LATE_SIZE ? evaluate_size(run, step) : call_native(run, step);
    if (!run->registers[index]) break;
  }
  bool done = index == (int)segment->steps.count && restore_snapshot(run);
  for (int i = segment->early_count; i < index; i++) Py_DECREF(run->registers[i]);
  return done ? REPLAY_DONE : REPLAY_FAILED;
}

static Replay run_effects(const Run *run) {
  const Segment *segment = run->segment;
  ProgramOutcome outcome = PROGRAM_DONE;
  if (segment->program) {
    gather(run, segment->inputs.items, (int)segment->inputs.count);
    outcome = program_run(segment->program, run->operands, run->data, run->symbols,
                          run->registers + segment->early_count);
  }
  switch (outcome) {
  case PROGRAM_DONE: return run_late_steps(run);
  case PROGRAM_SIDE_EXIT: return REPLAY_SIDE_EXIT;
  case PROGRAM_DECLINED: return REPLAY_DECLINED;
  default: return REPLAY_FAILED;
  }
}

Replay segment_replay(const Segment *segment, Machine *machine) {
  if (segment->program && !program_check_ambient(segment->program)) return REPLAY_MISMATCH;
  void *stack[STACK_WORDS];
  Run run;
  if (!run_start(&run, segment, machine, stack)) {
    PyErr_NoMemory();
    return REPLAY_FAILED;
  }
  int end = run_early_steps(&run, 1);
  Replay replay = end < segment->early_count ? REPLAY_MISMATCH : REPLAY_DONE;
  if (replay == REPLAY_DONE && segment->ending == ENDING_STEP) {
    const Refs *retained = &segment->retained;
    for (uint32_t i = 0; i < retained->count; i++) Py_INCREF(run.registers[retained->items[i]]);
    replay = run_effects(&run);
    for (uint32_t i = 0; i < retained->count; i++) Py_DECREF(run.registers[retained->items[i]]);
  }
  run_end(&run, end);
  return replay;
}

/* Two numbers, two strings, or two shapes of one rank. */
static bool differ_only_in_value(PyObject *before, PyObject *now) {
  PyTypeObject *type = Py_TYPE(before);
  if (Py_TYPE(now) != type || type == &PyBool_Type) return false;
  if (!PyTuple_Check(now))
    return is_scalar_type(type) && (PyUnicode_Check(now) || PyNumber_Check(now));
  bool are_shapes = Py_SIZE(before) == Py_SIZE(now);
  for (Py_ssize_t i = 0; are_shapes && i < Py_SIZE(now); i++)
    are_shapes = PyLong_CheckExact(PyTuple_GET_ITEM(before, i)) &&
                 PyLong_CheckExact(PyTuple_GET_ITEM(now, i));
  return are_shapes;
}

/* Notes a value or a size that has changed. If that is all, the later steps are still safe. */
static bool note_change(const Run *run, const Step *step) {
  Cache *cache = run->machine->cache;
  PyObject *now = run->registers[step->a];
  if (step->kind == STEP_IS_TENSOR) return cache_note_changed_sizes(cache, step->tensor, now);
  return step->kind == STEP_HAS_VALUE && differ_only_in_value(step->object, now) &&
         map_put(&cache->changing, (uint64_t)step->number, 1);
}

PyObject *segment_diagnose(const Segment *segment, Machine *machine) {
  if (segment->program && !program_check_ambient(segment->program))
    return program_describe_ambient(segment->program);
  void *stack[STACK_WORDS];
  Run run;
  if (!run_start(&run, segment, machine, stack)) return PyErr_NoMemory();
  int first = run_early_steps(&run, 1), end = first;
  while (end < segment->early_count && note_change(&run, &segment->steps.items[end]))
    end = run_early_steps(&run, end + 1);
  PyObject *reason = Py_NewRef(Py_None);
  if (first < segment->early_count && segment->steps.items[first].kind == STEP_SIZES_HOLD) {
    Py_SETREF(reason, describe_assumptions(segment, run.symbols));
  } else if (first < segment->early_count) {
    /* Describing runs code, so the object in question must not be borrowed. */
    PyObject *subject = Py_XNewRef(run.registers[segment->steps.items[first].a]);
    Py_SETREF(reason, describe_failure(segment, first, subject));
    Py_XDECREF(subject);
  }
  run_end(&run, end);
  return reason;
}
