#include "kernels/twister.h"

#include <math.h>

enum { FAR = 397, NEAR = TWISTER_WORDS - FAR, PRECISION = 53 };

static inline uint32_t twist(uint32_t word, uint32_t following, uint32_t far) {
  uint32_t joined = (word & 0x80000000U) | (following & 0x7fffffffU);
  return far ^ joined >> 1U ^ (-(joined & 1U) & 0x9908b0dfU);
}

static inline uint32_t temper(uint32_t word) {
  word ^= word >> 11U;
  word ^= word << 7U & 0x9d2c5680U;
  word ^= word << 15U & 0xefc60000U;
  return word ^ word >> 18U;
}

/* A word needs the old value of the next one, and the new value of one NEAR places back. */
static void renew(Twister *twister) {
  uint32_t *words = twister->words, following[TWISTER_WORDS - 1];
  for (int i = 0; i < TWISTER_WORDS - 1; i++) following[i] = words[i + 1];
#pragma omp simd
  for (int i = 0; i < NEAR; i++) words[i] = twist(words[i], following[i], words[i + FAR]);
#pragma omp simd safelen(64)
  for (int i = NEAR; i < TWISTER_WORDS - 1; i++)
    words[i] = twist(words[i], following[i], words[i - NEAR]);
  words[TWISTER_WORDS - 1] = twist(words[TWISTER_WORDS - 1], words[0], words[FAR - 1]);
  twister->used = 0;
}

static void draw_words(Twister *twister, uint32_t *drawn, int count) {
  while (count > 0) {
    if (twister->used == TWISTER_WORDS) renew(twister);
    int run = count < TWISTER_WORDS - twister->used ? count : TWISTER_WORDS - twister->used;
    const uint32_t *words = twister->words + twister->used;
#pragma omp simd
    for (int i = 0; i < run; i++) drawn[i] = temper(words[i]);
    twister->used += run;
    drawn += run;
    count -= run;
  }
}

void twister_bernoulli(Twister *twister, double probability, float *results, int64_t count) {
  enum { BATCH = 512, HIGH_BITS = (1 << (PRECISION - 32)) - 1 };
  uint64_t limit = (uint64_t)ceil(ldexp(probability, PRECISION));
  uint32_t high_limit = (uint32_t)(limit >> 32U), low_limit = (uint32_t)limit;
  for (int64_t done = 0; done < count; done += BATCH) {
    uint32_t drawn[BATCH][2] = {0};
    int batch = count - done < BATCH ? (int)(count - done) : BATCH;
    draw_words(twister, (uint32_t *)drawn, 2 * batch);
#pragma omp simd
    for (int i = 0; i < batch; i++) {
      uint32_t high = drawn[i][0] & HIGH_BITS;
      results[done + i] =
          (float)((high < high_limit) | ((high == high_limit) & (drawn[i][1] < low_limit)));
    }
  }
}
