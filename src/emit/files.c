/* Files and directories. No descriptor leaks into a program that the host starts meanwhile. */
#define _GNU_SOURCE
#include "emit/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool path_join(Path *path, const char *directory, const char *name) {
  int length = snprintf(path->text, sizeof path->text, "%s/%s", directory, name);
  if (length > 0 && (size_t)length < sizeof path->text) return true;
  errno = ENAMETOOLONG;
  return false;
}

bool file_make_parents(const char *path) {
  Path prefix;
  if (!path_join(&prefix, path, "")) return false;
  prefix.text[strlen(path)] = '\0';
  for (char *slash = strchr(prefix.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (mkdir(prefix.text, S_IRWXU) != 0 && errno != EEXIST) return false;
    *slash = '/';
  }
  return true;
}

bool file_read(const char *path, Text *contents) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return false;
  char piece[BUFSIZ];
  ssize_t count = 0;
  while (!contents->failed && (count = read(descriptor, piece, sizeof piece)) > 0) {
    text_append_bytes(contents, piece, (size_t)count);
  }
  close(descriptor);
  return count == 0 && !contents->failed;
}

bool file_write_and_close(int descriptor, const char *bytes, size_t count) {
  if (descriptor < 0) return false;
  while (count > 0) {
    ssize_t written = write(descriptor, bytes, count);
    if (written <= 0) break;
    bytes += written;
    count -= (size_t)written;
  }
  return close(descriptor) == 0 && count == 0;
}

bool file_create(const char *directory, const char *name, const char *text) {
  Path path;
  if (!path_join(&path, directory, name) || !file_make_parents(path.text)) return false;
  int descriptor = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  return file_write_and_close(descriptor, text, strlen(text));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  (void)remove(path);
  return 0;
}

void file_remove_tree(const char *path) {
  enum { OPEN_DIRECTORIES = 4 };
  (void)nftw(path, remove_entry, OPEN_DIRECTORIES, FTW_DEPTH | FTW_PHYS);
}
