// What this process holds, for finding leaks.
#pragma once

#include "require.h"

struct footprint {
    long heap_kib, resident_kib, mappings, descriptors, threads;
};
struct footprint footprint(void);
int count_entries(const char *folder);
