/* What the micro-kernels that multiply have in common. */
#ifndef STATOR_KERNELS_DENSE_MULTIPLY_H
#define STATOR_KERNELS_DENSE_MULTIPLY_H

#include "kernels/dense/registers.h"

enum { LINE_BYTES = 64 };

/* sum + a * b, where twins add both of their products. The assembly spares a build of its own for
 * the one instruction, which only a CPU that has it ever reaches. */
VECTOR_INLINE Vector accumulate(Vector a, Vector b, Vector sum, Format format) {
  if (format != FORMAT_TWINS) return multiply_add(a, b, sum);
#if HAS_TWINS
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#endif
  return sum;
}

/* Each unrolled tile costs code, and low ones are rare on AVX-512 unless they are broad. */
#if defined(STATOR_VECTOR_AVX2)
#define HAS_UNROLLED_TILE(rows, vectors) ((rows) >= DOT_ROWS)
#elif defined(STATOR_VECTOR_AVX512)
#define HAS_UNROLLED_TILE(rows, vectors)                                                           \
  ((rows) == TILE_ROWS || ((rows) % 2 == 0 && (vectors) == BROAD_VECTORS) ||                       \
   ((rows) == BROAD_ROWS && (vectors) == TILE_VECTORS))
#else
#define HAS_UNROLLED_TILE(rows, vectors) false
#endif

/* For unrolled steps, whose loads a compiler would otherwise hoist until the sums spill. */
VECTOR_INLINE Vector accumulate_in_order(Vector a, Vector b, Vector sum) {
#if defined(STATOR_VECTOR_AVX2) || defined(STATOR_VECTOR_AVX512)
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#else
  return multiply_add(a, b, sum);
#endif
}

/* How many of the steps that a kernel has left lie in the current run. */
VECTOR_INLINE int64_t take_steps(Prefetch *prefetch, int64_t steps) {
  if (prefetch->steps_left == 0) {
    if (prefetch->runs == 0) {
      prefetch->at = (Streams){(const char *)prefetch, (const char *)prefetch};
      prefetch->advance = 0;
      return steps;
    }
    prefetch->runs--;
    prefetch->at = (Streams){prefetch->next_run, prefetch->next_run + prefetch->apart};
    prefetch->next_run += prefetch->run_stride;
    prefetch->steps_left = prefetch->run_steps;
  }
  if (steps > prefetch->steps_left) steps = prefetch->steps_left;
  prefetch->steps_left -= steps;
  return steps;
}

VECTOR_INLINE void request(const char *at, int64_t advance, int requests) {
  VECTOR_UNROLL
  for (int i = 0; i < requests; i++, at += advance) __builtin_prefetch(at, 0, 2);
}

VECTOR_INLINE Streams request_in_turn(Streams at, int64_t advance, int requests) {
  VECTOR_UNROLL
  for (int i = 0; i < requests; i++) {
    request(at.due, 0, 1);
    at = (Streams){at.other, at.due + advance};
  }
  return at;
}

/* Without a flag of its own, a compiler for x86 asks for reading instead. */
VECTOR_INLINE void request_to_write(const char *at) {
#if defined(__x86_64__)
  __asm__ volatile("prefetchw (%0)" : : "r"(at));
#else
  __builtin_prefetch(at, 1);
#endif
}

/* Returns how many of the steps may pass before it is called again. */
VECTOR_INLINE int64_t run_errand(Errands *errands, int64_t steps) {
  if (!errands || errands->count == 0) return steps;
  Errand *errand = &errands->items[errands->count - 1];
  const char *at = errand->at + errand->requested_bytes;
  if (errand->writes) {
    VECTOR_UNROLL
    for (int run = 0; run < ERRAND_RUNS; run++, at += errand->stride) request_to_write(at);
  } else {
    request(at, errand->stride, ERRAND_RUNS);
  }
  errand->requested_bytes += LINE_BYTES;
  if (errand->requested_bytes >= errand->bytes) {
    errand->requested_bytes = 0;
    errand->at += ERRAND_RUNS * errand->stride;
    errand->runs -= ERRAND_RUNS;
    if (errand->runs < ERRAND_RUNS) errands->count--;
  }
  return steps < ERRAND_STEPS ? steps : ERRAND_STEPS;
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
