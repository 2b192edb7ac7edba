/* Decodes CPython's bytecode into ours. This file and internals.c hold every difference between
 * versions. An opcode that a version lacks is left out by the absence of its macro. */
#include "capture/cpython/bytecode.h"

#include <opcode.h>

#include "base/array.h"
#include "capture/cpython/internals.h"
#include "capture/cpython/names.h"

/* An expansion below needs at most this much stack beyond CPython's own. */
enum { EXTRA_STACK = 3 };

typedef struct Decoder {
  Code *code;
  ARRAY(Instruction) instructions;
  const uint8_t *units;
  int unit_count;
  int offset; /* of the instruction being decoded */
  int next;   /* of the one after it and its caches */
  PyObject *keyword_names;
  bool out_of_memory;
} Decoder;

static Py_ssize_t extra_index;
static uint64_t last_serial;
static PyObject *builtin_length, *builtin_format, *builtin_repr, *builtin_ascii, *builtin_all,
    *builtin_any;

static void add_with(Decoder *decoder, Opcode opcode, int argument, PyObject *object) {
  Instruction instruction = {.opcode = (uint8_t)opcode,
                             .argument = argument,
                             .offset = decoder->offset,
                             .handler = -1,
                             .object = object};
  if (!ARRAY_PUSH(&decoder->instructions, instruction)) decoder->out_of_memory = true;
}

static void add(Decoder *decoder, Opcode opcode, int argument) {
  add_with(decoder, opcode, argument, NULL);
}

static void add_named(Decoder *decoder, Opcode opcode, int index) {
  add_with(decoder, opcode, 0, PyTuple_GET_ITEM(decoder->code->object->co_names, index));
}

static PyObject *constant_at(const Decoder *decoder, int index) {
  return PyTuple_GET_ITEM(decoder->code->object->co_consts, index);
}

/* Puts the empty slot of a call where this version has it, the callable being on top. */
static void add_empty_slot(Decoder *decoder) {
  add(decoder, DO_PUSH_EMPTY, 0);
  if (PY_MINOR_VERSION < 13) add(decoder, DO_SWAP, 2);
}

static void add_conversion(Decoder *decoder, int conversion) {
  PyObject *const converters[] = {NULL, (PyObject *)&PyUnicode_Type, builtin_repr, builtin_ascii};
  if (conversion) add_with(decoder, DO_APPLY, 1, converters[conversion]);
}

// clang-format off
/* Opcodes that keep their argument and need no expansion. */
static const struct { int theirs; Opcode ours; } renamed[] = {
  {POP_TOP, DO_POP}, {PUSH_NULL, DO_PUSH_EMPTY}, {COPY, DO_COPY}, {SWAP, DO_SWAP},
  {LOAD_FAST, DO_LOAD_LOCAL}, {STORE_FAST, DO_STORE_LOCAL}, {DELETE_FAST, DO_DELETE_LOCAL},
  {MAKE_CELL, DO_MAKE_CELL}, {COPY_FREE_VARS, DO_COPY_FREE_CELLS}, {LOAD_DEREF, DO_LOAD_CELL},
  {STORE_DEREF, DO_STORE_CELL}, {DELETE_DEREF, DO_DELETE_CELL}, {STORE_SUBSCR, DO_STORE_ITEM},
  {DELETE_SUBSCR, DO_DELETE_ITEM}, {IS_OP, DO_IS}, {CONTAINS_OP, DO_CONTAINS},
  {BUILD_TUPLE, DO_BUILD_TUPLE}, {BUILD_LIST, DO_BUILD_LIST}, {BUILD_SET, DO_BUILD_SET},
  {BUILD_MAP, DO_BUILD_DICT}, {BUILD_SLICE, DO_BUILD_SLICE}, {BUILD_STRING, DO_BUILD_STRING},
  {LIST_APPEND, DO_LIST_APPEND}, {LIST_EXTEND, DO_LIST_EXTEND}, {SET_ADD, DO_SET_ADD},
  {SET_UPDATE, DO_SET_UPDATE}, {MAP_ADD, DO_DICT_ADD}, {DICT_UPDATE, DO_DICT_UPDATE},
  {DICT_MERGE, DO_DICT_MERGE}, {UNPACK_SEQUENCE, DO_UNPACK}, {UNPACK_EX, DO_UNPACK_STARRED},
  {GET_ITER, DO_ITERATE}, {GET_YIELD_FROM_ITER, DO_ITERATE}, {RETURN_VALUE, DO_RETURN},
  {RETURN_GENERATOR, DO_RETURN_GENERATOR}, {YIELD_VALUE, DO_YIELD}, {RAISE_VARARGS, DO_RAISE},
  {RERAISE, DO_RERAISE}, {PUSH_EXC_INFO, DO_ENTER_HANDLER}, {POP_EXCEPT, DO_LEAVE_HANDLER},
  {CHECK_EXC_MATCH, DO_MATCH_EXCEPTION}, {MATCH_KEYS, DO_MATCH_KEYS}, {MATCH_CLASS, DO_MATCH_CLASS},
#if PY_MINOR_VERSION < 13
  {LOAD_CLOSURE, DO_LOAD_LOCAL},
#else
  {CALL_KW, DO_CALL_WITH_NAMES}, {SET_FUNCTION_ATTRIBUTE, DO_SET_FUNCTION_PART},
#endif
#if PY_MINOR_VERSION >= 12
  {LOAD_FAST_CHECK, DO_LOAD_LOCAL}, {LOAD_FAST_AND_CLEAR, DO_TAKE_LOCAL},
#endif
#if PY_MINOR_VERSION < 14
  {BINARY_SUBSCR, DO_LOAD_ITEM}, {BUILD_CONST_KEY_MAP, DO_BUILD_DICT_WITH_KEYS},
#else
  {LOAD_FAST_BORROW, DO_LOAD_LOCAL},
#endif
};

/* Opcodes whose argument is an index into the names. */
static const struct { int theirs; Opcode ours; } named[] = {
  {STORE_GLOBAL, DO_STORE_GLOBAL}, {DELETE_GLOBAL, DO_DELETE_GLOBAL},
  {STORE_ATTR, DO_STORE_ATTRIBUTE}, {DELETE_ATTR, DO_DELETE_ATTRIBUTE},
  {IMPORT_NAME, DO_IMPORT}, {IMPORT_FROM, DO_IMPORT_FROM},
};

static const struct { int theirs; Opcode ours; int direction; } jumps[] = {
  {JUMP_FORWARD, DO_JUMP, 1}, {JUMP_BACKWARD, DO_JUMP, -1}, {JUMP_BACKWARD_NO_INTERRUPT, DO_JUMP, -1},
  {FOR_ITER, DO_NEXT, 1}, {SEND, DO_SEND, 1},
#if PY_MINOR_VERSION < 12
  {POP_JUMP_FORWARD_IF_TRUE, DO_JUMP_IF_TRUE, 1}, {POP_JUMP_BACKWARD_IF_TRUE, DO_JUMP_IF_TRUE, -1},
  {POP_JUMP_FORWARD_IF_FALSE, DO_JUMP_IF_FALSE, 1}, {POP_JUMP_BACKWARD_IF_FALSE, DO_JUMP_IF_FALSE, -1},
  {POP_JUMP_FORWARD_IF_NONE, DO_JUMP_IF_NONE, 1}, {POP_JUMP_BACKWARD_IF_NONE, DO_JUMP_IF_NONE, -1},
  {POP_JUMP_FORWARD_IF_NOT_NONE, DO_JUMP_IF_NOT_NONE, 1},
  {POP_JUMP_BACKWARD_IF_NOT_NONE, DO_JUMP_IF_NOT_NONE, -1},
#else
  {POP_JUMP_IF_TRUE, DO_JUMP_IF_TRUE, 1}, {POP_JUMP_IF_FALSE, DO_JUMP_IF_FALSE, 1},
  {POP_JUMP_IF_NONE, DO_JUMP_IF_NONE, 1}, {POP_JUMP_IF_NOT_NONE, DO_JUMP_IF_NOT_NONE, 1},
#endif
};
// clang-format on

/* From 3.12 on a spent loop or `yield from` lands on instructions that clean up the stack, which
 * DO_NEXT and DO_SEND have done already. */
static int cleanup_length(Opcode opcode) {
  if (opcode == DO_SEND) return PY_MINOR_VERSION >= 12;
  if (opcode == DO_NEXT) return (PY_MINOR_VERSION >= 12) + (PY_MINOR_VERSION >= 13);
  return 0;
}

static bool decode_from_tables(Decoder *decoder, int opcode, int argument) {
  for (size_t i = 0; i < COUNT_OF(renamed); i++) {
    if (renamed[i].theirs != opcode) continue;
    add(decoder, renamed[i].ours, argument);
    return true;
  }
  for (size_t i = 0; i < COUNT_OF(named); i++) {
    if (named[i].theirs != opcode) continue;
    add_named(decoder, named[i].ours, argument);
    return true;
  }
  for (size_t i = 0; i < COUNT_OF(jumps); i++) {
    if (jumps[i].theirs != opcode) continue;
    int target = decoder->next + jumps[i].direction * argument;
    add(decoder, jumps[i].ours, target + cleanup_length(jumps[i].ours));
    return true;
  }
  return false;
}

#if PY_MINOR_VERSION < 12
static bool decode_only_311(Decoder *decoder, int opcode, int argument) {
  switch (opcode) {
  case PRECALL: break;
  case UNARY_POSITIVE: add(decoder, DO_UNARY, UNARY_PLUS); break;
  case LIST_TO_TUPLE: add_with(decoder, DO_APPLY, 1, (PyObject *)&PyTuple_Type); break;
  case LOAD_ATTR: add_named(decoder, DO_LOAD_ATTRIBUTE, argument); break;
  case LOAD_METHOD:
    add_named(decoder, DO_LOAD_ATTRIBUTE, argument);
    add_empty_slot(decoder);
    break;
  case COMPARE_OP: add(decoder, DO_COMPARE, argument); break;
  case JUMP_IF_TRUE_OR_POP:
  case JUMP_IF_FALSE_OR_POP:
    add(decoder, DO_COPY, 1);
    add(decoder, opcode == JUMP_IF_TRUE_OR_POP ? DO_JUMP_IF_TRUE : DO_JUMP_IF_FALSE,
        decoder->next + argument);
    add(decoder, DO_POP, 0);
    break;
  default: return false;
  }
  return true;
}
#else
enum { STOP_ITERATION_INTRINSIC = 3, POSITIVE_INTRINSIC = 5, LIST_TO_TUPLE_INTRINSIC = 6 };

static bool decode_since_312(Decoder *decoder, int opcode, int argument) {
  switch (opcode) {
  case END_FOR:
  case END_SEND: break;
  /* Reached only by throwing into a `yield from`, which is left to CPython. */
  case CLEANUP_THROW: add(decoder, DO_RERAISE, 0); break;
  case LOAD_ATTR:
    add_named(decoder, DO_LOAD_ATTRIBUTE, argument >> 1);
    if (argument & 1) add_empty_slot(decoder);
    break;
  case LOAD_SUPER_ATTR:
    if (!(argument & 2)) {
      add(decoder, DO_POP, 0);
      add(decoder, DO_POP, 0);
      add_empty_slot(decoder);
    }
    add(decoder, DO_CALL, argument & 2 ? 1 : 0);
    add_named(decoder, DO_LOAD_ATTRIBUTE, argument >> 2);
    if (argument & 1) add_empty_slot(decoder);
    break;
  case COMPARE_OP:
    add(decoder, DO_COMPARE, argument >> (PY_MINOR_VERSION == 12 ? 4 : 5));
    if (PY_MINOR_VERSION > 12 && (argument & 16)) add(decoder, DO_TRUTH, 0);
    break;
  case BINARY_SLICE:
  case STORE_SLICE:
    add(decoder, DO_BUILD_SLICE, 2);
    add(decoder, opcode == BINARY_SLICE ? DO_LOAD_ITEM : DO_STORE_ITEM, 0);
    break;
  case CALL_INTRINSIC_1:
    if (argument == POSITIVE_INTRINSIC) {
      add(decoder, DO_UNARY, UNARY_PLUS);
    } else if (argument == LIST_TO_TUPLE_INTRINSIC) {
      add_with(decoder, DO_APPLY, 1, (PyObject *)&PyTuple_Type);
    } else {
      return argument == STOP_ITERATION_INTRINSIC;
    }
    break;
  default: return false;
  }
  return true;
}
#endif

#if PY_MINOR_VERSION < 13
static bool decode_until_312(Decoder *decoder, int opcode, int argument) {
  switch (opcode) {
  case KW_NAMES: decoder->keyword_names = constant_at(decoder, argument); break;
  case MAKE_FUNCTION:
    add(decoder, DO_MAKE_FUNCTION, 0);
    for (int part = PART_CLOSURE; part; part >>= 1)
      if (argument & part) add(decoder, DO_SET_FUNCTION_PART, part);
    break;
  case FORMAT_VALUE: {
    bool has_specification = argument & 4;
    if (has_specification) add(decoder, DO_SWAP, 2);
    add_conversion(decoder, argument & 3);
    if (has_specification) add(decoder, DO_SWAP, 2);
    add_with(decoder, DO_APPLY, 1 + has_specification, builtin_format);
    break;
  }
  default: return false;
  }
  return true;
}
#else
static bool decode_since_313(Decoder *decoder, int opcode, int argument) {
  switch (opcode) {
  case TO_BOOL: add(decoder, DO_TRUTH, 0); break;
  case MAKE_FUNCTION: add(decoder, DO_MAKE_FUNCTION, 0); break;
  case CONVERT_VALUE: add_conversion(decoder, argument); break;
  case FORMAT_SIMPLE: add_with(decoder, DO_APPLY, 1, builtin_format); break;
  case FORMAT_WITH_SPEC: add_with(decoder, DO_APPLY, 2, builtin_format); break;
#ifdef LOAD_FAST_BORROW_LOAD_FAST_BORROW
  case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
#endif
  case LOAD_FAST_LOAD_FAST:
  case STORE_FAST_LOAD_FAST:
  case STORE_FAST_STORE_FAST: {
    bool stores_first = opcode == STORE_FAST_LOAD_FAST || opcode == STORE_FAST_STORE_FAST;
    add(decoder, stores_first ? DO_STORE_LOCAL : DO_LOAD_LOCAL, argument >> 4);
    add(decoder, opcode == STORE_FAST_STORE_FAST ? DO_STORE_LOCAL : DO_LOAD_LOCAL, argument & 15);
    break;
  }
  default: return false;
  }
  return true;
}
#endif

#if PY_MINOR_VERSION < 14
static bool decode_until_313(Decoder *decoder, int opcode, int argument) {
  switch (opcode) {
  case BINARY_OP: add(decoder, DO_BINARY, argument); break;
  case CALL_FUNCTION_EX: add(decoder, DO_CALL_UNPACKED, argument & 1); break;
  case LOAD_ASSERTION_ERROR: add_with(decoder, DO_LOAD_CONSTANT, 0, PyExc_AssertionError); break;
  case WITH_EXCEPT_START: add(decoder, DO_EXIT_WITH_EXCEPTION, 4); break;
  case BEFORE_WITH:
    add(decoder, DO_COPY, 1);
    add_with(decoder, DO_LOAD_SPECIAL, 0, NAME(__enter__));
    add(decoder, DO_SWAP, 2);
    add_with(decoder, DO_LOAD_SPECIAL, 0, NAME(__exit__));
    add(decoder, DO_SWAP, 2);
    add_empty_slot(decoder);
    add(decoder, DO_CALL, 0);
    break;
#ifdef RETURN_CONST
  case RETURN_CONST:
    add_with(decoder, DO_LOAD_CONSTANT, 0, constant_at(decoder, argument));
    add(decoder, DO_RETURN, 0);
    break;
#endif
  default: return false;
  }
  return true;
}
#else
static bool decode_since_314(Decoder *decoder, int opcode, int argument) {
  PyObject *const common[] = {PyExc_AssertionError, PyExc_NotImplementedError,
                              (PyObject *)&PyTuple_Type, builtin_all, builtin_any};
  switch (opcode) {
  case NOT_TAKEN: break;
  case POP_ITER: add(decoder, DO_POP, 0); break;
  case BINARY_OP: add(decoder, argument == NB_SUBSCR ? DO_LOAD_ITEM : DO_BINARY, argument); break;
  case CALL_FUNCTION_EX: add(decoder, DO_CALL_UNPACKED, 1); break;
  case WITH_EXCEPT_START: add(decoder, DO_EXIT_WITH_EXCEPTION, 5); break;
  case LOAD_SMALL_INT: add_with(decoder, DO_LOAD_CONSTANT, 0, PyLong_FromLong(argument)); break;
  case LOAD_COMMON_CONSTANT:
    if ((size_t)argument >= COUNT_OF(common)) return false;
    add_with(decoder, DO_LOAD_CONSTANT, 0, common[argument]);
    break;
  case LOAD_SPECIAL:
    if (argument > 1) return false;
    add_with(decoder, DO_LOAD_SPECIAL, 0, argument ? NAME(__exit__) : NAME(__enter__));
    add_empty_slot(decoder);
    break;
  default: return false;
  }
  return true;
}
#endif

static bool decode_for_this_version(Decoder *decoder, int opcode, int argument) {
#if PY_MINOR_VERSION < 12
  if (decode_only_311(decoder, opcode, argument)) return true;
#else
  if (decode_since_312(decoder, opcode, argument)) return true;
#endif
#if PY_MINOR_VERSION < 13
  if (decode_until_312(decoder, opcode, argument)) return true;
#else
  if (decode_since_313(decoder, opcode, argument)) return true;
#endif
#if PY_MINOR_VERSION < 14
  return decode_until_313(decoder, opcode, argument);
#else
  return decode_since_314(decoder, opcode, argument);
#endif
}

static bool decode_instruction(Decoder *decoder, int opcode, int argument) {
  enum { SEQUENCE_FLAG = 5, MAPPING_FLAG = 6 };
  switch (opcode) {
  case NOP:
  case RESUME: break;
  case LOAD_CONST: add_with(decoder, DO_LOAD_CONSTANT, 0, constant_at(decoder, argument)); break;
  case LOAD_GLOBAL:
    add_named(decoder, DO_LOAD_GLOBAL, argument >> 1);
    if (argument & 1) add_empty_slot(decoder);
    break;
  case LOAD_BUILD_CLASS: add_with(decoder, DO_LOAD_BUILTIN, 0, NAME(__build_class__)); break;
  case UNARY_NEGATIVE: add(decoder, DO_UNARY, UNARY_MINUS); break;
  case UNARY_INVERT: add(decoder, DO_UNARY, UNARY_TILDE); break;
  case UNARY_NOT: add(decoder, DO_TRUTH, 1); break;
  case CALL:
    add_with(decoder, DO_CALL, argument, decoder->keyword_names);
    decoder->keyword_names = NULL;
    break;
  case GET_LEN:
    add(decoder, DO_COPY, 1);
    add_with(decoder, DO_APPLY, 1, builtin_length);
    break;
  case MATCH_SEQUENCE: add(decoder, DO_MATCH_FLAG, SEQUENCE_FLAG); break;
  case MATCH_MAPPING: add(decoder, DO_MATCH_FLAG, MAPPING_FLAG); break;
  default:
    return decode_from_tables(decoder, opcode, argument) ||
           decode_for_this_version(decoder, opcode, argument);
  }
  return true;
}

/* Fills `position_at` with the first of our instructions at or after each code unit. */
static void decode_units(Decoder *decoder, int *position_at) {
  int argument = 0;
  for (int offset = 0; offset < decoder->unit_count; offset++) {
    position_at[offset] = (int)decoder->instructions.count;
    int opcode = decoder->units[2 * (size_t)offset];
    if (opcode == CACHE) continue;
    argument = argument << 8 | decoder->units[2 * (size_t)offset + 1];
    if (opcode == EXTENDED_ARG) continue;
    decoder->offset = offset;
    decoder->next = offset + 1;
    while (decoder->next < decoder->unit_count &&
           decoder->units[2 * (size_t)decoder->next] == CACHE)
      decoder->next++;
    if (!decode_instruction(decoder, opcode, argument))
      decoder->code->unsupported = "a statement that is not interpreted, such as `except*`";
    argument = 0;
  }
  position_at[decoder->unit_count] = (int)decoder->instructions.count;
}

static int read_table_number(const uint8_t **cursor) {
  enum { CONTINUES = 64 };
  int number = 0;
  uint8_t byte;
  do {
    byte = *(*cursor)++;
    number = number << 6 | (byte & (CONTINUES - 1));
  } while (byte & CONTINUES);
  return number;
}

/* Whether this handler only turns a generator's StopIteration into a RuntimeError, which the
 * interpreter does itself on every version. */
static bool is_generator_wrapper(const Decoder *decoder, int target) {
#if PY_MINOR_VERSION >= 12
  const uint8_t *unit = decoder->units + 2 * (size_t)target;
  return unit[0] == CALL_INTRINSIC_1 && unit[1] == STOP_ITERATION_INTRINSIC;
#else
  (void)decoder, (void)target;
  return false;
#endif
}

static void attach_handlers(Decoder *decoder, const int *position_at) {
  PyObject *table = decoder->code->object->co_exceptiontable;
  const uint8_t *cursor = (const uint8_t *)PyBytes_AS_STRING(table);
  const uint8_t *end = cursor + PyBytes_GET_SIZE(table);
  while (cursor < end) {
    int start = read_table_number(&cursor);
    int length = read_table_number(&cursor);
    int target = read_table_number(&cursor);
    int depth_and_flag = read_table_number(&cursor);
    if (is_generator_wrapper(decoder, target)) continue;
    for (int position = position_at[start]; position < position_at[start + length]; position++) {
      Instruction *instruction = &decoder->instructions.items[position];
      instruction->handler = position_at[target];
      instruction->handler_depth = depth_and_flag >> 1;
      instruction->handler_takes_position = depth_and_flag & 1;
    }
  }
}

static bool decode_body(Code *code, PyObject *bytes) {
  Decoder decoder = {.code = code,
                     .units = (const uint8_t *)PyBytes_AS_STRING(bytes),
                     .unit_count = (int)(PyBytes_GET_SIZE(bytes) / 2)};
  int *position_at = memory_allocate(((size_t)decoder.unit_count + 1) * sizeof(int));
  if (!position_at) return false;
  decode_units(&decoder, position_at);
  code->instructions = decoder.instructions.items;
  code->instruction_count = (int)decoder.instructions.count;
  if (!decoder.out_of_memory && code->instructions) {
    attach_handlers(&decoder, position_at);
    for (int i = 0; i < code->instruction_count; i++) {
      Instruction *instruction = &code->instructions[i];
      if (instruction->opcode >= DO_JUMP && instruction->opcode <= DO_SEND)
        instruction->argument = position_at[instruction->argument];
      if (instruction->opcode == DO_MAKE_CELL && instruction->argument == 0)
        code->first_is_cell = true;
    }
  }
  memory_free(position_at);
  return !decoder.out_of_memory;
}

static void code_destroy(void *pointer) {
  Code *code = pointer;
  if (code) memory_free(code->instructions);
  memory_free(code);
}

static void describe_locals(Code *code) {
  const PyCodeObject *object = code->object;
  code->local_count = object->co_nlocalsplus;
  code->stack_size = object->co_stacksize + EXTRA_STACK;
  code->class_cell = -1;
  for (int i = code->local_count - object->co_nfreevars; i < code->local_count; i++)
    if (PyUnicode_Compare(bytecode_local_name(code, i), NAME(__class__)) == 0) code->class_cell = i;
  if (object->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR))
    code->unsupported = "a coroutine";
  if (!(object->co_flags & CO_OPTIMIZED)) code->unsupported = "the body of a module or a class";
}

Code *bytecode_decode(PyCodeObject *object) {
  void *known = NULL;
  if (PyUnstable_Code_GetExtra((PyObject *)object, extra_index, &known) < 0) return NULL;
  if (known) return known;
  PyObject *bytes = PyCode_GetCode(object);
  if (!bytes) return NULL;
  Code *code = memory_allocate(sizeof(Code));
  if (code) *code = (Code){.object = object, .serial = ++last_serial};
  bool decoded = code && decode_body(code, bytes);
  Py_DECREF(bytes);
  if (decoded) {
    describe_locals(code);
    if (PyUnstable_Code_SetExtra((PyObject *)object, extra_index, code) == 0) return code;
  } else {
    PyErr_NoMemory();
  }
  code_destroy(code);
  return NULL;
}

PyObject *bytecode_local_name(const Code *code, int index) {
  return PyTuple_GET_ITEM(code->object->co_localsplusnames, index);
}

int bytecode_line(const Code *code, int position) {
  return PyCode_Addr2Line(code->object, 2 * code->instructions[position].offset);
}

int bytecode_initialize(void) {
  extra_index = PyUnstable_Eval_RequestCodeExtraIndex(code_destroy);
  if (extra_index < 0) {
    PyErr_SetString(PyExc_ImportError, "no room is left for data on code objects");
    return -1;
  }
  const struct {
    PyObject **function;
    const char *path;
  } wanted[] = {{&builtin_length, "len"},  {&builtin_format, "format"}, {&builtin_repr, "repr"},
                {&builtin_ascii, "ascii"}, {&builtin_all, "all"},       {&builtin_any, "any"}};
  for (size_t i = 0; i < COUNT_OF(wanted); i++) {
    *wanted[i].function = names_resolve("builtins", wanted[i].path);
    if (!*wanted[i].function) return -1;
  }
  return 0;
}
