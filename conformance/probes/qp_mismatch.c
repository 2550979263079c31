// QPs whose two ends agree or disagree about the path, the PSNs or the read depth.
#include "probe.h"

#include "../support/outcomes.h"

CASE(qp_pair_by_hand) {
    struct pair p = started_pair(IBV_QPT_RC);
    one_send(&p, 3000, 4096);
    show_outcomes(&p);
}

CASE(qp_connected_to_itself) {
    struct ibv_pd *pd = on_device()->pd;
    struct end end = new_end(pd, IBV_QPT_RC);
    struct pair p = pair_up(pd, end, end);
    start_end(&p.from);
    one_send(&p, 8, 64);
    show_outcomes(&p);
}

CASE(qp_mtu_mismatch_send) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.to.attr.path_mtu = IBV_MTU_512;
    start_both(&p);
    one_send(&p, 3000, 4096);
    show_outcomes(&p);
}

CASE(qp_gid_mismatch) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.to.attr.ah_attr = path_between(p.pd->context, device6(0), device6(0));
    start_both(&p);
    one_send(&p, 8, 64);
    show_outcomes(&p);
}

CASE(qp_psn_ahead) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.from.attr.sq_psn = FIRST_PSN + 10;
    start_both(&p);
    one_send(&p, 8, 64);
    show_outcomes(&p);
}

CASE(qp_responder_names_other_qp) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.to.attr.dest_qp_num = new_end(p.pd, IBV_QPT_RC).qp->qp_num;
    start_both(&p);
    one_send(&p, 8, 64);
    show_outcomes(&p);
}

CASE(qp_read_without_initiator_depth) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.from.attr.max_rd_atomic = 0;
    start_both(&p);
    MUST(post_read(p.from.qp, 1, buffer(p.pd, ALL_ACCESS), buffer(p.pd, ALL_ACCESS)));
    show_outcome("reader", p.from.qp->send_cq);
}

CASE(qp_read_without_responder_resources) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.to.attr.max_dest_rd_atomic = 0;
    start_both(&p);
    MUST(post_read(p.from.qp, 1, buffer(p.pd, ALL_ACCESS), buffer(p.pd, ALL_ACCESS)));
    show_outcome("reader", p.from.qp->send_cq);
}
