/* The tokens of graph text. Character classes are spelled out, since <ctype.h> follows the locale.
 */
#include "ir/format/scanner.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/format/real.h"

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' || c == '.';
}

static int hex_digit(char c) {
  if (is_digit(c)) return c - '0';
  return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* The byte that two hexadecimal digits spell, or -1. */
static int hex_pair(const char *digits) {
  if (hex_digit(digits[0]) < 0 || hex_digit(digits[1]) < 0) return -1;
  return hex_digit(digits[0]) * 16 + hex_digit(digits[1]);
}

Scanner scanner_start(const char *text, Arena *arena, Error *error) {
  return (Scanner){
      .at = text, .token = text, .line_start = text, .line = 1, .arena = arena, .error = error};
}

void scanner_fail(Scanner *scanner, const char *format, ...) {
  if (scanner->status != STATUS_OK) return;
  char reason[ERROR_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  scanner->status = error_set(scanner->error, STATUS_INVALID, "line %d, column %td: %s",
                              scanner->line, scanner->token - scanner->line_start + 1, reason);
}

bool scanner_allocated(Scanner *scanner, bool succeeded) {
  if (!succeeded && scanner->status == STATUS_OK) scanner->status = error_no_memory(scanner->error);
  return succeeded;
}

char scanner_peek(Scanner *scanner) {
  if (scanner->status != STATUS_OK) return '\0';
  while (*scanner->at == ' ' || *scanner->at == '\t' || *scanner->at == '\r') scanner->at++;
  scanner->token = scanner->at;
  return *scanner->at;
}

bool scanner_accept(Scanner *scanner, const char *spelling) {
  if (scanner_peek(scanner) != spelling[0]) return false;
  size_t length = strlen(spelling);
  if (strncmp(scanner->at, spelling, length) != 0) return false;
  if (is_word_character(spelling[length - 1]) && is_word_character(scanner->at[length]))
    return false;
  scanner->at += length;
  return true;
}

void scanner_expect(Scanner *scanner, const char *spelling) {
  if (!scanner_accept(scanner, spelling)) scanner_fail(scanner, "expected `%s`", spelling);
}

static bool accept_line_end(Scanner *scanner) {
  if (scanner_peek(scanner) == '#') scanner->at += strcspn(scanner->at, "\n");
  if (!scanner_accept(scanner, "\n")) return false;
  scanner->line += scanner->line < INT32_MAX;
  scanner->token = scanner->line_start = scanner->at;
  return true;
}

bool scanner_begin_line(Scanner *scanner) {
  while (accept_line_end(scanner)) continue;
  return scanner_peek(scanner) != '\0';
}

void scanner_end_line(Scanner *scanner) {
  if (!accept_line_end(scanner) && scanner_peek(scanner) != '\0') {
    scanner_fail(scanner, "expected the end of the line");
  }
}

/* Room for `length` characters and a terminator, or NULL after a failure. */
static char *allocate_string(Scanner *scanner, size_t length) {
  if (scanner->status != STATUS_OK) return NULL;
  char *string = arena_allocate(scanner->arena, length + 1, 1);
  scanner_allocated(scanner, string != NULL);
  return string;
}

const char *scanner_word(Scanner *scanner, const char *expected) {
  if (!is_word_character(scanner_peek(scanner))) scanner_fail(scanner, "expected %s", expected);
  size_t length = 0;
  while (is_word_character(scanner->at[length])) length++;
  char *word = allocate_string(scanner, length);
  if (!word) return "";
  memcpy(word, scanner->at, length);
  scanner->at += length;
  return word;
}

/* Takes a quoted token, and returns the length of what is between its quotes. */
static size_t take_quoted(Scanner *scanner, char quote) {
  scanner_expect(scanner, (char[]){quote, '\0'});
  const char *start = scanner->at;
  const char *end = start;
  while (*end != quote && *end != '\n' && *end != '\0') {
    end += *end == '\\' && (end[1] == quote || end[1] == '\\') ? 2 : 1;
  }
  if (*end != quote) scanner_fail(scanner, "this string does not end on its line");
  if (scanner->status != STATUS_OK) return 0;
  scanner->at = end + 1;
  return (size_t)(end - start);
}

const char *scanner_quoted(Scanner *scanner, char quote) {
  size_t length = take_quoted(scanner, quote);
  char *string = allocate_string(scanner, length);
  if (!string) return "";
  const char *spelling = scanner->token + 1;
  for (size_t read = 0, written = 0; read < length; written++) {
    const char *at = &spelling[read];
    if (*at != '\\') {
      string[written] = *at;
      read += 1;
    } else if (at[1] == quote || at[1] == '\\') {
      string[written] = at[1];
      read += 2;
    } else if (at[1] == 'x' && hex_pair(at + 2) > 0) {
      string[written] = (char)hex_pair(at + 2);
      read += 4;
    } else {
      scanner_fail(scanner, "this string has a bad escape");
      return "";
    }
  }
  return string;
}

const void *scanner_hexadecimal(Scanner *scanner, size_t *count) {
  size_t length = take_quoted(scanner, '"');
  *count = 0;
  char *bytes = allocate_string(scanner, length / 2);
  if (!bytes) return "";
  for (size_t read = 0; read < length; read += 2) {
    int byte = hex_pair(scanner->token + 1 + read);
    if (byte < 0) {
      scanner_fail(scanner, "expected pairs of lower-case hexadecimal digits");
      break;
    }
    bytes[(*count)++] = (char)byte;
  }
  return bytes;
}

int64_t scanner_integer(Scanner *scanner, int64_t least, int64_t greatest) {
  char first = scanner_peek(scanner);
  if (is_digit(first) || (first == '-' && is_digit(scanner->at[1]))) {
    char *end = NULL;
    errno = 0;
    int64_t integer = strtoll(scanner->at, &end, 10);
    if (!is_word_character(*end)) {
      scanner->at = end;
      if (errno == 0 && integer >= least && integer <= greatest) return integer;
      scanner_fail(scanner, "this integer is not between %" PRId64 " and %" PRId64, least,
                   greatest);
    }
  }
  scanner_fail(scanner, "expected an integer");
  return least;
}

bool scanner_accept_real(Scanner *scanner, double *real) {
  if (scanner_peek(scanner) == '\0') return false;
  const char *end = real_parse(scanner->at, real);
  if (!end || is_word_character(*end)) return false;
  scanner->at = end;
  return true;
}
