// Whom a channel wakes: EPOLLEXCLUSIVE and SIGIO.
#include "probe.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

static int control(int set, int operation, int fd, uint32_t events) {
    return epoll_ctl(set, operation, fd, &(struct epoll_event){.events = events, .data.u32 = 7});
}

static void show_ready(int set, int timeout_ms) {
    struct epoll_event found = {0};
    int count = epoll_wait(set, &found, 1, timeout_ms);
    printf("ready=%d events=%#x data=%u\n", count, found.events, found.data.u32);
}

CASE(waking_exclusive_entry) {
    struct rdma_cm_id *id = new_id("id");
    int set = epoll_create1(0), fd = id->channel->fd;
    SHOW(control(set, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLEXCLUSIVE | EPOLLONESHOT));
    SHOW(control(set, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLOUT | EPOLLEXCLUSIVE));
    SHOW(control(set, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLEXCLUSIVE));
    SHOW(control(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    SHOW(control(set, EPOLL_CTL_MOD, fd, EPOLLIN));
    show_ready(set, 0);
    MUST(rdma_resolve_addr(id, NULL, device(0), 1000));
    show_ready(set, PATIENCE_MS);
    SHOW(epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL));
    SHOW(epoll_ctl(set, EPOLL_CTL_DEL, fd, NULL));
    show_ready(set, 0);
    SHOW(control(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    SHOW(control(set, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLEXCLUSIVE));
    SHOW(control(set, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLEXCLUSIVE));
    show_ready(set, 0);
}

static sigset_t blocked(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    MUST(pthread_sigmask(SIG_BLOCK, &set, NULL));
    return set;
}

static void complete_one(struct link c) {
    MUST(ibv_req_notify_cq(c.server->recv_cq, 0));
    MUST(post_recv(c.server->qp, 1, buffer(c.server->pd, ALL_ACCESS)));
    MUST(post_send(c.client->qp, 2, text_buffer(c.client->pd, "ping")));
    await_success(c.server->recv_cq);
}

CASE(waking_chosen_signal_names_the_channel) {
    sigset_t awaited = blocked(SIGRTMIN);
    struct link c = established();
    int fd = c.server->recv_cq_channel->fd;
    MUST(fcntl(fd, F_SETOWN, getpid()));
    MUST(fcntl(fd, F_SETSIG, SIGRTMIN));
    SHOW(ioctl(fd, FIOASYNC, &(int){1}));
    FACT(fcntl(fd, F_GETFL) & O_ASYNC);
    for (int round = 0; round < 2; round++) {
        siginfo_t info;
        complete_one(c);
        REQUIRE(sigtimedwait(&awaited, &info, &(struct timespec){.tv_sec = 5}) == SIGRTMIN);
        FACT(info.si_fd == fd && info.si_code == POLL_IN);
    }
    SHOW(ioctl(fd, FIOASYNC, &(int){0}));
    complete_one(c);
    SHOW(sigtimedwait(&awaited, NULL, &(struct timespec){.tv_nsec = GRACE_MS * 1000000}));
}

CASE(waking_event_channel_has_no_signal) {
    sigset_t awaited = blocked(SIGIO);
    struct rdma_cm_id *id = new_id("id");
    int fd = id->channel->fd;
    MUST(fcntl(fd, F_SETOWN, getpid()));
    SHOW(ioctl(fd, FIOASYNC, &(int){1}));
    SHOW(fcntl(fd, F_SETFL, O_ASYNC));
    FACT(fcntl(fd, F_GETFL) & O_ASYNC);
    routed(id, device(0));
    SHOW(sigtimedwait(&awaited, NULL, &(struct timespec){.tv_nsec = GRACE_MS * 1000000}));
}
