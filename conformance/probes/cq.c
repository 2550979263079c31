// Completion queues: overruns, flags, and what outlives what.
#include "probe.h"

#include "../support/outcomes.h"

static struct pair pair_with_full_receive_cq(void) {
    struct ibv_pd *pd = on_device()->pd;
    struct ibv_qp_init_attr *shape = shape_with_two_cqs(pd, IBV_QPT_RC);
    shape->recv_cq = new_cq(pd->context, 3);
    struct pair p = pair_up(pd, new_end(pd, IBV_QPT_RC), new_end_with(pd, shape));
    start_both(&p);
    struct ibv_wc wc;
    for (int i = 0; i < shape->recv_cq->cqe; i++) {
        one_send(&p, 8, 64);
        REQUIRE(poll_for(p.from.qp->send_cq, &wc, PATIENCE_MS) && wc.status == IBV_WC_SUCCESS);
    }
    return p;
}

CASE(cq_overrun_by_receive) {
    struct pair p = pair_with_full_receive_cq();
    one_send(&p, 8, 64);
    show_outcome("the send whose completion is lost", p.from.qp->send_cq);
    settle();
    show_qp_state("receiver", p.to.qp);
}

CASE(cq_overrun_by_sends_twice) {
    struct ibv_pd *pd = on_device()->pd;
    struct ibv_qp_init_attr *shape = shape_with_two_cqs(pd, IBV_QPT_RC);
    shape->send_cq = new_cq(pd->context, 3);
    struct pair p = pair_up(pd, new_end_with(pd, shape), new_end(pd, IBV_QPT_RC));
    start_both(&p);
    struct span local = text_buffer(pd, "x"), remote = buffer(pd, ALL_ACCESS);
    for (int i = 0; i < shape->send_cq->cqe + 2; i++)
        MUST(post_write(p.from.qp, i, local, remote));
    printf("CQ_ERR events: %d\n", count_events(pd->context, IBV_EVENT_CQ_ERR, 1000));
    QP_STATE(p.from.qp);
}

CASE(cq_ignore_overrun_flag) {
    struct ibv_cq_init_attr_ex wish = {
        .cqe = 4,
        .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
        .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
    };
    struct ibv_context *verbs = on_device()->verbs;
    SHOW(ibv_create_cq_ex(verbs, &wish) ? 0 : -1);
    wish.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
    SHOW(ibv_create_cq_ex(verbs, &wish) ? 0 : -1);
}

CASE(cq_channel_counts_users) {
    struct ibv_context *verbs = on_device()->verbs;
    struct ibv_comp_channel *channel = ibv_create_comp_channel(verbs);
    struct ibv_cq *cq = ibv_create_cq(verbs, 4, NULL, channel, 0);
    printf("refcnt=%d\n", channel->refcnt);
    SHOW_VERB(ibv_destroy_comp_channel(channel));
    SHOW_VERB(ibv_destroy_cq(cq));
    SHOW_VERB(ibv_destroy_comp_channel(channel));
}

CASE(cq_keeps_entries_of_destroyed_qp) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct ibv_cq *cq = p.to.qp->recv_cq;
    one_send(&p, 8, 64);
    show_outcome("sender", p.from.qp->send_cq);
    SHOW_VERB(ibv_destroy_qp(p.to.qp));
    show_outcome("receiver", cq);
}
