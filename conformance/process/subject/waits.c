// Waits that a timer ends, and waits that only look as if one might.
#include "subject.h"

#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/timerfd.h>

// Longer than softcm takes to call a standstill a hang.
enum { SECONDS = 3, NEVER = 1000 };
static const struct itimerspec SOON = {.it_value.tv_sec = SECONDS};

static void ring(int number) { (void)number; }

static void wait_for_event(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_event *event;
    CHECK(channel && rdma_get_cm_event(channel, &event) && errno == EINTR);
    rdma_destroy_event_channel(channel);
}

static void make_timer(struct sigevent how, struct itimerspec when) {
    timer_t timer;
    MUST(timer_create(CLOCK_MONOTONIC, &how, &timer));
    MUST(timer_settime(timer, 0, &when, NULL));
}

static const struct sigevent BY_SIGNAL = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};

CASE(timed_by_setitimer) {
    when_allocation_fails();
    set_handler(SIGALRM, ring, 0);
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_sec = SECONDS}, NULL));
    wait_for_event();
}

CASE(timed_by_posix_timer) {
    when_allocation_fails();
    set_handler(SIGUSR1, ring, 0);
    make_timer(BY_SIGNAL, SOON);
    wait_for_event();
}

static void post(union sigval semaphore) { sem_post(semaphore.sival_ptr); }

CASE(timed_by_timer_thread) {
    static sem_t rung;
    when_allocation_fails();
    MUST(sem_init(&rung, 0, 0));
    struct sigevent how = {
        .sigev_notify = SIGEV_THREAD, .sigev_notify_function = post, .sigev_value.sival_ptr = &rung};
    make_timer(how, SOON);
    MUST(sem_wait(&rung));
}

CASE(timed_by_sigwait) {
    when_allocation_fails();
    sigset_t alarms;
    int number;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    MUST(sigprocmask(SIG_BLOCK, &alarms, NULL));
    alarm(SECONDS);
    MUST(sigwait(&alarms, &number));
}

CASE(timed_by_timerfd) {
    when_allocation_fails();
    int timer = timerfd_create(CLOCK_MONOTONIC, 0), set = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    MUST(timerfd_settime(timer, 0, &SOON, NULL));
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, timer, &event));
    CHECK(epoll_wait(set, &event, 1, -1) == 1);
}

CASE(timed_by_socket) {
    when_allocation_fails();
    int ends[2];
    struct timeval limit = {.tv_sec = SECONDS};
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    MUST(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit));
    CHECK(recv(ends[0], &limit, 1, 0) < 0 && errno == EAGAIN);
}

static void *interrupt_later(void *thread) {
    sleep(SECONDS);
    MUST(pthread_kill(*(pthread_t *)thread, SIGUSR1));
    return NULL;
}

CASE(timed_by_worker) {
    when_allocation_fails();
    pthread_t self = pthread_self(), worker;
    set_handler(SIGUSR1, ring, 0);
    MUST(pthread_create(&worker, NULL, interrupt_later, &self));
    wait_for_event();
    MUST(pthread_join(worker, NULL));
}

CASE(stuck) {
    when_allocation_fails();
    wait_for_event();
}

CASE(stuck_with_alarm_only) {
    when_allocation_fails();
    alarm(NEVER);
    wait_for_event();
}

CASE(stuck_with_handler_only) {
    when_allocation_fails();
    set_handler(SIGALRM, ring, 0);
    wait_for_event();
}

CASE(stuck_with_unset_timer) {
    when_allocation_fails();
    set_handler(SIGUSR1, ring, 0);
    make_timer(BY_SIGNAL, (struct itimerspec){0});
    wait_for_event();
}

CASE(stuck_with_other_handler) {
    when_allocation_fails();
    set_handler(SIGUSR1, ring, 0);
    alarm(NEVER);
    wait_for_event();
}

// Two findings in every run, and a hang that the checker has no name for in one of them.
CASE(stuck_behind_findings) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    CHECK(pd && ibv_reg_mr(pd, &pd, sizeof pd, 0));
    CHECK(ibv_dealloc_pd(pd) == EBUSY);
    CHECK(ibv_dealloc_pd(pd) == EBUSY);
    if (!ibv_create_cq(context, 1, NULL, NULL, 0))
        for (;;)
            pause();
}
