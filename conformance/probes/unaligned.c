// Lists of elements that lie in a packed structure, as libiscsi's iSER initiator has them.
#include "probe.h"

#include "../support/by_hand.h"

static struct ibv_sge *unaligned_list(struct span span) {
    struct ibv_sge element = {(uintptr_t)span.bytes, span.length, span.lkey};
    char *room = malloc(1 + sizeof element);
    return memcpy(room + 1, &element, sizeof element);
}

CASE(request_unaligned_lists) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct span inbox = buffer(p.pd, ALL_ACCESS);
    struct ibv_recv_wr receive = {.wr_id = 2, .sg_list = unaligned_list(inbox), .num_sge = 1};
    struct ibv_send_wr send = {
        .wr_id = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_SIGNALED,
        .sg_list = unaligned_list(text_buffer(p.pd, "payload")),
        .num_sge = 1,
    };
    struct ibv_recv_wr *bad_receive;
    struct ibv_send_wr *bad_send;
    SHOW_VERB(ibv_post_recv(p.to.qp, &receive, &bad_receive));
    SHOW_VERB(ibv_post_send(p.from.qp, &send, &bad_send));
    NEXT_WC(p.from.qp->send_cq);
    NEXT_WC(p.to.qp->recv_cq);
    printf("received \"%s\"\n", inbox.bytes);
}
