/* What the micro-kernels that multiply have in common. */
#ifndef STATOR_KERNELS_DENSE_MULTIPLY_H
#define STATOR_KERNELS_DENSE_MULTIPLY_H

#include "kernels/dense/registers.h"

/* sum + a * b, where twins add both of their products. The assembly spares a build of its own for
 * the one instruction, which only a CPU that has it ever reaches. */
VECTOR_INLINE Vector accumulate(Vector a, Vector b, Vector sum, Format format) {
  if (format != FORMAT_TWINS) return multiply_add(a, b, sum);
#if HAS_TWINS
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
  return sum;
}

/* A larger tile spreads the cost of its loop well enough. */
#if defined(STATOR_VECTOR_AVX2)
#define UNROLLS_TILES 1
#else
#define UNROLLS_TILES 0
#endif

/* For unrolled steps, whose loads a compiler would otherwise hoist until the sums spill. */
VECTOR_INLINE Vector accumulate_in_order(Vector a, Vector b, Vector sum) {
#if UNROLLS_TILES
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
#else
  return multiply_add(a, b, sum);
#endif
}

/* How many of the steps that a kernel has left lie in the current run. */
VECTOR_INLINE int64_t take_steps(Prefetch *prefetch, int64_t steps) {
  if (prefetch->steps_left == 0) {
    if (prefetch->runs == 0) {
      prefetch->at = (const char *)prefetch;
      prefetch->advance = 0;
      return steps;
    }
    prefetch->runs--;
    prefetch->at = prefetch->next_run;
    prefetch->next_run += prefetch->run_stride;
    prefetch->steps_left = prefetch->run_steps;
  }
  if (steps > prefetch->steps_left) steps = prefetch->steps_left;
  prefetch->steps_left -= steps;
  return steps;
}

VECTOR_INLINE const char *request(const char *at, int64_t advance, int requests) {
  VECTOR_UNROLL
  for (int i = 0; i < requests; i++, at += advance) __builtin_prefetch(at, 0, 2);
  return at;
}

/* Adds neighbouring lanes of `count` vectors, which leaves half as many. */
VECTOR_INLINE int add_neighbours(Vector *halved, const Vector *sums, int count) {
  VECTOR_UNROLL
  for (int i = 0; i < count; i += 2) {
    Vector a = sums[i], b = sums[i + 1 < count ? i + 1 : i];
    halved[i / 2] = vector_evens(a, b) + vector_odds(a, b);
  }
  return (count + 1) / 2;
}

#endif
