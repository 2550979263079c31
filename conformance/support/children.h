// Child processes that run to their end, and memory that is shared with them.
#pragma once

#include "require.h"

// Like fork, but the child has a random seed of its own and dies with its parent.
pid_t spawn(void);
void expect_success(pid_t child);
void kill_and_reap(pid_t child); // fails if it had died by itself
void *shared_zeros(size_t size);
