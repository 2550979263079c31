// The calls that block. A thread sleeps here, with no Rust frame beneath it, so it can be cancelled.
#include "entry.h"

#include <pthread.h>

long softcm_finish(struct outcome outcome) {
    int saved = errno;
    while (outcome.waiter) {
        int interrupted;
        pthread_cleanup_push(softcm_abandon, outcome.waiter);
        interrupted = sem_wait(softcm_semaphore(outcome.waiter));
        pthread_cleanup_pop(interrupted);
        outcome = interrupted ? (struct outcome){.value = -EINTR} : softcm_resume(outcome.waiter);
    }
    errno = outcome.value < 0 ? -outcome.value : saved;
    return outcome.value < 0 ? -1 : outcome.value;
}

int ibv_get_cq_event(void *channel, void *cq, void *cq_context) {
    pthread_testcancel();
    return softcm_finish(softcm_get_cq_event(channel, cq, cq_context));
}

int ibv_get_async_event(void *context, void *event) {
    pthread_testcancel();
    return softcm_finish(softcm_get_async_event(context, event));
}
