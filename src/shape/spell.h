/* Sizes and conditions for people, as in `length * 2 + 1`. `names` has one name per symbol. */
#ifndef STATOR_SHAPE_SPELL_H
#define STATOR_SHAPE_SPELL_H

#include "shape/size.h"

void size_spell(const SizePool *pool, Size size, const char *const *names, Text *text);
void condition_spell(const SizePool *pool, SizeAssumption condition, const char *const *names,
                     Text *text);

#endif
