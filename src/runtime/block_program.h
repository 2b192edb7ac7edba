/* The block executor: runs a nest a tile at a time, by calling one precompiled primitive for each
 * of its expressions. Intermediate tiles live in registers, which are parts of a worker's scratch
 * memory; loads and stores that lie along memory use the tensors themselves. */
#ifndef STATOR_RUNTIME_BLOCK_PROGRAM_H
#define STATOR_RUNTIME_BLOCK_PROGRAM_H

#include "base/team.h"
#include "kernels/block.h"
#include "runtime/executable.h"
#include "schedule/plan.h"

/* A tile's addresses: these two, then one per stream. */
enum { BASE_REGISTERS, BASE_NUMBERS, BASE_FIRST_STREAM };

/* A load, gather or store, whose address moves from tile to tile. All is in bytes. */
typedef struct Stream {
  int32_t tensor;
  int64_t offset;
  const int64_t *steps; /* per loop */
} Stream;

typedef struct BlockOperand {
  int32_t base;
  bool is_packed; /* its rows follow each other, so the tile's width is its row stride */
  int64_t offset; /* in bytes */
  int64_t row_stride, step;
} BlockOperand;

/* How many rows, or columns, an instruction works on. A value that depends only on the row is
 * computed as one row, with as many columns as the tile has rows. */
typedef enum Extent { EXTENT_ONE, EXTENT_ROWS, EXTENT_COLUMNS, EXTENT_COUNT } Extent;

typedef enum InstructionKind {
  INSTRUCTION_CALL,
  INSTRUCTION_IOTA,
  INSTRUCTION_INDEX,
  INSTRUCTION_REDUCE,     /* within one tile */
  INSTRUCTION_ACCUMULATE, /* over the repeats of its section; the second operand is the totals */
} InstructionKind;

typedef struct Instruction {
  InstructionKind kind;
  Extent rows, columns;
  int operand_count;
  union {
    BlockPointwise *call;
    BlockReduce *reduce;
    const Expression *expression; /* of an iota or an index */
  };
  BlockOperand result, operands[MAX_EXPRESSION_OPERANDS];
} Instruction;

typedef struct Section {
  int32_t begin, end; /* instructions */
  bool repeats;       /* for each tile of the reduced loops */
} Section;

typedef struct BlockProgram {
  const Nest *nest;
  int64_t strides[MAX_LOOPS]; /* by which each counter advances */
  LoopSet tiled, repeated;    /* the kept and the reduced loops that take more than one step */
  int64_t tile_count;         /* of the kept loops: the parts that workers can share */
  Stream *streams;
  int stream_count;
  Instruction *instructions;
  Section prologue; /* what is the same for all tiles */
  Section *sections;
  int section_count;
  char *numbers;
  size_t registers_offset, scratch_bytes;
} BlockProgram;

/* The program lives in `arena` and borrows `nest`. An epilogue takes tiles of any shape. */
Status block_program_create(const Plan *plan, const Nest *nest, bool is_epilogue, Arena *arena,
                            BlockProgram *program, Error *error);

/* The primitive that computes a pointwise operator, or NULL. `operand` is its last one's dtype. */
BlockPointwise *block_program_pointwise(Op op, DType result, DType operand);
BlockReduction block_program_reduction(Op op);

/* `tensors` is the run's table, and `scratch` is the worker's own, on a cache line. False if an
 * index is out of range. */
bool block_run_tiles(const BlockProgram *program, const HostTensor *tensors, char *scratch,
                     Span tiles);
void block_run_epilogue(const BlockProgram *program, const HostTensor *tensors, char *scratch,
                        int64_t batch, Span rows, Span columns);

#endif
