// Programs also close descriptors through `syscall`, above all where `close_range` is too new.
#include "entry.h"

#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// Allocators call `syscall` while they start, when asking the loader for the next one would recurse.
#if defined(__x86_64__) || defined(__aarch64__)
int close_range(unsigned first, unsigned last, int flags);

long softcm_system_call(long number, long a, long b, long c, long d, long e, long f) {
#ifdef __x86_64__
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                     x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                     x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    long result = x0;
#endif
    if (result >= 0 || result < -4095)
        return result;
    errno = -result;
    return -1;
}

long syscall(long number, ...) {
    va_list rest;
    va_start(rest, number);
    long a = va_arg(rest, long), b = va_arg(rest, long), c = va_arg(rest, long);
    long d = va_arg(rest, long), e = va_arg(rest, long), f = va_arg(rest, long);
    va_end(rest);
#ifdef SYS_close_range
    if (number == SYS_close_range)
        return close_range(a, b, c);
#endif
    if (number == SYS_close && softcm_role(a) != ROLE_PROGRAM)
        return close(a);
    long result = softcm_system_call(number, a, b, c, d, e, f);
    if (number == SYS_rt_sigprocmask)
        softcm_mask_changed();
    if (number == SYS_prctl && a == PR_SET_PTRACER && !result)
        softcm_tracer_chosen();
    return result;
}
#else
long softcm_system_call(long number, long a, long b, long c, long d, long e, long f) {
    return syscall(number, a, b, c, d, e, f);
}
#endif
