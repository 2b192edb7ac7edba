/* Reads options as getopt_long would, but for one command at a time and with no global state. */
#include "cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/instance.h"

enum { HELP_COLUMN = 22 };

static const struct {
  const char *name, *short_name, *takes, *help;
} OPTIONS[] = {
#define X(identifier, name, short_name, takes, help) {name, short_name, takes, help},
    STATOR_OPTIONS(X)
#undef X
};

static int print_help(const Command *command, const char *program) {
  printf("usage: %s %s\n\n%s\n\n", program, command->usage, command->summary);
  for (Option option = 0; option < OPTION_COUNT; option++) {
    if (!(command->allowed & 1U << option)) continue;
    const char *short_name = OPTIONS[option].short_name, *takes = OPTIONS[option].takes;
    int width = printf("  %s%s%s %s", short_name ? short_name : "", short_name ? ", " : "",
                       OPTIONS[option].name, takes ? takes : "");
    printf("%*s%s\n", HELP_COLUMN - width, "", OPTIONS[option].help);
  }
  return EXIT_SUCCESS;
}

static int misuse(const Command *command, const char *program, const char *problem,
                  const char *word) {
  fprintf(stderr, "%s: %s%s\nusage: %s %s\n", program, problem, word, program, command->usage);
  return EXIT_USAGE;
}

/* A value may follow the name after `=`. */
static Option find_option(const Command *command, const char *word) {
  size_t length = strcspn(word, "=");
  for (Option option = 0; option < OPTION_COUNT; option++) {
    const char *name = word[1] == '-' ? OPTIONS[option].name : OPTIONS[option].short_name;
    if (command->allowed & 1U << option && name && strlen(name) == length &&
        strncmp(name, word, length) == 0 && (OPTIONS[option].takes || !word[length])) {
      return option;
    }
  }
  return OPTION_COUNT;
}

static bool read_number(const char *word, double greatest, double *number) {
  char *end = NULL;
  *number = word ? strtod(word, &end) : 0;
  return !word || (end != word && *end == '\0' && *number > 0 && *number <= greatest);
}

static int check_options(const Command *command, const char *program, Options *options) {
  for (Option option = 0; option < OPTION_COUNT; option++) {
    if (!(command->required & 1U << option) || options->values[option]) continue;
    return misuse(command, program, "this option is needed: ", OPTIONS[option].name);
  }
  const char *threads = options->values[OPTION_THREADS], *seconds = options->values[OPTION_SECONDS];
  double count = 0;
  if (!read_number(threads, INSTANCE_MAX_THREADS, &count) || count != (int)count) {
    return misuse(command, program, "not a number of threads: ", threads);
  }
  options->threads = (int)count;
  if (read_number(seconds, INT32_MAX, &options->seconds)) return KEEP_GOING;
  return misuse(command, program, "not a number of seconds: ", seconds);
}

static int read_options(const Command *command, const char *program, int count, char **words,
                        Options *options) {
  int kept = 0;
  bool has_ended = false;
  for (int i = 0; i < count; i++) {
    char *word = words[i];
    if (has_ended || word[0] != '-' || !word[1]) {
      words[kept++] = word;
    } else if (strcmp(word, "--") == 0) {
      has_ended = true;
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
      return print_help(command, program);
    } else {
      Option option = find_option(command, word);
      if (option == OPTION_COUNT) return misuse(command, program, "no such option: ", word);
      const char *equals = strchr(word, '=');
      bool takes_next = OPTIONS[option].takes && !equals;
      if (takes_next && i + 1 == count)
        return misuse(command, program, "a value must follow ", word);
      options->values[option] = takes_next ? words[++i] : equals ? equals + 1 : word;
    }
  }
  if (command->takes_subject && kept == 0) return misuse(command, program, "a file is needed", "");
  options->subject = command->takes_subject ? words[0] : NULL;
  options->inputs = words + command->takes_subject;
  options->input_count = kept - command->takes_subject;
  if (command->takes_inputs || options->input_count == 0) {
    return check_options(command, program, options);
  }
  return misuse(command, program, "one word too many: ", options->inputs[0]);
}

int command_main(const Command *command, const char *program, int count, char **words) {
  Options options = {0};
  int status = read_options(command, program, count, words, &options);
  if (status != KEEP_GOING) return status;
  Error error;
  if (command->run(&options, &error) == STATUS_OK) return EXIT_SUCCESS;
  /* A message may quote a file, whose bytes must not steer the terminal. */
  for (char *at = error.message; *at; at++) {
    if ((unsigned char)*at < ' ' && *at != '\n') *at = '?';
  }
  fprintf(stderr, "%s: %s\n", program, error.message);
  return EXIT_FAILURE;
}

Status print_and_release(Text *text, Error *error) {
  Status status = text->failed ? error_no_memory(error) : STATUS_OK;
  if (status == STATUS_OK && (fputs(text_string(text), stdout) == EOF || fflush(stdout) == EOF)) {
    status = error_set(error, STATUS_SYSTEM, "cannot print: %s", strerror(errno));
  }
  text_release(text);
  return status;
}
