/* Background builds and their cache, with the real C compiler and with scripts that stand in for a
 * broken or a hanging one. All files lie in one temporary directory. */
#include "base/memory.h"
#include "emit/build.h"
#include "emit/cache.h"
#include "support/expect.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 60, NO_ANSWER = -1 };

static char root[] = "/tmp/stator-test-XXXXXX";

static Path at(const char *name) {
  Path path;
  EXPECT(path_join(&path, root, name));
  return path;
}

static int count_files(const char *pattern, Path *first) {
  glob_t found = {0};
  Path wanted = at(pattern);
  int count = glob(wanted.text, 0, NULL, &found) == 0 ? (int)found.gl_pathc : 0;
  if (count && first) snprintf(first->text, sizeof first->text, "%s", found.gl_pathv[0]);
  globfree(&found);
  return count;
}

/* Makes $CC a script that leaves a file per run, then does `body`. */
static void use_compiler(const char *name, const char *body) {
  Text script = {0};
  text_append(&script, "#!/bin/sh\n: > %s/run-%s-$$\n%s\n", root, name, body);
  Path path = at(name);
  if (access(path.text, F_OK) != 0) EXPECT(file_create(root, name, text_string(&script)));
  EXPECT(chmod(path.text, S_IRWXU) == 0 && setenv("CC", path.text, 1) == 0);
  text_release(&script);
}

static void use_real_compiler(void) { use_compiler("real", "exec cc \"$@\""); }

static void use_hanging_compiler(void) { use_compiler("hanging", "exec sleep 600"); }

static int real_runs(void) { return count_files("run-real-*", NULL); }

static bool write_answer(const BuildRequest *request, Text *source) {
  text_append(source, "#include \"base/dtype.h\"\nconst int %s = %d;\n", BUILD_SYMBOL,
              *(const int *)request->context);
  return true;
}

static Build *create(const int *answer, const char *cache_root) {
  return build_create(&(BuildRequest){write_answer, answer, instruction_set_current(), cache_root});
}

static Build *start(const int *answer, const char *cache_name) {
  Path cache = at(cache_name);
  Build *build = create(answer, cache.text);
  if (build) build_start(build);
  return build;
}

static int finish(Build *build) {
  EXPECT(build_wait(PATIENCE_SECONDS));
  if (!build) return NO_ANSWER;
  const int *result = build_result(build);
  EXPECT((result == NULL) != (build_failure(build) == NULL));
  int answer = result ? *result : NO_ANSWER;
  build_release(build);
  return answer;
}

static int build_answer(int answer, const char *cache_name) {
  return finish(start(&answer, cache_name));
}

static void expect_failure(const char *reason) {
  Build *build = start(&(int){1}, "failures");
  EXPECT(build_wait(PATIENCE_SECONDS));
  const char *failure = build_failure(build);
  EXPECT_THAT(failure && strstr(failure, reason), "%s, not %s", failure ? failure : "none", reason);
  EXPECT(finish(build) == NO_ANSWER);
}

static void test_the_cache_is_keyed_by_content_compiler_and_cpu(void) {
  use_real_compiler();
  EXPECT(build_answer(1, "keys/deep") == 1 && real_runs() == 1);
  EXPECT(build_answer(1, "keys/deep") == 1 && real_runs() == 1);
  EXPECT(build_answer(2, "keys/deep") == 2 && real_runs() == 2);
  Path compiler = at("real");
  EXPECT(utimensat(AT_FDCWD, compiler.text, (struct timespec[]){{1, 0}, {1, 0}}, 0) == 0);
  EXPECT(build_answer(1, "keys/deep") == 1 && real_runs() == 3);
  InstructionSet set = instruction_set_current();
  instruction_set_select(INSTRUCTION_SET_PORTABLE);
  EXPECT(build_answer(1, "keys/deep") == 1 && real_runs() == 3 + (set != INSTRUCTION_SET_PORTABLE));
  instruction_set_select(set);
}

static void test_a_build_is_dormant_until_it_is_started(void) {
  static const int answers[] = {10, 11, 12};
  Build *first = create(&answers[0], NULL), *released = create(&answers[1], NULL);
  Build *last = create(&answers[2], NULL);
  build_release(released);
  build_start(last);
  EXPECT(finish(last) == answers[2] && !build_result(first));
  build_start_all();
  EXPECT(finish(first) == answers[0]);
}

static void test_a_damaged_entry_is_built_again(void) {
  Path entry;
  EXPECT(build_answer(3, "damaged") == 3 && count_files("damaged/native/*", &entry) == 1);
  int runs = real_runs();
  int descriptor = open(entry.text, O_WRONLY);
  EXPECT(lseek(descriptor, 2000, SEEK_SET) > 0 && file_write_and_close(descriptor, "damage", 6));
  EXPECT(build_answer(3, "damaged") == 3 && real_runs() == runs + 1);
  EXPECT(truncate(entry.text, 5000) == 0);
  EXPECT(build_answer(3, "damaged") == 3 && real_runs() == runs + 2);
  EXPECT(build_answer(3, "damaged") == 3 && real_runs() == runs + 2);
}

static void test_a_cache_that_is_shared_or_unusable_is_done_without(void) {
  Path outer = at("open"), inner = at("open/native");
  struct stat status = {0};
  EXPECT(build_answer(4, "open") == 4 && stat(inner.text, &status) == 0);
  EXPECT((status.st_mode & (S_IRWXG | S_IRWXO)) == 0);
  int runs = real_runs();
  EXPECT(chmod(inner.text, 0770) == 0 && build_answer(4, "open") == 4 && real_runs() == runs + 1);
  EXPECT(chmod(inner.text, 0700) == 0 && chmod(outer.text, 0777) == 0);
  EXPECT(build_answer(4, "open") == 4 && real_runs() == runs + 2);
  EXPECT(build_answer(4, "real/is-a-file") == 4);
}

static bool add_entry(const Cache *cache, const char *name, time_t used) {
  Text key = {(char *)name, strlen(name), 0, false};
  Path library = at("library"), entry;
  return cache_add(cache, &key, library.text, &entry) &&
         utimensat(AT_FDCWD, entry.text, (struct timespec[]){{used, 0}, {used, 0}}, 0) == 0;
}

static bool has_entry(const Cache *cache, const char *name) {
  Path entry;
  return cache_find(cache, &(Text){(char *)name, strlen(name), 0, false}, &entry);
}

static void test_the_cache_is_bounded_and_survives_a_full_disk(void) {
  Cache cache;
  Path directory = at("bounded");
  EXPECT(file_create(root, "library", "twenty-one characters") &&
         cache_open(directory.text, &cache));
  EXPECT(file_create(cache.directory.text, "notes.txt", "not ours to remove"));
  cache.capacity = 100; /* three entries of 30 bytes */
  EXPECT(add_entry(&cache, "a", 1) && add_entry(&cache, "b", 2) && add_entry(&cache, "c", 3));
  EXPECT(has_entry(&cache, "a") && add_entry(&cache, "d", 4));
  EXPECT(has_entry(&cache, "a") && !has_entry(&cache, "b") && has_entry(&cache, "c"));
  EXPECT(count_files("bounded/native/*", NULL) == 4);

  struct rlimit before;
  cache.capacity = CACHE_BYTES;
  EXPECT(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &before) == 0);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, before.rlim_max});
  bool added = add_entry(&cache, "e", 5);
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT(!added && count_files("bounded/native/*", NULL) == 4);
}

static void test_a_missing_or_failing_compiler_is_reported(void) {
  setenv("CC", "/no/such/cc", 1);
  expect_failure("no C compiler `/no/such/cc`");
  use_compiler("failing", "echo out of order >&2; exit 1");
  expect_failure("out of order");
  use_compiler("idle", "exit 0");
  expect_failure("cannot load");
  EXPECT(count_files("failures/native/*", NULL) == 0);
}

/* Waits until the hanging compiler runs, and gives its process. */
static pid_t hanging_compiler(void) {
  Path mark;
  for (int i = 0; count_files("run-hanging-*", &mark) == 0; i++) {
    if (!EXPECT(i < PATIENCE_SECONDS * 100)) return getpid();
    usleep(10000);
  }
  EXPECT(unlink(mark.text) == 0);
  return (pid_t)strtol(strrchr(mark.text, '-') + 1, NULL, 10);
}

static bool child_succeeded(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static void test_release_ends_the_compiler(void) {
  static const int answer = 5;
  use_hanging_compiler();
  Build *running = start(&answer, "cancelled"), *queued = start(&answer, "cancelled");
  pid_t compiler = hanging_compiler();
  EXPECT(!build_wait(0.05) && !build_result(running) && !build_failure(running));
  EXPECT(getpriority(PRIO_PROCESS, (id_t)compiler) > getpriority(PRIO_PROCESS, 0) ||
         getpriority(PRIO_PROCESS, 0) == 19);
  build_release(queued);
  build_release(running);
  EXPECT(build_wait(PATIENCE_SECONDS) && kill(compiler, 0) != 0);
}

static void test_exit_ends_the_compiler(void) {
  static const int answer = 6;
  use_hanging_compiler();
  fflush(stdout);
  pid_t child = fork();
  if (child == 0) {
    Build *build = start(&answer, "exit");
    while (count_files("run-hanging-*", NULL) == 0 && !build_failure(build)) usleep(10000);
    exit(0);
  }
  EXPECT(child_succeeded(child) && kill(hanging_compiler(), 0) != 0);
}

/* Both processes then add the same entry at about the same time. */
static void test_a_forked_child_finishes_its_own_copy_of_a_build(void) {
  static const int answer = 7;
  use_compiler("slow", "sleep 0.2; exec cc \"$@\"");
  Build *build = start(&answer, "forked");
  while (count_files("run-slow-*", NULL) == 0 && !build_failure(build)) usleep(10000);
  pid_t child = fork();
  if (child == 0) _exit(finish(build) != answer);
  EXPECT(finish(build) == answer && child_succeeded(child));
  EXPECT(count_files("forked/native/*", NULL) == 1);
}

/* With an empty environment, so that the requests are those of the build and not of its copy. */
static void test_running_out_of_memory_leaks_nothing(void) {
  extern char **environ;
  char **before = environ;
  use_compiler("idle", "exit 0");
  Text setting = {0};
  text_append(&setting, "CC=%s", getenv("CC"));
  environ = (char *[]){setting.characters, NULL};
  for (int64_t failing = 0, requests = 1; failing < requests; failing++) {
    memory_watch_begin(failing);
    EXPECT(build_answer(8, "memory") == NO_ANSWER);
    MemoryReport report = memory_watch_end();
    EXPECT(report.leaked_blocks == 0);
    requests = report.requests + (report.requests > failing);
  }
  environ = before;
  text_release(&setting);
}

int main(void) {
  if (!EXPECT(mkdtemp(root) != NULL && setenv("TMPDIR", root, 1) == 0)) return expect_summary();
  test_the_cache_is_keyed_by_content_compiler_and_cpu();
  test_a_build_is_dormant_until_it_is_started();
  test_a_damaged_entry_is_built_again();
  test_a_cache_that_is_shared_or_unusable_is_done_without();
  test_the_cache_is_bounded_and_survives_a_full_disk();
  test_a_missing_or_failing_compiler_is_reported();
  test_release_ends_the_compiler();
  test_exit_ends_the_compiler();
  test_a_forked_child_finishes_its_own_copy_of_a_build();
  test_running_out_of_memory_leaks_nothing();
  EXPECT(count_files("stator-build-*", NULL) == 0);
  file_remove_tree(root);
  return expect_summary();
}
