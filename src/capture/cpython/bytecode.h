/* One instruction set for every supported CPython. A code object is decoded once, and the
 * interpreter never learns which version wrote it. At each `yield` the stack is exactly CPython's,
 * so that CPython can resume a generator that we started. */
#ifndef STATOR_CAPTURE_CPYTHON_BYTECODE_H
#define STATOR_CAPTURE_CPYTHON_BYTECODE_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

/* `n` is the argument and `object` the instruction's constant or name. A call's arguments lie on
 * two slots: an empty one and the callable in either order, or the callable and a first argument.
 */
typedef enum Opcode {
  DO_POP,
  DO_PUSH_EMPTY,
  DO_COPY,
  DO_SWAP,
  DO_LOAD_CONSTANT,
  DO_LOAD_LOCAL,
  DO_TAKE_LOCAL, /* moves the local, bound or not, to the stack */
  DO_STORE_LOCAL,
  DO_DELETE_LOCAL,
  DO_LOAD_GLOBAL,
  DO_STORE_GLOBAL,
  DO_DELETE_GLOBAL,
  DO_LOAD_BUILTIN,
  DO_MAKE_CELL,
  DO_COPY_FREE_CELLS,
  DO_LOAD_CELL,
  DO_STORE_CELL,
  DO_DELETE_CELL,
  DO_LOAD_ATTRIBUTE,
  DO_STORE_ATTRIBUTE,
  DO_DELETE_ATTRIBUTE,
  DO_LOAD_SPECIAL, /* a context manager's method, looked up on its type and bound */
  DO_LOAD_ITEM,
  DO_STORE_ITEM,
  DO_DELETE_ITEM,
  DO_UNARY,  /* n is a UnaryOperator */
  DO_BINARY, /* n is CPython's NB_ number */
  DO_COMPARE,
  DO_IS,       /* n inverts */
  DO_CONTAINS, /* n inverts */
  DO_TRUTH,    /* n inverts */
  DO_BUILD_TUPLE,
  DO_BUILD_LIST,
  DO_BUILD_SET,
  DO_BUILD_DICT,
  DO_BUILD_DICT_WITH_KEYS, /* n values, then a tuple of their keys */
  DO_BUILD_SLICE,
  DO_BUILD_STRING,
  DO_LIST_APPEND, /* into the container n slots below the operands, as are the next six */
  DO_LIST_EXTEND,
  DO_SET_ADD,
  DO_SET_UPDATE,
  DO_DICT_ADD,
  DO_DICT_UPDATE,
  DO_DICT_MERGE,
  DO_APPLY, /* calls `object` on the top n slots */
  DO_UNPACK,
  DO_UNPACK_STARRED, /* the low byte of n counts the targets before the star, the rest those after
                      */
  DO_JUMP,           /* to n, as do all that follow, up to DO_SEND */
  DO_JUMP_IF_TRUE,
  DO_JUMP_IF_FALSE,
  DO_JUMP_IF_NONE,
  DO_JUMP_IF_NOT_NONE,
  DO_NEXT, /* jumps, dropping the iterator, when it is spent */
  DO_SEND, /* jumps, replacing the receiver by its result, when it is spent */
  DO_ITERATE,
  DO_CALL,            /* n arguments, the last of which `object` names */
  DO_CALL_WITH_NAMES, /* the names are on top of the stack */
  DO_CALL_UNPACKED,   /* an iterable and, if n, a slot for a dict */
  DO_MAKE_FUNCTION,
  DO_SET_FUNCTION_PART, /* n is a FunctionPart */
  DO_RETURN,
  DO_RETURN_GENERATOR,
  DO_YIELD,
  DO_RAISE,
  DO_RERAISE,
  DO_ENTER_HANDLER,
  DO_LEAVE_HANDLER,
  DO_MATCH_EXCEPTION,
  DO_EXIT_WITH_EXCEPTION, /* the bound `__exit__` is n slots down */
  DO_IMPORT,
  DO_IMPORT_FROM,
  DO_MATCH_FLAG, /* whether the subject's type has the flag 1 << n */
  DO_MATCH_KEYS,
  DO_MATCH_CLASS,
  DO_CALL_TARGET, /* the root frame's: the compiled callable, its arguments, and their names */
  DO_FINISH,      /* the root frame's: the result is on the stack */
} Opcode;

typedef enum UnaryOperator { UNARY_MINUS, UNARY_PLUS, UNARY_TILDE } UnaryOperator;

typedef enum FunctionPart {
  PART_DEFAULTS = 1,
  PART_KEYWORD_DEFAULTS = 2,
  PART_ANNOTATIONS = 4,
  PART_CLOSURE = 8,
  PART_ANNOTATE = 16,
} FunctionPart;

typedef struct Instruction {
  uint8_t opcode;
  bool handler_takes_position; /* the handler finds the raising position under the exception */
  bool may_be_avoided;         /* some trace cache may ask for a segment to end here */
  int32_t argument;
  int32_t offset;        /* of the CPython instruction that it came from, in code units */
  int32_t handler;       /* the instruction that an exception goes to, or -1 */
  int32_t handler_depth; /* of the stack there */
  PyObject *object;      /* borrowed from the code object, or immortal */
} Instruction;

typedef struct Code {
  PyCodeObject *object; /* borrowed: it owns this Code */
  uint64_t serial;      /* never reused, as an address may be */
  int local_count;      /* cells included */
  int stack_size;
  int class_cell;          /* the local that holds the `__class__` cell, or -1 */
  bool first_is_cell;      /* whether the first argument is moved into a cell */
  const char *unsupported; /* why it cannot be interpreted, or NULL */
  /* What the models make of its function, settled when that is first called. */
  bool is_classified, is_library;
  const void *rule;
  int instruction_count;
  Instruction *instructions;
} Code;

int bytecode_initialize(void);

/* Borrowed, and valid while the code object lives. NULL with an exception on failure. */
Code *bytecode_decode(PyCodeObject *object);

PyObject *bytecode_local_name(const Code *code, int index); /* borrowed */
int bytecode_line(const Code *code, int position);

#endif
