/* Fuzzes the text of graphs, and with it all that compiles and runs one. */
#include <string.h>

#include "fuzz/fuzzer.h"
#include "ir/format.h"
#include "support/random_graph.h"
#include "support/trial.h"

enum { FRESH_ONE_IN = 200 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  Error error;
  if (text) require(trial_of_graph(text, &error) != STATUS_INTERNAL, error.message);
  free(text);
  return 0;
}

/* The seeds are mostly of ATen operators, so graphs of primitives are made here. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  Dice dice = {.seed = seed};
  if (!dice_one_in(&dice, FRESH_ONE_IN)) return mutate_text((char *)data, size, room, &dice);
  RandomGraphOptions options = {1 + dice_below(&dice, 4), 300, true, false, true, true};
  Graph *graph = random_graph_create(seed, &options).graph;
  Text text = {0};
  graph_print(graph, &text);
  if (text.length <= room) memcpy(data, text_string(&text), size = text.length);
  text_release(&text);
  graph_destroy(graph);
  return size;
}
