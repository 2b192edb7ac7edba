/* The Mersenne Twister MT19937 of Matsumoto and Nishimura, which is PyTorch's generator on a CPU,
 * made a block at a time. */
#ifndef STATOR_KERNELS_TWISTER_H
#define STATOR_KERNELS_TWISTER_H

#include <stdint.h>

enum { TWISTER_WORDS = 624 };

typedef struct Twister {
  uint32_t words[TWISTER_WORDS];
  int used; /* how many of them have been given out */
} Twister;

/* Each result is 1 if a uniform double is below `probability`, and otherwise 0. That double is the
 * low 53 bits of two words, of which the first is the high one. */
void twister_bernoulli(Twister *twister, double probability, float *results, int64_t count);

#endif
