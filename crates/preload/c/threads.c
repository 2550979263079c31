// Calls that change what softcm remembers of a thread: its signal mask and its cancellation type.

#include "entry.h"

#include <pthread.h>
#include <signal.h>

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

EARLY(pthread_setcanceltype)

int pthread_setcanceltype(int type, int *previous) {
    if (type == PTHREAD_CANCEL_DEFERRED || type == PTHREAD_CANCEL_ASYNCHRONOUS)
        softcm_cancel_type_changes(type);
    return NEXT(pthread_setcanceltype)(type, previous);
}
