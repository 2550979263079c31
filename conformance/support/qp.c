#include "qp.h"

#include "waiting.h"

struct ibv_qp_init_attr *qp_shape(enum ibv_qp_type type, struct ibv_cq *cq) {
    struct ibv_qp_init_attr *shape = calloc(1, sizeof *shape);
    shape->qp_type = type;
    shape->send_cq = shape->recv_cq = cq;
    shape->cap.max_send_wr = shape->cap.max_recv_wr = QUEUE_DEPTH;
    shape->cap.max_send_sge = shape->cap.max_recv_sge = 1;
    return shape;
}

struct rdma_cm_id *add_qp(struct rdma_cm_id *id) {
    MUST(rdma_create_qp(id, NULL, qp_shape(id->qp_type, NULL)));
    return id;
}

struct ibv_qp *own_qp(struct rdma_cm_id *id) {
    struct ibv_cq *cq = ibv_create_cq(id->verbs, 2 * QUEUE_DEPTH, NULL, NULL, 0);
    require("ibv_create_cq()", cq);
    struct ibv_qp *qp = ibv_create_qp(id->pd, qp_shape(id->qp_type, cq));
    require("ibv_create_qp()", qp);
    return qp;
}

int move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state) {
    struct ibv_qp_attr attr = {.qp_state = state};
    int mask;
    if (rdma_init_qp_attr(id, &attr, &mask))
        return -1;
    errno = ibv_modify_qp(qp, &attr, mask);
    return errno ? -1 : 0;
}

int force_state(struct ibv_qp *qp, enum ibv_qp_state state) {
    return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

int call_destroy_cq(void *cq) { return ibv_destroy_cq(cq); }

static struct ibv_mr *new_region(struct ibv_pd *pd, int access) {
    void *bytes = memset(aligned_alloc(BUFFER_SIZE, BUFFER_SIZE), 0, BUFFER_SIZE);
    struct ibv_mr *mr = ibv_reg_mr(pd, bytes, BUFFER_SIZE, access);
    require("ibv_reg_mr()", mr);
    return mr;
}

static struct span span_of(struct ibv_mr *mr) {
    return (struct span){mr->addr, mr->length, mr->lkey, mr->rkey};
}

struct span buffer(struct ibv_pd *pd, int access) { return span_of(new_region(pd, access)); }

struct span text_buffer(struct ibv_pd *pd, const char *text) {
    struct span whole = buffer(pd, ALL_ACCESS);
    strcpy(whole.bytes, text);
    return part(whole, 0, strlen(text));
}

struct span deregistered_buffer(struct ibv_pd *pd) {
    struct ibv_mr *mr = new_region(pd, ALL_ACCESS);
    struct span span = span_of(mr);
    MUST(ibv_dereg_mr(mr));
    return span;
}

struct span part(struct span whole, int offset, int length) {
    whole.bytes += offset;
    whole.length = length;
    return whole;
}

int post_recv(struct ibv_qp *qp, uint64_t wr_id, struct span local) {
    struct ibv_sge sge = {(uintptr_t)local.bytes, local.length, local.lkey};
    struct ibv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1}, *bad;
    return ibv_post_recv(qp, &wr, &bad);
}

int post_request(struct ibv_qp *qp, struct ibv_send_wr wr, struct span local) {
    struct ibv_sge sge = {(uintptr_t)local.bytes, local.length, local.lkey};
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = local.length ? 1 : 0;
    return ibv_post_send(qp, &wr, &bad);
}

static int post_signaled(struct ibv_qp *qp, uint64_t wr_id, enum ibv_wr_opcode opcode,
                         struct span local, struct span remote) {
    struct ibv_send_wr wr = {.wr_id = wr_id, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    wr.wr.rdma.remote_addr = (uintptr_t)remote.bytes;
    wr.wr.rdma.rkey = remote.rkey;
    return post_request(qp, wr, local);
}

int post_send(struct ibv_qp *qp, uint64_t wr_id, struct span local) {
    return post_signaled(qp, wr_id, IBV_WR_SEND, local, (struct span){0});
}

int post_write(struct ibv_qp *qp, uint64_t wr_id, struct span local, struct span remote) {
    return post_signaled(qp, wr_id, IBV_WR_RDMA_WRITE, local, remote);
}

int post_read(struct ibv_qp *qp, uint64_t wr_id, struct span local, struct span remote) {
    return post_signaled(qp, wr_id, IBV_WR_RDMA_READ, local, remote);
}

struct ibv_cq *new_cq(struct ibv_context *context, int entries) {
    struct ibv_cq *cq = ibv_create_cq(context, entries, NULL, NULL, 0);
    require("ibv_create_cq()", cq);
    return cq;
}

struct ibv_wc await_success(struct ibv_cq *cq) {
    struct ibv_wc wc;
    for (int waited = 0; !ibv_poll_cq(cq, 1, &wc); waited += 5, usleep(5000))
        REQUIRE(waited < PATIENCE_MS);
    REQUIRE(wc.status == IBV_WC_SUCCESS);
    return wc;
}

struct ibv_ah *path_to_self(struct rdma_cm_id *id, const void *gid) {
    struct ibv_ah_attr path = {.is_global = 1, .port_num = 1, .grh.hop_limit = 64};
    for (;; path.grh.sgid_index++) {
        REQUIRE(path.grh.sgid_index < 64);
        if (!ibv_query_gid(id->verbs, 1, path.grh.sgid_index, &path.grh.dgid) &&
            !memcmp(&path.grh.dgid, gid, sizeof path.grh.dgid))
            break;
    }
    struct ibv_ah *ah = ibv_create_ah(id->pd, &path);
    require("ibv_create_ah()", ah);
    return ah;
}
