// Objects whose `handle` the program has overwritten. Linux finds each object by it.
// ibv_rereg_mr is left out, because Soft-RoCE's library refuses it before it looks.
#include "probe.h"

enum { WRONG = 0x7654321 };

// Shows the calls with a wrong handle, and then puts the right one back.
#define WITH_WRONG(object)                                                                         \
    for (uint32_t right = (object)->handle, turn = ((object)->handle = WRONG, 0); !turn++;         \
         (object)->handle = right)

static char bytes[64];

static struct ibv_srq_init_attr *srq_shape(void) {
    static struct ibv_srq_init_attr shape;
    shape.attr = (struct ibv_srq_attr){.max_wr = 4, .max_sge = 1};
    return &shape;
}

static struct ibv_ah *ah_to_self(struct rdma_cm_id *id) {
    return path_to_self(id, &id->route.addr.addr.ibaddr.sgid);
}

CASE(handle_pd) {
    struct rdma_cm_id *id = on_device();
    struct ibv_cq *cq = new_cq(id->verbs, 4);
    struct ibv_pd *pd = ibv_alloc_pd(id->verbs);
    REQUIRE(pd);
    struct ibv_ah_attr path = {.is_global = 1, .port_num = 1, .grh.hop_limit = 64};
    path.grh.dgid = id->route.addr.addr.ibaddr.sgid;
    WITH_WRONG(pd) {
        SHOW_MADE(ibv_reg_mr, pd, bytes, sizeof bytes, 0);
        SHOW_MADE(ibv_alloc_mw, pd, IBV_MW_TYPE_1);
        SHOW_MADE(ibv_create_qp, pd, qp_shape(IBV_QPT_RC, cq));
        SHOW_MADE(ibv_create_srq, pd, srq_shape());
        SHOW_MADE(ibv_create_ah, pd, &path);
        SHOW_VERB(ibv_dealloc_pd(pd));
    }
    SHOW_VERB(ibv_dealloc_pd(pd));
}

CASE(handle_mr) {
    struct ibv_mr *mr = ibv_reg_mr(on_device()->pd, bytes, sizeof bytes, 0);
    REQUIRE(mr);
    WITH_WRONG(mr) SHOW_VERB(ibv_dereg_mr(mr));
    SHOW_VERB(ibv_dereg_mr(mr));
}

CASE(handle_mw) {
    struct ibv_mw *mw = ibv_alloc_mw(on_device()->pd, IBV_MW_TYPE_1);
    REQUIRE(mw);
    WITH_WRONG(mw) SHOW_VERB(ibv_dealloc_mw(mw));
    SHOW_VERB(ibv_dealloc_mw(mw));
}

CASE(handle_cq) {
    struct rdma_cm_id *id = on_device();
    struct ibv_cq *cq = new_cq(id->verbs, 4);
    struct ibv_wc wc;
    WITH_WRONG(cq) {
        SHOW_MADE(ibv_create_qp, id->pd, qp_shape(IBV_QPT_RC, cq));
        SHOW_VERB(ibv_resize_cq(cq, 8));
        SHOW_VERB(ibv_req_notify_cq(cq, 0));
        SHOW(ibv_poll_cq(cq, 1, &wc));
        SHOW_VERB(ibv_destroy_cq(cq));
    }
    SHOW_VERB(ibv_destroy_cq(cq));
}

CASE(handle_qp) {
    struct rdma_cm_id *id = on_device();
    struct ibv_qp *qp = ibv_create_qp(id->pd, qp_shape(IBV_QPT_UD, new_cq(id->verbs, 4)));
    REQUIRE(qp);
    union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr shape;
    WITH_WRONG(qp) {
        SHOW_VERB(ibv_query_qp(qp, &attr, IBV_QP_STATE, &shape));
        SHOW_VERB(force_state(qp, IBV_QPS_RESET));
        SHOW_VERB(ibv_attach_mcast(qp, &group, 0));
        SHOW_VERB(ibv_detach_mcast(qp, &group, 0));
        SHOW_VERB(ibv_destroy_qp(qp));
    }
    SHOW_VERB(ibv_destroy_qp(qp));
}

CASE(handle_srq) {
    struct rdma_cm_id *id = on_device();
    struct ibv_srq *srq = ibv_create_srq(id->pd, srq_shape());
    REQUIRE(srq);
    struct ibv_qp_init_attr *shape = qp_shape(IBV_QPT_RC, new_cq(id->verbs, 4));
    shape->srq = srq;
    struct ibv_srq_attr attr = {.srq_limit = 1};
    struct ibv_recv_wr wr = {0}, *bad;
    WITH_WRONG(srq) {
        SHOW_MADE(ibv_create_qp, id->pd, shape);
        SHOW_VERB(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
        SHOW_VERB(ibv_query_srq(srq, &attr));
        SHOW_VERB(ibv_post_srq_recv(srq, &wr, &bad));
        SHOW_VERB(ibv_destroy_srq(srq));
    }
    SHOW_VERB(ibv_destroy_srq(srq));
}

CASE(handle_ah) {
    struct ibv_ah *ah = ah_to_self(on_device());
    WITH_WRONG(ah) SHOW_VERB(ibv_destroy_ah(ah));
    SHOW_VERB(ibv_destroy_ah(ah));
}
