#include "random.h"

static _Thread_local uint64_t state;

void seed_thread(uint64_t seed) { state = seed; }

uint64_t draw(uint64_t limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 24) % limit;
}
