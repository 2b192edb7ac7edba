/* A growable string. Running out of memory sets `failed` and drops all further output, so a
 * printer checks once, at its end. */
#ifndef STATOR_BASE_TEXT_H
#define STATOR_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* A zeroed Text is empty. */
typedef struct Text {
  char *characters;
  size_t length, capacity;
  bool failed;
} Text;

void text_append(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_append_bytes(Text *text, const char *bytes, size_t count);
const char *text_string(const Text *text); /* borrowed; never NULL */
void text_release(Text *text);

#endif
