// A process's event channel, and the verbs objects that all its connections share.
#pragma once
#include "../support/ids.h"
#include "bench.h"

enum { DEPTH = 7, BACKLOG = 1024 };

static struct rdma_event_channel *channel;
static struct ibv_cq *cq;
static struct ibv_qp_init_attr qp_shape_wanted = {.cap = {DEPTH, DEPTH, 1, 1, 16},
                                                  .qp_type = IBV_QPT_RC};

static inline struct rdma_cm_id *another_id(void) {
    if (!channel)
        channel = new_channel();
    return id_on(channel, NULL, RDMA_PS_TCP);
}

static inline void listen_on(int port) { listening(another_id(), any(port), BACKLOG); }

static inline void dial(unsigned host, int port) {
    CHECK(!rdma_resolve_addr(another_id(), NULL, nth_loopback(host, port), 2000));
}

static inline void add_small_qp(struct rdma_cm_id *id) {
    CHECK(cq || (cq = ibv_create_cq(id->verbs, 64, NULL, NULL, 0)));
    struct ibv_qp_init_attr wanted = qp_shape_wanted;
    wanted.send_cq = wanted.recv_cq = cq;
    CHECK(!rdma_create_qp(id, NULL, &wanted));
}

// Takes events, and does each step of connecting, until a connection is made or ended.
static inline enum rdma_cm_event_type next_milestone(struct rdma_cm_id **id) {
    struct rdma_conn_param parameters = {.retry_count = 7, .rnr_retry_count = 7};
    for (;;) {
        struct rdma_cm_event *event;
        CHECK(!rdma_get_cm_event(channel, &event));
        enum rdma_cm_event_type type = event->event;
        *id = event->id;
        rdma_ack_cm_event(event);
        switch (type) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            CHECK(!rdma_resolve_route(*id, 2000));
            break;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            add_small_qp(*id);
            CHECK(!rdma_connect(*id, &parameters));
            break;
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            add_small_qp(*id);
            CHECK(!rdma_accept(*id, &parameters));
            break;
        case RDMA_CM_EVENT_ESTABLISHED:
        case RDMA_CM_EVENT_DISCONNECTED:
            return type;
        default:
            fail("unexpected %s", rdma_event_str(type));
        }
    }
}

static inline struct rdma_cm_id *next_connection(void) {
    struct rdma_cm_id *id;
    CHECK(next_milestone(&id) == RDMA_CM_EVENT_ESTABLISHED);
    return id;
}
