/* Random numbers that depend on nothing but the seed. */
#ifndef STATOR_TESTS_DICE_H
#define STATOR_TESTS_DICE_H

#include "base/array.h"
#include "base/map.h"

typedef struct Dice {
  uint64_t seed, throws;
} Dice;

static inline uint64_t dice_bits(Dice *dice) {
  return hash_combine(hash_combine(0, dice->seed), dice->throws++);
}

/* Both ends are included. */
static inline int64_t dice_between(Dice *dice, int64_t least, int64_t greatest) {
  return least + (int64_t)(dice_bits(dice) % (uint64_t)(greatest - least + 1));
}

static inline int dice_below(Dice *dice, int64_t count) {
  return (int)dice_between(dice, 0, count - 1);
}

static inline bool dice_one_in(Dice *dice, int count) { return dice_below(dice, count) == 0; }

#define DICE_PICK(dice, choices) ((choices)[dice_below(dice, COUNT_OF(choices))])

#endif
