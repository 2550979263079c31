// Notices that the program names its own permitted tracer, so that softcm leaves the choice alone.
#include "entry.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

EARLY(prctl)

static const char *fabric;

__attribute__((constructor)) static void note_fabric(void) { fabric = getenv("SOFTCM_FABRIC"); }

// The choice outlasts `exec`, and Linux has no call that reads it. So it is noted in a file, which
// `tracer.rs` looks for. Crash handlers make this call, so nothing is allocated.
void softcm_tracer_chosen(void) {
    char path[PATH_MAX];
    int saved = errno;
    if (fabric && snprintf(path, sizeof path, "%s/own-tracer-%d", fabric, getpid()) < PATH_MAX)
        softcm_system_call(SYS_mknodat, AT_FDCWD, (long)path, S_IFREG | 0600, 0, 0, 0);
    errno = saved;
}

int prctl(int option, ...) {
    va_list rest;
    va_start(rest, option);
    long a = va_arg(rest, long), b = va_arg(rest, long);
    long c = va_arg(rest, long), d = va_arg(rest, long);
    va_end(rest);
    int result = NEXT(prctl)(option, a, b, c, d);
    if (option == PR_SET_PTRACER && !result)
        softcm_tracer_chosen();
    return result;
}
