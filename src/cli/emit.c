/* `stator emit-c`: a folder of C that builds into a program for one model.
 *
 * The model's fused kernels are written out for the example's sizes. The runtime's sources go with
 * them: they hold the dense kernels, and plan any other sizes when the program runs. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/standalone.h"
#include "emit/build.h"
#include "emit/files.h"
#include "model/instance.h"

enum { NAME_BYTES = 64, OPEN_TO_ALL = 0777 };

static const char MAKEFILE[] = "cli/standalone.mk";

/* All that the folder gets, or that `make` adds. */
static const char *const OWN_NAMES[] = {
    "Makefile", "model.c", STANDALONE_MODEL, "kernels", "runtime", "build", "run"};

static Status fail(const char *path, Error *error) {
  return error_set(error, STATUS_SYSTEM, "%s: cannot write it: %s", path, strerror(errno));
}

static bool make_parents(Path *path) {
  for (char *slash = strchr(path->text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    bool exists = mkdir(path->text, OPEN_TO_ALL) == 0 || errno == EEXIST;
    *slash = '/';
    if (!exists) return false;
  }
  return true;
}

static Status put(const char *folder, const char *name, const char *bytes, size_t count,
                  Error *error) {
  Path path;
  if (!path_join(&path, folder, name) || !make_parents(&path)) return fail(folder, error);
  FILE *file = fopen(path.text, "wb");
  bool is_written = file && fwrite(bytes, 1, count, file) == count;
  return file && fclose(file) == 0 && is_written ? STATUS_OK : fail(path.text, error);
}

/* Consumes the text. */
static Status put_text(const char *folder, const char *name, Text *text, Error *error) {
  Status status = text->failed ? error_no_memory(error)
                               : put(folder, name, text_string(text), text->length, error);
  text_release(text);
  return status;
}

static Status put_makefile(const char *folder, const char *rules, Error *error) {
  Text text = {0};
  text_append(&text,
              "# Builds `run` for one instruction set. For any CPU: make SET=portable\nSET = %s\n",
              instruction_set_name(instruction_set_current()));
  for (InstructionSet set = 0; set < INSTRUCTION_SET_COUNT; set++) {
    if (!embedded_flags[set]) continue;
    text_append(&text, "%s_FLAGS = %s\n", instruction_set_name(set), embedded_flags[set]);
  }
  text_append(&text, "%s", rules);
  return put_text(folder, "Makefile", &text, error);
}

static Status put_runtime(const char *folder, Error *error) {
  Path runtime;
  if (!path_join(&runtime, folder, "runtime")) return fail(folder, error);
  for (const EmbeddedFile *file = carried_files; file->path; file++) {
    TRY(strcmp(file->path, MAKEFILE) == 0
            ? put_makefile(folder, file->text, error)
            : put(runtime.text, file->path, file->text, strlen(file->text), error));
  }
  return STATUS_OK;
}

/* Writes a part's kernels, if it has any, and adds them to the two halves of model.c. */
static Status put_kernels(const char *folder, const Executable *part, int number,
                          Text *declarations, Text *rows, Error *error) {
  Text source = {0}, file = {0};
  bool has_code = executable_print_source(part, &source);
  if (has_code) {
    text_append(&file, "#define " BUILD_SYMBOL " part%d\n%s", number, text_string(&source));
    text_append(declarations, "extern const NativeStep part%d[];\n", number);
    text_append(rows, "    {0x%016" PRIx64 "U, part%d},\n", standalone_hash(text_string(&source)),
                number);
  }
  file.failed |= source.failed;
  text_release(&source);
  char name[NAME_BYTES];
  snprintf(name, sizeof name, "kernels/%s/part%d.c",
           instruction_set_name(instruction_set_current()), number);
  return has_code || file.failed ? put_text(folder, name, &file, error) : STATUS_OK;
}

/* Names come from the model, so nothing of them may end the comment or splice a line. */
static void print_comment(const Signature *signature, Text *text) {
  Text words = {0};
  signature_print(signature, &words);
  text_append(text, "/* The model in " STANDALONE_MODEL ":\n *\n *");
  for (const char *at = text_string(&words) + (words.length > 0); *at; at++) {
    if (*at == '\n') {
      text_append(text, "\n *");
      at += at[1] == '#';
    } else {
      text_append(text, "%c", strchr("/\\?", *at) ? '_' : *at);
    }
  }
  text_append(text, "/\n");
  text->failed |= words.failed;
  text_release(&words);
}

static Status put_model(const char *folder, const Instance *instance, Error *error) {
  Text text = {0}, rows = {0};
  print_comment(instance_signature(instance), &text);
  text_append(&text, "#include \"cli/standalone.h\"\n\n");
  Status status = STATUS_OK;
  for (int i = 0; status == STATUS_OK && i < executable_part_count(instance->executable); i++) {
    status = put_kernels(folder, executable_part(instance->executable, i), i, &text, &rows, error);
  }
  text_append(&text, "\nconst LinkedKernels linked_kernels[] = {\n#ifdef HAS_%s\n%s#endif\n",
              instruction_set_name(instruction_set_current()), text_string(&rows));
  text_append(&text, "    {0, NULL},\n};\n");
  text.failed |= rows.failed;
  if (status == STATUS_OK) status = put_text(folder, "model.c", &text, error);
  text_release(&rows);
  text_release(&text);
  const Mapping *mapping = &instance->file.mapping;
  return status ? status : put(folder, STANDALONE_MODEL, mapping->bytes, mapping->length, error);
}

static bool exists(const char *folder, const char *name) {
  Path path;
  return path_join(&path, folder, name) && access(path.text, F_OK) == 0;
}

/* Only what an earlier run wrote is ever replaced. */
static Status check_folder(const char *folder, Error *error) {
  if (exists(folder, "runtime/cli/standalone.c")) return STATUS_OK;
  for (size_t i = 0; i < COUNT_OF(OWN_NAMES); i++) {
    if (!exists(folder, OWN_NAMES[i])) continue;
    return error_set(error, STATUS_INVALID, "%s already has a `%s`; name a new folder", folder,
                     OWN_NAMES[i]);
  }
  return STATUS_OK;
}

static Status publish(const char *draft, const char *folder, Error *error) {
  for (size_t i = 0; i < COUNT_OF(OWN_NAMES); i++) {
    Path from, to;
    if (!path_join(&from, draft, OWN_NAMES[i]) || !path_join(&to, folder, OWN_NAMES[i]))
      return fail(folder, error);
    file_remove_tree(to.text);
    if (exists(draft, OWN_NAMES[i]) && rename(from.text, to.text) != 0) return fail(to.text, error);
  }
  return STATUS_OK;
}

static Status emit(const Instance *instance, const char *folder, Error *error) {
  if (!folder[0]) return error_set(error, STATUS_INVALID, "the folder has no name");
  TRY(check_folder(folder, error));
  bool is_new = !exists(folder, ".");
  char name[NAME_BYTES];
  snprintf(name, sizeof name, ".stator-%ld.partial/", (long)getpid());
  Path draft;
  if (!path_join(&draft, folder, name) || !make_parents(&draft)) return fail(folder, error);
  Status status = put_runtime(draft.text, error);
  if (status == STATUS_OK) status = put_model(draft.text, instance, error);
  if (status == STATUS_OK) status = publish(draft.text, folder, error);
  file_remove_tree(draft.text);
  if (status != STATUS_OK && is_new) (void)rmdir(folder);
  return status;
}

Status command_emit(const Options *options, Error *error) {
  Instance *instance = NULL;
  TRY(instance_create(options->subject, NULL, &instance, error));
  Status status = emit(instance, options->values[OPTION_OUTPUT], error);
  instance_destroy(instance);
  return status;
}
