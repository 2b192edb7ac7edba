/* Mutations that know words from bytes. A change to one byte of a graph rarely passes the verifier,
 * and it is the graphs that pass which reach the kernels. */
#include <inttypes.h>
#include <string.h>

#include "fuzz/fuzzer.h"
#include "ir/graph.h"

enum { WORD_BYTES = 96, TRIES = 64, LENGTH_BYTES = 8 };

typedef struct Draft {
  char *text;
  size_t size, room;
} Draft;

typedef struct Word {
  size_t at, length;
} Word;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         (c && strchr("_.%-", c));
}

static Word word_around(const Draft *draft, size_t at) {
  size_t end = at;
  while (end < draft->size && is_in_word(draft->text[end])) end++;
  while (at > 0 && is_in_word(draft->text[at - 1])) at--;
  return (Word){at, end - at};
}

static void spell(const Draft *draft, Word word, char spelling[WORD_BYTES]) {
  (void)snprintf(spelling, WORD_BYTES, "%.*s", (int)word.length, draft->text + word.at);
}

static bool replace(Draft *draft, Word word, const char *with, size_t length) {
  if (draft->size - word.length + length > draft->room) return false;
  size_t end = word.at + word.length;
  memmove(draft->text + word.at + length, draft->text + end, draft->size - end);
  memcpy(draft->text + word.at, with, length);
  draft->size += length - word.length;
  return true;
}

static void replace_from(Draft *draft, size_t at, const char *old, const char *with) {
  for (; at < draft->size; at++) {
    Word word = word_around(draft, at);
    bool matches =
        word.length == strlen(old) && memcmp(draft->text + word.at, old, word.length) == 0;
    if (matches && !replace(draft, word, with, strlen(with))) return;
    at = word.at + (matches ? strlen(with) : word.length);
  }
}

typedef enum Kind { KIND_OTHER, KIND_SIZE, KIND_REAL, KIND_VALUE, KIND_DTYPE, KIND_OPERATOR } Kind;

static Kind kind_of(const char *word) {
  if (word[0] == '%') return KIND_VALUE;
  if (is_digit(word[word[0] == '-' || word[0] == 's']))
    return strchr(word, '.') ? KIND_REAL : KIND_SIZE;
  if (dtype_find(word, &(DType){0})) return KIND_DTYPE;
  return op_find(word, &(Op){0}) ? KIND_OPERATOR : KIND_OTHER;
}

static void choose_size(const char *old, Dice *dice, char *word) {
  static const int64_t EDGES[] = {INT64_MAX, INT64_MIN, INT64_MIN + 1, INT32_MAX, INT32_MIN};
  int64_t number = dice_between(dice, -2, 5);
  switch (dice_below(dice, 10)) {
  case 0: number = DICE_PICK(dice, EDGES); break;
  case 1: number = (INT64_C(1) << dice_below(dice, 63)) + dice_between(dice, -1, 1); break;
  case 2: number = dice_below(dice, 70); break;
  case 3: (void)snprintf(word, WORD_BYTES, "s%d", dice_below(dice, 3)); return;
  case 4:
    (void)snprintf(word, WORD_BYTES, "(%.24s %s %s)", old,
                   size_operation_spelling(dice_below(dice, SIZE_SYMBOL)),
                   DICE_PICK(dice, ((const char *[]){"1", "2", "s0", "s1"})));
    return;
  default: break;
  }
  (void)snprintf(word, WORD_BYTES, "%" PRId64, number);
}

/* Mostly one of the same signature, which has a chance of being accepted. */
static const char *choose_operator(const char *old, Dice *dice) {
  Op op = OP_INPUT;
  op_find(old, &op);
  const OpInfo *other = op_info(dice_below(dice, OP_COUNT));
  for (int i = 0; i < TRIES * 4 && strcmp(other->signature, op_info(op)->signature) != 0; i++)
    other = op_info(dice_below(dice, OP_COUNT));
  return other->name;
}

static void choose_word(const Draft *draft, const char *old, Dice *dice, char *word) {
  static const char *const REALS[] = {"0.0", "-1.0", "1e+300", "1e-300", "nan", "-inf", "0.5", "7"};
  static const char *const OTHERS[] = {"true", "false", "none", "[]",   "[1]", "1",    "add",
                                       "set",  "True",  "F16",  "BOOL", "I64", "null", "maximum"};
  Kind kind = kind_of(old);
  const char *chosen = DICE_PICK(dice, OTHERS);
  if (kind == KIND_VALUE || dice_one_in(dice, 6)) {
    for (int i = 0; i < TRIES; i++) {
      spell(draft, word_around(draft, (size_t)dice_below(dice, (int64_t)draft->size)), word);
      if (word[0] && kind_of(word) == kind) return;
    }
  } else if (kind == KIND_SIZE) {
    choose_size(old, dice, word);
    return;
  }
  if (kind == KIND_REAL) chosen = DICE_PICK(dice, REALS);
  if (kind == KIND_DTYPE) chosen = dtype_name(dice_below(dice, DTYPE_COUNT));
  if (kind == KIND_OPERATOR) chosen = choose_operator(old, dice);
  (void)snprintf(word, WORD_BYTES, "%s", chosen);
}

/* Each word is as likely as any other, whatever its length. */
static void change_word(Draft *draft, Dice *dice) {
  char old[WORD_BYTES], with[WORD_BYTES];
  for (int i = 0; i < TRIES; i++) {
    size_t at = (size_t)dice_below(dice, (int64_t)draft->size);
    Word word = word_around(draft, at);
    if (word.at != at || word.length == 0 || word.length >= WORD_BYTES) continue;
    spell(draft, word, old);
    if (kind_of(old) == KIND_OTHER && dice_one_in(dice, 2)) continue;
    choose_word(draft, old, dice, with);
    int how = dice_below(dice, 8);
    if (how < 3) {
      replace_from(draft, how ? 0 : at, old, with);
    } else if (how == 3 && strlen(with) + 2 < WORD_BYTES) { /* a list grows */
      memcpy(with + strlen(with), ", ", 3);
      replace(draft, (Word){at, 0}, with, strlen(with));
    } else if (how == 4 && at + word.length + 2 < draft->size &&
               draft->text[at + word.length] == ',') {
      replace(draft, (Word){at, word.length + 2}, "", 0);
    } else {
      replace(draft, word, with, strlen(with));
    }
    return;
  }
}

/* Lines end with a newline, or with its escape in JSON. */
static size_t next_line(const Draft *draft, size_t at) {
  for (; at < draft->size; at++) {
    bool is_escape = at > 0 && draft->text[at - 1] == '\\' && draft->text[at] == 'n';
    if (is_escape || draft->text[at] == '\n') return at + 1;
  }
  return at;
}

/* Drops, repeats or moves it. */
static void change_line(Draft *draft, Dice *dice) {
  char kept[4 * WORD_BYTES];
  size_t at = next_line(draft, (size_t)dice_below(dice, (int64_t)draft->size));
  Word line = {at, next_line(draft, at) - at};
  if (line.length > sizeof kept) return;
  memcpy(kept, draft->text + at, line.length);
  int how = dice_below(dice, 3);
  if (how > 0) replace(draft, line, "", 0);
  at = next_line(draft, (size_t)dice_below(dice, (int64_t)draft->size + 1));
  if (how < 2) replace(draft, (Word){at, 0}, kept, line.length);
}

size_t mutate_text(char *text, size_t size, size_t room, Dice *dice) {
  if (size == 0 || dice_one_in(dice, 8)) return LLVMFuzzerMutate((uint8_t *)text, size, room);
  Draft draft = {text, size, room};
  (dice_one_in(dice, 10) ? change_line : change_word)(&draft, dice);
  return draft.size;
}

size_t mutate_safetensors(uint8_t *data, size_t size, size_t room, Dice *dice) {
  uint64_t length = 0;
  if (size > LENGTH_BYTES) memcpy(&length, data, LENGTH_BYTES);
  if (length == 0 || length > size - LENGTH_BYTES || size > room || dice_one_in(dice, 8))
    return LLVMFuzzerMutate(data, size, room);
  size_t rest = size - LENGTH_BYTES - length;
  uint8_t *header = data + LENGTH_BYTES, *aside = data + room - rest;
  memmove(aside, header + length, rest);
  length = mutate_text((char *)header, length, (size_t)(aside - header), dice);
  memmove(header + length, aside, rest);
  memcpy(data, &length, LENGTH_BYTES);
  return LENGTH_BYTES + length + rest;
}
