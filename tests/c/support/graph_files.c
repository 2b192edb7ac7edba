#include "support/graph_files.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "ir/format.h"
#include "ir/verify.h"
#include "support/expect.h"

Graph *graph_from_text(const char *name, const char *text) {
  Graph *graph = NULL;
  Error error;
  Status status = graph_parse(text, &graph, &error);
  if (status == STATUS_OK) status = graph_verify(graph, &error);
  if (EXPECT_THAT(status == STATUS_OK, "%s: %s", name, error.message)) return graph;
  graph_destroy(graph);
  return NULL;
}

static Text print_without_origins(Graph *graph) {
  for (uint32_t i = 0; i < graph->nodes.count; i++) graph->nodes.items[i].origin = (NodeId)i;
  Text text = {0};
  graph_print(graph, &text);
  return text;
}

void expect_same_graphs(const char *name, Graph *actual, Graph *expected) {
  Text found = print_without_origins(actual);
  Text wanted = print_without_origins(expected);
  EXPECT_THAT(strcmp(text_string(&found), text_string(&wanted)) == 0, "%s gives\n%sinstead of\n%s",
              name, text_string(&found), text_string(&wanted));
  text_release(&found);
  text_release(&wanted);
}

static Text read_file(const char *path) {
  Text text = {0};
  FILE *file = fopen(path, "r");
  if (!file) return text;
  char piece[BUFSIZ];
  for (size_t count; (count = fread(piece, 1, sizeof piece, file)) > 0;) {
    text_append_bytes(&text, piece, count);
  }
  fclose(file);
  return text;
}

void for_each_graph_file(const char *pattern,
                         void (*test)(const char *path, const char *before, const char *after)) {
  static const char DIVIDER[] = "\n---\n";
  glob_t found;
  if (!EXPECT_THAT(glob(pattern, 0, NULL, &found) == 0, "no file matches %s", pattern)) return;
  for (size_t i = 0; i < found.gl_pathc; i++) {
    Text text = read_file(found.gl_pathv[i]);
    char *divider = text.characters ? strstr(text.characters, DIVIDER) : NULL;
    EXPECT_THAT(divider != NULL, "%s has no `---` line", found.gl_pathv[i]);
    if (divider) {
      *divider = '\0';
      test(found.gl_pathv[i], text.characters, divider + strlen(DIVIDER));
    }
    text_release(&text);
  }
  globfree(&found);
}

void expect_survives_each_allocation(const char *name, Status (*attempt)(const void *context),
                                     const void *context) {
  for (int64_t failing = 0;; failing++) {
    memory_watch_begin(failing);
    Status status = attempt(context);
    MemoryReport report = memory_watch_end();
    bool was_refused = failing < report.requests;
    EXPECT_THAT(status == STATUS_OK || (was_refused && status == STATUS_NO_MEMORY),
                "%s gives status %d without allocation %" PRId64, name, status, failing);
    EXPECT_THAT(report.leaked_blocks == 0, "%s leaks without allocation %" PRId64, name, failing);
    if (!was_refused) return;
  }
}
