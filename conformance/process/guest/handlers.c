// The program's handlers run as if each call into softcm were a system call.
#include "guest.h"

#include <setjmp.h>
#include <sys/wait.h>

enum { ROUNDS = 100 };
static struct end end;
static struct ibv_cq *idle;
static atomic_int turns, handled;

static void prepare(void) {
    end = connect_to_self().client;
    idle = new_cq(end.id->verbs, 4);
}

// Spends nearly all of its time inside softcm, and much of that under the engine's lock.
static void use_verbs(void) {
    struct ibv_wc wc;
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr shape;
    CHECK(ibv_poll_cq(idle, 1, &wc) == 0);
    MUST(ibv_query_qp(end.id->qp, &attr, IBV_QP_STATE, &shape));
}

static void *keep_busy(void *unused) {
    for (;; turns++)
        use_verbs();
    return unused;
}

static void await_busy(void) {
    int before = turns;
    AWAIT(turns > before + 1);
}

static void interrupt(pthread_t thread, int number) {
    int before = handled;
    await_busy();
    MUST(pthread_kill(thread, number));
    AWAIT(handled > before);
}

static void count(int number) { handled += number != 0; }

static void tear_down(void) { MUST(ibv_destroy_cq(new_cq(end.id->verbs, 4))); }

static void leave_process(int number) { exit(number != SIGTERM); }

CASE(handler_exits_with_hook) {
    for (int round = 0; round < 20; round++) {
        pid_t child = spawn();
        if (!child) {
            prepare();
            MUST(atexit(tear_down));
            handle(SIGTERM, leave_process, 0);
            interrupt(start_thread(keep_busy, NULL), SIGTERM);
        }
        expect_success(child);
    }
}

static void call_verbs(int number) {
    use_verbs();
    count(number);
}

CASE(handler_calls_verbs) {
    prepare();
    handle(SIGUSR1, call_verbs, SA_NODEFER);
    pthread_t thread = start_thread(keep_busy, NULL);
    for (int round = 0; round < ROUNDS; round++)
        interrupt(thread, SIGUSR1);
}

CASE(handler_is_reset_once) {
    prepare();
    pthread_t thread = start_thread(keep_busy, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        handle(SIGUSR1, call_verbs, SA_RESETHAND);
        interrupt(thread, SIGUSR1);
        struct sigaction after;
        CHECK(!sigaction(SIGUSR1, NULL, &after) && after.sa_handler == SIG_DFL);
    }
}

static sigjmp_buf restart;

static void jump_out(int number) { siglongjmp(restart, number); }

static void *keep_restarting(void *unused) {
    count(sigsetjmp(restart, true));
    return keep_busy(unused);
}

CASE(handler_jumps_out) {
    prepare();
    handle(SIGUSR1, jump_out, 0);
    pthread_t thread = start_thread(keep_restarting, NULL);
    for (int round = 0; round < ROUNDS; round++)
        interrupt(thread, SIGUSR1);
    write_and_read_back(end);
}

static void leave_thread(int number) {
    count(number);
    pthread_exit(NULL);
}

CASE(handler_ends_thread) {
    prepare();
    handle(SIGUSR1, leave_thread, 0);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t thread = start_thread(keep_busy, NULL);
        interrupt(thread, SIGUSR1);
        await_thread(thread, NULL);
    }
    write_and_read_back(end);
}

static void expect_in_order(int number, siginfo_t *info, void *context) {
    CHECK(context && info->si_code == SI_QUEUE);
    if (info->si_value.sival_int != handled)
        fail("value %d came in place of %d", info->si_value.sival_int, handled);
    call_verbs(number);
}

CASE(handler_gets_queued_signals_in_order) {
    prepare();
    struct sigaction action = {.sa_sigaction = expect_in_order, .sa_flags = SA_SIGINFO};
    MUST(sigaction(SIGRTMIN, &action, NULL));
    pthread_t thread = start_thread(keep_busy, NULL);
    for (int sent = 0; sent < 8 * ROUNDS;) {
        await_busy();
        do
            MUST(pthread_sigqueue(thread, SIGRTMIN, (union sigval){.sival_int = sent}));
        while (++sent % 8);
        AWAIT(handled == sent);
    }
}

static void *destroy_cq(void *cq) {
    MUST(ibv_destroy_cq(cq));
    return NULL;
}

CASE(handler_runs_while_destroy_is_blocked) {
    prepare();
    struct ibv_comp_channel *channel = ibv_create_comp_channel(end.id->verbs);
    struct ibv_cq *cq = ibv_create_cq(end.id->verbs, 4, NULL, channel, 0);
    struct ibv_qp *qp = ibv_create_qp(end.id->pd, qp_shape(IBV_QPT_RC, cq));
    void *context;
    MUST(move_qp(end.id, qp, IBV_QPS_INIT));
    MUST(post_recv(qp, 0, end.mine));
    MUST(ibv_req_notify_cq(cq, 0));
    MUST(force_state(qp, IBV_QPS_ERR));
    MUST(ibv_get_cq_event(channel, &cq, &context));
    MUST(ibv_destroy_qp(qp));
    handle(SIGUSR1, count, 0);
    pthread_t thread = start_thread(destroy_cq, cq);
    for (int round = 1; round <= ROUNDS; round++) {
        MUST(pthread_kill(thread, SIGUSR1));
        AWAIT(handled == round);
    }
    ibv_ack_cq_events(cq, 1);
    await_thread(thread, NULL);
}

CASE(handler_survives_vfork) {
    prepare();
    handle(SIGSEGV, count, 0);
    pid_t child = vfork();
    if (!child) {
        handle(SIGSEGV, SIG_DFL, 0);
        _exit(0);
    }
    expect_success(child);
    MUST(raise(SIGSEGV));
    CHECK(handled == 1);
}
