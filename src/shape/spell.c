#include "shape/spell.h"

#include <inttypes.h>

typedef enum Tightness { LOOSE, AS_SUM, AS_PRODUCT } Tightness;

/* What binds no more tightly than `outer` needs parentheses. */
static void spell(const SizePool *pool, Size size, const char *const *names, Tightness outer,
                  Text *text) {
  if (size_is_constant(size)) {
    text_append(text, "%" PRId64, size.hint);
    return;
  }
  SizeExpression term = pool->expressions.items[size.expression - 1];
  if (term.operation == SIZE_SYMBOL) {
    text_append(text, "%s", names[term.left.hint]);
    return;
  }
  const char *sign = term.operation == SIZE_MODULO ? "%" : size_operation_spelling(term.operation);
  if (term.operation == SIZE_MINIMUM || term.operation == SIZE_MAXIMUM) {
    text_append(text, "%s(", sign);
    spell(pool, term.left, names, LOOSE, text);
    text_append(text, ", ");
    spell(pool, term.right, names, LOOSE, text);
    text_append(text, ")");
    return;
  }
  Tightness own =
      term.operation == SIZE_ADD || term.operation == SIZE_SUBTRACT ? AS_SUM : AS_PRODUCT;
  if (term.operation == SIZE_ADD && size_is_constant(term.right) && term.right.hint < 0 &&
      term.right.hint != INT64_MIN) {
    sign = "-";
    term.right.hint = -term.right.hint;
  }
  text_append(text, "%s", own <= outer ? "(" : "");
  spell(pool, term.left, names, own - 1, text);
  text_append(text, " %s ", sign);
  spell(pool, term.right, names, own, text);
  text_append(text, "%s", own <= outer ? ")" : "");
}

void size_spell(const SizePool *pool, Size size, const char *const *names, Text *text) {
  spell(pool, size, names, LOOSE, text);
}

void condition_spell(const SizePool *pool, SizeAssumption condition, const char *const *names,
                     Text *text) {
  static const char *const MIRRORED[] = {"==", "!=", ">=", ">"};
  bool mirrors = size_is_constant(condition.left);
  size_spell(pool, mirrors ? condition.right : condition.left, names, text);
  text_append(text, " %s ",
              mirrors ? MIRRORED[condition.relation] : size_relation_spelling(condition.relation));
  size_spell(pool, mirrors ? condition.left : condition.right, names, text);
}
