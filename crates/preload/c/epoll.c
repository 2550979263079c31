// A channel is an epoll descriptor, and the kernel lets nobody watch one with EPOLLEXCLUSIVE. For
// that, the descriptor that the channel itself watches takes its place in the program's set.
#include "entry.h"

#include <sys/epoll.h>

int softcm_exclusive_stand_in(int fd, bool is_added);

EARLY(epoll_ctl)

// The stand-in is writable, and a channel never is.
static int control_stand_in(int set, int operation, int stand_in, const struct epoll_event *wish) {
    struct epoll_event reading = wish && operation != EPOLL_CTL_DEL ? *wish : (struct epoll_event){0};
    reading.events &= ~EPOLLOUT;
    return NEXT(epoll_ctl)(set, operation, stand_in, &reading);
}

static int add_exclusively(int set, int fd, const struct epoll_event *wish) {
    int stand_in = softcm_exclusive_stand_in(fd, true);
    if (stand_in < 0)
        return errno = EINVAL, -1;
    // This fails with EEXIST if the set has the channel itself.
    if (NEXT(epoll_ctl)(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){0}))
        return -1;
    NEXT(epoll_ctl)(set, EPOLL_CTL_DEL, fd, NULL);
    return control_stand_in(set, EPOLL_CTL_ADD, stand_in, wish);
}

// An exclusive entry cannot be modified, so asking for that changes nothing.
static bool has_exclusively(int set, int stand_in) {
    return control_stand_in(set, EPOLL_CTL_MOD, stand_in, NULL) && errno == EINVAL;
}

static int control_channel(int set, int operation, int fd, struct epoll_event *wish) {
    int saved = errno, stand_in = softcm_exclusive_stand_in(fd, false);
    int result = NEXT(epoll_ctl)(set, operation, fd, wish);
    if (operation == EPOLL_CTL_ADD && result && errno == EINVAL && wish->events & EPOLLEXCLUSIVE) {
        result = add_exclusively(set, fd, wish);
    } else if (operation == EPOLL_CTL_ADD && !result && stand_in >= 0 &&
               has_exclusively(set, stand_in)) {
        NEXT(epoll_ctl)(set, EPOLL_CTL_DEL, fd, NULL);
        result = -1, errno = EEXIST;
    } else if (result && errno == ENOENT && stand_in >= 0) {
        result = control_stand_in(set, operation, stand_in, wish);
    }
    if (!result)
        errno = saved;
    return result;
}

int epoll_ctl(int set, int operation, int fd, struct epoll_event *wish) {
    if (softcm_role(fd) == ROLE_CHANNEL)
        return control_channel(set, operation, fd, wish);
    return NEXT(epoll_ctl)(set, operation, fd, wish);
}
