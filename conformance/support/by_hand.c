#include "by_hand.h"

#include "addresses.h"
#include "ids.h"

enum { GIDS_SEARCHED = 16, CQ_ENTRIES = 64 };

static union ibv_gid gid_of(struct sockaddr *address) {
    union ibv_gid gid = {0};
    if (address->sa_family == AF_INET6) {
        memcpy(gid.raw, &((struct sockaddr_in6 *)address)->sin6_addr, 16);
    } else {
        gid.raw[10] = gid.raw[11] = 0xff;
        memcpy(gid.raw + 12, &((struct sockaddr_in *)address)->sin_addr, 4);
    }
    return gid;
}

int gid_place(struct ibv_context *verbs, struct sockaddr *address) {
    union ibv_gid wanted = gid_of(address), gid;
    for (int i = 0; i < GIDS_SEARCHED; i++)
        if (!ibv_query_gid(verbs, 1, i, &gid) && !memcmp(&gid, &wanted, sizeof gid))
            return i;
    return -1;
}

struct ibv_ah_attr path_between(struct ibv_context *verbs, struct sockaddr *from,
                                struct sockaddr *to) {
    int place = gid_place(verbs, from);
    REQUIRE(place >= 0);
    return (struct ibv_ah_attr){
        .grh = {.dgid = gid_of(to), .sgid_index = place, .hop_limit = 64},
        .is_global = 1,
        .port_num = 1,
    };
}

struct ibv_qp_init_attr *shape_with_two_cqs(struct ibv_pd *pd, enum ibv_qp_type type) {
    struct ibv_qp_init_attr *shape = qp_shape(type, new_cq(pd->context, CQ_ENTRIES));
    shape->recv_cq = new_cq(pd->context, CQ_ENTRIES);
    return shape;
}

struct end new_end_with(struct ibv_pd *pd, struct ibv_qp_init_attr *shape) {
    struct ibv_qp *qp = ibv_create_qp(pd, shape);
    require("ibv_create_qp()", qp);
    struct ibv_qp_attr attr = {
        .port_num = 1,
        .qp_access_flags = ALL_ACCESS,
        .qkey = QKEY,
        .ah_attr = path_between(pd->context, device(0), device(0)),
        .path_mtu = IBV_MTU_1024,
        .rq_psn = FIRST_PSN,
        .sq_psn = FIRST_PSN,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 15,
        .retry_cnt = 2,
        .rnr_retry = 0,
    };
    return (struct end){qp, attr};
}

struct end new_end(struct ibv_pd *pd, enum ibv_qp_type type) {
    return new_end_with(pd, shape_with_two_cqs(pd, type));
}

static int required_attributes(enum ibv_qp_type type, enum ibv_qp_state state) {
    int mask = IBV_QP_STATE;
    if (state == IBV_QPS_INIT) {
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        mask |= type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    } else if (state == IBV_QPS_RTR) {
        if (type != IBV_QPT_UD)
            mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        if (type == IBV_QPT_RC)
            mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    } else if (state == IBV_QPS_RTS) {
        mask |= IBV_QP_SQ_PSN;
        if (type == IBV_QPT_RC)
            mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    return mask;
}

int step(struct end *end, enum ibv_qp_state state) {
    end->attr.qp_state = state;
    return ibv_modify_qp(end->qp, &end->attr, required_attributes(end->qp->qp_type, state));
}

void start_end(struct end *end) {
    MUST(step(end, IBV_QPS_INIT));
    MUST(step(end, IBV_QPS_RTR));
    MUST(step(end, IBV_QPS_RTS));
}

struct pair pair_up(struct ibv_pd *pd, struct end from, struct end to) {
    from.attr.dest_qp_num = to.qp->qp_num;
    to.attr.dest_qp_num = from.qp->qp_num;
    return (struct pair){pd, from, to};
}

struct pair new_pair(enum ibv_qp_type type) {
    struct ibv_pd *pd = on_device()->pd;
    return pair_up(pd, new_end(pd, type), new_end(pd, type));
}

void start_both(struct pair *pair) {
    start_end(&pair->to);
    start_end(&pair->from);
}

struct pair started_pair(enum ibv_qp_type type) {
    struct pair pair = new_pair(type);
    start_both(&pair);
    return pair;
}

void one_send(struct pair *pair, int length, int room) {
    MUST(post_recv(pair->to.qp, 2, part(buffer(pair->pd, ALL_ACCESS), 0, room)));
    MUST(post_send(pair->from.qp, 1, part(buffer(pair->pd, ALL_ACCESS), 0, length)));
}

int post_datagram(struct ibv_qp *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey,
                  struct span data) {
    struct ibv_send_wr wr = {
        .wr_id = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.ud = {.ah = ah, .remote_qpn = qpn, .remote_qkey = qkey},
    };
    return post_request(qp, wr, data);
}

struct ibv_qp_attr attrs_of(struct ibv_qp *qp) {
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr shape;
    MUST(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &shape));
    return attr;
}
