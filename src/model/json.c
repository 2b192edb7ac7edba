/* Reads JSON by recursive descent. The first failure is kept, and nothing matches after it. */
#include "model/json.h"

#include <stdio.h>
#include <string.h>

enum {
  MAX_DEPTH = 200,
  MAX_VALUES = 1 << 22, /* two bytes of text can take fifty of memory */
  REPLACEMENT_CHARACTER = 0xfffd,
  HIGH_SURROGATES = 0xd800,
  LOW_SURROGATES = 0xdc00,
  SURROGATES_END = 0xe000,
};

typedef struct Reader {
  const char *start, *at, *end;
  Arena *arena;
  Error *error;
  Status status;
  int value_count;
} Reader;

static void fail(Reader *reader, const char *problem) {
  if (reader->status != STATUS_OK) return;
  reader->status = error_set(reader->error, STATUS_INVALID, "%s at byte %td", problem,
                             reader->at - reader->start);
  reader->at = reader->end;
}

static void hold_to_limit(Reader *reader, int count, int most, const char *unit) {
  if (count <= most) return;
  char problem[ERROR_MESSAGE_BYTES];
  (void)snprintf(problem, sizeof problem, "more than %d %s", most, unit);
  fail(reader, problem);
}

static void *allocate(Reader *reader, size_t bytes) {
  void *block = arena_allocate(reader->arena, 1, bytes);
  if (!block && reader->status == STATUS_OK) {
    reader->status = error_no_memory(reader->error);
    reader->at = reader->end;
  }
  return block;
}

static char peek(const Reader *reader) { return reader->at < reader->end ? *reader->at : '\0'; }

static bool take(Reader *reader, const char *spelling) {
  size_t length = strlen(spelling);
  if ((size_t)(reader->end - reader->at) < length || memcmp(reader->at, spelling, length) != 0) {
    return false;
  }
  reader->at += length;
  return true;
}

static void skip_blanks(Reader *reader) {
  while (peek(reader) && strchr(" \t\n\r", peek(reader))) reader->at++;
}

static bool take_token(Reader *reader, const char *spelling) {
  skip_blanks(reader);
  return take(reader, spelling);
}

/* ---- Strings ---- */

/* The length of the shortest-form encoding of one character at `text`, or 0 if there is none. */
static int utf8_length(const char *text, const char *end) {
  static const uint32_t LEAST[] = {0, 0, 0x80, 0x800, 0x10000};
  unsigned char first = (unsigned char)text[0];
  if (first < 0x80) return 1;
  int length = first >= 0xf8 ? 0 : first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : first >= 0xc0 ? 2 : 0;
  if (length == 0 || end - text < length) return 0;
  uint32_t code = first & (0x7fU >> length);
  for (int i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3fU);
  }
  bool is_surrogate = code >= HIGH_SURROGATES && code < SURROGATES_END;
  return code < LEAST[length] || code > 0x10ffff || is_surrogate ? 0 : length;
}

static char *put_utf8(char *to, uint32_t code) {
  int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  *to++ = (char)(extra ? (0xff80U >> extra) | code >> (6 * extra) : code);
  while (extra-- > 0) *to++ = (char)(0x80 | (code >> (6 * extra) & 0x3f));
  return to;
}

static uint32_t read_code_unit(Reader *reader) {
  static const char DIGITS[] = "0123456789abcdefABCDEF";
  uint32_t unit = 0;
  for (int i = 0; i < 4; i++) {
    const char *digit = peek(reader) ? strchr(DIGITS, peek(reader)) : NULL;
    if (!digit) {
      fail(reader, "expected a hexadecimal digit");
      return 0;
    }
    uint32_t value = (uint32_t)(digit - DIGITS);
    unit = unit * 16 + (value < 16 ? value : value - 6);
    reader->at++;
  }
  return unit;
}

static uint32_t read_escape(Reader *reader) {
  static const char SPELLED[] = "\"\\/bfnrt", MEANT[] = "\"\\/\b\f\n\r\t";
  if (!take(reader, "u")) {
    const char *found = peek(reader) ? strchr(SPELLED, peek(reader)) : NULL;
    if (!found) {
      fail(reader, "an unknown escape");
      return 0;
    }
    reader->at++;
    return (uint32_t)MEANT[found - SPELLED];
  }
  uint32_t high = read_code_unit(reader);
  if (high < HIGH_SURROGATES || high >= SURROGATES_END) return high ? high : REPLACEMENT_CHARACTER;
  uint32_t low = take(reader, "\\u") ? read_code_unit(reader) : 0;
  if (high >= LOW_SURROGATES || low < LOW_SURROGATES || low >= SURROGATES_END) {
    fail(reader, "half of a surrogate pair");
    return 0;
  }
  return 0x10000 + ((high - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES);
}

/* After the opening quote. No escape is shorter than what it stands for. */
static const char *read_string(Reader *reader) {
  size_t left = (size_t)(reader->end - reader->at);
  size_t spelled = 0;
  while (spelled < left && reader->at[spelled] != '"') spelled += 1 + (reader->at[spelled] == '\\');
  char *string = allocate(reader, spelled + 1);
  char *to = string;
  while (reader->status == STATUS_OK && peek(reader) != '"') {
    int length = (unsigned char)peek(reader) < ' ' ? 0 : utf8_length(reader->at, reader->end);
    if (length == 0) {
      fail(reader, reader->at == reader->end ? "a string does not end" : "a bad character");
    } else if (*reader->at == '\\') {
      reader->at++;
      to = put_utf8(to, read_escape(reader));
    } else {
      while (length-- > 0) *to++ = *reader->at++;
    }
  }
  take(reader, "\"");
  return string;
}

void json_print_string(const char *string, Text *text) {
  const char *end = string + strlen(string);
  const char *pending = string;
  text_append(text, "\"");
  for (const char *at = string; at < end;) {
    int length = utf8_length(at, end);
    if (length > 0 && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\') {
      at += length;
      continue;
    }
    text_append_bytes(text, pending, (size_t)(at - pending));
    if (*at == '"' || *at == '\\' || *at == '\n') {
      text_append_bytes(text, (char[]){'\\', *at == '\n' ? 'n' : *at}, 2);
    } else {
      text_append(text, "\\u%04x", length ? (unsigned)*at : REPLACEMENT_CHARACTER);
    }
    pending = ++at;
  }
  text_append_bytes(text, pending, (size_t)(end - pending));
  text_append(text, "\"");
}

/* ---- Values ---- */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static void skip_digits(Reader *reader) {
  if (!is_digit(peek(reader))) fail(reader, "expected a digit");
  while (is_digit(peek(reader))) reader->at++;
}

static void read_number(Reader *reader, Json *value) {
  int sign = take(reader, "-") ? -1 : 1;
  const char *digits = reader->at;
  if (!take(reader, "0")) skip_digits(reader);
  value->kind = JSON_INTEGER;
  for (; reader->status == STATUS_OK && digits < reader->at; digits++) {
    if (__builtin_mul_overflow(value->integer, 10, &value->integer) ||
        __builtin_add_overflow(value->integer, sign * (*digits - '0'), &value->integer)) {
      value->kind = JSON_REAL;
    }
  }
  if (take(reader, ".")) {
    value->kind = JSON_REAL;
    skip_digits(reader);
  }
  if (take(reader, "e") || take(reader, "E")) {
    value->kind = JSON_REAL;
    if (!take(reader, "+")) take(reader, "-");
    skip_digits(reader);
  }
}

static void read_value(Reader *reader, Json *value, int depth);

static void read_items(Reader *reader, Json *parent, JsonKind kind, int depth) {
  const char *closer = kind == JSON_OBJECT ? "}" : "]";
  parent->kind = kind;
  hold_to_limit(reader, depth + 1, MAX_DEPTH, "levels of nesting");
  if (take_token(reader, closer)) return;
  Json **link = &parent->first;
  do {
    Json *item = *link = allocate(reader, sizeof *item);
    if (!item || reader->status != STATUS_OK) return;
    if (kind == JSON_OBJECT) {
      if (!take_token(reader, "\"")) fail(reader, "expected a key");
      item->key = read_string(reader);
      if (!take_token(reader, ":")) fail(reader, "expected a colon");
    }
    read_value(reader, item, depth + 1);
    parent->count++;
    link = &item->next;
  } while (take_token(reader, ","));
  if (!take(reader, closer)) fail(reader, "expected a comma or a closing bracket");
}

static void read_value(Reader *reader, Json *value, int depth) {
  hold_to_limit(reader, ++reader->value_count, MAX_VALUES, "values");
  if (take_token(reader, "{")) {
    read_items(reader, value, JSON_OBJECT, depth);
  } else if (take(reader, "[")) {
    read_items(reader, value, JSON_ARRAY, depth);
  } else if (take(reader, "\"")) {
    value->kind = JSON_STRING;
    value->string = read_string(reader);
  } else if (peek(reader) == '-' || is_digit(peek(reader))) {
    read_number(reader, value);
  } else if (!take(reader, "null")) {
    value->kind = JSON_BOOLEAN;
    value->integer = take(reader, "true");
    if (!value->integer && !take(reader, "false")) fail(reader, "expected a value");
  }
}

Status json_parse(const char *text, size_t length, Arena *arena, const Json **root, Error *error) {
  Reader reader = {text, text, text + length, arena, error, STATUS_OK, 0};
  Json *value = allocate(&reader, sizeof *value);
  if (value) read_value(&reader, value, 0);
  skip_blanks(&reader);
  if (reader.at != reader.end) fail(&reader, "text after the end");
  *root = value;
  return reader.status;
}

const Json *json_member(const Json *object, const char *key, JsonKind kind) {
  if (!object || object->kind != JSON_OBJECT) return NULL;
  for (const Json *member = object->first; member; member = member->next) {
    if (strcmp(member->key, key) == 0) return member->kind == kind ? member : NULL;
  }
  return NULL;
}
