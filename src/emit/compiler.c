/* Finds the C compiler, runs it, and loads what it made. */
#define _GNU_SOURCE
#include "emit/compiler.h"

#include "base/array.h"
#include "emit/cache.h"
#include "emit/embedded.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
  /* Against a thread that never sleeps, this gets a quarter of a core. At 19 it would get 1%, and
   * a program that keeps every core busy would never see its native code. */
  NICENESS = 5,
  POLL_NANOSECONDS = 2000000,
  PATIENCE_POLLS = 300000, /* ten minutes */
};

/* These follow the arguments in $CC, so that none of those can change a rounding. */
static const char FLAGS[] = "-std=gnu11 -O2 -fno-fast-math -ffp-contract=off -fno-math-errno "
                            "-fno-strict-aliasing -fPIC -shared -pipe -w";

static const char SOURCE_NAME[] = "kernels.c", LIBRARY_NAME[] = "kernels.so", LOG_NAME[] = "log";

typedef ARRAY(char *) Words;

typedef struct Job {
  const Compilation *compilation;
  Arena arena;
  Words command;
  Path program, workshop;
  Error *error;
} Job;

static bool sets_variable(const char *setting, const char *name) {
  return strncmp(setting, name, strlen(name)) == 0 && setting[strlen(name)] == '=';
}

static const char *variable(const Job *job, const char *name, const char *otherwise) {
  for (char *const *setting = job->compilation->environment; *setting; setting++) {
    if (sets_variable(*setting, name) && (*setting)[strlen(name) + 1]) {
      return *setting + strlen(name) + 1;
    }
  }
  return otherwise;
}

static bool add_words(Job *job, Words *words, const char *text, const char *separators) {
  char *rest = arena_copy_string(&job->arena, text);
  if (!rest) return false;
  while (rest) {
    char *word = strsep(&rest, separators);
    if (word[0] && !ARRAY_PUSH(words, word)) return false;
  }
  return true;
}

/* ---- The command and its key ---- */

static bool is_program(const char *path, struct stat *status) {
  return stat(path, status) == 0 && S_ISREG(status->st_mode) && access(path, X_OK) == 0;
}

/* A relative entry of PATH is passed over: the working directory is no place to trust. */
static bool find_program(Job *job, const char *name, Path *path, struct stat *status) {
  if (strchr(name, '/')) {
    return path_join(path, name[0] == '/' ? "" : ".", name + (name[0] == '/')) &&
           is_program(path->text, status);
  }
  Words directories = {0};
  bool found = false;
  add_words(job, &directories, variable(job, "PATH", ""), ":");
  for (uint32_t i = 0; !found && i < directories.count; i++) {
    found = directories.items[i][0] == '/' && path_join(path, directories.items[i], name) &&
            is_program(path->text, status);
  }
  ARRAY_RELEASE(&directories);
  return found;
}

/* The key is all that the library depends on. A compiler is known by its file's size and time, so
 * finding an entry starts no process; each word may be one, as in `ccache gcc`. */
static Status describe(Job *job, Text *key) {
  const char *compiler = variable(job, "CC", "cc");
  if (!add_words(job, &job->command, compiler, " \t")) return error_no_memory(job->error);
  struct stat status;
  if (job->command.count == 0 ||
      !find_program(job, job->command.items[0], &job->program, &status)) {
    return error_set(job->error, STATUS_UNSUPPORTED, "there is no C compiler `%s`", compiler);
  }
  for (uint32_t i = 0; i < job->command.count; i++) {
    Path path;
    if (!find_program(job, job->command.items[i], &path, &status)) continue;
    text_append(key, "%s %lld %lld\n", path.text, (long long)status.st_size,
                (long long)status.st_mtime);
  }
  const char *set_flags = embedded_flags[job->compilation->set];
  text_append(key, "%s %s %s\n", compiler, FLAGS, set_flags);
  cache_describe_processor(key); /* $CC may say -march=native */
  for (const EmbeddedFile *header = embedded_headers; header->path; header++) {
    text_append_bytes(key, header->text, strlen(header->text));
  }
  text_append_bytes(key, job->compilation->source->characters, job->compilation->source->length);
  bool complete = !key->failed && add_words(job, &job->command, FLAGS, " ") &&
                  add_words(job, &job->command, set_flags, " ");
  return complete ? STATUS_OK : error_no_memory(job->error);
}

/* ---- Running the compiler ---- */

static Status fail_with_errno(Job *job, const char *what, int number) {
  return error_set(job->error, STATUS_UNSUPPORTED, "cannot %s: %s", what, strerror(number));
}

static Status write_sources(Job *job) {
  const char *directory = job->workshop.text;
  bool written = file_create(directory, SOURCE_NAME, text_string(job->compilation->source));
  for (const EmbeddedFile *header = embedded_headers; written && header->path; header++) {
    written = file_create(directory, header->path, header->text);
  }
  return written ? STATUS_OK : fail_with_errno(job, "write the source", errno);
}

/* `prefix`, the workshop's path, a slash and `name`; NULL when memory runs out. */
static char *in_workshop(Job *job, const char *prefix, const char *name) {
  Text text = {0};
  text_append(&text, "%s%s/%s", prefix, job->workshop.text, name);
  char *word = text.failed ? NULL : arena_copy_string(&job->arena, text.characters);
  text_release(&text);
  return word;
}

static bool add_file(Job *job, Words *words, const char *prefix, const char *name) {
  char *word = in_workshop(job, prefix, name);
  return word && ARRAY_PUSH(words, word);
}

/* The compiler's own temporary files go to the workshop too, so that killing it leaves none. */
static bool finish_command(Job *job, Words *environment) {
  for (char *const *setting = job->compilation->environment; *setting; setting++) {
    if (!sets_variable(*setting, "TMPDIR") && !ARRAY_PUSH(environment, *setting)) return false;
  }
  Words *command = &job->command;
  return add_file(job, environment, "TMPDIR=", "") && ARRAY_PUSH(environment, NULL) &&
         add_file(job, command, "-I", "") && add_file(job, command, "", SOURCE_NAME) &&
         add_words(job, command, "-lm -o", " ") && add_file(job, command, "", LIBRARY_NAME) &&
         ARRAY_PUSH(command, NULL);
}

/* The compiler gets a process group of its own, and none of our streams. Gives an errno. */
static int spawn(const Job *job, char *const *environment, const char *log, pid_t *child) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  if (posix_spawn_file_actions_init(&actions) != 0) return ENOMEM;
  int failure = posix_spawnattr_init(&attributes);
  if (!failure) {
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    bool redirected =
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT,
                                         S_IRUSR | S_IWUSR) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO) == 0;
    failure = redirected ? posix_spawn(child, job->program.text, &actions, &attributes,
                                       job->command.items, environment)
                         : ENOMEM;
    posix_spawnattr_destroy(&attributes);
  }
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

/* Polls, so as to notice a cancellation without a signal handler in someone else's process. */
static Status await(Job *job, pid_t child, const char *log) {
  int status = 0;
  pid_t ended = 0;
  for (int polls = 0; (ended = waitpid(child, &status, WNOHANG)) == 0; polls++) {
    if (polls == PATIENCE_POLLS || atomic_load(job->compilation->is_cancelled)) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      return error_set(job->error, STATUS_UNSUPPORTED, "the C compiler was stopped");
    }
    nanosleep(&(struct timespec){0, POLL_NANOSECONDS}, NULL);
  }
  if (ended < 0) return fail_with_errno(job, "learn how the C compiler ended", errno);
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return STATUS_OK;
  Text output = {0};
  file_read(log, &output);
  if (output.length == 0) {
    text_append(&output, WIFEXITED(status) ? "exit status %d" : "signal %d",
                WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
  }
  error_set(job->error, STATUS_UNSUPPORTED, "the C compiler failed: %s", text_string(&output));
  text_release(&output);
  return STATUS_UNSUPPORTED;
}

static Status run_compiler(Job *job) {
  Words environment = {0};
  const char *log = in_workshop(job, "", LOG_NAME);
  pid_t child = 0;
  int failure = log && finish_command(job, &environment)
                    ? spawn(job, environment.items, log, &child)
                    : ENOMEM;
  ARRAY_RELEASE(&environment);
  if (failure) return fail_with_errno(job, "start the C compiler", failure);
  (void)setpriority(PRIO_PGRP, (id_t)child, getpriority(PRIO_PROCESS, 0) + NICENESS);
  return await(job, child, log);
}

/* ---- Loading ---- */

static void *load(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }

/* Either place may be on a file system that forbids running code, so both are tried. */
static Status build_and_load(Job *job, const Cache *cache, const Text *key, void **library) {
  TRY(write_sources(job));
  TRY(run_compiler(job));
  const char *built = in_workshop(job, "", LIBRARY_NAME);
  if (!built) return error_no_memory(job->error);
  Path entry;
  if (cache && cache_add(cache, key, built, &entry)) *library = load(entry.text);
  if (!*library) *library = load(built);
  if (*library) return STATUS_OK;
  return error_set(job->error, STATUS_UNSUPPORTED, "cannot load the library: %s", dlerror());
}

static Status find_or_build(Job *job, const Text *key, Library *library) {
  Cache cache;
  Path entry;
  const char *root = job->compilation->cache_root;
  bool caches = root && cache_open(root, &cache);
  library->handle = caches && cache_find(&cache, key, &entry) ? load(entry.text) : NULL;
  library->was_cached = library->handle != NULL;
  if (library->was_cached) return STATUS_OK;

  const char *temporary = variable(job, "TMPDIR", "/tmp");
  if (!path_join(&job->workshop, temporary[0] == '/' ? temporary : "/tmp", "stator-build-XXXXXX") ||
      !mkdtemp(job->workshop.text)) {
    return fail_with_errno(job, "make a temporary directory", errno);
  }
  Status status = build_and_load(job, caches ? &cache : NULL, key, &library->handle);
  file_remove_tree(job->workshop.text);
  return status;
}

Status compiler_load(const Compilation *compilation, Library *library, Error *error) {
  Job job = {.compilation = compilation, .error = error};
  Text key = {0};
  Status status = describe(&job, &key);
  if (status == STATUS_OK) status = find_or_build(&job, &key, library);
  text_release(&key);
  ARRAY_RELEASE(&job.command);
  arena_release(&job.arena);
  return status;
}
