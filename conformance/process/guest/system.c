// Short forms of the system's calls, which fail the case if they fail.
#include "guest.h"

#include <sched.h>

void skip(const char *reason) {
    puts(reason);
    exit(77);
}

pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, body, argument));
    return thread;
}

void await_thread(pthread_t thread, void **result) { AWAIT(!pthread_tryjoin_np(thread, result)); }

void handle(int number, void (*handler)(int), int flags) {
    MUST(sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

void pin_to(int cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    MUST(sched_setaffinity(0, sizeof one, &one));
}
