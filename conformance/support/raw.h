// Commands written straight to an event channel. The kernel's header, which this includes, cannot
// be included together with librdmacm's.
#pragma once

#include "require.h"

#include <rdma/rdma_user_cm.h>

// Writes a header and a body; returns 0 if write() took all of it, else what write() returned.
long command(int fd, uint32_t cmd, const void *body, size_t in, size_t out);
#define COMMAND(fd, name, body, out)                                                               \
    command(fd, RDMA_USER_CM_CMD_##name, &(body), sizeof(body), out)

int raw_channel(void); // the descriptor of a new event channel
uint32_t raw_id(int fd, uint64_t uid);
void raw_resolve(int fd, uint32_t id); // leaves ADDR_RESOLVED queued
uint64_t unwritable(void);             // an address that can be neither read nor written
