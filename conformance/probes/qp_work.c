// Work requests on QPs that are connected by hand, in every state.
#include "probe.h"

#include "../support/outcomes.h"

CASE(qp_send_before_rts) {
    struct pair p = new_pair(IBV_QPT_RC);
    start_end(&p.to);
    MUST(post_recv(p.to.qp, 2, buffer(p.pd, ALL_ACCESS)));
    MUST(step(&p.from, IBV_QPS_INIT));
    MUST(step(&p.from, IBV_QPS_RTR));
    SHOW_VERB(post_send(p.from.qp, 1, text_buffer(p.pd, "x")));
}

CASE(qp_posts_in_error_state) {
    struct pair p = started_pair(IBV_QPT_RC);
    MUST(force_state(p.from.qp, IBV_QPS_ERR));
    settle();
    SHOW_VERB(post_send(p.from.qp, 1, text_buffer(p.pd, "x")));
    show_outcome("send", p.from.qp->send_cq);
}

CASE(qp_receive_posted_in_error_state) {
    struct pair p = started_pair(IBV_QPT_RC);
    MUST(force_state(p.from.qp, IBV_QPS_ERR));
    settle();
    SHOW_VERB(post_recv(p.from.qp, 2, buffer(p.pd, ALL_ACCESS)));
    show_outcome("receive", p.from.qp->recv_cq);
}

CASE(qp_unsignaled_never_fill) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct span local = text_buffer(p.pd, "x"), remote = buffer(p.pd, ALL_ACCESS);
    struct ibv_send_wr wr = {
        .opcode = IBV_WR_RDMA_WRITE,
        .wr.rdma = {.remote_addr = (uintptr_t)remote.bytes, .rkey = remote.rkey},
    };
    int posted = 0;
    for (; posted < 100 && !post_request(p.from.qp, wr, local); posted++)
        usleep(10000);
    printf("posted %d\n", posted);
}

CASE(qp_completion_flags) {
    struct pair p = started_pair(IBV_QPT_RC);
    MUST(post_recv(p.to.qp, 2, buffer(p.pd, ALL_ACCESS)));
    struct ibv_send_wr wr = {
        .wr_id = 1,
        .opcode = IBV_WR_SEND_WITH_IMM,
        .send_flags = IBV_SEND_SIGNALED,
    };
    MUST(post_request(p.from.qp, wr, text_buffer(p.pd, "x")));
    printf("flags=%#x\n", show_outcome("sender", p.from.qp->send_cq).wc_flags);
    struct ibv_wc wc = show_outcome("receiver", p.to.qp->recv_cq);
    printf("flags=%#x src_qp is %s\n", wc.wc_flags, wc.src_qp ? "set" : "zero");
}

CASE(qp_receive_with_bad_key) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct span text = text_buffer(p.pd, "x");
    MUST(post_recv(p.to.qp, 2, deregistered_buffer(p.pd)));
    MUST(post_send(p.from.qp, 1, text));
    show_outcomes(&p);
}

CASE(qp_uc_without_receive) {
    struct pair p = started_pair(IBV_QPT_UC);
    MUST(post_send(p.from.qp, 9, text_buffer(p.pd, "lost")));
    show_outcome("sender", p.from.qp->send_cq);
    settle();
    one_send(&p, 3000, 4096);
    show_outcomes(&p);
}

CASE(qp_uc_read) {
    struct pair p = started_pair(IBV_QPT_UC);
    SHOW_VERB(post_read(p.from.qp, 1, buffer(p.pd, ALL_ACCESS), buffer(p.pd, ALL_ACCESS)));
    show_outcome("reader", p.from.qp->send_cq);
    QP_STATE(p.from.qp);
}

CASE(qp_atomic_misaligned) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct span word = buffer(p.pd, ALL_ACCESS);
    struct ibv_send_wr wr = {
        .wr_id = 1,
        .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.atomic = {.remote_addr = (uintptr_t)word.bytes + 4,
                      .compare_add = 1,
                      .rkey = word.rkey},
    };
    SHOW_VERB(post_request(p.from.qp, wr, part(buffer(p.pd, ALL_ACCESS), 0, 8)));
}

CASE(qp_rnr_retries_take_their_time) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.from.attr.rnr_retry = 3;
    p.to.attr.min_rnr_timer = 29; // 245.76 ms
    p.from.attr.timeout = 20;
    start_both(&p);
    MUST(post_send(p.from.qp, 1, text_buffer(p.pd, "x")));
    NO_WC(p.from.qp->send_cq);
    show_outcome("sender", p.from.qp->send_cq);
}

CASE(qp_with_too_many_elements) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct span bytes = buffer(p.pd, ALL_ACCESS);
    struct ibv_sge list[8];
    for (int i = 0; i < 8; i++)
        list[i] = (struct ibv_sge){(uintptr_t)bytes.bytes, 8, bytes.lkey};
    struct ibv_recv_wr receive = {.sg_list = list, .num_sge = 8}, *bad_receive;
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .sg_list = list, .num_sge = 8}, *bad;
    SHOW_VERB(ibv_post_recv(p.to.qp, &receive, &bad_receive));
    SHOW_VERB(ibv_post_send(p.from.qp, &send, &bad));
}
