// Waiting for a descriptor, or to see that nothing happens.
#pragma once

#include "require.h"

enum {
    GRACE_MS = 300,      // how long "nothing happens" is watched for
    PATIENCE_MS = 15000, // how long something that should happen is waited for
};
void settle(void); // sleeps for GRACE_MS
bool readable(int fd, int timeout_ms);
void set_nonblocking(int fd, bool on);
