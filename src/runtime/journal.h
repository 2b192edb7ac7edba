/* The old contents of what the parts of a run have overwritten in its inputs, which a failure in a
 * later part puts back. */
#ifndef STATOR_RUNTIME_JOURNAL_H
#define STATOR_RUNTIME_JOURNAL_H

#include "base/array.h"

typedef struct JournalEntry {
  char *original;
  size_t bytes;
} JournalEntry;

/* A zeroed one is empty. */
typedef struct Journal {
  ARRAY(JournalEntry) entries;
  ARRAY(char) contents;
  bool failed; /* sticky: memory ran out */
} Journal;

void journal_keep(Journal *journal, char *original, size_t bytes);
void journal_restore(const Journal *journal);
void journal_release(Journal *journal);

#endif
