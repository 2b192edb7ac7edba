/* Reverse-mode differentiation of a captured graph, with the meaning that PyTorch's autograd gives
 * it: gradients flow through every floating value, and only `detach` stops them.
 *
 * The backward pass comes in pieces, each of which is to be one node of autograd. A piece holds
 * nodes that reach the same outputs, so a backward call from some of the outputs runs and frees
 * only what eager would, and an output that feeds another receives that one's gradient. */
#ifndef STATOR_DIFFERENTIATE_DIFFERENTIATE_H
#define STATOR_DIFFERENTIATE_DIFFERENTIATE_H

#include "ir/graph.h"

/* Begins the target of a host node that differentiates the operator which the rest names. It has
 * that operator's arguments, then a list with the gradient (or none) of each of its results, then a
 * list that says of each operand whether its gradient is a result. */
#define GRADIENT_PREFIX "gradient."

/* The target of a host node that gives the bytes of the random generator's state. If it has an
 * operand, that is the state afterwards. */
#define SWAP_GENERATOR "generator.swap"

typedef struct DerivativeRequest {
  const bool *inputs, *outputs; /* which require gradients */
  /* By value: the caller is given this view of an input or an output. Where a gradient reaches one
   * it is an exit, and that piece has only views. */
  const bool *views;
  /* By value, or NULL: the node that overwrote it in eager, else 0. */
  const NodeId *overwriters;
  /* By node, or NULL: a number for each run of nodes of which nothing is to be saved, else 0. */
  const int32_t *checkpoints;
  bool (*draws)(const Node *node); /* random numbers. These two serve only checkpoints. */
  int64_t generator_bytes;
} DerivativeRequest;

enum { NO_POSITION = -1 };

/* A value of the captured graph at which a gradient passes into or out of a piece. */
typedef struct Crossing {
  ValueId value;
  int32_t link;     /* numbers the exits of all pieces; NO_POSITION for an input */
  int32_t position; /* among the inputs, or if it has a link the outputs; or NO_POSITION */
} Crossing;

/* An input or an output of a graph. */
typedef struct Port {
  bool is_input;
  int32_t position;
} Port;

typedef struct Piece {
  Graph *graph; /* from the exits' gradients and then the saved values to the entries' gradients */
  ARRAY(Crossing) entries, exits;
  /* Of the forward graph. One is the captured graph's own only where eager saves that tensor too,
   * so that changing it in place is an error in the same cases. */
  ARRAY(Port) saved;
  /* By entry: where `graph` has its gradient. Between pieces one tensor may serve several entries,
   * or be an exit's own, as the gradient of a sum is in eager. */
  ARRAY(Port) gradients;
  int32_t checkpoint; /* that its nodes are in, or 0 */
} Piece;

/* How to have an input's first elements again, for running the captured graph once more. */
enum { INPUT_IRRELEVANT = -2, INPUT_UNCHANGED = -1 /* else: an output of the forward graph */ };

typedef struct Derivative {
  Graph *forward;      /* gives the captured graph's outputs, and then what is saved */
  ARRAY(Piece) pieces; /* each after those whose exits it enters by */
  int32_t link_count;
  int32_t *piece_of_node; /* by captured node; NO_POSITION if no gradient passes it */
  int32_t *first_inputs;  /* by input */
} Derivative;

/* The graphs are lowered, and derived from `captured`. STATUS_UNSUPPORTED if only eager can say
 * what the backward pass does. The derivative must be released in any case. */
Status differentiate(const Graph *captured, const DerivativeRequest *request,
                     Derivative *derivative, Error *error);
void derivative_release(Derivative *derivative);

/* A captured graph, with the same inputs, that gives a piece's exits and then its entries. The
 * entries are aliases that only the piece reads, so a gradient by them is the piece's own. */
Status derivative_excerpt(const Graph *captured, const Derivative *derivative, int32_t piece,
                          Graph **excerpt, Error *error);

/* Whether gradients can flow into a value, given the same for the values before it. They can into
 * every floating carry and result of a region, as with PyTorch's own. */
bool value_carries_gradient(const Graph *graph, ValueId value, const bool *carries);

#endif
