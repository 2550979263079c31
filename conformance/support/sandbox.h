// Restrictions that a container may put on a program, or a program on itself.
#pragma once

#include "require.h"

// Makes process_vm_readv and process_vm_writev fail in this thread and in all that it starts, so
// that softcm moves all data through its rings. Call it before the first RDMA call.
void forbid_direct_copies(void);

// Gives up root for good, as a daemon does.
void become_nobody(void);
