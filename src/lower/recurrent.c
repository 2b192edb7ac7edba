/* Recurrent layers, unrolled over time. The input's share of every gate is one product for the
 * whole sequence; only the state's share is computed step by step. */
#include "lower/rules.h"

/* Beyond this many steps in all, compiling the unrolled graph would take longer than it saves. */
enum { MOST_UNROLLED_STEPS = 2048 };

/* One direction of one layer. Biases and the projection may be NO_VALUE. */
typedef struct Cell {
  int kind;
  ValueId input_weight, state_weight, input_bias, state_bias, projection;
  ValueId state, memory; /* [batch, width]; only an LSTM has memory */
} Cell;

static ValueId gate(Builder *b, ValueId gates, int index, int count) {
  Size width = over(b, size_of(b, gates, 1), fixed(count));
  return build_narrow(b, gates, 1, times(b, fixed(index), width), width);
}

static ValueId open_gate(Builder *b, ValueId gates, int index, int count) {
  return unary(b, OP_SIGMOID, gate(b, gates, index, count));
}

static ValueId step_lstm(Builder *b, Cell *cell, ValueId gates) {
  ValueId news = multiply(b, open_gate(b, gates, 0, 4), unary(b, OP_TANH, gate(b, gates, 2, 4)));
  cell->memory = multiply_add(b, open_gate(b, gates, 1, 4), cell->memory, news);
  ValueId state = multiply(b, open_gate(b, gates, 3, 4), unary(b, OP_TANH, cell->memory));
  if (cell->projection == NO_VALUE) return state;
  return rule_linear(b, result_round(b, state), cell->projection, NO_VALUE);
}

static ValueId step_gru(Builder *b, const Cell *cell, ValueId from_input, ValueId from_state) {
  ValueId gates = add(b, from_input, from_state);
  ValueId news = multiply_add(b, open_gate(b, gates, 0, 3), gate(b, from_state, 2, 3),
                              gate(b, from_input, 2, 3));
  news = unary(b, OP_TANH, news);
  return multiply_add(b, subtract(b, cell->state, news), open_gate(b, gates, 1, 3), news);
}

static ValueId step(Builder *b, Cell *cell, ValueId from_input) {
  ValueId from_state = rule_linear(b, cell->state, cell->state_weight, cell->state_bias);
  if (cell->kind == CELL_GRU) return step_gru(b, cell, from_input, from_state);
  ValueId gates = add(b, from_input, from_state);
  if (cell->kind == CELL_LSTM) return step_lstm(b, cell, gates);
  return cell->kind == CELL_TANH ? unary(b, OP_TANH, gates) : rectify(b, gates);
}

/* Runs the cell over x [time, batch, width], and gives its state at each time. */
static ValueId run_cell(Builder *b, Cell *cell, ValueId x, bool is_reversed, int cell_count) {
  int64_t steps = pinned(b, size_of(b, x, 0));
  if (steps * cell_count > MOST_UNROLLED_STEPS) return decline(b);
  ValueId *states = build_values(b, steps);
  if (!states) return NO_VALUE;
  ValueId from_input = rule_linear(b, x, cell->input_weight, cell->input_bias);
  for (int64_t i = 0; i < steps; i++) {
    int64_t time = is_reversed ? steps - 1 - i : i;
    cell->state = result_round(b, step(b, cell, build_select(b, from_input, 0, fixed(time))));
    states[time] = build_unsqueeze(b, cell->state, 0);
  }
  return build_concatenate(b, states, (int)steps, 0);
}

static Cell cell_from(int kind, const ValueId *parameters, int count, bool has_biases) {
  Cell cell = {kind,     parameters[0], parameters[1], NO_VALUE,
               NO_VALUE, NO_VALUE,      NO_VALUE,      NO_VALUE};
  if (has_biases) {
    cell.input_bias = parameters[2];
    cell.state_bias = parameters[3];
  }
  if (count % 2 == 1) cell.projection = parameters[count - 1];
  return cell;
}

/* The variant is the kind of cell. */
ValueId lower_recurrent(Builder *b) {
  int count = 0;
  const ValueId *parameters = argument_tensors(b, 2, &count);
  bool has_biases = argument_flag(b, 3);
  int directions = argument_flag(b, 7) ? 2 : 1;
  int64_t layers = argument_whole(b, 4);
  if (layers < 1 || layers > MOST_UNROLLED_STEPS) return decline(b);
  int cells = (int)layers * directions;
  bool is_lstm = b->variant == CELL_LSTM;
  int carried = 1;
  const ValueId *start =
      is_lstm ? argument_tensors(b, 1, &carried) : (ValueId[]){argument_tensor(b, 1)};
  ValueId *states = build_values(b, cells);
  ValueId *memories = build_values(b, cells);
  bool drops = argument_flag(b, 6) && !argument_is_number(b, 5, 0);
  if (b->declined || drops || cells < 1 || count / cells < (has_biases ? 4 : 2) ||
      carried != 1 + is_lstm)
    return decline(b);

  bool is_batch_first = argument_flag(b, 8);
  ValueId x = build_transpose(b, argument_tensor(b, 0), 0, is_batch_first);
  ValueId outputs[2] = {NO_VALUE, NO_VALUE};
  for (int i = 0; i < cells; i++, parameters += count / cells) {
    Cell cell = cell_from(b->variant, parameters, count / cells, has_biases);
    cell.state = build_select(b, start[0], 0, fixed(i));
    if (is_lstm) cell.memory = build_select(b, start[1], 0, fixed(i));
    outputs[i % directions] = run_cell(b, &cell, x, i % directions == 1, cells);
    states[i] = build_unsqueeze(b, cell.state, 0);
    if (is_lstm) memories[i] = build_unsqueeze(b, cell.memory, 0);
    if (i % directions == directions - 1) x = build_concatenate(b, outputs, directions, 2);
  }
  result_give(b, 1, build_concatenate(b, states, cells, 0));
  if (is_lstm) result_give(b, 2, build_concatenate(b, memories, cells, 0));
  return build_transpose(b, x, 0, is_batch_first);
}

/* One direction of one layer, as eager hands it to oneDNN, whose number for an LSTM this is. */
enum { ONEDNN_LSTM = 2 };

ValueId lower_lstm_layer(Builder *b) {
  if (argument_whole(b, 9) != ONEDNN_LSTM || argument_shape(b, 8).rank != 0) return decline(b);
  ValueId parameters[4];
  for (int i = 0; i < 4; i++) parameters[i] = argument_tensor(b, 1 + i);
  Cell cell = cell_from(CELL_LSTM, parameters, 4, argument_flag(b, 12));
  cell.state = argument_tensor(b, 5);
  cell.memory = argument_tensor(b, 6);
  ValueId output = run_cell(b, &cell, argument_tensor(b, 0), argument_flag(b, 7), 1);
  result_give_reshaped(b, 1, cell.state);
  result_give_reshaped(b, 2, cell.memory);
  return output;
}
