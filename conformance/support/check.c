#include "check.h"

#include "waiting.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>

int patience_ms = PATIENCE_MS;
bool fails_in_transcript;
static atomic_bool *has_any_failed;

void fail_together(void) {
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    has_any_failed = page;
}

void fail(const char *format, ...) {
    const char *error = errno_name(errno);
    char text[512];
    va_list rest;
    va_start(rest, format);
    vsnprintf(text, sizeof text, format, rest);
    va_end(rest);
    if (fails_in_transcript)
        printf("set-up failed: %s, errno %s\n", text, error);
    else
        fprintf(stderr, "%s[%d] failed: %s, errno %s\n", program_invocation_short_name, getpid(),
                text, error);
    if (!has_any_failed)
        exit(1);
    *has_any_failed = true;
    _exit(1);
}

void require(const char *label, bool ok) {
    if (!ok)
        fail("%s", label);
}

bool must_give_up(double since) {
    return (has_any_failed && *has_any_failed) ||
           (patience_ms != FOREVER && seconds() - since > patience_ms / 1e3);
}

const char *errno_name(int error) {
    const char *name = error ? strerrorname_np(error) : "(errno not set)";
    return name ? name : "(unknown errno)";
}
