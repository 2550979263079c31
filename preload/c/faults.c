// Survives registered memory that the program has unmapped. Our handler of SIGSEGV and SIGBUS goes
// in front of the program's, which gets every other fault and is all that sigaction shows.
#include "entry.h"

#include <signal.h>

EARLY(sigaction)
EARLY(signal)

static bool is_guarding;
static struct sigaction behind[2];

static struct sigaction *programs(int number) {
    return &behind[number == SIGBUS];
}

static bool is_guarded(int number) {
    return (number == SIGSEGV || number == SIGBUS) &&
           __atomic_load_n(&is_guarding, __ATOMIC_ACQUIRE);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    bool is_fault = info->si_code > 0;
    if (is_fault && softcm_recover(context))
        return;
    struct sigaction action = *programs(number);
    if (action.sa_handler == SIG_DFL) {
        // A fault happens again when this returns.
        NEXT(sigaction)(number, &action, NULL);
        if (!is_fault)
            raise(number);
        return;
    }
    if (action.sa_flags & SA_RESETHAND)
        programs(number)->sa_handler = SIG_DFL;
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(number, info, context);
    else
        action.sa_handler(number);
}

static int install(int number, struct sigaction wanted) {
    if (wanted.sa_sigaction != on_fault && wanted.sa_handler != SIG_IGN) {
        *programs(number) = wanted;
        wanted.sa_sigaction = on_fault;
        wanted.sa_flags = (wanted.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
        // Go refuses a handler that would run on a goroutine's stack.
        if (programs(number)->sa_handler == SIG_DFL)
            wanted.sa_flags |= SA_ONSTACK;
    }
    return NEXT(sigaction)(number, &wanted, NULL);
}

void softcm_guard_memory(void) {
    if (__atomic_exchange_n(&is_guarding, true, __ATOMIC_ACQ_REL))
        return;
    struct sigaction current;
    if (!NEXT(sigaction)(SIGSEGV, NULL, &current))
        install(SIGSEGV, current);
    if (!NEXT(sigaction)(SIGBUS, NULL, &current))
        install(SIGBUS, current);
}

int sigaction(int number, const struct sigaction *wanted, struct sigaction *previous) {
    if (!is_guarded(number))
        return NEXT(sigaction)(number, wanted, previous);
    struct sigaction current;
    if (NEXT(sigaction)(number, NULL, &current))
        return -1;
    if (current.sa_sigaction == on_fault)
        current = *programs(number);
    if (wanted && install(number, *wanted))
        return -1;
    if (previous)
        *previous = current;
    return 0;
}

sighandler_t signal(int number, sighandler_t handler) {
    if (!is_guarded(number) || handler == SIG_ERR)
        return NEXT(signal)(number, handler);
    struct sigaction wanted = {.sa_handler = handler, .sa_flags = SA_RESTART}, previous;
    sigaddset(&wanted.sa_mask, number);
    return sigaction(number, &wanted, &previous) ? SIG_ERR : previous.sa_handler;
}
