/* Growable strings. Once there are characters, a terminator always follows them. */
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

enum { USUAL_PIECE_BYTES = 128 };

static bool make_room(Text *text, size_t count) {
  if (text->failed) return false;
  if (text->capacity - text->length > count) return true;
  size_t capacity = 2 * text->capacity + count + 1;
  char *characters = memory_resize(text->characters, capacity);
  if (!characters) {
    text->failed = true;
    return false;
  }
  text->characters = characters;
  text->capacity = capacity;
  return true;
}

void text_append_bytes(Text *text, const char *bytes, size_t count) {
  if (!make_room(text, count)) return;
  if (count) memcpy(text->characters + text->length, bytes, count);
  text->length += count;
  text->characters[text->length] = '\0';
}

void text_append(Text *text, const char *format, ...) {
  char piece[USUAL_PIECE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  int count = vsnprintf(piece, sizeof piece, format, arguments);
  va_end(arguments);
  if (count < 0) {
    text->failed = true;
  } else if (count < USUAL_PIECE_BYTES) {
    text_append_bytes(text, piece, (size_t)count);
  } else if (make_room(text, (size_t)count)) {
    va_start(arguments, format);
    (void)vsnprintf(text->characters + text->length, (size_t)count + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)count;
  }
}

const char *text_string(const Text *text) { return text->characters ? text->characters : ""; }

void text_release(Text *text) {
  memory_free(text->characters);
  *text = (Text){0};
}
