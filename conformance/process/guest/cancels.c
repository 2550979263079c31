// Asynchronous cancellation of a thread that is inside softcm.
#include "guest.h"

enum { ROUNDS = 50 };
static struct end end;
static struct ibv_cq_ex *idle;
static atomic_int turns;

static void *repeat(void *step) {
    MUST(pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL));
    for (;; turns++)
        ((void (*)(void))step)();
    return NULL;
}

static void cancel_during(void (*step)(void)) {
    end = connect_to_self().client;
    CHECK(idle = ibv_create_cq_ex(end.id->verbs, &(struct ibv_cq_init_attr_ex){.cqe = 4}));
    for (int round = 0; round < ROUNDS; round++) {
        turns = 0;
        pthread_t thread = start_thread(repeat, step);
        void *result;
        AWAIT(turns > round);
        MUST(pthread_cancel(thread));
        await_thread(thread, &result);
        CHECK(result == PTHREAD_CANCELED);
    }
    write_and_read_back(connect_to_self().client);
}

static void poll_once(void) {
    struct ibv_wc wc;
    ibv_poll_cq(ibv_cq_ex_to_cq(idle), 1, &wc);
}

static void start_poll(void) { ibv_start_poll(idle, &(struct ibv_poll_cq_attr){0}); }

static void post_and_poll(void) {
    struct ibv_wc wc;
    post_write(end.id->qp, 0, part(end.mine, 0, 64), end.theirs);
    ibv_poll_cq(end.id->send_cq, 1, &wc);
}

static void query(void) {
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr shape;
    struct ibv_port_attr port;
    ibv_query_qp(end.id->qp, &attr, IBV_QP_STATE, &shape);
    ibv_query_port(end.id->verbs, 1, &port);
}

static void register_memory(void) { ibv_dereg_mr(ibv_reg_mr(end.id->pd, end.mine.bytes, 64, 0)); }

CASE(cancel_in_poll) { cancel_during(poll_once); }
CASE(cancel_in_extended_poll) { cancel_during(start_poll); }
CASE(cancel_in_post) { cancel_during(post_and_poll); }
CASE(cancel_in_query) { cancel_during(query); }
CASE(cancel_in_registration) { cancel_during(register_memory); }

static void wait_for_completion_event(void) {
    struct ibv_cq *cq;
    void *context;
    if (turns > ROUNDS)
        ibv_get_cq_event(end.id->recv_cq_channel, &cq, &context);
}

static void wait_for_cm_event(void) {
    struct rdma_cm_event *event;
    if (turns > ROUNDS)
        rdma_get_cm_event(end.id->channel, &event);
}

CASE(cancel_in_completion_wait) { cancel_during(wait_for_completion_event); }
CASE(cancel_in_cm_wait) { cancel_during(wait_for_cm_event); }
