// A second process to talk to. Start every peer before the first RDMA call.
#pragma once

#include "require.h"

struct peer {
    pid_t pid;
    int fd;
};
struct peer start_peer(void (*body)(int fd)); // stays alive after body, until killed
void kill_peer(struct peer peer);
void tell(int fd, int value);
int hear(int fd);
