/* Compiles a nest for the block executor.
 *
 * If a tile holds all that is reduced, the program is one straight line. Otherwise it makes one
 * pass over the reduced loops for each level of reductions that depend on each other, and each pass
 * computes again the elementwise values that it needs. */
#include "runtime/block_program.h"

#include <string.h>

#include "base/arithmetic.h"
#include "ir/element.h"

enum { BLOCK_MAX_ELEMENT_BYTES = 16, NO_REGISTER = -1 };

/* Until registers have addresses, an operand in one holds the register's number as its offset. */
typedef struct Register {
  int64_t bytes, offset;
  int32_t section, last_use;
  bool is_pinned; /* lives across sections or repeats, so it shares its memory with nothing */
  DType dtype;
  LoopSet shape;
} Register;

/* What is known of one expression. */
typedef struct Slot {
  BlockOperand operand; /* where its latest tile is, by row and column */
  int32_t base;         /* of its stream */
  int32_t level;        /* how many passes must end before it can be computed */
  ExpressionId store;   /* the first that stores it; a store names the next one here */
  bool is_invariant, is_wanted;
} Slot;

typedef struct Compiler {
  const Nest *nest;
  BlockProgram *program;
  bool is_epilogue;
  int row, column;
  Slot *slots;
  ARRAY(Instruction) instructions;
  ARRAY(Register) registers;
  ARRAY(Section) sections; /* the first is the prologue */
  bool failed;
} Compiler;

BlockPointwise *block_program_pointwise(Op op, DType result, DType operand) {
  switch (op) {
#define X(identifier, name, operands, dtypes)                                                      \
  case OP_##identifier: return block_pointwise(BLOCK_##identifier, operand);
    STATOR_BLOCK_OPS(X)
#undef X
  case OP_CONVERT: return block_convert(result, operand);
  default: return NULL;
  }
}

BlockReduction block_program_reduction(Op op) {
  switch (op) {
  case OP_REDUCE_SUM: return BLOCK_REDUCE_SUM;
  case OP_REDUCE_PRODUCT: return BLOCK_REDUCE_PRODUCT;
  case OP_REDUCE_MAXIMUM: return BLOCK_REDUCE_MAXIMUM;
  default: return BLOCK_REDUCE_MINIMUM;
  }
}

/* ---- Operands ---- */

static bool has_rows(const Compiler *compiler, LoopSet moving) {
  return moving & loop_bit(compiler->row);
}

static bool has_columns(const Compiler *compiler, LoopSet moving) {
  return moving & loop_bit(compiler->column);
}

static BlockOperand new_register(Compiler *compiler, DType dtype, LoopSet moving) {
  bool rows = has_rows(compiler, moving);
  bool columns = has_columns(compiler, moving);
  bool is_whole = compiler->is_epilogue && (rows || columns);
  int64_t elements = (rows || is_whole ? compiler->nest->tile_rows : 1) *
                     (columns || is_whole ? compiler->nest->tile_columns : 1);
  Register created = {.bytes = whole_lines(elements * (int64_t)dtype_bytes(dtype)),
                      .offset = NO_REGISTER,
                      .section = (int32_t)compiler->sections.count,
                      .last_use = (int32_t)compiler->instructions.count,
                      .dtype = dtype,
                      .shape = moving & (loop_bit(compiler->row) | loop_bit(compiler->column))};
  if (!ARRAY_PUSH(&compiler->registers, created)) compiler->failed = true;
  return (BlockOperand){BASE_REGISTERS, .is_packed = rows && columns,
                        .offset = (int64_t)compiler->registers.count - 1,
                        .row_stride = rows && !columns, .step = columns};
}

static BlockOperand stream_operand(const Compiler *compiler, ExpressionId id) {
  const Affine *at = &compiler->nest->expressions[id].place.at;
  return (BlockOperand){compiler->slots[id].base, .row_stride = at->steps[compiler->row],
                        .step = at->steps[compiler->column]};
}

/* Whether the primitives can work on a tile where it lies. */
static bool lies_along_memory(const BlockOperand *operand) {
  return operand->step == 1 ||
         (operand->step == 0 && (operand->row_stride == 0 || operand->row_stride == 1));
}

/* ---- Instructions ---- */

static void add_instruction(Compiler *compiler, const Instruction *instruction) {
  for (int i = 0; i < instruction->operand_count && !compiler->failed; i++) {
    if (instruction->operands[i].base != BASE_REGISTERS) continue;
    Register *used = &compiler->registers.items[instruction->operands[i].offset];
    used->last_use = (int32_t)compiler->instructions.count;
    if (used->section != (int32_t)compiler->sections.count) used->is_pinned = true;
  }
  if (!ARRAY_PUSH(&compiler->instructions, *instruction)) compiler->failed = true;
}

static void turn_sideways(BlockOperand *operand) {
  operand->step = operand->row_stride;
  operand->row_stride = 0;
}

static void add_elementwise(Compiler *compiler, Instruction *instruction, LoopSet moving) {
  instruction->rows = has_rows(compiler, moving) ? EXTENT_ROWS : EXTENT_ONE;
  instruction->columns = EXTENT_COLUMNS;
  if (!has_columns(compiler, moving)) {
    instruction->columns = instruction->rows;
    instruction->rows = EXTENT_ONE;
    for (int i = 0; i < instruction->operand_count; i++) turn_sideways(&instruction->operands[i]);
    turn_sideways(&instruction->result);
    if (instruction->columns == EXTENT_ONE) instruction->result.step = 1;
  }
  add_instruction(compiler, instruction);
}

static void add_copy(Compiler *compiler, const Expression *expression, BlockOperand to,
                     BlockOperand from) {
  Instruction copy = {
      .call = block_copy(expression->dtype), .result = to, .operand_count = 1, .operands = {from}};
  add_elementwise(compiler, &copy, expression->moving);
}

static void add_reduction(Compiler *compiler, const Expression *expression, BlockOperand result) {
  BlockReduction reduction = block_program_reduction(expression->op);
  LoopSet reduced = compiler->nest->reduced;
  LoopSet moving = expression->moving | reduced;
  bool is_along = has_columns(compiler, reduced);
  Instruction fold = {INSTRUCTION_REDUCE,
                      has_rows(compiler, moving) ? EXTENT_ROWS : EXTENT_ONE,
                      has_columns(compiler, moving) ? EXTENT_COLUMNS : EXTENT_ONE,
                      .operand_count = 1,
                      .reduce = is_along ? block_reduce_along(reduction, expression->dtype)
                                         : block_reduce_across(reduction, expression->dtype),
                      .operands = {compiler->slots[expression->operands[0]].operand}};
  if (is_along && has_rows(compiler, reduced)) {
    fold.result = new_register(compiler, expression->dtype, loop_bit(compiler->row));
    add_instruction(compiler, &fold);
    fold.operands[0] = fold.result;
    turn_sideways(&fold.operands[0]);
    fold.rows = EXTENT_ONE;
    fold.columns = EXTENT_ROWS;
  }
  fold.result = result;
  if (compiler->program->repeated) {
    DType total_dtype = block_total_dtype(reduction, expression->dtype);
    fold.kind = INSTRUCTION_ACCUMULATE;
    fold.operands[fold.operand_count++] = new_register(compiler, total_dtype, expression->moving);
    if (!compiler->failed) compiler->registers.items[fold.operands[1].offset].is_pinned = true;
  }
  add_instruction(compiler, &fold);
}

static void add_computation(Compiler *compiler, ExpressionId id, BlockOperand result) {
  const Expression *expression = &compiler->nest->expressions[id];
  Instruction instruction = {.result = result};
  if (expression->kind == EXPRESSION_GATHER) {
    instruction.operands[instruction.operand_count++] = stream_operand(compiler, id);
  }
  DType last_dtype = expression->dtype;
  for (int i = 0; i < expression->operand_count; i++) {
    ExpressionId operand = expression->operands[i];
    instruction.operands[instruction.operand_count++] = compiler->slots[operand].operand;
    last_dtype = compiler->nest->expressions[operand].dtype;
  }
  if (expression->kind == EXPRESSION_POINTWISE) {
    instruction.call = block_program_pointwise(expression->op, expression->dtype, last_dtype);
  } else if (expression->kind == EXPRESSION_GATHER) {
    instruction.call = block_gather(expression->dtype);
  } else {
    instruction.kind = expression->kind == EXPRESSION_IOTA ? INSTRUCTION_IOTA : INSTRUCTION_INDEX;
    instruction.expression = expression;
  }
  add_elementwise(compiler, &instruction, expression->moving);
}

/* A store of this section that the expression can be computed straight into. */
static ExpressionId find_direct_store(const Compiler *compiler, ExpressionId id) {
  ExpressionId store = compiler->slots[id].store;
  if (store == NO_EXPRESSION || !compiler->slots[store].is_wanted) return NO_EXPRESSION;
  const Expression *expressions = compiler->nest->expressions;
  BlockOperand to = stream_operand(compiler, store);
  bool fits = affine_moving(&expressions[store].place.at) == expressions[id].moving;
  return fits && lies_along_memory(&to) ? store : NO_EXPRESSION;
}

static void compute_expression(Compiler *compiler, ExpressionId id) {
  const Expression *expression = &compiler->nest->expressions[id];
  Slot *slot = &compiler->slots[id];
  if (expression->kind == EXPRESSION_NUMBER) return;
  if (expression->kind == EXPRESSION_LOAD) {
    slot->operand = stream_operand(compiler, id);
    if (lies_along_memory(&slot->operand)) return;
  }
  ExpressionId store = find_direct_store(compiler, id);
  BlockOperand result = store == NO_EXPRESSION
                            ? new_register(compiler, expression->dtype, expression->moving)
                            : stream_operand(compiler, store);
  if (store != NO_EXPRESSION) compiler->slots[store].is_wanted = false;
  if (expression->kind == EXPRESSION_LOAD) {
    add_copy(compiler, expression, result, slot->operand);
  } else if (expression->kind == EXPRESSION_REDUCE) {
    add_reduction(compiler, expression, result);
  } else {
    add_computation(compiler, id, result);
  }
  slot->operand = result;
}

/* Adds the wanted expressions as one section. A value is stored as soon as it is known, because an
 * epilogue overwrites what it loaded. */
static void add_section(Compiler *compiler, bool repeats) {
  const Nest *nest = compiler->nest;
  Section section = {.begin = (int32_t)compiler->instructions.count, .repeats = repeats};
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    Slot *slot = &compiler->slots[id];
    if (nest->expressions[id].kind == EXPRESSION_STORE) continue;
    if (slot->is_wanted) compute_expression(compiler, id);
    slot->is_wanted = false;
    for (ExpressionId to = slot->store; to != NO_EXPRESSION; to = compiler->slots[to].store) {
      if (!compiler->slots[to].is_wanted) continue;
      add_copy(compiler, &nest->expressions[to], stream_operand(compiler, to), slot->operand);
      compiler->slots[to].is_wanted = false;
    }
  }
  section.end = (int32_t)compiler->instructions.count;
  if (section.begin == section.end && compiler->sections.count > 0) return;
  if (!ARRAY_PUSH(&compiler->sections, section)) compiler->failed = true;
}

/* ---- Passes ---- */

static bool is_repeated(const Compiler *compiler, ExpressionId id) {
  return compiler->nest->expressions[id].moving & compiler->program->repeated;
}

/* Gives the highest level. */
static int32_t classify(Compiler *compiler) {
  const Nest *nest = compiler->nest;
  LoopSet stepping = compiler->program->tiled | compiler->program->repeated;
  if (compiler->is_epilogue) stepping = ~(LoopSet)0;
  int32_t highest = 0;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    Slot *slot = &compiler->slots[id];
    slot->store = NO_EXPRESSION;
    slot->is_invariant = stepping && !(expression->moving & stepping) &&
                         expression->kind != EXPRESSION_REDUCE &&
                         expression->kind != EXPRESSION_STORE;
    for (int i = 0; i < expression->operand_count; i++) {
      const Slot *operand = &compiler->slots[expression->operands[i]];
      slot->is_invariant = slot->is_invariant && operand->is_invariant;
      if (operand->level > slot->level) slot->level = operand->level;
    }
    if (expression->kind == EXPRESSION_REDUCE && compiler->program->repeated) slot->level++;
    if (expression->kind == EXPRESSION_STORE) {
      slot->store = compiler->slots[expression->operands[0]].store;
      compiler->slots[expression->operands[0]].store = id;
    }
    if (slot->level > highest) highest = slot->level;
  }
  return highest;
}

/* Wants what is the same in every repeat, and can be computed once `level` passes have ended. */
static void want_between_passes(Compiler *compiler, int32_t level) {
  for (ExpressionId id = 0; id < compiler->nest->expression_count; id++) {
    Slot *slot = &compiler->slots[id];
    bool is_from_pass =
        compiler->program->repeated && compiler->nest->expressions[id].kind == EXPRESSION_REDUCE;
    slot->is_wanted =
        slot->level == level && !slot->is_invariant && !is_from_pass && !is_repeated(compiler, id);
  }
}

static void want_pass(Compiler *compiler, int32_t level) {
  for (ExpressionId id = compiler->nest->expression_count - 1; id >= 0; id--) {
    const Expression *expression = &compiler->nest->expressions[id];
    Slot *slot = &compiler->slots[id];
    if (expression->kind == EXPRESSION_REDUCE) slot->is_wanted = slot->level == level + 1;
    if (expression->kind == EXPRESSION_STORE) {
      slot->is_wanted = slot->level == level && is_repeated(compiler, id);
    }
    for (int i = 0; slot->is_wanted && i < expression->operand_count; i++) {
      ExpressionId operand = expression->operands[i];
      if (is_repeated(compiler, operand)) compiler->slots[operand].is_wanted = true;
    }
  }
}

static void add_sections(Compiler *compiler) {
  int32_t highest = classify(compiler);
  for (ExpressionId id = 0; id < compiler->nest->expression_count; id++) {
    compiler->slots[id].is_wanted = compiler->slots[id].is_invariant;
  }
  add_section(compiler, false);
  for (int32_t level = 0; level <= highest; level++) {
    want_between_passes(compiler, level);
    add_section(compiler, false);
    if (!compiler->program->repeated) continue;
    want_pass(compiler, level);
    add_section(compiler, true);
  }
}

/* ---- Registers ---- */

typedef struct RegisterFile {
  int32_t *free; /* registers that have died, and whose memory no other has taken */
  int32_t free_count;
  int64_t bytes;
} RegisterFile;

static void place_register(RegisterFile *file, Register *registers, Register *placed) {
  for (int32_t i = file->free_count - 1; i >= 0 && !placed->is_pinned; i--) {
    const Register *dead = &registers[file->free[i]];
    if (dead->bytes != placed->bytes) continue;
    placed->offset = dead->offset;
    file->free[i] = file->free[--file->free_count];
    return;
  }
  placed->offset = file->bytes;
  file->bytes += placed->bytes;
}

/* A call may write over an operand that it reads for the last time, if they are laid out alike. */
static void place_operands(RegisterFile *file, Register *registers, Instruction *instruction,
                           int32_t index) {
  Register *result =
      instruction->result.base == BASE_REGISTERS ? &registers[instruction->result.offset] : NULL;
  int32_t dying[MAX_EXPRESSION_OPERANDS];
  int dying_count = 0;
  for (int i = 0; i < instruction->operand_count; i++) {
    BlockOperand *operand = &instruction->operands[i];
    if (operand->base != BASE_REGISTERS) continue;
    int32_t number = (int32_t)operand->offset;
    Register *used = &registers[number];
    if (used->offset == NO_REGISTER) place_register(file, registers, used);
    operand->offset = used->offset;
    if (used->is_pinned || used->last_use != index) continue;
    used->last_use = -1;
    bool is_alike = result && result->dtype == used->dtype && result->shape == used->shape;
    if (is_alike && instruction->kind == INSTRUCTION_CALL && !result->is_pinned &&
        result->offset == NO_REGISTER) {
      result->offset = used->offset;
    } else {
      dying[dying_count++] = number;
    }
  }
  if (result && result->offset == NO_REGISTER) place_register(file, registers, result);
  if (result) instruction->result.offset = result->offset;
  for (int i = 0; i < dying_count; i++) file->free[file->free_count++] = dying[i];
}

static bool place_registers(Compiler *compiler) {
  RegisterFile file = {.free = memory_allocate(sizeof(int32_t) * (compiler->registers.count + 1))};
  if (!file.free) return false;
  for (int32_t index = 0; index < (int32_t)compiler->instructions.count; index++) {
    place_operands(&file, compiler->registers.items, &compiler->instructions.items[index], index);
  }
  memory_free(file.free);
  BlockProgram *program = compiler->program;
  int64_t bases = (int64_t)sizeof(char *) * (BASE_FIRST_STREAM + program->stream_count);
  program->registers_offset = (size_t)whole_lines(bases);
  program->scratch_bytes = program->registers_offset + (size_t)file.bytes;
  return true;
}

/* ---- The program ---- */

static void count_tiles(const Nest *nest, BlockProgram *program) {
  int column = nest->loops.count - 1;
  program->tile_count = 1;
  for (int k = 0; k <= column; k++) {
    program->strides[k] = k == column ? nest->tile_columns : 1;
    if (k == column - 1) program->strides[k] = nest->tile_rows;
    int64_t steps = divide_up(nest->loops.sizes[k], program->strides[k]);
    if (steps == 1) continue;
    if (nest->reduced & loop_bit(k)) {
      program->repeated |= loop_bit(k);
    } else {
      program->tiled |= loop_bit(k);
      program->tile_count *= steps;
    }
  }
}

static bool add_stream(Compiler *compiler, const Plan *plan, Arena *arena, ExpressionId id) {
  const Expression *expression = &compiler->nest->expressions[id];
  const Buffer *buffer = &plan->buffers.items[expression->place.buffer];
  int64_t bytes = (int64_t)dtype_bytes(expression->dtype);
  int64_t *steps = ARENA_NEW(arena, int64_t, (size_t)compiler->nest->loops.count);
  if (!steps) return false;
  for (int k = 0; k <= compiler->column; k++) steps[k] = expression->place.at.steps[k] * bytes;
  BlockProgram *program = compiler->program;
  compiler->slots[id].base = BASE_FIRST_STREAM + program->stream_count;
  program->streams[program->stream_count++] =
      (Stream){buffer->tensor, buffer->offset + expression->place.at.offset * bytes, steps};
  return true;
}

static bool add_leaves(Compiler *compiler, const Plan *plan, Arena *arena) {
  const Nest *nest = compiler->nest;
  BlockProgram *program = compiler->program;
  size_t streams = 0;
  size_t numbers = 0;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    streams += expression_has_buffer(&nest->expressions[id]);
    numbers += nest->expressions[id].kind == EXPRESSION_NUMBER;
  }
  program->streams = ARENA_NEW(arena, Stream, streams);
  program->numbers = arena_allocate(arena, numbers + 1, BLOCK_MAX_ELEMENT_BYTES);
  if (!program->streams || !program->numbers) return false;
  int64_t offset = 0;
  for (ExpressionId id = 0; id < nest->expression_count; id++) {
    const Expression *expression = &nest->expressions[id];
    if (expression_has_buffer(expression) && !add_stream(compiler, plan, arena, id)) return false;
    if (expression->kind != EXPRESSION_NUMBER) continue;
    element_store(expression->dtype, program->numbers + offset,
                  element_from_number(expression->dtype, &expression->number));
    compiler->slots[id].operand = (BlockOperand){BASE_NUMBERS, .offset = offset};
    offset += BLOCK_MAX_ELEMENT_BYTES;
  }
  return true;
}

static bool compile(Compiler *compiler, const Plan *plan, Arena *arena) {
  BlockProgram *program = compiler->program;
  count_tiles(compiler->nest, program);
  if (!add_leaves(compiler, plan, arena)) return false;
  add_sections(compiler);
  if (compiler->failed || !place_registers(compiler)) return false;
  program->instructions = arena_copy(arena, compiler->instructions.items,
                                     sizeof(Instruction) * compiler->instructions.count);
  program->prologue = compiler->sections.items[0];
  program->section_count = (int)compiler->sections.count - 1;
  program->sections = arena_copy(arena, compiler->sections.items + 1,
                                 sizeof(Section) * (size_t)program->section_count);
  return program->instructions && program->sections;
}

Status block_program_create(const Plan *plan, const Nest *nest, bool is_epilogue, Arena *arena,
                            BlockProgram *program, Error *error) {
  *program = (BlockProgram){.nest = nest};
  Compiler compiler = {nest,
                       program,
                       is_epilogue,
                       nest->loops.count - 2,
                       nest->loops.count - 1,
                       .slots = memory_allocate(sizeof(Slot) * (size_t)nest->expression_count)};
  bool succeeded = compiler.slots && compile(&compiler, plan, arena);
  memory_free(compiler.slots);
  ARRAY_RELEASE(&compiler.instructions);
  ARRAY_RELEASE(&compiler.registers);
  ARRAY_RELEASE(&compiler.sections);
  return succeeded ? STATUS_OK : error_no_memory(error);
}
