/* Matches a node's arguments against the signature in its operator's row. */
#include <string.h>

#include "ir/verify/rules.h"

static bool matches_letter(char letter, ArgumentKind kind) {
  switch (letter) {
  case 'T': return kind == ARGUMENT_VALUE;
  case 'i': return kind == ARGUMENT_INTEGER;
  case 'b': return kind == ARGUMENT_BOOLEAN;
  case 'f': return kind == ARGUMENT_FLOAT;
  case 'n': return kind == ARGUMENT_INTEGER || kind == ARGUMENT_BOOLEAN || kind == ARGUMENT_FLOAT;
  case 's': return kind == ARGUMENT_STRING;
  case 'x': return kind == ARGUMENT_BYTES;
  default: return false;
  }
}

static bool matches_item(const char *item, size_t length, const Argument *argument) {
  if (item[length - 1] == '?' && argument->kind == ARGUMENT_NONE) return true;
  if (item[0] != '[') return matches_letter(item[0], argument->kind);
  if (argument->kind != ARGUMENT_LIST) return false;
  for (uint32_t i = 0; i < argument->count; i++) {
    if (!matches_item(item + 1, strcspn(item + 1, "]"), &argument->items[i])) return false;
  }
  return true;
}

/* Python's callers are loose about kinds, and lowering gives whatever it does not expect to the
 * host, so an ATen node need only have the right number of arguments. */
const char *verify_signature(const Node *node) {
  const OpInfo *info = op_info(node->op);
  RULE((node->op == OP_HOST) == (node->target != NULL), "exactly the host nodes have a target");
  if (node->op == OP_HOST) return NULL;
  int position = 0;
  for (const char *item = info->signature; *item; position++) {
    size_t length = strcspn(item, " ");
    RULE(position < node->argument_count, "there are too few arguments");
    RULE(info->class == CLASS_ATEN || matches_item(item, length, &node->arguments[position]),
         "an argument is not of the kind that the signature gives");
    item += length + strspn(item + length, " ");
  }
  RULE(position == node->argument_count, "there are too many arguments");
  if (info->class == CLASS_ATEN || info->class == CLASS_CONTROL) return NULL;
  if (info->class == CLASS_EFFECT) return node->result_count == 0 ? NULL : "it must have no result";
  return node->result_count == 1 ? NULL : "it must have one result";
}
