/* Reads the words, numbers and punctuation of graph text, skipping blanks but never a newline.
 *
 * Failure is sticky: the first is kept with its line and column, and after it nothing matches, so
 * a parser needs no check between steps and its loops end by themselves. */
#ifndef STATOR_IR_FORMAT_SCANNER_H
#define STATOR_IR_FORMAT_SCANNER_H

#include <stdint.h>

#include "base/memory.h"
#include "base/status.h"

typedef struct Scanner {
  const char *at;
  const char *token; /* where the last thing that was looked at begins */
  const char *line_start;
  int line;
  Arena *arena; /* for the strings that it returns */
  Status status;
  Error *error;
} Scanner;

Scanner scanner_start(const char *text, Arena *arena, Error *error);

/* Reports STATUS_INVALID at the last token. */
void scanner_fail(Scanner *scanner, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Passes on `succeeded`, and records a failure as a lack of memory. */
bool scanner_allocated(Scanner *scanner, bool succeeded);

/* The next character that is not a blank; '\0' at the end or after a failure. */
char scanner_peek(Scanner *scanner);
/* Takes `spelling` if it comes next. One that ends in a letter must be a whole word. */
bool scanner_accept(Scanner *scanner, const char *spelling);
void scanner_expect(Scanner *scanner, const char *spelling);
/* Skips empty lines and comments, and returns whether any text is left. */
bool scanner_begin_line(Scanner *scanner);
void scanner_end_line(Scanner *scanner);

/* These fail unless such a thing comes next, and then return an empty string or `least`. */
const char *scanner_word(Scanner *scanner, const char *expected); /* letters, digits, `_`, `.` */
const char *scanner_quoted(Scanner *scanner, char quote);
int64_t scanner_integer(Scanner *scanner, int64_t least, int64_t greatest);
const void *scanner_hexadecimal(Scanner *scanner, size_t *count); /* in double quotes */

bool scanner_accept_real(Scanner *scanner, double *real);

#endif
