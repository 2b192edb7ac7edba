/* The harness of the C tests: `main` states expectations and returns `expect_summary()`. */
#ifndef STATOR_TESTS_EXPECT_H
#define STATOR_TESTS_EXPECT_H

#include <stdbool.h>

bool expect_at(bool holds, const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Both evaluate to the condition, so that a test can stop when the rest would be meaningless. */
#define EXPECT(condition) expect_at(condition, __FILE__, __LINE__, "%s", #condition)
#define EXPECT_THAT(condition, ...) expect_at(condition, __FILE__, __LINE__, __VA_ARGS__)

/* The exit status: non-zero if an expectation failed or none was stated. */
int expect_summary(void);

#endif
