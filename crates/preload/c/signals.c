// From the first RDMA call on, one handler of ours stands in front of each of the program's, and
// is hidden from sigaction. It does three things:
//
// - It puts off a signal that comes during a call into softcm, as a system call would.
// - It recovers from a fault on registered memory that the program has unmapped.
// - Under the checker, it records a crash.

#include "entry.h"

#include <signal.h>
#include <unistd.h>

EARLY(sigaction)

typedef void (*handler_t)(int, siginfo_t *, void *);

#define DEFAULT ((handler_t)(void *)SIG_DFL)
#define IGNORE ((handler_t)(void *)SIG_IGN)

// The flags that our handler does not share with the program's.
enum { CHANGED_FLAGS = SA_SIGINFO | SA_RESETHAND | SA_ONSTACK };

// What the program asked for, where ours is installed instead.
static struct {
    _Atomic handler_t handler;
    _Atomic int flags;
} programs[NSIG];

// The process that the table describes, or 0. A vfork child shares the table, and is not it.
static _Atomic pid_t owner;
static _Atomic bool watches_crashes;

static void on_signal(int number, siginfo_t *info, void *context);

static bool is_in_front(void) {
    return owner && owner == getpid();
}

static bool is_guarded(int number) {
    return number == SIGSEGV || number == SIGBUS;
}

// Whether the instruction that raised it runs again when the handler returns.
static bool recurs(int number) {
    return is_guarded(number) || number == SIGILL || number == SIGFPE;
}

static bool is_crash(int number) {
    return recurs(number) || number == SIGABRT || number == SIGTRAP || number == SIGSYS;
}

static int install(int number, struct sigaction wanted, struct sigaction *previous) {
    handler_t handler = wanted.sa_sigaction;
    bool is_function = handler != DEFAULT && handler != IGNORE;
    bool is_watched = watches_crashes && is_crash(number) && handler == DEFAULT;
    if (handler != on_signal && (is_function || is_watched || is_guarded(number))) {
        programs[number].flags = wanted.sa_flags;
        programs[number].handler = handler;
        wanted.sa_sigaction = on_signal;
        wanted.sa_flags = (wanted.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
        // Go refuses a handler that would run on a goroutine's stack.
        if (!is_function)
            wanted.sa_flags |= SA_ONSTACK | SA_RESTART;
    }
    return NEXT(sigaction)(number, &wanted, previous);
}

// Gets in front of whatever is installed now.
static void adopt(int number) {
    int saved = errno;
    struct sigaction current;
    // Installing what is there already would discard a pending signal that is ignored.
    if (!NEXT(sigaction)(number, NULL, &current) && current.sa_sigaction != on_signal &&
        (is_crash(number) || (current.sa_sigaction != DEFAULT && current.sa_sigaction != IGNORE)))
        install(number, current, NULL);
    errno = saved;
}

static void take_default_action(int number, bool is_fault) {
    // The first process of a pid namespace cannot be killed by a signal that it is sent.
    if (!is_fault && is_crash(number) && getpid() == 1)
        return;
    if (watches_crashes && is_crash(number))
        softcm_crashing(number, is_fault);
    NEXT(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (!is_fault || !recurs(number))
        raise(number);
}

static void deliver(int number, siginfo_t *info, void *context, bool is_fault) {
    int saved = errno, flags = programs[number].flags;
    handler_t handler = programs[number].handler;
    if (handler == DEFAULT || handler == IGNORE) {
        // Linux does not let a program ignore a fault.
        if (handler == DEFAULT || is_fault)
            take_default_action(number, is_fault);
        errno = saved;
        return;
    }
    if (flags & SA_RESETHAND) {
        struct sigaction reset = {.sa_handler = SIG_DFL, .sa_flags = flags};
        is_in_front() ? install(number, reset, NULL) : NEXT(sigaction)(number, &reset, NULL);
    }
    if (watches_crashes && is_fault)
        softcm_faulted(number);
    errno = saved;
    // A handler that takes one argument ignores the other two.
    softcm_run_handler(handler, number, info, context);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    bool is_fault = is_crash(number) && info->si_code > 0;
    if (is_fault ? is_guarded(number) && softcm_recover(context)
                 : softcm_put_off(number, info, context))
        return;
    siginfo_t earlier;
    if (softcm_take_held(number, &earlier))
        deliver(number, &earlier, context, false);
    if (!softcm_is_reminder(info))
        deliver(number, info, context, is_fault);
}

void softcm_adopt_signals(bool records_crashes) {
    watches_crashes = records_crashes;
    softcm_own_signals();
    for (int number = 1; number < NSIG; number++)
        adopt(number);
}

void softcm_own_signals(void) {
    owner = getpid();
}

int sigaction(int number, const struct sigaction *wanted, struct sigaction *previous) {
    if (!owner || number < 1 || number >= NSIG)
        return NEXT(sigaction)(number, wanted, previous);
    handler_t handler = programs[number].handler;
    int flags = programs[number].flags;
    int result = wanted && is_in_front() ? install(number, *wanted, previous)
                                         : NEXT(sigaction)(number, wanted, previous);
    if (!result && previous && previous->sa_sigaction == on_signal) {
        int changed = CHANGED_FLAGS | (handler == DEFAULT || handler == IGNORE ? SA_RESTART : 0);
        previous->sa_sigaction = handler;
        previous->sa_flags = (previous->sa_flags & ~changed) | (flags & changed);
    }
    return result;
}

int __sigaction(int, const struct sigaction *, struct sigaction *)
    __attribute__((alias("sigaction"), nothrow, leaf));

// The older calls reach the kernel without passing through sigaction, and each has flags of its own.
static sighandler_t set_handler(sighandler_t (*next)(int, sighandler_t), int number,
                                sighandler_t handler) {
    handler_t hidden = number > 0 && number < NSIG ? programs[number].handler : NULL;
    sighandler_t previous = next(number, handler);
    softcm_mask_changed();
    if (previous != SIG_ERR && is_in_front())
        adopt(number);
    return (void *)previous == (void *)on_signal ? (sighandler_t)(void *)hidden : previous;
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define SETS_HANDLER(name)                                                                         \
    sighandler_t name(int number, sighandler_t handler);                                           \
    EARLY(name)                                                                                    \
    sighandler_t name(int number, sighandler_t handler) {                                          \
        return set_handler(NEXT(name), number, handler);                                           \
    }

SETS_HANDLER(signal)
SETS_HANDLER(ssignal)
SETS_HANDLER(bsd_signal)
SETS_HANDLER(sysv_signal)
SETS_HANDLER(__sysv_signal) // what `signal` means in strict ISO C
SETS_HANDLER(sigset)

int sigignore(int number) {
    return sigaction(number, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
}
