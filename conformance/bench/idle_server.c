// Listens on each of many channels, says so, and then waits for them all.
//
//   idle_server CHANNELS
#include "endpoint.h"

#include <sys/epoll.h>

int main(int count, char **arguments) {
    CHECK(count == 2);
    int all = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    for (int left = atoi(arguments[1]); left; left--)
        CHECK(!epoll_ctl(all, EPOLL_CTL_ADD, new_listener()->channel->fd, &event));
    puts("listening");
    fflush(stdout);
    epoll_wait(all, &event, 1, -1);
}
