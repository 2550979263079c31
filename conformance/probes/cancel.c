// pthread_cancel of a thread that is blocked for an event, which is how rping ends.
#include "probe.h"

struct waiter {
    int (*wait)(void *);
    void *channel;
    _Atomic bool cleaned_up;
};

static void clean_up(void *waiter) { ((struct waiter *)waiter)->cleaned_up = true; }

static int wait_with_cleanup(void *argument) {
    struct waiter *waiter = argument;
    int result;
    pthread_cleanup_push(clean_up, waiter);
    result = waiter->wait(waiter->channel);
    pthread_cleanup_pop(false);
    return result;
}

static void cancel_a_waiter(const char *label, int (*wait)(void *), void *channel) {
    struct waiter waiter = {.wait = wait, .channel = channel};
    struct call *call = start_call(label, wait_with_cleanup, &waiter);
    expect_blocked(call);
    void *outcome;
    MUST(pthread_cancel(call->thread));
    MUST(pthread_join(call->thread, &outcome));
    FACT(outcome == PTHREAD_CANCELED);
    FACT(waiter.cleaned_up);
}

CASE(chan_cancel) {
    struct rdma_cm_id *id = new_id("id");
    struct rdma_event_channel *channel = id->channel;
    cancel_a_waiter("rdma_get_cm_event", call_get_event, channel);

    section("the cancelled thread took no event and holds no lock");
    SHOW(rdma_resolve_addr(id, NULL, device(1), 2000));
    NEXT_EVENT(channel);

    section("another waiter on the channel stays, and is woken");
    struct call *other = start_call("other waiter", call_get_event, channel);
    cancel_a_waiter("rdma_get_cm_event", call_get_event, channel);
    expect_blocked(other);
    SHOW(rdma_resolve_route(id, 2000));
    expect_returned(other);
    SHOW(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

static int call_get_cq_event(void *channel) {
    struct ibv_cq *cq;
    void *context;
    if (ibv_get_cq_event(channel, &cq, &context))
        return -1;
    ibv_ack_cq_events(cq, 1);
    return 0;
}

CASE(teardown_cancel_cq_wait) {
    struct link c = established();
    struct ibv_comp_channel *channel = c.server->recv_cq_channel;
    MUST(ibv_req_notify_cq(c.server->recv_cq, 0));
    cancel_a_waiter("ibv_get_cq_event", call_get_cq_event, channel);

    section("the CQ is still armed, and its event goes to the next waiter");
    struct call *next = start_call("next waiter", call_get_cq_event, channel);
    expect_blocked(next);
    show_transfer(c.client->qp, c.server->qp);
    expect_returned(next);

    section("nothing is left to hold up the teardown");
    cancel_a_waiter("ibv_get_cq_event", call_get_cq_event, channel);
    rdma_destroy_qp(c.server);
    SHOW(rdma_destroy_id(c.server));
}
