/* Graphs that are made to do harm, most of them found by the fuzzers. After its `---` each file has
 * words of the error that it must get, or `accepted`. Some show their fault only to a sanitizer. */
#include <string.h>

#include "support/expect.h"
#include "support/graph_files.h"
#include "support/trial.h"

static void test_file(const char *path, const char *text, const char *verdict) {
  Error error;
  Status status = trial_of_graph(text, &error);
  const char *outcome = status == STATUS_OK ? "accepted" : error.message;
  Text words = {0};
  text_append_bytes(&words, verdict, strcspn(verdict, "\n"));
  EXPECT_THAT(status != STATUS_INTERNAL && words.length > 0 && strstr(outcome, text_string(&words)),
              "%s: %s", path, outcome);
  text_release(&words);
}

int main(void) {
  for_each_graph_file("tests/c/hostile/*.graph", test_file);
  return expect_summary();
}
