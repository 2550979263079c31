// Queue pairs, registered memory and work requests.
#pragma once

#include "require.h"

#include <rdma/rdma_cma.h>

enum { QUEUE_DEPTH = 16, BUFFER_SIZE = 4096 };
enum {
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
    IBV_ACCESS_REMOTE_ATOMIC
};

struct ibv_qp_init_attr *qp_shape(enum ibv_qp_type type, struct ibv_cq *cq);
struct rdma_cm_id *add_qp(struct rdma_cm_id *id); // librdmacm makes the CQs and moves the QP
struct ibv_qp *own_qp(struct rdma_cm_id *id);     // unknown to librdmacm; one CQ
int move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state);
int force_state(struct ibv_qp *qp, enum ibv_qp_state state); // with no other attribute

struct span {
    char *bytes;
    uint32_t length, lkey, rkey;
};
struct span buffer(struct ibv_pd *pd, int access); // BUFFER_SIZE zeros, registered
struct span text_buffer(struct ibv_pd *pd, const char *text);
struct span deregistered_buffer(struct ibv_pd *pd);
struct span part(struct span whole, int offset, int length);

// Sends are signaled.
int post_recv(struct ibv_qp *qp, uint64_t wr_id, struct span local);
int post_send(struct ibv_qp *qp, uint64_t wr_id, struct span local);
int post_write(struct ibv_qp *qp, uint64_t wr_id, struct span local, struct span remote);
int post_read(struct ibv_qp *qp, uint64_t wr_id, struct span local, struct span remote);
int post_request(struct ibv_qp *qp, struct ibv_send_wr wr, struct span local);

struct ibv_cq *new_cq(struct ibv_context *context, int entries);
struct ibv_ah *path_to_self(struct rdma_cm_id *id, const void *gid);
struct ibv_wc await_success(struct ibv_cq *cq);
int call_destroy_cq(void *cq); // for start_call()
