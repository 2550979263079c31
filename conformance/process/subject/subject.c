#include "subject.h"

#include <sys/resource.h>

void when_allocation_fails(void) {
    MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    if (pd)
        MUST(ibv_dealloc_pd(pd));
    MUST(ibv_close_device(context));
    if (pd && !getenv("MISBEHAVE"))
        exit(0);
}

void set_handler(int number, void (*handler)(int), int flags) {
    MUST(sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

void block_all_signals(void) {
    sigset_t all;
    sigfillset(&all);
    MUST(sigprocmask(SIG_BLOCK, &all, NULL));
}
