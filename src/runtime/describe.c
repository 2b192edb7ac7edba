/* What an executable tells about itself. A staged one answers for its parts. */
#include <string.h>

#include "emit/source.h"
#include "runtime/staged.h"
#include "runtime/task.h"

bool executable_is_staged(const Executable *executable) { return executable->staged != NULL; }

int executable_part_count(const Executable *executable) {
  return executable->staged ? (int)executable->staged->variants_count : 1;
}

Executable *executable_part(const Executable *executable, int index) {
  return executable->staged ? executable->staged->variants[index].first->executable
                            : (Executable *)executable;
}

long executable_plan_count(const Executable *executable) {
  if (!executable->staged) return 1;
  long count = 0;
  for (int i = 0; i < executable_part_count(executable); i++) {
    count += executable->staged->variants[i].compile_count;
  }
  return count;
}

const Graph *executable_graph(const Executable *executable) {
  return executable->staged ? executable->staged->outline.graph : executable->graph;
}

const Plan *executable_plan(const Executable *executable) { return &executable->plan; }

int executable_kernel_count(const Executable *executable) {
  int count = 0;
  for (uint32_t i = 0; i < executable->plan.steps.count; i++) {
    count += step_is_kernel(&executable->plan.steps.items[i]);
  }
  for (uint32_t i = 0; executable->staged && i < executable->staged->outline.stages.count; i++) {
    const Stage *stage = &executable->staged->outline.stages.items[i];
    if (stage->kind == STAGE_RUN)
      count += executable_kernel_count(executable_part(executable, stage->part));
  }
  return count;
}

bool executable_wants_threads(const Executable *executable) {
  return executable->wants_threads || executable->staged;
}

void executable_print(const Executable *executable, Text *text) {
  if (executable->staged) outline_print(&executable->staged->outline, text);
  for (int i = 0; i < executable_part_count(executable); i++) {
    if (executable->staged) text_append(text, "part %d: ", i);
    plan_print(&executable_part(executable, i)->plan, text);
  }
}

static bool has_listed(const char *names, const char *name) {
  size_t length = strlen(name);
  for (const char *at = names; (at = strstr(at, name)); at++) {
    if ((at == names || at[-1] == ' ') && (at[length] == ',' || !at[length])) return true;
  }
  return false;
}

void executable_list_host_operators(const Executable *executable, Text *names) {
  for (int part = 0; part < executable_part_count(executable); part++) {
    const Graph *graph = executable_graph(executable_part(executable, part));
    for (uint32_t i = 0; i < graph->nodes.count; i++) {
      const Node *node = &graph->nodes.items[i];
      if (node->op != OP_HOST || has_listed(text_string(names), node->target)) continue;
      text_append(names, "%s%s", names->length ? ", " : "", node->target);
    }
  }
}

bool executable_print_source(const Executable *executable, Text *text) {
  bool has_source = false;
  for (int i = 0; i < executable_part_count(executable); i++) {
    has_source |=
        source_write(&executable_part(executable, i)->plan, instruction_set_current(), text);
  }
  return has_source;
}

const char *executable_native_failure(const Executable *executable) {
  const char *failure = NULL;
  for (int i = 0; i < executable_part_count(executable) && !failure; i++) {
    const Build *build = executable_part(executable, i)->native.build;
    if (build) failure = build_failure(build);
  }
  return failure;
}

bool executable_is_native(const Executable *executable) {
  bool is_native = false;
  for (int i = 0; i < executable_part_count(executable); i++) {
    is_native |= native_steps(&executable_part(executable, i)->native) != NULL;
  }
  return is_native;
}
