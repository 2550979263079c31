// Repeatable random numbers, with one generator for each thread.
#pragma once

#include "require.h"

void seed_thread(uint64_t seed);
uint64_t draw(uint64_t limit); // from 0 to limit - 1
