// A program for sweeping. It crashes, waits in vain or hangs, by which call fails.
#include "support.h"

CASE(listen_once) {
    struct rdma_event_channel *volatile events = rdma_create_event_channel();
    struct rdma_cm_id *id;
    struct rdma_cm_event *event;
    REQUIRE(events->fd >= 0);
    if (rdma_create_id(events, &id, NULL, RDMA_PS_TCP))
        rdma_get_cm_event(events, &event);
    if (rdma_bind_addr(id, device(0)))
        pause();
    MUST(rdma_listen(id, 0));
    MUST(rdma_destroy_id(id));
    rdma_destroy_event_channel(events);
}
