#include "support/expect.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_REPORTS = 40 };

static long held_count, failed_count;

bool expect_at(bool holds, const char *file, int line, const char *format, ...) {
  if (holds) {
    held_count++;
  } else if (failed_count++ < MAX_REPORTS) {
    va_list arguments;
    va_start(arguments, format);
    printf("%s:%d: ", file, line);
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
  }
  return holds;
}

int expect_summary(void) {
  printf("%ld expectations held, %ld did not\n", held_count, failed_count);
  return failed_count > 0 || held_count == 0;
}
