// Every process connects to every other, and sends it checked messages of 4 KiB.
//
//   mesh PROCESSES MESSAGES
//
// Prints the proportional set size of all the processes together.
#include "../support/children.h"
#include "endpoint.h"

#include <pthread.h>
#include <stdatomic.h>

enum { FIRST_PORT = 20000, SIZE = 4096 };

static struct {
    pthread_barrier_t barrier;
    atomic_long kib;
} *shared;

static void meet(void) { pthread_barrier_wait(&shared->barrier); }

static long own_kib(void) {
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    long kib;
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, "Pss: %ld", &kib) == 1)
            return kib;
    fail("no Pss in smaps_rollup");
}

static void post_receive(struct ibv_srq *srq, struct ibv_mr *mr, uint64_t slot) {
    struct ibv_sge room = {(uintptr_t)mr->addr + slot * SIZE, SIZE, mr->lkey};
    struct ibv_recv_wr request = {.wr_id = slot, .sg_list = &room, .num_sge = 1}, *refused;
    CHECK(!ibv_post_srq_recv(srq, &request, &refused));
}

static void take_part(int own, int count, int messages) {
    struct rdma_cm_id *listener = listening(another_id(), nth_loopback(0, FIRST_PORT + own), BACKLOG);
    struct ibv_comp_channel *wakeups = ibv_create_comp_channel(listener->verbs);
    char *slots = calloc(count + 1, SIZE);
    struct ibv_mr *mr = ibv_reg_mr(listener->pd, slots, (count + 1) * SIZE, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_srq *srq = ibv_create_srq(listener->pd, &(struct ibv_srq_init_attr){.attr = {count, 1}});
    CHECK(wakeups && mr && srq && (cq = ibv_create_cq(listener->verbs, 2 * count, NULL, wakeups, 0)));
    for (int slot = 0; slot < count; slot++)
        post_receive(srq, mr, slot);
    memset(slots + count * SIZE, own, SIZE);
    qp_shape_wanted.srq = srq;
    qp_shape_wanted.cap.max_send_wr = messages;

    meet();
    for (int peer = 0; peer < own; peer++)
        dial(0, FIRST_PORT + peer);
    struct ibv_qp *qps[count];
    for (int peer = 1; peer < count; peer++)
        qps[peer] = next_connection()->qp;
    meet();

    struct ibv_sge data = {(uintptr_t)slots + count * SIZE, SIZE, mr->lkey};
    struct ibv_send_wr request = {.sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND}, *refused;
    for (int peer = 1; peer < count; peer++)
        for (int left = messages; left--;) {
            request.send_flags = left ? 0 : IBV_SEND_SIGNALED;
            CHECK(!ibv_post_send(qps[peer], &request, &refused));
        }
    for (int left = (count - 1) * (messages + 1); left;) {
        struct ibv_wc done;
        void *context;
        if (!ibv_poll_cq(cq, 1, &done) && (ibv_req_notify_cq(cq, 0) || !ibv_poll_cq(cq, 1, &done))) {
            CHECK(!ibv_get_cq_event(wakeups, &cq, &context));
            continue;
        }
        CHECK(done.status == IBV_WC_SUCCESS);
        left--;
        if (done.opcode == IBV_WC_RECV) {
            CHECK(!memcmp(slots + done.wr_id * SIZE, slots + done.wr_id * SIZE + 1, SIZE - 1));
            post_receive(srq, mr, done.wr_id);
        }
    }
    meet();
    shared->kib += own_kib();
    meet();
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    int processes = atoi(arguments[1]);
    patience_ms = 120000;
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    shared = shared_zeros(sizeof *shared);
    CHECK(!pthread_barrier_init(&shared->barrier, &attributes, processes));
    pid_t children[processes];
    for (int own = 0; own < processes; own++)
        if (!(children[own] = spawn())) {
            take_part(own, processes, atoi(arguments[2]));
            _exit(0);
        }
    for (int own = 0; own < processes; own++)
        expect_success(children[own]);
    printf("mebibytes %ld\n", shared->kib >> 10);
}
