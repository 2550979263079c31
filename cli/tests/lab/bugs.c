// Bugs that RDMA programs have shipped. With `fixed`, each case is its own corrected twin.
#include "support.h"

#include <sys/epoll.h>

// ---- unacked-cm-event

CASE(destroy_after_rejected) {
    struct end client = dial(CLOSED_PORT);
    struct rdma_cm_event *event = get(client, RDMA_CM_EVENT_REJECTED);
    if (fixed)
        MUST(rdma_ack_cm_event(event));
    release(&client);
}

CASE(destroy_inside_handler) {
    struct link link = established();
    MUST(rdma_disconnect(link.client.id));
    struct rdma_cm_event *event = get(link.server, RDMA_CM_EVENT_DISCONNECTED);
    if (!fixed)
        release(&link.server);
    MUST(rdma_ack_cm_event(event));
    release_link(&link);
}

// A request counts against its listener.
CASE(destroy_listener_inside_handler) {
    struct end server = listener(), client = dial(port_of(server.id));
    struct rdma_cm_event *event = get(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    MUST(rdma_destroy_id(event->id));
    if (fixed)
        MUST(rdma_ack_cm_event(event));
    release(&server);
    release(&client);
}

CASE(migrate_inside_handler) {
    struct end client = dial(CLOSED_PORT);
    struct rdma_event_channel *other = rdma_create_event_channel();
    struct rdma_cm_event *event = get(client, RDMA_CM_EVENT_REJECTED);
    if (fixed)
        MUST(rdma_ack_cm_event(event));
    MUST(rdma_migrate_id(client.id, other));
    release(&client);
    rdma_destroy_event_channel(other);
}

// Alive for a second and a half or, in the bug, for ever.
static void *ack_late(void *event) {
    do
        usleep(1500 * 1000);
    while (!fixed);
    MUST(rdma_ack_cm_event(event));
    return NULL;
}

CASE(ack_left_to_another_thread) {
    struct end client = dial(CLOSED_PORT);
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, ack_late, get(client, RDMA_CM_EVENT_REJECTED)));
    release(&client);
    MUST(pthread_join(thread, NULL));
}

// ---- unacked-cq-event and over-acked-cq-event

// Three completions behind one fetched event.
static struct link with_one_cq_event(void) {
    struct link link = established();
    MUST(ibv_req_notify_cq(link.server.cq, 0));
    for (int i = 0; i < 3; i++) {
        MUST(receive_on(link.server));
        MUST(send_from(link.client));
        REQUIRE(next_completion(link.server).status == IBV_WC_SUCCESS);
    }
    get_cq_event(link.server);
    return link;
}

CASE(cq_event_never_acked) {
    struct link link = with_one_cq_event();
    if (fixed)
        ibv_ack_cq_events(link.server.cq, 1);
    release_link(&link);
}

CASE(ack_for_each_completion) {
    struct link link = with_one_cq_event();
    for (int i = 0; i < (fixed ? 1 : 3); i++)
        ibv_ack_cq_events(link.server.cq, 1);
    release_link(&link);
}

// ---- unacked-async-event

CASE(async_event_never_acked) {
    struct link link = established();
    struct ibv_async_event event;
    struct ibv_qp_attr drain = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    MUST(ibv_modify_qp(link.client.id->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    MUST(ibv_get_async_event(link.client.id->verbs, &event));
    if (fixed)
        ibv_ack_async_event(&event);
    release_link(&link);
}

// ---- busy-destroy

CASE(pd_before_mr) {
    struct end end = routed_end(CLOSED_PORT);
    rdma_destroy_qp(end.id);
    if (!fixed)
        REQUIRE(ibv_dealloc_pd(end.pd) == EBUSY);
    release(&end);
}

CASE(cq_before_qp) {
    struct end end = routed_end(CLOSED_PORT);
    if (!fixed)
        REQUIRE(ibv_destroy_cq(end.cq) == EBUSY);
    release(&end);
}

CASE(channel_before_cq) {
    struct end end = routed_end(CLOSED_PORT);
    if (!fixed)
        REQUIRE(ibv_destroy_comp_channel(end.channel) == EBUSY);
    release(&end);
}

CASE(mr_before_window) {
    static char bytes[8];
    struct link link = established();
    struct ibv_mr *mr = ibv_reg_mr(link.client.pd, bytes, sizeof bytes, IBV_ACCESS_MW_BIND);
    struct ibv_mw *window = ibv_alloc_mw(link.client.pd, IBV_MW_TYPE_1);
    REQUIRE(mr && window);
    struct ibv_mw_bind bind = {.bind_info = {mr, (uintptr_t)bytes, sizeof bytes, IBV_ACCESS_REMOTE_READ}};
    MUST(ibv_bind_mw(link.client.id->qp, window, &bind));
    REQUIRE(next_completion(link.client).status == IBV_WC_SUCCESS);
    if (!fixed)
        REQUIRE(ibv_dereg_mr(mr) == EINVAL);
    MUST(ibv_dealloc_mw(window));
    MUST(ibv_dereg_mr(mr));
    release_link(&link);
}

// ---- event-cannot-come

static struct end rejected_and_disconnected(void) {
    struct end client = dial(CLOSED_PORT);
    take(client, RDMA_CM_EVENT_REJECTED);
    MUST(rdma_disconnect(client.id));
    return client;
}

CASE(wait_after_rejected) {
    struct end client = rejected_and_disconnected();
    if (!fixed)
        take(client, RDMA_CM_EVENT_DISCONNECTED);
    release(&client);
}

CASE(poll_after_rejected) {
    struct end client = rejected_and_disconnected();
    poll(&(struct pollfd){.fd = client.events->fd, .events = POLLIN}, 1, fixed ? 1500 : -1);
    release(&client);
}

CASE(epoll_after_rejected) {
    struct end client = rejected_and_disconnected();
    struct epoll_event readable = {.events = EPOLLIN};
    int set = epoll_create1(0);
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, client.events->fd, &readable));
    epoll_wait(set, &readable, 1, fixed ? 0 : -1);
    release(&client);
}

CASE(wait_after_timewait_exit) {
    struct link link = established();
    MUST(rdma_disconnect(link.client.id));
    take(link.server, RDMA_CM_EVENT_DISCONNECTED);
    MUST(rdma_disconnect(link.server.id));
    take(link.server, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    if (!fixed)
        take(link.server, RDMA_CM_EVENT_DISCONNECTED);
    release_link(&link);
}

static void *await_disconnected(void *end) {
    take(*(struct end *)end, RDMA_CM_EVENT_DISCONNECTED);
    return NULL;
}

// An event thread may idle while the others work, but nobody may wait for it to end.
CASE(join_idle_event_thread) {
    struct end client = rejected_and_disconnected();
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, await_disconnected, &client));
    if (fixed) {
        sleep(4);
        MUST(pthread_cancel(thread));
    }
    MUST(pthread_join(thread, NULL));
    release(&client);
}

CASE(last_cq_event) {
    struct link link = with_one_cq_event();
    ibv_ack_cq_events(link.server.cq, 1);
    MUST(ibv_req_notify_cq(link.server.cq, 0));
    rdma_destroy_qp(link.server.id);
    if (!fixed)
        get_cq_event(link.server);
    release_link(&link);
}

CASE(cq_not_armed_again) {
    struct link link = with_one_cq_event();
    if (fixed)
        MUST(ibv_req_notify_cq(link.server.cq, 0));
    MUST(receive_on(link.server));
    MUST(send_from(link.client));
    get_cq_event(link.server);
    ibv_ack_cq_events(link.server.cq, 2);
    release_link(&link);
}

// ---- unanswered-disconnect

CASE(disconnect_ignored) {
    struct link link = established();
    MUST(rdma_disconnect(link.client.id));
    take(link.server, RDMA_CM_EVENT_DISCONNECTED);
    if (fixed)
        MUST(rdma_disconnect(link.server.id));
    take(link.client, RDMA_CM_EVENT_DISCONNECTED);
    release_link(&link);
}

// ---- leak

CASE(rejected_ids_kept) {
    struct end server = listener();
    for (int i = 0; i < 3; i++) {
        struct end client = dial(port_of(server.id));
        struct rdma_cm_event *event = get(server, RDMA_CM_EVENT_CONNECT_REQUEST);
        struct rdma_cm_id *id = event->id;
        MUST(rdma_reject(id, NULL, 0));
        MUST(rdma_ack_cm_event(event));
        if (fixed)
            MUST(rdma_destroy_id(id));
        take(client, RDMA_CM_EVENT_REJECTED);
        release(&client);
    }
    release(&server);
}

// ---- use-after-removal and removal-ignored

CASE(disconnect_after_removal) {
    struct end end = routed_end(CLOSED_PORT);
    unplug();
    take(end, RDMA_CM_EVENT_DEVICE_REMOVAL);
    if (!fixed)
        REQUIRE(rdma_disconnect(end.id) == -1);
    release(&end);
}

CASE(listen_after_removal) {
    struct end end = listener();
    unplug();
    take(end, RDMA_CM_EVENT_DEVICE_REMOVAL);
    if (!fixed)
        REQUIRE(rdma_listen(end.id, 0) == -1);
    release(&end);
}

CASE(removal_never_fetched) {
    struct end end = listener();
    unplug();
    if (!fixed)
        pause();
    take(end, RDMA_CM_EVENT_DEVICE_REMOVAL);
    release(&end);
}

CASE(objects_kept_after_removal) {
    struct end end = routed_end(CLOSED_PORT);
    unplug();
    take(end, RDMA_CM_EVENT_DEVICE_REMOVAL);
    rdma_destroy_qp(end.id);
    MUST(rdma_destroy_id(end.id));
    end.id = NULL;
    while (!fixed)
        sleep(1);
    release(&end);
}
