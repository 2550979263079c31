#define _GNU_SOURCE
#include "connection.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

bool succeeded(bool ok, const char *what) {
    if (!ok)
        fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, strerror(errno));
    return ok;
}

// Most verbs return their error number and leave errno alone.
static bool verb_succeeded(int error, const char *what) {
    errno = error;
    return succeeded(error == 0, what);
}

bool take_event(struct rdma_event_channel *channel, struct event *event) {
    struct rdma_cm_event *fetched;
    if (!succeeded(rdma_get_cm_event(channel, &fetched) == 0, "rdma_get_cm_event"))
        return false;
    // Private data would have to be copied here too: it is freed with the event.
    *event = (struct event){.type = fetched->event, .id = fetched->id, .status = fetched->status};
    rdma_ack_cm_event(fetched);
    fprintf(stderr, "%s: %s, status %d\n", program_invocation_short_name,
            rdma_event_str(event->type), event->status);
    return true;
}

static bool post_receive(struct connection *c) {
    struct ibv_sge piece = {(uintptr_t)c->buffers.in, MESSAGE_SIZE, c->mr->lkey};
    struct ibv_recv_wr request = {.sg_list = &piece, .num_sge = 1}, *refused;
    return verb_succeeded(ibv_post_recv(c->id->qp, &request, &refused), "ibv_post_recv");
}

bool connection_prepare(struct connection *c) {
    struct ibv_context *device = c->id->verbs;
    if (!succeeded((c->pd = ibv_alloc_pd(device)), "ibv_alloc_pd"))
        return false;
    c->mr = ibv_reg_mr(c->pd, &c->buffers, sizeof c->buffers, IBV_ACCESS_LOCAL_WRITE);
    if (!succeeded(c->mr, "ibv_reg_mr"))
        return false;
    if (!succeeded((c->channel = ibv_create_comp_channel(device)), "ibv_create_comp_channel"))
        return false;
    c->cq = ibv_create_cq(device, 2 * QUEUE_DEPTH, NULL, c->channel, 0);
    if (!succeeded(c->cq, "ibv_create_cq"))
        return false;
    struct ibv_qp_init_attr shape = {
        .qp_type = IBV_QPT_RC,
        .send_cq = c->cq,
        .recv_cq = c->cq,
        .sq_sig_all = 1,
        .cap = {.max_send_wr = QUEUE_DEPTH, .max_send_sge = 1,
                .max_recv_wr = QUEUE_DEPTH, .max_recv_sge = 1},
    };
    return succeeded(rdma_create_qp(c->id, c->pd, &shape) == 0, "rdma_create_qp") &&
           verb_succeeded(ibv_req_notify_cq(c->cq, 0), "ibv_req_notify_cq") && post_receive(c);
}

bool connection_send(struct connection *c) {
    struct ibv_sge piece = {(uintptr_t)c->buffers.out, MESSAGE_SIZE, c->mr->lkey};
    struct ibv_send_wr request = {.opcode = IBV_WR_SEND, .sg_list = &piece, .num_sge = 1}, *refused;
    return post_receive(c) &&
           verb_succeeded(ibv_post_send(c->id->qp, &request, &refused), "ibv_post_send");
}

bool connection_complete(struct connection *c, bool *received) {
    struct ibv_cq *cq;
    void *context;
    if (!succeeded(ibv_get_cq_event(c->channel, &cq, &context) == 0, "ibv_get_cq_event"))
        return false;
    // One acknowledgement for each event, however many completions it stands for.
    ibv_ack_cq_events(cq, 1);
    // Arm first and poll second, or a completion in between would raise no event.
    if (!verb_succeeded(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq"))
        return false;

    struct ibv_wc completion;
    int count;
    *received = false;
    while ((count = ibv_poll_cq(cq, 1, &completion)) == 1) {
        if (completion.status != IBV_WC_SUCCESS) {
            fprintf(stderr, "%s: completion: %s\n", program_invocation_short_name,
                    ibv_wc_status_str(completion.status));
            return false;
        }
        *received |= completion.opcode == IBV_WC_RECV;
    }
    return succeeded(count == 0, "ibv_poll_cq");
}

// Each object goes before those that it uses. Destroying the id sends the peer whatever it is
// owed: a rejection, a request to disconnect, or the answer to one.
void connection_destroy(struct connection *c) {
    if (c->id->qp)
        rdma_destroy_qp(c->id);
    if (c->cq)
        ibv_destroy_cq(c->cq);
    if (c->channel)
        ibv_destroy_comp_channel(c->channel);
    if (c->mr)
        ibv_dereg_mr(c->mr);
    if (c->pd)
        ibv_dealloc_pd(c->pd);
    rdma_destroy_id(c->id);
}
