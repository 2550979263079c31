// soak PART COUNT: runs one part of the soak test. SEED in the environment picks its choices.
#include "soak.h"

#define PART(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(long count);
} parts[] = {
    PART(cycles),      PART(kills),  PART(stops),  PART(signals),    PART(cancels),
    PART(closes),      PART(execs),  PART(unmaps), PART(garbage),    PART(fabrics),
    PART(descriptors), PART(memory), PART(space),  PART(after_exec), PART(fabric_member),
    PART(limits),      PART(words),  PART(deregs),
};

int main(int count, char **arguments) {
    const char *seed = getenv("SEED");
    seed_thread(seed ? strtoull(seed, NULL, 0) : 1);
    fail_together();
    patience_ms = PATIENCE_SECONDS * 1000;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; count == 3 && i < sizeof parts / sizeof *parts; i++)
        if (!strcmp(arguments[1], parts[i].name)) {
            parts[i].run(atol(arguments[2]));
            return 0;
        }
    fail("usage: soak PART COUNT");
}
