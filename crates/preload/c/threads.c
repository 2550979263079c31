// Calls that change what softcm remembers of a thread: its signal mask, its cancellation type
// and its priority.

#include "entry.h"

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define CHANGES_MASK(name, parameters, arguments)                                                  \
    EARLY(name)                                                                                    \
    int name parameters {                                                                          \
        int result = NEXT(name) arguments;                                                         \
        softcm_mask_changed();                                                                     \
        return result;                                                                             \
    }

CHANGES_MASK(sigprocmask, (int how, const sigset_t *set, sigset_t *old), (how, set, old))
CHANGES_MASK(pthread_sigmask, (int how, const sigset_t *set, sigset_t *old), (how, set, old))
CHANGES_MASK(sigblock, (int mask), (mask))
CHANGES_MASK(sigsetmask, (int mask), (mask))
CHANGES_MASK(sighold, (int number), (number))

#define JUMPS(name)                                                                                \
    void name(sigjmp_buf place, int value) __attribute__((noreturn));                              \
    EARLY(name)                                                                                    \
    void name(sigjmp_buf place, int value) {                                                       \
        if (place->__mask_was_saved)                                                               \
            softcm_mask_changed();                                                                 \
        NEXT(name)(place, value);                                                                  \
        __builtin_unreachable();                                                                   \
    }

JUMPS(siglongjmp)
JUMPS(longjmp)
JUMPS(_longjmp)
JUMPS(__longjmp_chk)

EARLY(setcontext)
EARLY(swapcontext)

int setcontext(const ucontext_t *next) {
    softcm_mask_changed();
    return NEXT(setcontext)(next);
}

int swapcontext(ucontext_t *current, const ucontext_t *next) {
    softcm_mask_changed();
    int result = NEXT(swapcontext)(current, next);
    softcm_mask_changed();
    return result;
}

#define CHANGES_PRIORITY(name, parameters, arguments)                                              \
    LAZY(name);                                                                                    \
    int name parameters {                                                                          \
        if (wanted && wanted->sched_priority > 0)                                                  \
            softcm_outrank(wanted->sched_priority);                                                \
        return NEXT(name) arguments;                                                               \
    }

CHANGES_PRIORITY(sched_setscheduler, (pid_t pid, int policy, const struct sched_param *wanted),
                 (pid, policy, wanted))
CHANGES_PRIORITY(sched_setparam, (pid_t pid, const struct sched_param *wanted), (pid, wanted))
CHANGES_PRIORITY(pthread_setschedparam, (pthread_t thread, int policy, const struct sched_param *wanted),
                 (thread, policy, wanted))
CHANGES_PRIORITY(pthread_attr_setschedparam, (pthread_attr_t * attributes, const struct sched_param *wanted),
                 (attributes, wanted))

EARLY(pthread_setcanceltype)

int pthread_setcanceltype(int type, int *previous) {
    if (type == PTHREAD_CANCEL_DEFERRED || type == PTHREAD_CANCEL_ASYNCHRONOUS)
        softcm_cancel_type_changes(type);
    return NEXT(pthread_setcanceltype)(type, previous);
}
