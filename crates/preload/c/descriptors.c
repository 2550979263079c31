// Calls on descriptors. On the program's own they cost one table look-up.
#include "netlink.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);

EARLY(write)
EARLY(close)
EARLY(dup)
EARLY(dup2)
EARLY(dup3)
EARLY(fcntl)

enum { RANGE_ONLY_MARKS = 4 };

static int fail(int error) {
    errno = error;
    return -1;
}

__attribute__((noinline)) static ssize_t write_by_role(int fd, const void *bytes, size_t length) {
    if (softcm_role(fd) == ROLE_PROGRAM)
        return is_netlink(fd) ? send_netlink(fd, bytes, length) : NEXT(write)(fd, bytes, length);
    bool is_ordinary = false;
    pthread_testcancel();
    struct outcome outcome = softcm_write(fd, bytes, length, &is_ordinary);
    return is_ordinary ? NEXT(write)(fd, bytes, length) : softcm_finish(outcome);
}

ssize_t write(int fd, const void *bytes, size_t length) {
    __typeof__(&write) next = __atomic_load_n(&next_write, __ATOMIC_RELAXED);
    if (__builtin_expect(next && !__atomic_load_n(&softcm_is_in_use, __ATOMIC_RELAXED), 1) &&
        !may_be_netlink(fd))
        return next(fd, bytes, length);
    return write_by_role(fd, bytes, length);
}

int close(int fd) {
    enum role role = softcm_role(fd);
    if (role == ROLE_HIDDEN)
        return fail(EBADF);
    if (role == ROLE_CHANNEL) {
        pthread_testcancel();
        softcm_closed(fd, fd);
    }
    int result = NEXT(close)(fd);
    // Asking forgets a closed one. That frees memory, so a signal handler's `write` must not be the first.
    if (fd >= 0)
        is_netlink(fd);
    return result;
}

static int close_span(unsigned first, unsigned last, int flags) {
#ifdef SYS_close_range
    return softcm_system_call(SYS_close_range, first, last, flags, 0, 0, 0);
#else
    return fail(ENOSYS);
#endif
}

int close_range(unsigned first, unsigned last, int flags) {
    if (first > last || first > INT_MAX || flags & RANGE_ONLY_MARKS)
        return close_span(first, last, flags);
    if (close_span(UINT_MAX, UINT_MAX, flags))
        return -1;
    softcm_closed(first, last);
    for (int hidden; (hidden = softcm_next_hidden(first, last)) >= 0; first = hidden + 1)
        if ((unsigned)hidden > first)
            close_span(first, hidden - 1, 0);
    return first <= last ? close_span(first, last, 0) : 0;
}

void closefrom(int first) {
    struct rlimit limit;
    first = first < 0 ? 0 : first;
    if (close_range(first, UINT_MAX, 0) && !getrlimit(RLIMIT_NOFILE, &limit))
        for (rlim_t fd = first; fd < limit.rlim_cur; fd++)
            close(fd);
}

static int copied(int fd, int copy) {
    if (copy >= 0 && (softcm_role(fd) == ROLE_CHANNEL || softcm_role(copy) == ROLE_CHANNEL))
        softcm_duplicated(fd, copy);
    if (copy >= 0 && may_be_netlink(fd))
        softcm_netlink_duplicated(fd, copy);
    return copy;
}

int dup(int fd) {
    return copied(fd, NEXT(dup)(fd));
}

int dup2(int fd, int copy) {
    return softcm_is_reserved(copy) ? fail(EBUSY) : copied(fd, NEXT(dup2)(fd, copy));
}

int dup3(int fd, int copy, int flags) {
    return softcm_is_reserved(copy) ? fail(EBUSY) : copied(fd, NEXT(dup3)(fd, copy, flags));
}

int fcntl(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    int result = NEXT(fcntl)(fd, command, argument);
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? copied(fd, result) : result;
}

int fcntl64(int fd, int command, ...) __attribute__((alias("fcntl")));
