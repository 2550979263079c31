// What softcm knows about each thread that calls it.
//
// A call into softcm stands for a system call, so nothing of the program's may run in the middle
// of it. Between softcm_enter and softcm_leave, signals are put off, cancellation is deferred, and
// ThreadSanitizer looks away. This is C because a cancellation unwinds from softcm_leave, and
// because only C can ask for thread-local storage that needs no call into the loader.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WEAK __attribute__((weak))
#define RARE(condition) __builtin_expect(!!(condition), 0)

WEAK void __tsan_acquire(void *address);
WEAK void __tsan_release(void *address);
WEAK void AnnotateIgnoreWritesBegin(const char *file, int line);
WEAK void AnnotateIgnoreWritesEnd(const char *file, int line);
WEAK void AnnotateIgnoreSyncBegin(const char *file, int line);
WEAK void AnnotateIgnoreSyncEnd(const char *file, int line);

struct thread {
    unsigned depth; // of calls into softcm
    // The program has made its cancellation asynchronous.
    bool cancels_at_once;
    // SIGSEGV and SIGBUS are known not to be blocked.
    bool allows_faults;
    // One of softcm's own threads, which never leave.
    bool is_ours;
    // Signals that the program blocks and this call has unblocked.
    uint64_t unblocked;
    // Signals that came during this call, and are blocked and pending until it ends.
    uint64_t put_off;
};

static __thread volatile struct thread self __attribute__((tls_model("initial-exec")));

// softcm interposes pthread_setcanceltype, and its own changes must not pass for the program's.
static __thread volatile bool is_changing_type __attribute__((tls_model("initial-exec")));

// A real-time signal that was put off. Sending it again would put it behind later ones, so it is
// kept here, and a reminder is sent in its place.
static __thread siginfo_t held __attribute__((tls_model("initial-exec")));
enum { REMINDER = 0x50f7c3 }; // in si_errno

static uint64_t bit(int number) {
    return UINT64_C(1) << (number - 1);
}

#define FAULTS (bit(SIGSEGV) | bit(SIGBUS))

// Returns the mask from before.
static uint64_t change_mask(int how, uint64_t signals) {
    int saved = errno;
    uint64_t before = 0;
    syscall(SYS_rt_sigprocmask, how, &signals, &before, sizeof signals);
    errno = saved;
    return before;
}

static void set_cancel_type(int type) {
    is_changing_type = true;
    pthread_setcanceltype(type, NULL);
    is_changing_type = false;
}

// The sanitizer sees our calls of malloc and memcpy but not our locks, and would blame us for races.
static void hide_from_sanitizer(bool hides) {
    if (hides) {
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    } else {
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    }
}

// Lets the program's handlers run, and returns the depth for softcm_hold_signals.
unsigned softcm_release_signals(void) {
    unsigned depth = self.depth;
    if (!depth || self.is_ours)
        return 0;
    uint64_t blocked = self.unblocked;
    if (blocked) {
        change_mask(SIG_BLOCK, blocked);
        self.unblocked = self.allows_faults = 0;
    }
    if (__tsan_acquire)
        hide_from_sanitizer(false);
    self.depth = 0;
    uint64_t due = self.put_off & ~blocked;
    self.put_off = 0;
    if (due)
        change_mask(SIG_UNBLOCK, due);
    return depth;
}

void softcm_hold_signals(unsigned depth) {
    if (!depth)
        return;
    self.depth = depth;
    if (__tsan_acquire)
        hide_from_sanitizer(true);
}

__attribute__((noinline)) static void enter_slowly(void) {
    if (self.cancels_at_once)
        set_cancel_type(PTHREAD_CANCEL_DEFERRED);
    softcm_hold_signals(1);
}

__attribute__((noinline)) static void leave_slowly(void) {
    int saved = errno;
    softcm_release_signals();
    if (self.cancels_at_once)
        set_cancel_type(PTHREAD_CANCEL_ASYNCHRONOUS);
    errno = saved;
}

void softcm_enter(void) {
    if (RARE(self.cancels_at_once || __tsan_acquire) && !self.depth)
        enter_slowly();
    else
        self.depth++;
}

void softcm_leave(void) {
    if (!RARE(self.unblocked || self.cancels_at_once || __tsan_acquire) || self.depth > 1) {
        // A signal can be put off up to the very moment at which the depth falls.
        if (--self.depth || !RARE(self.put_off))
            return;
        self.depth = 1;
    }
    leave_slowly();
}

// Says whether the calling thread is one of softcm's own.
void softcm_own_thread(bool is_ours) {
    if (is_ours)
        softcm_enter();
    self.is_ours = is_ours;
    if (!is_ours)
        softcm_leave();
}

// Linux kills a thread that faults while it blocks the signal, whatever the handler.
void softcm_allow_faults(void) {
    if (RARE(!self.allows_faults)) {
        self.unblocked |= change_mask(SIG_UNBLOCK, FAULTS) & FAULTS;
        self.allows_faults = true;
    }
}

void softcm_mask_changed(void) {
    self.allows_faults = false;
}

void softcm_cancel_type_changes(int type) {
    if (!is_changing_type)
        self.cancels_at_once = type == PTHREAD_CANCEL_ASYNCHRONOUS;
}

bool softcm_is_reminder(const siginfo_t *info) {
    return info->si_errno == REMINDER;
}

// Gives the signal that must be handled before this one of the same number, if there is one.
bool softcm_take_held(int number, siginfo_t *earlier) {
    if (held.si_signo != number)
        return false;
    *earlier = held;
    held.si_signo = 0;
    return true;
}

// For a signal handler: makes the signal pending again if this is no moment to handle it.
bool softcm_put_off(int number, siginfo_t *info, ucontext_t *interrupted) {
    // abort() cannot wait, and a fault signal that was sent waits only if the program blocks it.
    bool is_urgent = number == SIGABRT || (bit(number) & FAULTS & ~self.unblocked && !self.is_ours);
    // Valgrind ignores a handler's change to the mask, so there a signal would come back for ever.
    bool has_come_back = self.put_off & bit(number) & ~FAULTS;
    if (!self.depth || is_urgent || has_come_back)
        return false;
    int saved = errno;
    // With SA_NODEFER it would come straight back.
    change_mask(SIG_BLOCK, bit(number));
    siginfo_t sent = *info;
    bool holds = number >= SIGRTMIN && !held.si_signo && !softcm_is_reminder(info);
    if (holds)
        sent.si_errno = REMINDER;
    bool is_pending =
        self.is_ours ? !kill(getpid(), number)
                     : !syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), number, &sent);
    if (is_pending && holds)
        held = *info;
    if (is_pending) {
        sigaddset(&interrupted->uc_sigmask, number);
        self.put_off |= bit(number);
    }
    self.allows_faults = false;
    errno = saved;
    return is_pending;
}

// Runs a handler of the program's as if the thread were outside softcm, since it may never return.
void softcm_run_handler(void (*handler)(int, siginfo_t *, void *), int number, siginfo_t *info,
                        void *context) {
    struct thread before = self;
    if (before.depth && __tsan_acquire)
        hide_from_sanitizer(false);
    self = (struct thread){.cancels_at_once = before.cancels_at_once};
    handler(number, info, context);
    before.allows_faults = false;
    before.cancels_at_once = self.cancels_at_once;
    self = before;
    if (before.depth && __tsan_acquire)
        hide_from_sanitizer(true);
}

// A card's library locks each queue, and programs rely on that to order their threads.
void softcm_order_at(void *queue) {
    if (RARE(__tsan_acquire)) {
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        __tsan_acquire(queue);
        __tsan_release(queue);
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    }
}
