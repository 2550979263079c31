// A poll gives what the CQ holds at that moment.
#include "guest.h"

#include <sched.h>

static void send_bursts(struct end end) {
    struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma = {(uintptr_t)end.theirs.bytes, end.theirs.rkey}};
    while (hear(end.fd)) {
        for (int index = 0; index < QUEUE_DEPTH; index++)
            MUST(post_request(end.id->qp, wr, part(end.mine, 0, 8)));
        for (int index = 0; index < QUEUE_DEPTH; index++)
            CHECK(send_status(end) == IBV_WC_SUCCESS);
        tell(end.fd, 0);
    }
}

CASE(poll_after_burst) {
    struct end end = connect_to_child(send_bursts);
    for (int round = 0; round < 20; round++) {
        for (int index = 0; index < QUEUE_DEPTH; index++)
            MUST(post_recv(end.id->qp, index, end.mine));
        tell(end.fd, true);
        hear(end.fd);
        struct ibv_wc wc;
        for (unsigned index = 0; index < QUEUE_DEPTH; index++)
            CHECK(ibv_poll_cq(end.id->recv_cq, 1, &wc) == 1 && wc.wr_id == index);
    }
    tell(end.fd, false);
}

enum { ROUNDS = 60 };
static atomic_int wanted, completed;

static void *send_when_wanted(void *argument) {
    struct end *end = argument;
    for (int round = 1; round <= ROUNDS; completed = round++) {
        while (wanted < round)
            sched_yield();
        MUST(post_send(end->id->qp, 0, part(end->mine, 0, 8)));
        CHECK(send_status(*end) == IBV_WC_SUCCESS);
    }
    return NULL;
}

// On one processor, the sender runs mostly when the poll yields. Preemption can also come between
// the look and the return, so a few stale answers are no fault.
CASE(poll_is_not_stale) {
    pin_to(sched_getcpu());
    struct loop loop = connect_to_self();
    pthread_t thread = start_thread(send_when_wanted, &loop.client);
    int stale = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        struct ibv_wc wc;
        bool was_stale = false;
        MUST(post_recv(loop.server.id->qp, 0, loop.server.mine));
        wanted = round;
        while (!ibv_poll_cq(loop.server.id->recv_cq, 1, &wc)) {
            was_stale |= completed == round;
            for (double began = seconds(); seconds() - began < 10e-6;)
                continue;
        }
        stale += was_stale;
    }
    await_thread(thread, NULL);
    if (stale > ROUNDS / 4)
        fail("%d of %d polls gave 0 after the send had completed", stale, ROUNDS);
}

CASE(poll_after_reset) {
    struct rdma_cm_id *id = connect_to_self().client.id;
    struct ibv_qp *reset = own_qp(id);
    struct ibv_cq *cq = reset->recv_cq;
    struct ibv_qp *both[] = {reset, ibv_create_qp(id->pd, qp_shape(IBV_QPT_RC, cq))};
    for (int index = 0; index < 2; index++) {
        MUST(move_qp(id, both[index], IBV_QPS_INIT));
        MUST(post_recv(both[index], index, buffer(id->pd, ALL_ACCESS)));
        MUST(force_state(both[index], IBV_QPS_ERR));
    }
    MUST(force_state(reset, IBV_QPS_RESET));
    CHECK(next_completion(cq).qp_num == both[1]->qp_num);
}
