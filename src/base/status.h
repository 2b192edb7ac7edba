/* Errors as values. A function that can fail returns a Status and describes the failure in the
 * caller's Error; callers add context on the way out, and the binding raises once, at the edge. */
#ifndef STATOR_BASE_STATUS_H
#define STATOR_BASE_STATUS_H

#include <stdint.h>

typedef enum Status {
  STATUS_OK = 0,
  STATUS_NO_MEMORY,
  STATUS_UNSUPPORTED, /* valid, but beyond us: someone else must run it */
  STATUS_INVALID,     /* malformed input: graph text, an argument of the API */
  STATUS_INTERNAL,    /* our own bug */
  STATUS_BAD_DATA,    /* a kernel met an index out of range or an integer division by zero */
  STATUS_SIDE_EXIT,   /* a `check` node did not hold */
  STATUS_HOST_FAILED, /* a callback of the host failed; the host has the details */
  STATUS_SYSTEM,      /* a file could not be read or written */
} Status;

enum { ERROR_MESSAGE_BYTES = 512, ERROR_MAX_STAGES = 12 };

/* One step of the way from a failure to the edge. The strings are literals. */
typedef struct ErrorStage {
  const char *name;
  const char *file;
  int line;
} ErrorStage;

/* Written only on failure, so a caller need not initialise it. */
typedef struct Error {
  Status status;
  int32_t origin; /* the node of the captured graph that is at fault, or -1 */
  int stage_count;
  ErrorStage stages[ERROR_MAX_STAGES]; /* innermost first */
  char message[ERROR_MESSAGE_BYTES];
} Error;

Status error_set_at(Error *error, Status status, ErrorStage stage, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
Status error_note_at(Error *error, ErrorStage stage);
/* Puts words and a colon before the message, and returns the error's status. */
Status error_prefix(Error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Starts an error, and evaluates to its status. */
#define error_set(error, status, ...)                                                              \
  error_set_at(error, status, (ErrorStage){__func__, __FILE__, __LINE__}, __VA_ARGS__)
#define error_no_memory(error) error_set(error, STATUS_NO_MEMORY, "out of memory")

/* Adds the stage that an error passes through, and evaluates to its status. */
#define error_note(error, stage_name)                                                              \
  error_note_at(error, (ErrorStage){stage_name, __FILE__, __LINE__})

/* Returns a failing status to the caller. */
#define TRY(expression)                                                                            \
  do {                                                                                             \
    Status tried_status = (expression);                                                            \
    if (tried_status != STATUS_OK) return tried_status;                                            \
  } while (0)

#endif
