/* Follows the versions of each input that the graph overwrites. If each is dead by the time that
 * the next is made, they can all live in the input, and a cut between two of them copies nothing.
 */
#include "ir/compare.h"
#include "schedule/outline/cutter.h"

/* Copying this much across a cut costs next to nothing. */
enum { SMALL_BYTES = 1 << 14 };

/* The value of which `value` is the next version, or NO_VALUE. */
static ValueId version_before(const Cutter *cutter, ValueId value) {
  const Graph *graph = cutter->graph;
  NodeId id = graph->values.items[value].producer;
  const Node *node = &graph->nodes.items[id];
  if (!cutter_is_work(cutter, id) || op_info(node->op)->class == CLASS_CONTROL) return NO_VALUE;
  if (node->argument_count == 0 || node->arguments[0].kind != ARGUMENT_VALUE) return NO_VALUE;
  ValueId before = node->arguments[0].value;
  const Type *old = graph_type(graph, before);
  const Type *own = graph_type(graph, value);
  bool fits = old->dtype == own->dtype && types_have_same_sizes(old, own);
  return fits && cutter->last_users[before] == id && cutter->homes[before] == NO_SLOT ? before
                                                                                      : NO_VALUE;
}

bool versions_find_homes(Cutter *cutter) {
  const Graph *graph = cutter->graph;
  bool all_are_cheap = true;
  for (uint32_t i = 0; i < graph->outputs.count; i++) {
    Output output = graph->outputs.items[i];
    if (output.into_input < 0) continue;
    ValueId input = graph->inputs.items[output.into_input];
    ValueId first = cutter->homes[output.value] == NO_SLOT ? output.value : NO_VALUE;
    while (first != NO_VALUE && first != input) first = version_before(cutter, first);
    const Type *type = graph_type(graph, input);
    all_are_cheap &= first == input ||
                     type_element_count(type) * (int64_t)dtype_bytes(type->dtype) <= SMALL_BYTES;
    for (ValueId value = output.value; first == input && value != input;
         value = version_before(cutter, value)) {
      cutter->homes[value] = SLOT_FIRST_INPUT + output.into_input;
    }
  }
  return all_are_cheap;
}
