/* The checks of a single node. Each returns the rule that the node breaks, or NULL. */
#ifndef STATOR_IR_VERIFY_RULES_H
#define STATOR_IR_VERIFY_RULES_H

#include "ir/graph.h"

/* Returns from the enclosing check unless the rule holds. */
#define RULE(holds, text)                                                                          \
  do {                                                                                             \
    if (!(holds)) return text;                                                                     \
  } while (0)

/* Passes on what another check found. */
#define RULES(check)                                                                               \
  do {                                                                                             \
    const char *broken_rule = (check);                                                             \
    if (broken_rule) return broken_rule;                                                           \
  } while (0)

/* No size, product of sizes or span of strides is larger, so kernels can turn them into bytes. */
#define VERIFY_MAX_ELEMENTS (INT64_C(1) << 56)

const char *verify_type(const Type *type);
const char *verify_signature(const Node *node);

/* Needs a primitive whose signature, operands and result types have been checked. */
const char *verify_primitive(const Graph *graph, const Node *node);

/* The brackets that are open, and the values that closed regions have taken with them. */
typedef struct Scopes {
  struct OpenRegion {
    NodeId first, latest; /* brackets */
  } * open;               /* room for one per node */
  int depth;
  bool *is_gone; /* per value */
} Scopes;

/* Needs a control node of which as much has been checked, and moves `scopes` past it. */
const char *verify_control(const Graph *graph, NodeId id, Scopes *scopes);

#endif
