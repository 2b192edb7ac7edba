#include "capture/model/symbolic/regions.h"

#include "capture/cpython/internals.h"
#include "capture/model/containers.h"
#include "capture/model/symbolic/inputs.h"
#include "capture/model/symbolic/integers.h"
#include "capture/model/symbolic/numbers.h"
#include "capture/model/tensor.h"
#include "capture/torch/gradient.h"
#include "capture/torch/library.h"
#include "capture/torch/sizes/layout.h"
#include "capture/torch/tensor.h"
#include "capture/trace/cache.h"

/* A body that raises on its example gets a second chance on the next call's. */
enum { FAILURE_BY_DATA = 1, MAX_FAILURE = 2 };

/* A tensor that crosses a bracket. */
typedef struct Crossing {
  PyObject *example; /* owned */
  DType dtype;
  Varying layout;
  ValueId value;
} Crossing;

typedef ARRAY(Crossing) Crossings;

typedef struct Region {
  Machine *machine;
  Tape *tape;
  uint64_t location;
  bool may_differentiate, is_differentiated;
  bool is_undecided; /* it will be differentiated if a body turns out to need gradients */
  PyObject *random_state;
  Crossings given, returned;
  Slot structure; /* owned: what the last body gave beside its tensors */
  uint32_t mark, value_count, known_count, definition_count, row_count; /* before the body */
} Region;

/* ---- Crossings ---- */

static void crossings_release(Crossings *crossings) {
  for (uint32_t i = 0; i < crossings->count; i++) Py_XDECREF(crossings->items[i].example);
  ARRAY_RELEASE(crossings);
}

static bool is_sound(const Region *region) {
  if (PyErr_Occurred()) recorder_abandon(region->machine);
  return region->machine->recording;
}

static void decide(Region *region, bool gives_history) {
  const Tape *tape = region->tape;
  if (region->is_undecided && !tape->symbols->is_staged &&
      (gives_history || tape->gradients.has_region))
    region->is_differentiated = region->tape->gradients.has_region = true;
}

static void take_tensors(Region *region, Slot list, Crossings *crossings) {
  Machine *machine = region->machine;
  for (Py_ssize_t i = 0; is_sound(region) && i < sequence_length(machine, list); i++) {
    Slot tensor = sequence_item(machine, list, i);
    TapeId id = tensor_put_on_tape(machine, tensor_guard(machine, tensor), tensor.object);
    if (id == TAPE_NONE) continue;
    bool has_history = tensor_requires_grad(tensor.object) && ambient_grad_enabled();
    decide(region, has_history);
    Crossing crossing = {tensor.object, tape_tensor(region->tape, id)->geometry.dtype,
                         layout_of(region->tape, id),
                         region->is_differentiated || region->is_undecided
                             ? gradient_read_crossing(region->tape, id, tensor.object)
                             : storage_read(region->tape, id)};
    if ((has_history && !region->is_differentiated) || crossing.value == NO_VALUE ||
        !ARRAY_PUSH(crossings, crossing)) {
      recorder_abandon(machine);
    } else {
      Py_INCREF(tensor.object);
    }
  }
}

static Argument list_values(const Region *region, const Crossing *crossings, uint32_t count) {
  Argument *items = ARENA_NEW(&region->tape->graph->arena, Argument, count + 1);
  if (!items) recorder_abandon(region->machine);
  for (uint32_t i = 0; items && i < count; i++) items[i] = argument_value(crossings[i].value);
  return argument_list(items, items ? count : 0);
}

static Argument take_condition(Region *region, Slot tensor) {
  Machine *machine = region->machine;
  TapeId id = is_sound(region)
                  ? tensor_put_on_tape(machine, tensor_guard(machine, tensor), tensor.object)
                  : TAPE_NONE;
  return argument_value(id == TAPE_NONE ? NO_VALUE
                                        : storage_read_scalar(region->tape, id, DTYPE_BOOL));
}

/* Makes a crossing stand for its first row. */
static void take_row(Crossing *crossing) {
  Py_SETREF(crossing->example, PyObject_CallMethod(crossing->example, "select", "ii", 0, 0));
  crossing->layout.rank--;
  memmove(crossing->layout.sizes, crossing->layout.sizes + 1, (MAX_RANK - 1) * sizeof(Size));
}

static void stack_rows(const Region *region, Crossing *crossing, Size length) {
  if (crossing->layout.rank == MAX_RANK) recorder_abandon(region->machine);
  if (!is_sound(region)) return;
  memmove(crossing->layout.sizes + 1, crossing->layout.sizes, (MAX_RANK - 1) * sizeof(Size));
  crossing->layout.sizes[0] = length;
  Geometry geometry = {.dtype = crossing->dtype, .rank = ++crossing->layout.rank};
  for (int64_t d = geometry.rank - 1, stride = 1; d >= 0;
       stride *= Py_MAX(geometry.sizes[d], 1), d--) {
    geometry.sizes[d] = crossing->layout.sizes[d].hint;
    geometry.strides[d] = stride;
  }
  PyObject *packed = tensor_pack_geometry(&geometry);
  PyObject *rows = packed ? tensor_allocate(packed) : NULL;
  if (rows)
    drop_result(PyObject_CallFunctionObjArgs(library.copy_in_place, rows, crossing->example, NULL));
  Py_XDECREF(packed);
  Py_SETREF(crossing->example, rows);
}

/* Whether two lists begin with `count` tensors of the same dtypes and ranks. Sizes that differ
 * leave a cond to its plain form, and are an error in a loop. */
static void match(Region *region, uint32_t count, const char *kind, const char *subject) {
  for (uint32_t i = 0; is_sound(region) && i < count; i++) {
    const Crossing *a = &region->given.items[i], *b = &region->returned.items[i];
    bool agrees = a->dtype == b->dtype && a->layout.rank == b->layout.rank, same_sizes = agrees;
    for (int d = 0; agrees && d < a->layout.rank; d++) {
      same_sizes &= symbolic_equal(region->tape, a->layout.sizes[d], b->layout.sizes[d]);
    }
    if (same_sizes) continue;
    if (agrees && strcmp(kind, "branches") == 0) recorder_abandon(region->machine);
    PyObject *shapes[] = {PyObject_GetAttrString(a->example, "shape"),
                          PyObject_GetAttrString(b->example, "shape")};
    region_refuse(region->machine, kind,
                  PyUnicode_FromFormat("%s %R of %R, and %R of %R.", subject,
                                       library.dtypes[a->dtype], shapes[0],
                                       library.dtypes[b->dtype], shapes[1]));
    Py_XDECREF(shapes[0]);
    Py_XDECREF(shapes[1]);
  }
}

/* ---- Brackets ---- */

/* Gives a result a dense copy of its example, with the data and the history of `real` if that is
 * not NULL. Else it may be given a history that leads nowhere. */
static bool sight_result(const Region *region, Crossing *result, PyObject *real, bool needs_history,
                         Sighting *sighting) {
  Tape *tape = region->tape;
  bool had_grad = ambient_set_grad(false);
  Py_SETREF(result->example, PyObject_CallMethod(result->example, "clone", NULL));
  ambient_set_grad(region->is_differentiated);
  if (result->example && !real && needs_history) {
    Py_SETREF(result->example, PyObject_CallMethod(result->example, "requires_grad_", NULL));
    if (result->example)
      Py_SETREF(result->example, PyObject_CallMethod(result->example, "clone", NULL));
  }
  bool is_made = result->example &&
                 (!real || succeeded(PyObject_CallFunctionObjArgs(library.copy_in_place,
                                                                  result->example, real, NULL)));
  ambient_set_grad(had_grad);
  if (!is_made || !storage_sight(tape, result->example, sighting)) return false;
  sighting->object = NULL;
  layout_keep_sizes(tape, &result->layout, false);
  if (!layout_fill_dense(tape, &sighting->geometry, &result->layout)) {
    for (int d = 0; d < result->layout.rank; d++) symbolic_pin(tape, result->layout.sizes[d]);
    return true;
  }
  sighting->geometry.varying = layout_store(tape, &result->layout);
  return true;
}

typedef struct Shaped {
  Sighting sighting;
  TypeBuffer buffer;
} Shaped;

/* Adds a bracket whose results are like these crossings, and gives them as a list. `reals` is a
 * list of what they hold in this call, or NULL. */
static Slot add_bracket(Region *region, Op op, const Argument *arguments, int argument_count,
                        Crossings *results, PyObject *reals) {
  Machine *machine = region->machine;
  uint32_t count = results ? results->count : 0;
  Shaped *shaped =
      is_sound(region) ? recorder_allocate(machine, (count + 1) * sizeof *shaped) : NULL;
  Type *types = shaped ? recorder_allocate(machine, (count + 1) * sizeof *types) : NULL;
  for (uint32_t i = 0; is_sound(region) && i < count; i++) {
    PyObject *real = reals ? PyList_GetItem(reals, i) : NULL;
    Crossing *result = &results->items[i];
    bool is_row = op == OP_FOR && i >= arguments[0].count;
    bool needs_history = region->is_differentiated &&
                         dtype_category(result->dtype) == DTYPE_FLOATING &&
                         (!is_row || tensor_requires_grad(result->example));
    bool is_complex = dtype_category(result->dtype) > DTYPE_FLOATING;
    if (PyErr_Occurred() || (region->is_differentiated && is_complex) ||
        !sight_result(region, result, real, needs_history, &shaped[i].sighting)) {
      recorder_abandon(machine);
    } else {
      types[i] = geometry_type(&shaped[i].sighting.geometry, &shaped[i].buffer);
    }
  }
  if (!is_sound(region)) return NO_SLOT;
  Graph *graph = region->tape->graph;
  ValueId first = (ValueId)graph->values.count;
  tape_set_source(region->tape, tensor_source(machine));
  if (graph_add_node(graph, op, NULL, arguments, argument_count, types, (int)count) == NO_NODE)
    recorder_abandon(machine);
  Slots tensors = {0};
  for (uint32_t i = 0; is_sound(region) && i < count; i++) {
    TapeId id = storage_add_root(region->tape, &shaped[i].sighting, first + (ValueId)i);
    if (id != TAPE_NONE && tensor_requires_grad(results->items[i].example)) {
      tape_tensor(region->tape, id)->requires_grad = true;
      tape_tensor(region->tape, id)->grad_was_enabled = true;
    }
    slots_push(&tensors, (Slot){results->items[i].example, tensor_add_result(machine, id)});
  }
  Slot list =
      results && is_sound(region) ? list_create(machine, tensors.items, tensors.count) : NO_SLOT;
  slots_release(&tensors);
  return list;
}

/* ---- Bodies ---- */

Beginning region_note_beginning(const Machine *machine) {
  const Tape *tape = machine->recorder->tape;
  return (Beginning){machine->recorder->steps.count, tape->storages.count, tape->tensors.count,
                     tape->writes.count, tape->replacements.count};
}

static bool changes_tensor(const Tape *tape, Beginning beginning) {
  bool changes = false;
  for (uint32_t i = beginning.write_count; i < tape->writes.count; i++) {
    int32_t storage = tape->writes.items[i].storage;
    changes |=
        (uint32_t)storage < beginning.storage_count || tape->storages.items[storage].input >= 0;
  }
  for (uint32_t i = beginning.replacement_count; i < tape->replacements.count; i++) {
    changes |= (uint32_t)tape->replacements.items[i].id < beginning.tensor_count;
  }
  return changes;
}

/* Grad and autocast modes, which a `with` puts back, are changed through their setters. */
static bool changes_object(const Machine *machine, Beginning beginning) {
  for (uint32_t i = beginning.step_count; i < machine->recorder->steps.count; i++) {
    const Step *step = &machine->recorder->steps.items[i];
    if (step->kind != STEP_STORE) continue;
    PyObject *target = fact_of(machine, step->a)->object;
    if (target ? !PyCFunction_Check(target) : (uint32_t)step->a < beginning.step_count) return true;
  }
  return false;
}

const char *region_find_change(const Machine *machine, Beginning beginning) {
  if (changes_tensor(machine->recorder->tape, beginning)) return "a tensor";
  return changes_object(machine, beginning) ? "an object" : NULL;
}

static Slot call_purely(Region *region, Slot body, Slot argument) {
  Machine *machine = region->machine;
  if (!is_sound(region)) return NO_SLOT;
  Beginning beginning = region_note_beginning(machine);
  machine->recorder->region_depth++;
  Slot result = call_slots(machine, body, &argument, 1);
  machine->recorder->region_depth--;
  const char *changed = is_sound(region) ? region_find_change(machine, beginning) : NULL;
  if (changed) {
    region_refuse(machine, "body",
                  PyUnicode_FromFormat("It changes %s that it did not make.", changed));
  }
  return result;
}

/* A body gives a list of tensors, and their structure. */
static void call_body(Region *region, Slot body, Slot argument, Crossings *returned) {
  Slot pair = call_purely(region, body, argument);
  if (is_sound(region)) {
    take_tensors(region, sequence_item(region->machine, pair, 0), returned);
    slot_drop(region->structure);
    region->structure = slot_copy(sequence_item(region->machine, pair, 1));
  }
  slot_drop(pair);
}

/* What was computed or learnt in a region is gone after it. */
static void leave_scope(const Region *region) {
  if (!is_sound(region)) return;
  Tape *tape = region->tape;
  Symbols *symbols = tape->symbols;
  for (uint32_t id = 0; id < tape->tensors.count; id++) {
    Tracked *tensor = &tape->tensors.items[id];
    if (tensor->value >= (ValueId)region->value_count) tensor->read_from = NO_VALUE;
  }
  symbols->facts.known.count = Py_MIN(symbols->facts.known.count, region->known_count);
  symbols->definitions.count = region->definition_count;
  symbols->rows.count = region->row_count;
}

/* ---- Whole regions ---- */

/* Beside its failures, the cache notes under this key that a region has met gradients. */
static uint64_t gradient_key(const Region *region) { return hash_combine(region->location, 1); }

/* This only chooses between two sound recordings, so it needs no guard. */
static bool is_given_gradients(const Call *call) {
  bool found = false;
  for (Py_ssize_t i = 0; i < call->count; i++) {
    PyObject *list = call->arguments[i].object;
    for (Py_ssize_t at = 0; PyList_CheckExact(list) && at < PyList_GET_SIZE(list); at++) {
      PyObject *item = PyList_GET_ITEM(list, at);
      found |= bridge_is_tensor(item) && bridge_is_plain_type(Py_TYPE(item)) &&
               tensor_requires_grad(item);
    }
  }
  return found;
}

static bool may_record(Region *region, const Call *call) {
  Machine *machine = region->machine;
  const Map *failures = &machine->cache->failed_regions;
  const uint64_t *failure = map_find(failures, region->location);
  if ((failure && *failure >= MAX_FAILURE) || !inputs_run_natively(machine)) return false;
  const Tape *tape = tensor_tape(machine);
  if (!tape) return false;
  region->is_differentiated =
      region->may_differentiate && (tape->gradients.has_source || is_given_gradients(call) ||
                                    map_find(failures, gradient_key(region)));
  if (!region->is_differentiated) return symbolic_may_stage(tape);
  return !(tape->symbols && tape->symbols->is_staged) && !ambient_hooks_saved_tensors();
}

static void begin_gradients(const Region *region) {
  TapeGradients *gradients = &region->tape->gradients;
  if (region->is_differentiated) gradients->has_source = gradients->has_region = true;
  if (region_is_open(region->machine)) return;
  gradients->first_in_region = (TapeId)region->tape->tensors.count;
  Py_XSETREF(gradients->region_operands, PyList_New(0));
}

static bool open_region(Machine *machine, const Call *call, Op op, Region *region) {
  *region = (Region){machine, .location = frames_location(machine->top),
                     .may_differentiate = ambient_grad_enabled()};
  if (!may_record(region, call)) {
    if (region_is_open(machine)) recorder_abandon(machine);
    return false;
  }
  Tape *tape = region->tape = integer_tape(machine);
  if (!tape) return false;
  region->mark = tape_mark(tape);
  region->is_undecided = op == OP_IF && region->may_differentiate && !region->is_differentiated &&
                         !tape->symbols->is_staged && !ambient_hooks_saved_tensors();
  if (region->is_differentiated || region->is_undecided) {
    begin_gradients(region);
  } else {
    tape->symbols->is_staged = true;
  }
  region->random_state = PyObject_CallNoArgs(library.get_generator_state);
  region->known_count = tape->symbols->facts.known.count;
  region->definition_count = tape->symbols->definitions.count;
  region->row_count = tape->symbols->rows.count;
  return true;
}

static void enter_scope(Region *region) {
  if (is_sound(region)) region->value_count = region->tape->graph->values.count;
}

static void restore_random_state(Region *region) {
  PyObject *held = exception_take();
  if (region->random_state)
    drop_result(PyObject_CallOneArg(library.set_generator_state, region->random_state));
  exception_restore(held);
}

static bool has_inner_region(const Region *region) {
  const Graph *graph = region->tape->graph;
  int count = 0;
  for (uint32_t i = region->mark; i < graph->nodes.count; i++) {
    Op op = graph->nodes.items[i].op;
    count += op == OP_IF || op == OP_WHILE || op == OP_FOR;
  }
  return count > 1;
}

/* Runs the plain form. With gradients, its results are tied to all that the bodies have read. */
static PyObject *run_plain_form(const Region *region, Slot plain) {
  PyObject *operands = region->tape->gradients.region_operands;
  region->tape->gradients.region_operands = NULL;
  PyObject *reals = has_inner_region(region) ? call_seeking_control(region->machine, plain.object)
                                             : PyObject_CallNoArgs(plain.object);
  if (reals && operands && PyList_GET_SIZE(operands) > 0) {
    PyObject *tie = names_resolve("stator._autograd", "tie");
    Py_SETREF(reals, tie ? PyObject_CallFunctionObjArgs(tie, reals, operands, NULL) : NULL);
    Py_XDECREF(tie);
  }
  Py_XDECREF(operands);
  return reals;
}

static bool note_failure(const Region *region) {
  Map *failures = &region->machine->cache->failed_regions;
  if (region->may_differentiate && !region->is_differentiated && region->tape->gradients.has_source)
    return map_put(failures, gradient_key(region), 0);
  const uint64_t *earlier = map_find(failures, region->location);
  return map_put(failures, region->location,
                 (earlier ? *earlier : 0) + (PyErr_Occurred() ? FAILURE_BY_DATA : MAX_FAILURE));
}

/* Adds the last bracket. Gives its results and their structure, or None for the plain form to run.
 * Inside another region the results are only an example, which needs no real run. */
static Slot close_region(Region *region, Op op, const Argument *arguments, int argument_count,
                         Crossings *results, Slot plain) {
  Machine *machine = region->machine;
  leave_scope(region);
  restore_random_state(region);
  /* The backward pass computes the bodies again, and would draw other numbers. */
  if (is_sound(region) && region->is_differentiated &&
      gradient_has_drawn(region->tape, region->mark))
    recorder_abandon(machine);
  bool is_real = is_sound(region) && !region_is_open(machine);
  if (is_real && !region->is_differentiated) region->tape->symbols->is_staged = true;
  PyObject *reals = is_real ? run_plain_form(region, plain) : NULL;
  bool has_raised = is_real && !reals;
  Slot pair[] = {add_bracket(region, op, arguments, argument_count, results, reals),
                 region->structure};
  Slot outcome = is_sound(region) ? tuple_create(machine, pair, 2) : NO_SLOT;
  if (!outcome.object && !has_raised && !machine->failure &&
      (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception))) {
    bool is_noted = note_failure(region);
    PyErr_Clear();
    restore_random_state(region);
    outcome = is_noted ? slot_none() : slot_constant(PyErr_NoMemory());
  }
  if (machine->failure && !PyErr_Occurred() && !call_raise_failure(machine))
    exception_restore(Py_NewRef(machine->failure));
  slot_drop(pair[0]);
  slot_drop(region->structure);
  Py_XDECREF(reals);
  Py_XDECREF(region->random_state);
  crossings_release(&region->given);
  crossings_release(&region->returned);
  return outcome;
}

/* (condition, first branch, second branch, plain form). The second takes the first's structure. */
static Slot model_if(Machine *machine, const Call *call) {
  Region region;
  if (!open_region(machine, call, OP_IF, &region)) return slot_none();
  Argument argument = take_condition(&region, call->arguments[0]);
  add_bracket(&region, OP_IF, &argument, 1, NULL, NULL);
  enter_scope(&region);
  call_body(&region, call->arguments[1], slot_constant(Py_None), &region.given);
  argument = list_values(&region, region.given.items, region.given.count);
  add_bracket(&region, OP_ELSE, &argument, 1, NULL, NULL);
  leave_scope(&region);
  call_body(&region, call->arguments[2], region.structure, &region.returned);
  match(&region, region.given.count, "branches", "The branches of a cond give");
  argument = list_values(&region, region.returned.items, region.returned.count);
  return close_region(&region, OP_END_IF, &argument, 1, &region.given, call->arguments[3]);
}

static const char CARRIES[] = "Before and after its body, a loop carries";

/* (carries, test, body, plain form) */
static Slot model_while(Machine *machine, const Call *call) {
  Region region;
  if (!open_region(machine, call, OP_WHILE, &region)) return slot_none();
  take_tensors(&region, call->arguments[0], &region.given);
  Argument argument = list_values(&region, region.given.items, region.given.count);
  enter_scope(&region);
  Slot carries = add_bracket(&region, OP_WHILE, &argument, 1, &region.given, NULL);
  Slot condition = call_purely(&region, call->arguments[1], carries);
  argument = take_condition(&region, condition);
  slot_drop(condition);
  add_bracket(&region, OP_DO, &argument, 1, NULL, NULL);
  call_body(&region, call->arguments[2], carries, &region.returned);
  slot_drop(carries);
  match(&region, region.given.count, "body", CARRIES);
  argument = list_values(&region, region.returned.items, region.returned.count);
  return close_region(&region, OP_END_WHILE, &argument, 1, &region.given, call->arguments[3]);
}

/* (carries, sequences, body, plain form). The sequences have one length, which is not 0. */
static Slot model_for(Machine *machine, const Call *call) {
  Region region;
  if (!open_region(machine, call, OP_FOR, &region)) return slot_none();
  Crossings *given = &region.given, *returned = &region.returned;
  take_tensors(&region, call->arguments[0], given);
  uint32_t count = given->count;
  take_tensors(&region, call->arguments[1], given);
  Size length = given->count > count ? given->items[count].layout.sizes[0] : size_constant(0);
  Argument arguments[] = {list_values(&region, given->items, count),
                          list_values(&region, given->items + count, given->count - count),
                          argument_size(length)};
  for (uint32_t i = count; is_sound(&region) && i < given->count; i++) take_row(&given->items[i]);
  enter_scope(&region);
  Slot inside = add_bracket(&region, OP_FOR, arguments, 3, given, NULL);
  call_body(&region, call->arguments[2], inside, returned);
  slot_drop(inside);
  match(&region, count, "body", CARRIES);
  if (is_sound(&region)) {
    arguments[0] = list_values(&region, returned->items, count);
    arguments[1] = list_values(&region, returned->items + count, returned->count - count);
  }
  for (uint32_t i = count; i < returned->count; i++)
    stack_rows(&region, &returned->items[i], length);
  return close_region(&region, OP_END_FOR, arguments, 2, returned, call->arguments[3]);
}

/* (kind, reason) */
static Slot model_refuse(Machine *machine, const Call *call) {
  const char *kind = PyUnicode_AsUTF8(call->arguments[0].object);
  if (!kind) return NO_SLOT;
  region_refuse(machine, kind, Py_NewRef(call->arguments[1].object));
  return call_natively(machine, call);
}

static Slot model_is_from_data(Machine *machine, const Call *call) {
  return slot_boolean(slot_is_from_data(machine, call->arguments[0]));
}

const Model region_models[] = {
    {"stator:record_if", model_if, 4, 4},
    {"stator:record_while", model_while, 4, 4},
    {"stator:record_for", model_for, 4, 4},
    {"stator:refuse_region", model_refuse, 2, 2},
    {"stator:is_from_data", model_is_from_data, 1, 1},
    {0},
};

/* Outside a recording each of them gives None. */
static PyObject *do_nothing(PyObject *module, PyObject *arguments) {
  (void)module, (void)arguments;
  Py_RETURN_NONE;
}

int regions_initialize(PyObject *module) {
  static PyMethodDef functions[] = {
      {"record_if", do_nothing, METH_VARARGS, NULL},
      {"record_while", do_nothing, METH_VARARGS, NULL},
      {"record_for", do_nothing, METH_VARARGS, NULL},
      {"refuse_region", do_nothing, METH_VARARGS, NULL},
      {"is_from_data", do_nothing, METH_VARARGS, NULL},
      {0},
  };
  return PyModule_AddFunctions(module, functions);
}
