/* The `stator` command. It exits with 0 on success, 1 on failure and 2 on a wrong command line. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "model/model.h"

static const Command COMMANDS[] = {
    {"run", "MODEL INPUT... -o OUT.safetensors",
     "Runs a model. The inputs are .npy files in order, or one .safetensors file by name.",
     OPTION_BIT(OUTPUT) | OPTION_BIT(THREADS), OPTION_BIT(OUTPUT), true, true, command_run},
    {"show", "MODEL [--dot | --plan]", "Prints a model's signature and graph.",
     OPTION_BIT(DOT) | OPTION_BIT(PLAN), 0, true, false, command_show},
    {"bench", "MODEL [INPUT...] [--profile]",
     "Times a model. Without inputs, it makes some of the example's sizes.",
     OPTION_BIT(THREADS) | OPTION_BIT(PROFILE) | OPTION_BIT(NATIVE) | OPTION_BIT(SECONDS), 0, true,
     true, command_bench},
    {"emit-c", "MODEL -o DIR",
     "Writes a model as C. `make -C DIR` builds DIR/run, used as `DIR/run INPUT... -o OUT`.",
     OPTION_BIT(OUTPUT), OPTION_BIT(OUTPUT), true, false, command_emit},
    {"minify", "GRAPH [INPUT...] --test COMMAND [-o PATH]",
     "Shrinks a graph's text, or a model, while `COMMAND FILE` exits 0. Writes GRAPH.min.",
     OPTION_BIT(TEST) | OPTION_BIT(OUTPUT) | OPTION_BIT(SECONDS), OPTION_BIT(TEST), true, true,
     command_minify},
};

static int print_help(FILE *stream, int status) {
  fprintf(stream, "usage: stator COMMAND ...\n\nRuns and inspects exported PyTorch models.\n");
  for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
    fprintf(stream, "\n  stator %s %s\n      %s\n", COMMANDS[i].name, COMMANDS[i].usage,
            COMMANDS[i].summary);
  }
  fprintf(stream, "\n`stator COMMAND --help` lists a command's options; see also --version.\n");
  return status;
}

int main(int argc, char **argv) {
  if (argc < 2) return print_help(stderr, EXIT_USAGE);
  const char *name = argv[1];
  if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
    return print_help(stdout, EXIT_SUCCESS);
  }
  if (strcmp(name, "--version") == 0) {
    printf("stator %s (model format %d)\n", STATOR_RELEASE, MODEL_FORMAT_VERSION);
    return EXIT_SUCCESS;
  }
  for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
    if (strcmp(name, COMMANDS[i].name) != 0) continue;
    char program[sizeof "stator minify"];
    snprintf(program, sizeof program, "stator %s", COMMANDS[i].name);
    return command_main(&COMMANDS[i], program, argc - 2, argv + 2);
  }
  fprintf(stderr, "stator: no such command: %s\n`stator --help` lists them.\n", name);
  return EXIT_USAGE;
}
