// Ways to die of a fault signal.
#include "subject.h"

#include <sys/mman.h>

static int *volatile nowhere;

static void fault(void) { *nowhere = 1; }

static void raise_again(int number) {
    set_handler(number, SIG_DFL, 0);
    raise(number);
}

static void give_up(int number) {
    (void)number;
    abort();
}

static void fault_again(int number) { *nowhere = number; }

static int recurse(int depth) {
    volatile int frame[64] = {depth};
    return nowhere ? 0 : recurse(depth + 1) + frame[0];
}

#define CRASH(symbol, ...)                                                                         \
    CASE(symbol) {                                                                                 \
        when_allocation_fails();                                                                   \
        __VA_ARGS__;                                                                               \
    }

CRASH(plain, fault())
CRASH(logged, set_handler(SIGSEGV, raise_again, 0), fault())
CRASH(blocked, block_all_signals(), fault())
CRASH(ignored, set_handler(SIGSEGV, SIG_IGN, 0), fault())
CRASH(abort_in_handler, set_handler(SIGSEGV, give_up, 0), fault())
CRASH(fault_in_handler, set_handler(SIGSEGV, fault_again, 0), fault())
CRASH(overflow, recurse(0))
CRASH(null_call, ((void (*)(void))nowhere)())
CRASH(sent, kill(getpid(), SIGFPE))
CRASH(truncated_file,
      *(volatile char *)mmap(NULL, 1, PROT_WRITE, MAP_SHARED, memfd_create("", 0), 0) = 1)

// Fills its callers' frames with rubbish, which a backtrace then meets.
CASE(smashed_stack) {
    when_allocation_fails();
    char *volatile frame = __builtin_frame_address(0);
    memset(frame, 0x41, 256);
    fault();
}

// The kernel reaps the child, so no parent hears how it ended.
static void leave_unreaped(bool blocks) {
    set_handler(SIGCHLD, SIG_IGN, 0);
    pid_t child = fork();
    if (!child) {
        when_allocation_fails();
        if (blocks)
            block_all_signals();
        fault();
    }
    AWAIT(kill(child, 0));
}

CASE(unreaped) { leave_unreaped(false); }
CASE(unreaped_blocked) { leave_unreaped(true); }

// The C library reaps the child without passing through softcm.
CASE(under_system) { CHECK(system("exec \"$SUBJECT\" blocked") > 0); }
