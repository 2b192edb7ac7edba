#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

Status error_set_at(Error *error, Status status, ErrorStage stage, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  error->status = status;
  error->origin = -1;
  error->stage_count = 0;
  return error_note_at(error, stage);
}

Status error_note_at(Error *error, ErrorStage stage) {
  if (error->stage_count < ERROR_MAX_STAGES) error->stages[error->stage_count++] = stage;
  return error->status;
}

Status error_prefix(Error *error, const char *format, ...) {
  char rest[ERROR_MESSAGE_BYTES];
  memcpy(rest, error->message, sizeof rest);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(error->message, sizeof error->message, format, arguments);
  va_end(arguments);
  size_t used = strlen(error->message);
  size_t room = sizeof error->message - used;
  (void)snprintf(error->message + used, room, ": %.*s", (int)room, rest);
  return error->status;
}
