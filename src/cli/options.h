/* The command line, and how a command ends. */
#ifndef STATOR_CLI_OPTIONS_H
#define STATOR_CLI_OPTIONS_H

#include "base/status.h"
#include "base/text.h"

enum { EXIT_USAGE = 2, KEEP_GOING = -1 };

// clang-format off
#define STATOR_OPTIONS(X) /* identifier, long name, short name, what it takes, help */ \
  X(OUTPUT, "--output", "-o", "PATH", "where to write") \
  X(THREADS, "--threads", "-t", "N", "use at most N threads (default: OpenMP's setting)") \
  X(DOT, "--dot", NULL, NULL, "print the graph for Graphviz") \
  X(PLAN, "--plan", NULL, NULL, "print the kernels and memory, at the example's sizes") \
  X(PROFILE, "--profile", NULL, NULL, "also print the time of each kernel") \
  X(NATIVE, "--native", NULL, NULL, "first build the fused kernels with the C compiler") \
  X(TEST, "--test", NULL, "COMMAND", "a shell command that exits 0 while a graph still fails") \
  X(SECONDS, "--seconds", NULL, "N", "how long to go on")
// clang-format on

typedef enum Option {
#define X(identifier, name, short_name, takes, help) OPTION_##identifier,
  STATOR_OPTIONS(X)
#undef X
      OPTION_COUNT
} Option;

#define OPTION_BIT(identifier) (1U << OPTION_##identifier)

typedef struct Options {
  const char *values[OPTION_COUNT]; /* NULL if not given */
  int threads;                      /* 0 if not given */
  double seconds;                   /* 0 if not given */
  const char *subject;              /* the model or graph */
  char *const *inputs;
  int input_count;
} Options;

typedef struct Command {
  const char *name, *usage, *summary;
  unsigned allowed, required; /* sets of OPTION_BIT */
  bool takes_subject, takes_inputs;
  Status (*run)(const Options *options, Error *error);
} Command;

/* Reads the words after the command's name, which it reorders, and runs the command. `program` is
 * how messages name it. Returns the exit status. */
int command_main(const Command *command, const char *program, int count, char **words);

/* Consumes the text. */
Status print_and_release(Text *text, Error *error);

#endif
