// Two fresh processes with one connection between them.
#include "soak.h"

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr shape = {.cap = {BATCH, BATCH, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    CHECK(!rdma_create_qp(id, NULL, &shape));
    return id;
}

static struct rdma_conn_param terms = {.responder_resources = 8, .initiator_depth = 8, .rnr_retry_count = 7};

void discard(struct rdma_cm_id *id) {
    struct rdma_event_channel *channel = id->channel;
    if (id->qp)
        rdma_destroy_qp(id);
    CHECK(!rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

struct rdma_cm_id *listener(void) { return listening(new_id("listener"), nth_loopback(0, PORT), 1); }

struct rdma_cm_id *serve(struct stage *stage) {
    struct rdma_event_channel *channel = listener()->channel;
    stage->is_listening = true;
    struct rdma_cm_id *id = with_qp(skip_request(channel, "server"));
    MUST(rdma_accept(id, &terms));
    skip_event(channel, RDMA_CM_EVENT_ESTABLISHED);
    return id;
}

struct rdma_cm_id *visit(struct stage *stage) {
    AWAIT(stage->is_listening);
    struct rdma_cm_id *id = with_qp(routed(new_id("client"), nth_loopback(0, PORT)));
    MUST(rdma_connect(id, &terms));
    skip_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
    return id;
}

void play(long count, void (*subject)(struct stage *, long), void (*peer)(struct stage *, long)) {
    struct stage *stage = shared_zeros(sizeof *stage);
    for (long round = 0; round < count; round++) {
        memset(stage, 0, sizeof *stage);
        pid_t players[2];
        for (int i = 0; i < 2; i++)
            if (!(players[i] = spawn())) {
                (i ? peer : subject)(stage, round);
                exit(0);
            }
        expect_success(players[1]);
        stage->may_end = true;
        expect_success(players[0]);
    }
}

struct ibv_mr *region(struct rdma_cm_id *id, size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC;
    struct ibv_mr *mr = ibv_reg_mr(id->pd, memory, size, access);
    CHECK(mr);
    return mr;
}

enum ibv_wc_status next_status(struct ibv_cq *cq) {
    struct ibv_wc completion;
    AWAIT(ibv_poll_cq(cq, 1, &completion) == 1);
    return completion.status;
}
