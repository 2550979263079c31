// Assertions and deadlines, for programs that judge themselves instead of printing a transcript.
#pragma once

#include "clock.h"
#include "require.h"

// Prints the message and errno, and exits with status 1.
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define CHECK(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))
// Polls the condition, and fails if it is not true within patience_ms.
#define AWAIT(condition)                                                                           \
    for (double awaited_since = seconds(); !(condition); nap(50))                                  \
        if (must_give_up(awaited_since))                                                           \
    fail("%s:%d: waited in vain for %s", __FILE__, __LINE__, #condition)
bool must_give_up(double since);

// How long AWAIT and the waits for an event last. It starts as PATIENCE_MS. With FOREVER, a wait
// for an event blocks inside rdma_get_cm_event.
extern int patience_ms;
enum { FOREVER = -1 };

// Whether failures are printed on stdout, where they spoil a transcript, instead of on stderr.
extern bool fails_in_transcript;

// For programs with many threads or processes. After this call a failure runs no exit hooks, which
// could hang, and it ends every AWAIT in this process and in those that it forks.
void fail_together(void);
