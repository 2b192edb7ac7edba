/* Finds the instruction sets of this CPU, and remembers the one in use. */
#include "kernels/instruction_set.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *name;
  int lanes;
} sets[] = {
#define X(identifier, name, lanes) {name, lanes},
    STATOR_INSTRUCTION_SETS(X)
#undef X
};

/* Threads that race to make the first choice all make the same one. */
static _Atomic InstructionSet current = INSTRUCTION_SET_COUNT;

const char *instruction_set_name(InstructionSet set) { return sets[set].name; }

int instruction_set_lanes(InstructionSet set) { return sets[set].lanes; }

bool instruction_set_is_supported(InstructionSet set) {
#if defined(__x86_64__)
  /* Every CPU with AVX2 and FMA has F16C, for which older compilers cannot ask. */
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (set == INSTRUCTION_SET_AVX2) return avx2;
  if (set == INSTRUCTION_SET_AVX512) {
    return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  }
#elif defined(__aarch64__)
  if (set == INSTRUCTION_SET_NEON) return true;
#endif
  return set == INSTRUCTION_SET_PORTABLE;
}

static InstructionSet default_set(void) {
  const char *wanted = getenv("STATOR_INSTRUCTION_SET");
  InstructionSet fastest = INSTRUCTION_SET_PORTABLE;
  for (InstructionSet set = 0; set < INSTRUCTION_SET_COUNT; set++) {
    if (!instruction_set_is_supported(set)) continue;
    if (wanted && strcmp(wanted, sets[set].name) == 0) return set;
    fastest = set;
  }
  return fastest;
}

InstructionSet instruction_set_current(void) {
  InstructionSet set = atomic_load_explicit(&current, memory_order_relaxed);
  if (set == INSTRUCTION_SET_COUNT) {
    set = default_set();
    atomic_store_explicit(&current, set, memory_order_relaxed);
  }
  return set;
}

bool instruction_set_select(InstructionSet set) {
  if (!instruction_set_is_supported(set)) return false;
  atomic_store_explicit(&current, set, memory_order_relaxed);
  return true;
}
