// Work on registered memory that has been unmapped fails, whatever the program does with SIGSEGV.
#include "guest.h"

#include <setjmp.h>
#include <ucontext.h>

static struct end end;
static struct span gone;

// The traffic comes last, so that softcm has already seen the thread's mask.
static void prepare(void) {
    forbid_direct_copies();
    end = connect_to_self().client;
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr = ibv_reg_mr(end.id->pd, page, 4096, ALL_ACCESS);
    CHECK(mr);
    gone = (struct span){page, 8, mr->lkey, mr->rkey};
    // A hole could be filled by the next mapping.
    CHECK(mmap(page, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
    write_and_read_back(end);
}

static void write_fails(void) {
    MUST(post_write(end.id->qp, 0, gone, end.theirs));
    CHECK(send_status(end) == IBV_WC_LOC_PROT_ERR);
}

static void mask_all(int how) {
    sigset_t all;
    sigfillset(&all);
    MUST(pthread_sigmask(how, &all, NULL));
}

static bool blocks_faults(void) {
    sigset_t mask;
    MUST(pthread_sigmask(SIG_BLOCK, NULL, &mask));
    return sigismember(&mask, SIGSEGV);
}

static void unexpected(int number) { fail("the program's handler got signal %d", number); }

CASE(unmapped_blocked) {
    prepare();
    mask_all(SIG_BLOCK);
    write_fails();
    CHECK(blocks_faults());
}

static void *write_in_thread(void *unused) {
    write_fails();
    return unused;
}

CASE(unmapped_inherited_mask) {
    mask_all(SIG_BLOCK);
    prepare();
    await_thread(start_thread(write_in_thread, NULL), NULL);
}

CASE(unmapped_ignored) {
    prepare();
    handle(SIGSEGV, SIG_IGN, 0);
    write_fails();
}

CASE(unmapped_iso_c_signal) {
    prepare();
    CHECK(__sysv_signal(SIGSEGV, unexpected) == SIG_DFL); // `signal` under -std=c11
    write_fails();
    CHECK(__sysv_signal(SIGSEGV, SIG_DFL) == unexpected);
}

static void write_in_handler(int number) {
    CHECK(number == SIGUSR1);
    write_fails();
}

CASE(unmapped_in_masking_handler) {
    prepare();
    struct sigaction action = {.sa_handler = write_in_handler};
    sigfillset(&action.sa_mask);
    MUST(sigaction(SIGUSR1, &action, NULL));
    MUST(raise(SIGUSR1));
}

CASE(unmapped_mask_restored_by_siglongjmp) {
    static sigjmp_buf blocked;
    mask_all(SIG_BLOCK);
    if (!sigsetjmp(blocked, true)) {
        mask_all(SIG_UNBLOCK);
        prepare();
        siglongjmp(blocked, 1);
    }
    write_fails();
}

CASE(unmapped_mask_set_by_swapcontext) {
    static ucontext_t caller, fiber;
    static char stack[1 << 20];
    prepare();
    MUST(getcontext(&fiber));
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    fiber.uc_link = &caller;
    sigfillset(&fiber.uc_sigmask);
    makecontext(&fiber, write_fails, 0);
    MUST(swapcontext(&caller, &fiber));
}

CASE(unmapped_atomic_blocked) {
    prepare();
    mask_all(SIG_BLOCK);
    post_add(end, gone);
    CHECK(send_status(end) != IBV_WC_SUCCESS);
}
