#include "waiting.h"

void settle(void) { usleep(GRACE_MS * 1000); }

bool readable(int fd, int timeout_ms) {
    struct pollfd entry = {.fd = fd, .events = POLLIN};
    return poll(&entry, 1, timeout_ms) == 1 && (entry.revents & POLLIN);
}

void set_nonblocking(int fd, bool on) {
    int flags = fcntl(fd, F_GETFL);
    MUST(fcntl(fd, F_SETFL, on ? flags | O_NONBLOCK : flags & ~O_NONBLOCK));
}
