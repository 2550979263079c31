// Prints the results of calls, each labelled with its own source text.
#pragma once

#include "require.h"

// A call that fails with -1 and errno.
#define SHOW(call) show_result(#call, (errno = 0, (call)))
// A call that returns its error number, as most verbs do.
#define SHOW_VERB(call) show_verb(#call, (call))
// A call that makes an object, or fails with NULL and errno.
#define SHOW_MADE(verb, ...) show_result(#verb, (errno = 0, verb(__VA_ARGS__) ? 0 : -1))
#define FACT(condition) printf("%s: %s\n", #condition, (condition) ? "yes" : "no")

void show_result(const char *label, long result);
void show_verb(const char *label, int result);
void section(const char *title);

// ---- Calls that may hang, made on a thread of their own

struct call {
    const char *label;
    int (*function)(void *);
    void *argument;
    pthread_t thread;
    int result, error;
    _Atomic bool started, returned;
};
struct call *start_call(const char *label, int (*function)(void *), void *argument);
// Both print "blocked" or "returned": the first after GRACE_MS, the second after PATIENCE_MS.
void expect_blocked(struct call *call);
void expect_returned(struct call *call);
