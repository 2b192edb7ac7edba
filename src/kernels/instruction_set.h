/* Which build of the kernels runs. A *.simd.c file is compiled once per instruction set and exports
 * its symbols under VECTOR_SYMBOL (kernels/vector.h); ordinary code picks among them:
 *
 *   const Kernels VECTOR_SYMBOL(kernels) = {...};                    in the .simd.c file
 *   INSTRUCTION_SET_DECLARE(const Kernels, kernels);                 in its header
 *   const Kernels *chosen = INSTRUCTION_SET_CHOOSE(kernels, instruction_set_current());
 *
 * The symbol may be a function too, declared through a typedef of its type. */
#ifndef STATOR_KERNELS_INSTRUCTION_SET_H
#define STATOR_KERNELS_INSTRUCTION_SET_H

#include <stdbool.h>

/* From the slowest to the fastest. */
#define STATOR_INSTRUCTION_SETS(X) /* identifier, name, float32 lanes */                           \
  X(PORTABLE, "portable", 4)                                                                       \
  X(NEON, "neon", 4)                                                                               \
  X(AVX2, "avx2", 8)                                                                               \
  X(AVX512, "avx512", 16)

typedef enum InstructionSet {
#define X(identifier, name, lanes) INSTRUCTION_SET_##identifier,
  STATOR_INSTRUCTION_SETS(X)
#undef X
      INSTRUCTION_SET_COUNT
} InstructionSet;

const char *instruction_set_name(InstructionSet set);
int instruction_set_lanes(InstructionSet set);
bool instruction_set_is_supported(InstructionSet set);

/* The one that STATOR_INSTRUCTION_SET names, if this CPU has it, else the fastest that it has. */
InstructionSet instruction_set_current(void);

/* Overrides the choice, for the whole process. False, with no change, if the CPU lacks the set.
 * Plans compiled earlier must not run afterwards. */
bool instruction_set_select(InstructionSet set);

#if defined(STATOR_ONLY_SET) /* what `stator emit-c` writes is built for the one set of this name  \
                              */
#define INSTRUCTION_SET_PASTE(name, only) name##_##only
#define INSTRUCTION_SET_SYMBOL(name, only) INSTRUCTION_SET_PASTE(name, only)
#define INSTRUCTION_SET_DECLARE(type, name)                                                        \
  extern type INSTRUCTION_SET_SYMBOL(name, STATOR_ONLY_SET)
#define INSTRUCTION_SET_CHOOSE(name, set)                                                          \
  ((void)(set), &INSTRUCTION_SET_SYMBOL(name, STATOR_ONLY_SET))
#elif defined(__x86_64__)
#define INSTRUCTION_SET_DECLARE(type, name) extern type name##_portable, name##_avx2, name##_avx512
#define INSTRUCTION_SET_CHOOSE(name, set)                                                          \
  ((set) == INSTRUCTION_SET_AVX512 ? &name##_avx512                                                \
   : (set) == INSTRUCTION_SET_AVX2 ? &name##_avx2                                                  \
                                   : &name##_portable)
#elif defined(__aarch64__)
#define INSTRUCTION_SET_DECLARE(type, name) extern type name##_portable, name##_neon
#define INSTRUCTION_SET_CHOOSE(name, set)                                                          \
  ((set) == INSTRUCTION_SET_NEON ? &name##_neon : &name##_portable)
#else
#define INSTRUCTION_SET_DECLARE(type, name) extern type name##_portable
#define INSTRUCTION_SET_CHOOSE(name, set) ((void)(set), &name##_portable)
#endif

#endif
