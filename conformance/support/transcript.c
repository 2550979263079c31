#include "transcript.h"

#include "waiting.h"

void show_result(const char *label, long result) {
    if (result == -1)
        printf("%s = -1 %s\n", label, errno_name(errno));
    else
        printf("%s = %ld\n", label, result);
}

void show_verb(const char *label, int result) {
    printf("%s = %s%s\n", label, result < 0 ? "-" : "", result ? errno_name(abs(result)) : "0");
}

void section(const char *title) { printf("# %s\n", title); }

static void *call_thread(void *argument) {
    struct call *call = argument;
    call->started = true;
    call->result = call->function(call->argument);
    call->error = errno;
    call->returned = true;
    return NULL;
}

struct call *start_call(const char *label, int (*function)(void *), void *argument) {
    struct call *call = calloc(1, sizeof *call);
    call->label = label;
    call->function = function;
    call->argument = argument;
    MUST(pthread_create(&call->thread, NULL, call_thread, call));
    while (!call->started)
        usleep(1000);
    return call;
}

static void show_call(struct call *call, int timeout_ms) {
    for (int waited = 0; waited < timeout_ms && !call->returned; waited += 10)
        usleep(10000);
    if (!call->returned)
        printf("%s: blocked\n", call->label);
    else if (call->result == -1)
        printf("%s: returned -1 %s\n", call->label, errno_name(call->error));
    else
        printf("%s: returned %d\n", call->label, call->result);
}

void expect_blocked(struct call *call) { show_call(call, GRACE_MS); }

void expect_returned(struct call *call) {
    show_call(call, PATIENCE_MS);
    if (!call->returned)
        exit(1);
}
