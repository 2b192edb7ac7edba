/* The `main` of the program that `stator emit-c` writes. It is not part of the `stator` command. */
#include "cli/standalone.h"

#include <limits.h>
#include <unistd.h>

#include "cli/commands.h"

static const char *invoked_as;

static const void *find_linked(const char *source) {
  const LinkedKernels *kernels = linked_kernels;
  uint64_t hash = standalone_hash(source);
  while (kernels->steps && kernels->source_hash != hash) kernels++;
  return kernels->steps;
}

#define QUOTE(word) #word
#define SPELL(macro) QUOTE(macro)

static Status select_only_set(Error *error) {
  const char *name = SPELL(STATOR_ONLY_SET);
  for (InstructionSet set = 0; set < INSTRUCTION_SET_COUNT; set++) {
    if (strcmp(instruction_set_name(set), name) == 0 && instruction_set_select(set))
      return STATUS_OK;
  }
  return error_set(error, STATUS_UNSUPPORTED, "this CPU lacks %s: build with `make SET=portable`",
                   name);
}

static Status run(const Options *options, Error *error) {
  TRY(select_only_set(error));
  char own[PATH_MAX] = "";
  const char *program = readlink("/proc/self/exe", own, sizeof own - 1) > 0 ? own : invoked_as;
  const char *slash = strrchr(program, '/');
  Text path = {0};
  text_append(&path, "%.*s" STANDALONE_MODEL, slash ? (int)(slash - program) + 1 : 0, program);
  CompileOptions compilation = {.find_linked = find_linked};
  Status status = path.failed ? error_no_memory(error)
                              : run_model(path.characters, &compilation, options, error);
  text_release(&path);
  return status;
}

int main(int argc, char **argv) {
  static const Command COMMAND = {
      .usage = "INPUT... -o OUT.safetensors",
      .summary = "Runs the model. The inputs are .npy files in order, or one .safetensors by name.",
      .allowed = OPTION_BIT(OUTPUT) | OPTION_BIT(THREADS),
      .required = OPTION_BIT(OUTPUT),
      .takes_inputs = true,
      .run = run};
  invoked_as = argv[0];
  return command_main(&COMMAND, "run", argc - 1, argv + 1);
}
