// Shared receive queues: limits, domains and events.
#include "probe.h"

#include "../support/outcomes.h"

static struct ibv_srq *new_srq(struct ibv_pd *pd, int limit) {
    struct ibv_srq_init_attr shape = {.attr = {.max_wr = 7, .max_sge = 1, .srq_limit = limit}};
    struct ibv_srq *srq = ibv_create_srq(pd, &shape);
    REQUIRE(srq);
    return srq;
}

static int post_to_srq(struct ibv_srq *srq, int wr_id, struct span inbox) {
    struct ibv_sge sge = {(uintptr_t)inbox.bytes, inbox.length, inbox.lkey};
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1}, *bad;
    return ibv_post_srq_recv(srq, &wr, &bad);
}

static struct pair pair_with_srq(struct ibv_pd *pd, struct ibv_srq *srq) {
    struct ibv_qp_init_attr *shape = shape_with_two_cqs(pd, IBV_QPT_RC);
    shape->srq = srq;
    struct pair p = pair_up(pd, new_end(pd, IBV_QPT_RC), new_end_with(pd, shape));
    start_both(&p);
    return p;
}

CASE(srq_limit_given_at_creation) {
    struct ibv_pd *pd = on_device()->pd;
    struct ibv_srq *srq = new_srq(pd, 2);
    struct ibv_srq_attr attr;
    MUST(ibv_query_srq(srq, &attr));
    printf("srq_limit=%d\n", attr.srq_limit);
    struct pair p = pair_with_srq(pd, srq);
    for (int i = 0; i < 2; i++)
        MUST(post_to_srq(srq, i, buffer(pd, ALL_ACCESS)));
    MUST(post_send(p.from.qp, 1, text_buffer(pd, "x")));
    printf("SRQ_LIMIT_REACHED events: %d\n",
           count_events(pd->context, IBV_EVENT_SRQ_LIMIT_REACHED, 1000));
}

CASE(srq_full) {
    struct ibv_pd *pd = on_device()->pd;
    struct ibv_srq *srq = new_srq(pd, 0);
    struct span inbox = buffer(pd, ALL_ACCESS);
    int posted = 0, error;
    while (!(error = post_to_srq(srq, posted, inbox)))
        posted++;
    printf("posted %d\n", posted);
    SHOW_VERB(error);
}

CASE(srq_in_other_domain) {
    struct ibv_pd *pd = on_device()->pd, *other = ibv_alloc_pd(pd->context);
    struct ibv_srq *srq = new_srq(other, 0);
    struct pair p = pair_with_srq(pd, srq);
    MUST(post_to_srq(srq, 2, buffer(other, ALL_ACCESS)));
    MUST(post_send(p.from.qp, 1, text_buffer(pd, "x")));
    show_outcomes(&p);
}

CASE(srq_last_wqe_event) {
    struct ibv_pd *pd = on_device()->pd;
    struct pair p = pair_with_srq(pd, new_srq(pd, 0));
    MUST(force_state(p.to.qp, IBV_QPS_ERR));
    FACT(count_events(pd->context, IBV_EVENT_QP_LAST_WQE_REACHED, 1000) > 0);
}
