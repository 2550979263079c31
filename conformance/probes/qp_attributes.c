// Setting and querying the attributes of a QP.
#include "probe.h"

#include "../support/outcomes.h"

CASE(qp_psn_queried) {
    struct pair p = started_pair(IBV_QPT_RC);
    for (int i = 0; i < 3; i++) {
        one_send(&p, 8, 64);
        show_outcome("sender", p.from.qp->send_cq);
    }
    printf("sq_psn moved by %d, rq_psn by %d\n", attrs_of(p.from.qp).sq_psn - FIRST_PSN,
           attrs_of(p.to.qp).rq_psn - FIRST_PSN);
}

CASE(qp_read_depth_rounded) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.from.attr.max_rd_atomic = 3;
    p.from.attr.max_dest_rd_atomic = 5;
    start_end(&p.from);
    QP_ATTRS(p.from.qp);
}

CASE(qp_unknown_access_bits) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.from.attr.qp_access_flags = ALL_ACCESS | 1 << 15;
    SHOW_VERB(step(&p.from, IBV_QPS_INIT));
}

CASE(qp_pkey_index_beyond_table) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.from.attr.pkey_index = 1;
    SHOW_VERB(step(&p.from, IBV_QPS_INIT));
}

CASE(qp_path_mtu_zero) {
    struct pair p = new_pair(IBV_QPT_RC);
    p.from.attr.path_mtu = 0;
    MUST(step(&p.from, IBV_QPS_INIT));
    SHOW_VERB(step(&p.from, IBV_QPS_RTR));
}

CASE(qp_change_without_state) {
    struct pair p = started_pair(IBV_QPT_RC);
    SHOW_VERB(
        ibv_modify_qp(p.from.qp, &(struct ibv_qp_attr){.min_rnr_timer = 5}, IBV_QP_MIN_RNR_TIMER));
    SHOW_VERB(ibv_modify_qp(p.from.qp, &(struct ibv_qp_attr){.timeout = 10}, IBV_QP_TIMEOUT));
    SHOW_VERB(ibv_modify_qp(p.from.qp, &(struct ibv_qp_attr){.rnr_retry = 3}, IBV_QP_RNR_RETRY));
    QP_ATTRS(p.from.qp);
}

CASE(qp_drained_event_unasked) {
    struct pair p = started_pair(IBV_QPT_RC);
    MUST(force_state(p.from.qp, IBV_QPS_SQD));
    printf("SQ_DRAINED events: %d\n", count_events(p.pd->context, IBV_EVENT_SQ_DRAINED, 1000));
}
