/* The instruction switch, with the instructions on values, containers and loops. */
#include "capture/interpreter/interpreter.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"
#include "capture/model/iterator.h"
#include "capture/model/operators.h"

static Flow jump(Machine *machine, Frame *frame, int target) {
  if (target <= frame->position && interpreter_breathe(machine) < 0) return FLOW_RAISE;
  frame->position = target;
  return FLOW_ON;
}

/* Pops the condition; a negative one is a failure. */
static Flow branch(Machine *machine, Frame *frame, int is_taken, int target) {
  if (is_taken < 0) return FLOW_RAISE;
  if (jump(machine, frame, is_taken ? target : frame->position + 1) != FLOW_ON) return FLOW_RAISE;
  frame_discard(frame, 1);
  return FLOW_ON;
}

static int invert_if(int truth, bool is_inverted) {
  return truth < 0 ? truth : (truth != 0) != is_inverted;
}

static Flow next_item(Machine *machine, Frame *frame, int exit) {
  Slot item = iterator_next(machine, *frame_peek(frame, 1));
  if (item.object || PyErr_Occurred()) return frame_replace(frame, 0, item);
  return branch(machine, frame, true, exit);
}

static Flow delegate(Machine *machine, Frame *frame, int exit) {
  bool has_returned = false;
  Slot *operands = frame_peek(frame, 2);
  Slot result = iterator_send(machine, operands[0], operands[1], &has_returned);
  Flow flow = frame_replace(frame, has_returned ? 2 : 1, result);
  if (has_returned && flow == FLOW_ON) frame->position = exit;
  return flow;
}

static int check_unpacked_count(Py_ssize_t found, int wanted, bool is_starred) {
  if (found < wanted) {
    PyErr_Format(PyExc_ValueError, "not enough values to unpack (expected %s%d, got %zd)",
                 is_starred ? "at least " : "", wanted, found);
    return -1;
  }
  if (found == wanted || is_starred) return 0;
  PyErr_Format(PyExc_ValueError, "too many values to unpack (expected %d)", wanted);
  return -1;
}

/* `after` is negative if there is no starred target. */
static Flow unpack(Machine *machine, Frame *frame, int before, int after) {
  Slot source = *frame_peek(frame, 1);
  if (!is_iterable(machine, source)) {
    PyErr_Format(PyExc_TypeError, "cannot unpack non-iterable %.200s object",
                 Py_TYPE(source.object)->tp_name);
    return FLOW_RAISE;
  }
  bool is_starred = after >= 0;
  int wanted = before + (is_starred ? after : 0);
  Slots items = {0};
  int status = iterable_take(machine, source, is_starred ? PY_SSIZE_T_MAX : before + 1, &items);
  if (status == 0) status = check_unpacked_count(items.count, wanted, is_starred);
  Slot rest = NO_SLOT;
  if (status == 0 && is_starred) {
    rest = list_create(machine, items.items + before, (Py_ssize_t)items.count - wanted);
    if (!rest.object) status = -1;
  }
  Flow flow = frame_consume(frame, 1, status);
  if (flow == FLOW_ON) {
    for (int i = 1; i <= after; i++)
      frame_give(frame, slot_copy(items.items[items.count - (uint32_t)i]));
    if (is_starred) frame_give(frame, rest);
    for (int i = before - 1; i >= 0; i--) frame_give(frame, slot_copy(items.items[i]));
  }
  slots_release(&items);
  return flow;
}

static Slot build_set(Machine *machine, const Slot *items, int count) {
  Slot set = table_create(machine, &PySet_Type);
  for (int i = 0; set.object && i < count; i++)
    if (table_store(machine, set, items[i], NO_SLOT) < 0) Py_CLEAR(set.object);
  return set;
}

/* The values alternate with their keys, or `keys` is a tuple of them. */
static Slot build_dict(Machine *machine, const Slot *items, Py_ssize_t count, Slot keys) {
  Slot dict = table_create(machine, &PyDict_Type);
  for (Py_ssize_t i = 0; dict.object && i < count; i++) {
    Slot key = keys.object ? sequence_item(machine, keys, i) : items[2 * i];
    if (table_store(machine, dict, key, items[keys.object ? i : 2 * i + 1]) < 0)
      Py_CLEAR(dict.object);
  }
  return dict;
}

static Flow build(Machine *machine, Frame *frame, const Instruction *instruction) {
  int count = instruction->argument, operand_count = count;
  if (instruction->opcode == DO_BUILD_DICT) operand_count = 2 * count;
  if (instruction->opcode == DO_BUILD_DICT_WITH_KEYS) operand_count = count + 1;
  const Slot *items = frame_peek(frame, operand_count);
  Slot result;
  switch (instruction->opcode) {
  case DO_BUILD_TUPLE: result = tuple_create(machine, items, count); break;
  case DO_BUILD_LIST: result = list_create(machine, items, count); break;
  case DO_BUILD_SET: result = build_set(machine, items, count); break;
  case DO_BUILD_DICT: result = build_dict(machine, items, count, NO_SLOT); break;
  case DO_BUILD_DICT_WITH_KEYS: result = build_dict(machine, items, count, items[count]); break;
  case DO_BUILD_SLICE: result = slice_create(machine, items, count); break;
  default: result = string_concatenate(machine, items, count); break;
  }
  return frame_replace(frame, operand_count, result);
}

static int merge_mapping(Machine *machine, Slot dict, Slot mapping, bool is_call) {
  if (!PyDict_Check(mapping.object) &&
      !type_lookup(machine, guard_type(machine, mapping), NAME(keys)).object &&
      !type_has_dynamic_attributes(machine, mapping)) {
    PyErr_Format(PyExc_TypeError,
                 is_call ? "argument after ** must be a mapping, not %.200s"
                         : "'%.200s' object is not a mapping",
                 Py_TYPE(mapping.object)->tp_name);
    return -1;
  }
  return dict_merge(machine, dict, mapping, is_call ? MERGE_KEYWORDS : MERGE_STORE);
}

static Flow accumulate(Machine *machine, Frame *frame, const Instruction *instruction) {
  int operand_count = instruction->opcode == DO_DICT_ADD ? 2 : 1;
  const Slot *operands = frame_peek(frame, operand_count);
  Slot container = operands[-instruction->argument];
  guard_type(machine, container);
  int status;
  switch (instruction->opcode) {
  case DO_LIST_APPEND: status = list_append(machine, container, operands[0]); break;
  case DO_LIST_EXTEND: status = list_extend(machine, container, operands[0]); break;
  case DO_SET_ADD: status = table_store(machine, container, operands[0], NO_SLOT); break;
  case DO_SET_UPDATE: status = set_update(machine, container, operands[0]); break;
  case DO_DICT_ADD: status = table_store(machine, container, operands[0], operands[1]); break;
  default:
    status = merge_mapping(machine, container, operands[0], instruction->opcode == DO_DICT_MERGE);
    break;
  }
  return frame_consume(frame, operand_count, status);
}

static Slot load_special(Machine *machine, Slot manager, PyObject *name) {
  PyTypeObject *type = guard_type(machine, manager);
  Slot method = type_lookup(machine, type, name);
  if (method.object) return descriptor_bind(machine, method, manager, type);
  PyErr_Format(PyExc_TypeError, "'%.200s' object does not support the context manager protocol%s",
               type->tp_name, name == NAME(__exit__) ? " (missed __exit__ method)" : "");
  return NO_SLOT;
}

/* Where the program's own function gives an instruction's whole result, it is entered as a call
 * would enter it, so that a segment can end inside. */
static Flow enter(Machine *machine, Frame *frame, Slot function, int operand_count) {
  Call call = {.callable = slot_copy(function),
               .arguments = frame_peek(frame, operand_count),
               .count = operand_count};
  Flow flow = call_from_stack(machine, frame, call, operand_count);
  slot_drop(function);
  return flow;
}

static Flow load_attribute(Machine *machine, Frame *frame, PyObject *name) {
  Slot owner = *frame_peek(frame, 1), getter = attribute_getter(machine, owner, name);
  return getter.object ? enter(machine, frame, getter, 1)
                       : frame_replace(frame, 1, attribute_load(machine, owner, name));
}

static Flow load_item(Machine *machine, Frame *frame) {
  const Slot *operands = frame_peek(frame, 2);
  Slot method = machine->recording
                    ? type_lookup(machine, guard_type(machine, operands[0]), NAME(__getitem__))
                    : NO_SLOT;
  if (method.object && PyFunction_Check(method.object)) return enter(machine, frame, method, 2);
  return frame_replace(frame, 2, item_load(machine, operands[0], operands[1]));
}

static Flow push(Frame *frame, Slot owned) {
  frame_give(frame, owned);
  frame->position++;
  return FLOW_ON;
}

static Flow swap(Frame *frame, int depth) {
  Slot top = *frame_peek(frame, 1);
  *frame_peek(frame, 1) = *frame_peek(frame, depth);
  *frame_peek(frame, depth) = top;
  return frame_consume(frame, 0, 0);
}

Flow instruction_execute(Machine *machine) {
  Frame *frame = machine->top;
  const Instruction *instruction = &frame->code->instructions[frame->position];
  const int n = instruction->argument;
  PyObject *object = instruction->object;
  /* The stack from its end: top[-1] is the last slot. */
  const Slot *top = frame_peek(frame, 0);
  switch ((Opcode)instruction->opcode) {
  case DO_POP: return frame_consume(frame, 1, 0);
  case DO_PUSH_EMPTY: return push(frame, NO_SLOT);
  case DO_COPY: return push(frame, slot_copy(top[-n]));
  case DO_SWAP: return swap(frame, n);
  case DO_LOAD_CONSTANT: return push(frame, slot_constant(Py_NewRef(object)));
  case DO_LOAD_LOCAL ... DO_DELETE_CELL: return execute_variable(machine, frame, instruction);
  case DO_LOAD_ATTRIBUTE: return load_attribute(machine, frame, object);
  case DO_STORE_ATTRIBUTE:
    return frame_consume(frame, 2, attribute_store(machine, top[-1], object, top[-2]));
  case DO_DELETE_ATTRIBUTE:
    return frame_consume(frame, 1, attribute_store(machine, top[-1], object, NO_SLOT));
  case DO_LOAD_SPECIAL: return frame_replace(frame, 1, load_special(machine, top[-1], object));
  case DO_LOAD_ITEM: return load_item(machine, frame);
  case DO_STORE_ITEM:
    return frame_consume(frame, 3, item_store(machine, top[-2], top[-1], top[-3]));
  case DO_DELETE_ITEM:
    return frame_consume(frame, 2, item_store(machine, top[-2], top[-1], NO_SLOT));
  case DO_UNARY: return frame_replace(frame, 1, operator_unary(machine, (UnaryOperator)n, top[-1]));
  case DO_BINARY: {
    machine->spent = top[-2].object;
    Slot result = operator_binary(machine, n, top[-2], top[-1]);
    machine->spent = NULL;
    return frame_replace(frame, 2, result);
  }
  case DO_COMPARE: return frame_replace(frame, 2, operator_compare(machine, n, top[-2], top[-1]));
  case DO_IS:
    return frame_replace(frame, 2,
                         slot_boolean(invert_if(guard_same(machine, top[-2], top[-1]), n)));
  case DO_CONTAINS:
    return frame_replace(frame, 2,
                         slot_boolean(invert_if(operator_contains(machine, top[-1], top[-2]), n)));
  case DO_TRUTH:
    return frame_replace(frame, 1, slot_boolean(invert_if(operator_truth(machine, top[-1]), n)));
  case DO_BUILD_TUPLE ... DO_BUILD_STRING: return build(machine, frame, instruction);
  case DO_LIST_APPEND ... DO_DICT_MERGE: return accumulate(machine, frame, instruction);
  case DO_APPLY:
    return frame_replace(frame, n, call_slots(machine, slot_constant(object), top - n, n));
  case DO_UNPACK: return unpack(machine, frame, n, -1);
  case DO_UNPACK_STARRED: return unpack(machine, frame, n & 0xff, n >> 8);
  case DO_JUMP: return jump(machine, frame, n);
  case DO_JUMP_IF_TRUE:
  case DO_JUMP_IF_FALSE:
    return branch(
        machine, frame,
        invert_if(operator_truth(machine, top[-1]), instruction->opcode == DO_JUMP_IF_FALSE), n);
  case DO_JUMP_IF_NONE:
  case DO_JUMP_IF_NOT_NONE:
    return branch(machine, frame,
                  is_none(machine, top[-1]) == (instruction->opcode == DO_JUMP_IF_NONE), n);
  case DO_NEXT: return next_item(machine, frame, n);
  case DO_SEND: return delegate(machine, frame, n);
  case DO_ITERATE: return frame_replace(frame, 1, iterator_create(machine, top[-1]));
  case DO_CALL_TARGET:
  case DO_CALL ... DO_SET_FUNCTION_PART: return execute_call(machine, frame, instruction);
  case DO_FINISH:
  case DO_RETURN: return FLOW_RETURN;
  case DO_RETURN_GENERATOR:
  case DO_YIELD: return FLOW_YIELD;
  case DO_RAISE ... DO_EXIT_WITH_EXCEPTION: return execute_exception(machine, frame, instruction);
  case DO_IMPORT:
  case DO_IMPORT_FROM: return execute_import(machine, frame, instruction);
  case DO_MATCH_FLAG ... DO_MATCH_CLASS: return execute_match(machine, frame, instruction);
  }
  PyErr_SetString(PyExc_SystemError, "unknown instruction");
  return FLOW_RAISE;
}
