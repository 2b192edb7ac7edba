/* Runs a block program. Nothing here allocates, and a tile costs a few nanoseconds besides the
 * primitives that it calls. */
#include <string.h>

#include "runtime/block_program.h"

#include "base/arithmetic.h"

typedef struct Frame {
  const BlockProgram *program;
  const HostTensor *tensors;
  char **bases;
  int loop_count;
  int64_t counters[MAX_LOOPS];
  int64_t extents[EXTENT_COUNT];
  bool is_first, is_last; /* repeat of the section */
} Frame;

static void open_frame(Frame *frame, const BlockProgram *program, const HostTensor *tensors,
                       char *scratch) {
  frame->program = program;
  frame->tensors = tensors;
  frame->bases = (char **)scratch;
  frame->bases[BASE_REGISTERS] = scratch + program->registers_offset;
  frame->bases[BASE_NUMBERS] = program->numbers;
  frame->loop_count = program->nest->loops.count;
  memset(frame->counters, 0, sizeof frame->counters);
  frame->extents[EXTENT_ONE] = 1;
  frame->is_first = frame->is_last = true;
}

static void find_addresses(Frame *frame) {
  const BlockProgram *program = frame->program;
  for (int s = 0; s < program->stream_count; s++) {
    const Stream *stream = &program->streams[s];
    int64_t offset = stream->offset;
    for (int k = 0; k < frame->loop_count; k++) offset += frame->counters[k] * stream->steps[k];
    frame->bases[BASE_FIRST_STREAM + s] = (char *)frame->tensors[stream->tensor].data + offset;
  }
}

static void enter_tile(Frame *frame) {
  const Nest *nest = frame->program->nest;
  int column = frame->loop_count - 1;
  int row = column - 1;
  frame->extents[EXTENT_ROWS] =
      smaller(nest->tile_rows, nest->loops.sizes[row] - frame->counters[row]);
  frame->extents[EXTENT_COLUMNS] =
      smaller(nest->tile_columns, nest->loops.sizes[column] - frame->counters[column]);
  find_addresses(frame);
}

/* Steps the counters of `loops` in row-major order. False once they have wrapped around to 0. */
static bool advance(Frame *frame, LoopSet loops) {
  for (int k = frame->loop_count - 1; k >= 0; k--) {
    if (!(loops & loop_bit(k))) continue;
    frame->counters[k] += frame->program->strides[k];
    if (frame->counters[k] < frame->program->nest->loops.sizes[k]) return true;
    frame->counters[k] = 0;
  }
  return false;
}

static bool is_at_last(const Frame *frame, LoopSet loops) {
  for (int k = 0; k < frame->loop_count; k++) {
    int64_t next = frame->counters[k] + frame->program->strides[k];
    if ((loops & loop_bit(k)) && next < frame->program->nest->loops.sizes[k]) return false;
  }
  return true;
}

static inline Block block_of(const Frame *frame, const BlockOperand *operand) {
  return (Block){frame->bases[operand->base] + operand->offset,
                 operand->is_packed ? frame->extents[EXTENT_COLUMNS] : operand->row_stride,
                 operand->step};
}

static void run_iota(const Frame *frame, const Instruction *instruction, const Block *result) {
  const Affine *at = &instruction->expression->place.at;
  int64_t start = at->offset;
  for (int k = 0; k < frame->loop_count; k++) start += frame->counters[k] * at->steps[k];
  int64_t per_row = at->steps[frame->loop_count - 2];
  int64_t per_column = at->steps[frame->loop_count - 1];
  block_iota(result, start, per_row, instruction->columns == EXTENT_ROWS ? per_row : per_column,
             frame->extents[instruction->rows], frame->extents[instruction->columns]);
}

static bool run_instructions(const Frame *frame, const Section *section) {
  const Instruction *instruction = frame->program->instructions + section->begin;
  const Instruction *end = frame->program->instructions + section->end;
  for (; instruction < end; instruction++) {
    int64_t rows = frame->extents[instruction->rows];
    int64_t columns = frame->extents[instruction->columns];
    Block result = block_of(frame, &instruction->result);
    Block a = block_of(frame, &instruction->operands[0]);
    Block b = block_of(frame, &instruction->operands[1]);
    Block c = block_of(frame, &instruction->operands[2]);
    switch (instruction->kind) {
    case INSTRUCTION_CALL: instruction->call(&result, &a, &b, &c, rows, columns); break;
    case INSTRUCTION_IOTA: run_iota(frame, instruction, &result); break;
    case INSTRUCTION_INDEX:
      if (!block_index(&result, &a, &b, instruction->expression->index.size,
                       instruction->expression->index.stride, rows, columns)) {
        return false;
      }
      break;
    case INSTRUCTION_REDUCE: instruction->reduce(result.data, NULL, true, &a, rows, columns); break;
    case INSTRUCTION_ACCUMULATE:
      instruction->reduce(frame->is_last ? result.data : NULL, b.data, frame->is_first, &a, rows,
                          columns);
      break;
    }
  }
  return true;
}

static bool run_repeats(Frame *frame, const Section *section) {
  LoopSet repeated = frame->program->repeated;
  frame->is_first = true;
  do {
    frame->is_last = is_at_last(frame, repeated);
    if (!run_instructions(frame, section)) return false;
    frame->is_first = false;
    advance(frame, repeated);
    enter_tile(frame);
  } while (!frame->is_last);
  return true;
}

static void seek_tile(Frame *frame, int64_t tile) {
  const BlockProgram *program = frame->program;
  for (int k = frame->loop_count - 1; k >= 0; k--) {
    frame->counters[k] = 0;
    if (tile == 0 || !(program->tiled & loop_bit(k))) continue;
    int64_t steps = divide_up(program->nest->loops.sizes[k], program->strides[k]);
    frame->counters[k] = tile % steps * program->strides[k];
    tile /= steps;
  }
}

bool block_run_tiles(const BlockProgram *program, const HostTensor *tensors, char *scratch,
                     Span tiles) {
  if (tiles.begin == tiles.end) return true;
  Frame frame;
  open_frame(&frame, program, tensors, scratch);
  seek_tile(&frame, tiles.begin);
  enter_tile(&frame);
  if (program->prologue.end > 0 && !run_instructions(&frame, &program->prologue)) return false;
  for (int64_t tile = tiles.begin;;) {
    for (int s = 0; s < program->section_count; s++) {
      const Section *section = &program->sections[s];
      if (!(section->repeats ? run_repeats(&frame, section) : run_instructions(&frame, section))) {
        return false;
      }
    }
    if (++tile == tiles.end) return true;
    advance(&frame, program->tiled);
    enter_tile(&frame);
  }
}

void block_run_epilogue(const BlockProgram *program, const HostTensor *tensors, char *scratch,
                        int64_t batch, Span rows, Span columns) {
  const Nest *nest = program->nest;
  Span outer = nest->is_transposed ? columns : rows;
  Span inner = nest->is_transposed ? rows : columns;
  if (inner.begin == inner.end) return;
  int64_t width = smaller(inner.end - inner.begin, nest->tile_columns);
  int64_t height = nest->tile_rows * nest->tile_columns / width;
  Frame frame;
  open_frame(&frame, program, tensors, scratch);
  frame.counters[0] = batch;
  for (int64_t row = outer.begin; row < outer.end; row += height) {
    for (int64_t column = inner.begin; column < inner.end; column += width) {
      frame.counters[1] = row;
      frame.counters[2] = column;
      frame.extents[EXTENT_ROWS] = smaller(height, outer.end - row);
      frame.extents[EXTENT_COLUMNS] = smaller(width, inner.end - column);
      find_addresses(&frame);
      /* An epilogue has no reduction and no index: two plain sections, and no failure. */
      run_instructions(&frame, &(Section){0, program->sections[0].end, false});
    }
  }
}
