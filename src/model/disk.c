/* Maps and replaces files. No descriptor leaks into a program that the host starts meanwhile. */
#define _GNU_SOURCE
#include "model/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_ATTEMPTS = 100, READ_WRITE_FOR_ALL = 0666, PERMISSION_BITS = 0777 };

static Status fail(Error *error, const char *action, int number) {
  if (number == ENOMEM) return error_no_memory(error);
  return error_set(error, STATUS_SYSTEM, "cannot %s it: %s", action, strerror(number));
}

/* These two give an errno. */
static int read_stream(int descriptor, Mapping *mapping) {
  char piece[BUFSIZ];
  for (ssize_t count; (count = read(descriptor, piece, sizeof piece)) != 0;) {
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) text_append_bytes(&mapping->copy, piece, (size_t)count);
    if (mapping->copy.failed) return ENOMEM;
  }
  mapping->bytes = mapping->copy.characters;
  mapping->length = mapping->copy.length;
  return 0;
}

static int map(int descriptor, Mapping *mapping) {
  struct stat status;
  if (fstat(descriptor, &status) != 0) return errno;
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_stream(descriptor, mapping);
  void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (bytes == MAP_FAILED) return errno;
  mapping->bytes = bytes;
  mapping->length = (size_t)status.st_size;
  return 0;
}

Status mapping_open(const char *path, Mapping *mapping, Error *error) {
  *mapping = (Mapping){0};
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return fail(error, "open", errno);
  int failure = map(descriptor, mapping);
  close(descriptor);
  if (!failure) return STATUS_OK;
  mapping_release(mapping);
  return fail(error, "read", failure);
}

void mapping_release(Mapping *mapping) {
  if (mapping->bytes && mapping->bytes != mapping->copy.characters) {
    munmap((void *)mapping->bytes, mapping->length);
  }
  text_release(&mapping->copy);
  *mapping = (Mapping){0};
}

/* In the target's directory, since renaming is atomic only within one file system. */
static void open_temporary(Draft *draft) {
  static atomic_uint serial;
  const char *target = text_string(&draft->target);
  const char *slash = strrchr(target, '/');
  draft->failure = EEXIST;
  for (int i = 0; i < NAME_ATTEMPTS && draft->failure == EEXIST; i++) {
    draft->temporary.length = 0;
    text_append(&draft->temporary, "%.*s.stator-%ld-%u.partial",
                slash ? (int)(slash - target) + 1 : 0, target, (long)getpid(), serial++);
    if (draft->target.failed || draft->temporary.failed) {
      draft->failure = ENOMEM;
      return;
    }
    draft->descriptor = open(draft->temporary.characters, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                             READ_WRITE_FOR_ALL);
    draft->failure = draft->descriptor < 0 ? errno : 0;
  }
}

Draft draft_begin(const char *path) {
  Draft draft = {.descriptor = -1};
  struct stat status;
  bool exists = stat(path, &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    draft.descriptor = open(path, O_WRONLY | O_CLOEXEC);
    if (draft.descriptor < 0) draft.failure = errno;
    return draft;
  }
  char resolved[PATH_MAX];
  text_append(&draft.target, "%s", exists && realpath(path, resolved) ? resolved : path);
  open_temporary(&draft);
  if (exists && !draft.failure) (void)fchmod(draft.descriptor, status.st_mode & PERMISSION_BITS);
  return draft;
}

void draft_write(Draft *draft, const void *bytes, size_t count) {
  for (size_t done = 0; !draft->failure && done < count;) {
    ssize_t written = write(draft->descriptor, (const char *)bytes + done, count - done);
    if (written > 0) done += (size_t)written;
    if (written == 0 || (written < 0 && errno != EINTR)) draft->failure = written ? errno : EIO;
  }
}

Status draft_commit(Draft *draft, Error *error) {
  const char *temporary = draft->descriptor >= 0 ? draft->temporary.characters : NULL;
  int failure = draft->failure;
  if (temporary && !failure && fsync(draft->descriptor) != 0) failure = errno;
  if (draft->descriptor >= 0 && close(draft->descriptor) != 0 && !failure) failure = errno;
  if (temporary && !failure && rename(temporary, draft->target.characters) != 0) failure = errno;
  if (temporary && failure) unlink(temporary);
  text_release(&draft->target);
  text_release(&draft->temporary);
  return failure ? fail(error, "write", failure) : STATUS_OK;
}
