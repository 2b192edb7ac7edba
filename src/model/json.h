/* JSON as RFC 8259 defines it, and nothing looser. */
#ifndef STATOR_MODEL_JSON_H
#define STATOR_MODEL_JSON_H

#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"

typedef enum JsonKind {
  JSON_NULL,
  JSON_BOOLEAN,
  JSON_INTEGER,
  JSON_REAL, /* any other number; its value is not kept */
  JSON_STRING,
  JSON_ARRAY,
  JSON_OBJECT,
} JsonKind;

typedef struct Json {
  JsonKind kind;
  const char *key;    /* of an object's member */
  int64_t integer;    /* also a boolean */
  const char *string; /* valid UTF-8, in which U+0000 has become U+FFFD */
  uint32_t count;
  struct Json *first, *next; /* an array's items or an object's members */
} Json;

/* All that it makes is in `arena`. Malformed text is STATUS_INVALID, with the byte at fault. */
Status json_parse(const char *text, size_t length, Arena *arena, const Json **root, Error *error);

/* NULL unless `object` is an object whose first member of that name is of that kind. */
const Json *json_member(const Json *object, const char *key, JsonKind kind);

/* Appends a string in quotes. A byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_print_string(const char *string, Text *text);

#endif
