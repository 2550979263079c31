// Socket addresses. The device's come from RDMA_ADDR and RDMA_ADDR6, and default to loopback.
#pragma once

#include "require.h"

const char *device_host(void);
struct sockaddr *address(const char *numeric_host, int port);
struct sockaddr *device(int port);
struct sockaddr *device6(int port);
struct sockaddr *any(int port);
struct sockaddr *any6(int port);

// The functions above allocate an address and never free it. This one, for long runs, reuses one
// buffer for each thread. `host` counts from 127.0.0.1.
struct sockaddr *nth_loopback(unsigned host, int port);
