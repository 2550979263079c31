// Registered memory: large messages between two processes, and the program's own faults.
#include "probe.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { LARGE = (3 << 20) + 13, ROUNDS = 4 };
// Without the padding, which valgrind knows to be unset.
enum { SPAN_BYTES = offsetof(struct span, rkey) + sizeof(uint32_t) };

static struct span large_buffer(struct ibv_pd *pd) {
    struct ibv_mr *mr = ibv_reg_mr(pd, calloc(1, LARGE), LARGE, ALL_ACCESS);
    require("ibv_reg_mr()", mr);
    return (struct span){mr->addr, LARGE, mr->lkey, mr->rkey};
}

static void fill(struct span whole, int round) {
    for (uint32_t i = 0; i < whole.length; i++)
        whole.bytes[i] = (i + round) % 251;
}

static bool holds(struct span whole, int round) {
    for (uint32_t i = 0; i < whole.length; i++)
        if (whole.bytes[i] != (char)((i + round) % 251))
            return false;
    return true;
}

// Says whether its two buffers hold the pattern of each round that it is asked about.
static void offer_buffers(int fd) {
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    struct span inbox = large_buffer(server->pd), window = large_buffer(server->pd);
    for (int i = 0; i < ROUNDS; i++)
        MUST(post_recv(server->qp, i, inbox));
    MUST(rdma_accept(server, usual()));
    skip_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
    REQUIRE(write(fd, &window, SPAN_BYTES) == SPAN_BYTES);
    for (int asked = 0; asked <= ROUNDS; asked++) {
        int round = hear(fd);
        tell(fd, holds(inbox, round) && holds(window, round));
    }
}

CASE(verbs_large_messages) {
    struct peer server = start_peer(offer_buffers);
    struct rdma_cm_id *client = new_client("client", hear(server.fd));
    MUST(rdma_connect(client, usual()));
    skip_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
    struct span source = large_buffer(client->pd), echo = large_buffer(client->pd), window;
    REQUIRE(read(server.fd, &window, SPAN_BYTES) == SPAN_BYTES);

    for (int round = 0; round < ROUNDS; round++) {
        fill(source, round);
        MUST(post_write(client->qp, 1, source, window));
        NEXT_WC(client->send_cq);
        MUST(post_read(client->qp, 2, echo, window));
        NEXT_WC(client->send_cq);
        MUST(post_send(client->qp, 3, source));
        NEXT_WC(client->send_cq);
        tell(server.fd, round);
        bool arrived = hear(server.fd);
        FACT(arrived && holds(echo, round));
    }

    section("one byte too far");
    fill(source, ROUNDS);
    window.bytes++;
    MUST(post_write(client->qp, 4, source, window));
    NEXT_WC(client->send_cq);
    tell(server.fd, ROUNDS - 1);
    bool untouched = hear(server.fd);
    FACT(untouched);
}

static sigjmp_buf before_fault;
static void *volatile faulty_address;

static void note_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    faulty_address = info->si_addr;
    siglongjmp(before_fault, signal);
}

static bool is_caught(volatile char *address) {
    faulty_address = NULL;
    if (!sigsetjmp(before_fault, 1))
        *address = 1;
    return faulty_address == address;
}

static bool ends_by_segv(volatile char *address) {
    fflush(stdout);
    pid_t child = fork();
    if (!child) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        address ? *address = 1 : raise(SIGSEGV);
        _exit(0);
    }
    int status;
    return waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
}

// Registering memory changes nothing about how the program's own faults are handled.
CASE(signal_own_faults) {
    char *forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction wanted = {.sa_sigaction = note_fault, .sa_flags = SA_SIGINFO}, shown;
    MUST(sigaction(SIGSEGV, &wanted, NULL));
    buffer(established().client->pd, ALL_ACCESS);

    section("a handler from before");
    MUST(sigaction(SIGSEGV, NULL, &shown));
    FACT(shown.sa_sigaction == note_fault);
    FACT(is_caught(forbidden));
    FACT(signal(SIGBUS, SIG_IGN) == SIG_DFL);
    FACT(signal(SIGBUS, SIG_DFL) == SIG_IGN);

    section("a handler for one fault");
    wanted.sa_flags |= SA_RESETHAND;
    MUST(sigaction(SIGSEGV, &wanted, NULL));
    FACT(is_caught(forbidden));
    MUST(sigaction(SIGSEGV, NULL, &shown));
    FACT(shown.sa_handler == SIG_DFL);

    section("no handler");
    FACT(ends_by_segv(forbidden));
    FACT(ends_by_segv(NULL));
}
