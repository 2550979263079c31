// Prints completions, asynchronous events and the attributes of queue pairs.
#pragma once

#include "qp.h"

#define NEXT_WC(cq) next_wc(#cq, cq)
// For errors that Soft-RoCE reports with another status than the specification's: any will do.
#define NEXT_WC_FAILS(cq) next_wc_fails(#cq, cq)
#define NO_WC(cq) no_wc(#cq, cq)
#define QP_STATE(qp) show_qp_state(#qp, qp)
#define QP_ATTRS(qp) show_qp_attrs(#qp, qp)
// What rdma_init_qp_attr() answers for one state.
#define CM_ATTRS(id, state) show_cm_attrs("rdma_init_qp_attr(" #id ", " #state ")", id, state)

void show_transfer(struct ibv_qp *from, struct ibv_qp *to); // one send, and both completions
void next_async_event(struct ibv_context *context, void *subject);

void next_wc(const char *label, struct ibv_cq *cq);
void next_wc_fails(const char *label, struct ibv_cq *cq);
void no_wc(const char *label, struct ibv_cq *cq);
void show_qp_state(const char *label, struct ibv_qp *qp);
void show_qp_attrs(const char *label, struct ibv_qp *qp);
void show_cm_attrs(const char *label, struct rdma_cm_id *id, enum ibv_qp_state state);
