// Exclusive, signal-driven and non-blocking use of the three kinds of channel.
#include "probe.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

static volatile sig_atomic_t signals;

static void count_signal(int number) {
    (void)number;
    signals++;
}

CASE(libc_epoll_exclusive) {
    struct ibv_context *verbs = on_device()->verbs;
    struct epoll_event wish = {.events = EPOLLIN | EPOLLEXCLUSIVE};
    int poller = epoll_create1(0);
    SHOW(epoll_ctl(poller, EPOLL_CTL_ADD, new_channel()->fd, &wish));
    SHOW(epoll_ctl(poller, EPOLL_CTL_ADD, ibv_create_comp_channel(verbs)->fd, &wish));
    SHOW(epoll_ctl(poller, EPOLL_CTL_ADD, verbs->async_fd, &wish));
}

CASE(libc_completion_raises_sigio) {
    struct link c = established();
    int fd = c.server->recv_cq_channel->fd;
    signal(SIGIO, count_signal);
    SHOW(fcntl(fd, F_SETOWN, getpid()));
    SHOW(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_ASYNC));
    MUST(ibv_req_notify_cq(c.server->recv_cq, 0));
    show_transfer(c.client->qp, c.server->qp);
    settle();
    FACT(signals > 0);
    SHOW(ioctl(c.server->verbs->async_fd, FIOASYNC, &(int){1}));
}

CASE(libc_completion_channel_fionbio) {
    struct ibv_comp_channel *channel = ibv_create_comp_channel(on_device()->verbs);
    SHOW(ioctl(channel->fd, FIONBIO, &(int){1}));
    SHOW(ibv_get_cq_event(channel, &(struct ibv_cq *){0}, &(void *){0}));
}

CASE(libc_statx_of_channel) {
    struct statx status;
    struct stat plain;
    int fd = new_channel()->fd;
    FACT(!statx(fd, "", AT_EMPTY_PATH, STATX_TYPE, &status) && S_ISCHR(status.stx_mode));
    FACT(!fstatat(fd, "", &plain, AT_EMPTY_PATH) && S_ISCHR(plain.st_mode));
}
