/* A journal: see journal.h. The latest entry is put back first, so the oldest contents prevail. */
#include "runtime/journal.h"

#include <string.h>

void journal_keep(Journal *journal, char *original, size_t bytes) {
  if (bytes == 0) return;
  uint32_t count = journal->entries.count;
  if (!ARRAY_RESERVE(&journal->entries, count + 1) ||
      !ARRAY_RESERVE(&journal->contents, journal->contents.count + bytes)) {
    journal->failed = true;
    return;
  }
  memcpy(journal->contents.items + journal->contents.count, original, bytes);
  journal->contents.count += (uint32_t)bytes;
  JournalEntry *entries = journal->entries.items;
  if (count > 0 && entries[count - 1].original + entries[count - 1].bytes == original) {
    entries[count - 1].bytes += bytes;
  } else {
    entries[journal->entries.count++] = (JournalEntry){original, bytes};
  }
}

void journal_restore(const Journal *journal) {
  size_t end = journal->contents.count;
  for (uint32_t i = journal->entries.count; i-- > 0;) {
    const JournalEntry *entry = &journal->entries.items[i];
    end -= entry->bytes;
    memcpy(entry->original, journal->contents.items + end, entry->bytes);
  }
}

void journal_release(Journal *journal) {
  ARRAY_RELEASE(&journal->entries);
  ARRAY_RELEASE(&journal->contents);
}
