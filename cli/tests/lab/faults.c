// What a program sees of each fault. faults.rs gives each case its rules.
#include "support.h"

#include <sys/wait.h>

static void take_with(struct end end, enum rdma_cm_event_type type, int status) {
    struct rdma_cm_event *event = get(end, type);
    REQUIRE(event->status == status);
    MUST(rdma_ack_cm_event(event));
}

static bool has_event(struct end end, int milliseconds) {
    return readable(end.events->fd, milliseconds);
}

static struct link replied(void) {
    struct link link = {.listener = listener()};
    link.client = dial(port_of(link.listener.id));
    link.server = request_at(link.listener);
    accept_request(&link.server);
    return link;
}

static void hang_up(struct link *link) {
    MUST(rdma_disconnect(link->client.id));
    take(link->server, RDMA_CM_EVENT_DISCONNECTED);
    MUST(rdma_disconnect(link->server.id));
    take(link->client, RDMA_CM_EVENT_DISCONNECTED);
}

// ---- messages

CASE(all_goes_well) {
    struct link link = established();
    REQUIRE(!has_event(link.listener, 0));
    hang_up(&link);
    release_link(&link);
}

CASE(requests_lost) {
    struct end server = listener(), client = dial(port_of(server.id));
    take_with(client, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    REQUIRE(!has_event(server, 0));
    release(&client);
    release(&server);
}

CASE(confirmations_lost) {
    struct link link = replied();
    take(link.client, RDMA_CM_EVENT_ESTABLISHED);
    take_with(link.server, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    release_link(&link);
}

CASE(reply_rejected) {
    struct link link = replied();
    take_with(link.server, RDMA_CM_EVENT_REJECTED, 28);
    take_with(link.client, RDMA_CM_EVENT_REJECTED, 28);
    release_link(&link);
}

// The client is a child, so that it can die alone.
CASE(client_dies_before_confirming) {
    struct end own = listener();
    int port = port_of(own.id);
    if (fork() == 0) {
        take(dial(port), RDMA_CM_EVENT_ESTABLISHED);
        exit(1);
    }
    struct end server = request_at(own);
    accept_request(&server);
    take(server, RDMA_CM_EVENT_REJECTED);
    release(&server);
    release(&own);
}

CASE(stale_on_reconnecting) {
    struct link link = established();
    hang_up(&link);
    release(&link.client);
    link.client = dial(port_of(link.listener.id));
    take_with(link.client, RDMA_CM_EVENT_REJECTED, 10);
    REQUIRE(!has_event(link.listener, 0));
    release_link(&link);
}

CASE(fourth_request_accepted) {
    struct link link = {.listener = listener()};
    for (int i = 0; i < 3; i++) {
        link.client = dial(port_of(link.listener.id));
        take_with(link.client, RDMA_CM_EVENT_REJECTED, 28);
        release(&link.client);
    }
    link.client = dial(port_of(link.listener.id));
    link.server = request_at(link.listener);
    accept_request(&link.server);
    take(link.client, RDMA_CM_EVENT_ESTABLISHED);
    release_link(&link);
}

CASE(burst_of_requests) {
    struct end server = listener(), clients[8], requests[8];
    for (int i = 0; i < 8; i++) {
        REQUIRE(!has_event(server, 10));
        clients[i] = dial(port_of(server.id));
    }
    for (int i = 0; i < 8; i++)
        requests[i] = request_at(server);
    for (int i = 0; i < 8; i++) {
        release(&requests[i]);
        release(&clients[i]);
    }
    release(&server);
}

CASE(lookup_rejected) {
    struct end client = {.events = rdma_create_event_channel()};
    MUST(rdma_create_id(client.events, &client.id, NULL, RDMA_PS_UDP));
    MUST(rdma_resolve_addr(client.id, NULL, device(CLOSED_PORT), 2000));
    take(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(client.id, 2000));
    take(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    MUST(rdma_connect(client.id, &(struct rdma_conn_param){0}));
    take_with(client, RDMA_CM_EVENT_UNREACHABLE, 2);
    release(&client);
}

CASE(disconnect_request_lost) {
    struct link link = established();
    MUST(rdma_disconnect(link.client.id));
    take_with(link.client, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
    REQUIRE(!has_event(link.server, 0));
    release_link(&link);
}

CASE(disconnect_reply_lost) {
    struct link link = established();
    MUST(rdma_disconnect(link.client.id));
    take(link.server, RDMA_CM_EVENT_DISCONNECTED);
    MUST(rdma_disconnect(link.server.id));
    take_with(link.client, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
    release_link(&link);
}

CASE(hanging_up_takes_200_ms) {
    struct link link = established();
    double began = seconds();
    hang_up(&link);
    REQUIRE(seconds() - began >= 0.2);
    release_link(&link);
}

// ---- events

CASE(unreachable_after_disconnected) {
    struct link link = established();
    MUST(rdma_disconnect(link.server.id));
    take(link.client, RDMA_CM_EVENT_DISCONNECTED);
    take(link.client, RDMA_CM_EVENT_UNREACHABLE);
    release_link(&link);
}

CASE(timewait_exit_takes_200_ms) {
    struct link link = established();
    hang_up(&link);
    double began = seconds();
    take(link.client, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    REQUIRE(seconds() - began >= 0.2);
    release_link(&link);
}

// The server enters timewait first. Its event would come no later than the client's.
CASE(first_timewait_exit_never_comes) {
    struct link link = established();
    hang_up(&link);
    take(link.client, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    REQUIRE(!has_event(link.server, 0));
    release_link(&link);
}

static void all_get(enum rdma_cm_event_type type) {
    struct link link = established();
    take(link.listener, type);
    take(link.server, type);
    take(link.client, type);
    release_link(&link);
}

CASE(all_get_device_removal) {
    all_get(RDMA_CM_EVENT_DEVICE_REMOVAL);
}

CASE(all_get_addr_change) {
    all_get(RDMA_CM_EVENT_ADDR_CHANGE);
}

// ---- calls and steps

CASE(address_unreachable) {
    struct end end = fresh();
    MUST(rdma_resolve_addr(end.id, NULL, device(CLOSED_PORT), 2000));
    take_with(end, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
    release(&end);
}

CASE(route_times_out) {
    struct end end = fresh();
    MUST(rdma_resolve_addr(end.id, NULL, device(CLOSED_PORT), 2000));
    take(end, RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(end.id, 2000));
    take_with(end, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
    release(&end);
}

CASE(second_qp_lacks_memory) {
    struct end end = routed_end(CLOSED_PORT);
    rdma_destroy_qp(end.id);
    struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_RC, .send_cq = end.cq, .recv_cq = end.cq};
    REQUIRE(rdma_create_qp(end.id, end.pd, &shape) == -1 && errno == ENOMEM);
    MUST(rdma_create_qp(end.id, end.pd, &shape));
    release(&end);
}

CASE(confirming_fails) {
    struct link link = replied();
    take(link.client, RDMA_CM_EVENT_CONNECT_ERROR);
    release(&link.client);
    take(link.server, RDMA_CM_EVENT_REJECTED);
    release_link(&link);
}

CASE(second_post_is_refused) {
    struct link link = established();
    MUST(receive_on(link.server));
    REQUIRE(receive_on(link.server) == ENOMEM);
    MUST(receive_on(link.server));
    release_link(&link);
}

// ---- work

static enum ibv_qp_state qp_state(struct end end) {
    struct ibv_qp_attr attributes;
    MUST(ibv_query_qp(end.id->qp, &attributes, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    return attributes.qp_state;
}

CASE(hundredth_send_fails_then_disconnected) {
    struct link link = established();
    for (int i = 1; i < 100; i++) {
        MUST(receive_on(link.server));
        MUST(send_from(link.client));
        REQUIRE(next_completion(link.client).status == IBV_WC_SUCCESS);
        REQUIRE(next_completion(link.server).status == IBV_WC_SUCCESS);
    }
    MUST(send_from(link.client));
    MUST(send_from(link.client));
    REQUIRE(next_completion(link.client).status == IBV_WC_RETRY_EXC_ERR);
    REQUIRE(next_completion(link.client).status == IBV_WC_WR_FLUSH_ERR);
    REQUIRE(qp_state(link.client) == IBV_QPS_ERR && qp_state(link.server) == IBV_QPS_RTS);
    hang_up(&link);
    release_link(&link);
}

static enum ibv_port_state port_state_of(struct ibv_context *verbs) {
    struct ibv_port_attr port;
    MUST(ibv_query_port(verbs, 1, &port));
    return port.state;
}

static void take_port_event(struct ibv_context *verbs, enum ibv_event_type type) {
    struct ibv_async_event event;
    MUST(ibv_get_async_event(verbs, &event));
    REQUIRE(event.event_type == type && event.element.port_num == 1);
    ibv_ack_async_event(&event);
}

static void exchange(struct link link) {
    MUST(receive_on(link.server));
    MUST(send_from(link.client));
    REQUIRE(next_completion(link.client).status == IBV_WC_SUCCESS);
    REQUIRE(next_completion(link.server).status == IBV_WC_SUCCESS);
}

static void send_into_outage(struct link link) {
    MUST(receive_on(link.server));
    MUST(send_from(link.client));
    REQUIRE(next_completion(link.client).status == IBV_WC_WR_FLUSH_ERR);
    REQUIRE(next_completion(link.server).status == IBV_WC_WR_FLUSH_ERR);
    take_port_event(link.client.id->verbs, IBV_EVENT_PORT_ERR);
}

static void recover_from_outage(struct link *link) {
    take_port_event(link->client.id->verbs, IBV_EVENT_PORT_ACTIVE);
    REQUIRE(port_state_of(link->client.id->verbs) == IBV_PORT_ACTIVE);
    REQUIRE(qp_state(link->client) == IBV_QPS_ERR);
    release_link(link);
    *link = established();
    exchange(*link);
    release_link(link);
}

CASE(port_goes_down_at_a_send) {
    struct link link = established();
    exchange(link);
    send_into_outage(link);
    REQUIRE(port_state_of(link.client.id->verbs) == IBV_PORT_DOWN);
    struct ibv_ah_attr path = {.is_global = 1, .port_num = 1};
    MUST(ibv_query_gid(link.client.id->verbs, 1, 0, &path.grh.dgid));
    REQUIRE(!ibv_create_ah(link.client.pd, &path) && errno == ENETUNREACH);
    release_link(&link);
}

CASE(port_flaps_for_200_ms) {
    struct link link = established();
    double began = seconds();
    send_into_outage(link);
    REQUIRE(readable(link.client.id->verbs->async_fd, -1) && seconds() - began >= 0.2);
    recover_from_outage(&link);
}

CASE(port_returns_though_its_process_ended) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *verbs = ibv_open_device(devices[0]);
    if (fork() == 0) {
        ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
        _exit(0);
    }
    take_port_event(verbs, IBV_EVENT_PORT_ERR);
    take_port_event(verbs, IBV_EVENT_PORT_ACTIVE);
    REQUIRE(wait(NULL) > 0);
    MUST(ibv_close_device(verbs));
    ibv_free_device_list(devices);
}

// The request is sent again. The client's QP was flushed, so it cannot use the reply.
CASE(request_outlasts_an_outage) {
    struct link link = {.listener = listener()};
    link.client = dial(port_of(link.listener.id));
    link.server = request_at(link.listener);
    take_port_event(link.client.id->verbs, IBV_EVENT_PORT_ERR);
    REQUIRE(port_state_of(link.client.id->verbs) == IBV_PORT_ACTIVE);
    accept_request(&link.server);
    take(link.client, RDMA_CM_EVENT_CONNECT_ERROR);
    release_link(&link);
}

CASE(port_follows_the_command) {
    struct link link = established();
    MUST(system("softcm device down"));
    REQUIRE(port_state_of(link.client.id->verbs) == IBV_PORT_DOWN);
    send_into_outage(link);
    MUST(system("softcm device up"));
    recover_from_outage(&link);
}

// The server is a child, so that it can die alone.
CASE(disconnected_then_send_fails) {
    int ports[2], port;
    MUST(pipe(ports));
    if (fork() == 0) {
        struct end own = listener();
        port = port_of(own.id);
        REQUIRE(write(ports[1], &port, sizeof port) == sizeof port);
        struct end server = request_at(own);
        accept_request(&server);
        take(server, RDMA_CM_EVENT_ESTABLISHED);
        exit(1);
    }
    REQUIRE(read(ports[0], &port, sizeof port) == sizeof port);
    struct end client = dial(port);
    take(client, RDMA_CM_EVENT_ESTABLISHED);
    take(client, RDMA_CM_EVENT_DISCONNECTED);
    MUST(send_from(client));
    REQUIRE(next_completion(client).status == IBV_WC_RETRY_EXC_ERR);
    release(&client);
}

CASE(receive_is_too_short) {
    struct link link = established();
    MUST(receive_on(link.server));
    MUST(send_from(link.client));
    REQUIRE(next_completion(link.server).status == IBV_WC_LOC_LEN_ERR);
    REQUIRE(next_completion(link.client).status == IBV_WC_REM_INV_REQ_ERR);
    release_link(&link);
}

CASE(refused_receives_do_not_count) {
    struct link link = established();
    struct ibv_sge list[8] = {0};
    struct ibv_recv_wr too_many = {.sg_list = list, .num_sge = 8}, *refused;
    REQUIRE(ibv_post_recv(link.server.id->qp, &too_many, &refused) == EINVAL);
    MUST(receive_on(link.server));
    MUST(send_from(link.client));
    REQUIRE(next_completion(link.server).status == IBV_WC_LOC_LEN_ERR);
    release_link(&link);
}

CASE(second_write_of_a_batch_is_denied) {
    struct link link = {.listener = listener()};
    struct end *client = &link.client;
    *client = routed_end(port_of(link.listener.id));
    rdma_destroy_qp(client->id);
    struct ibv_qp_init_attr_ex shape = {
        .qp_type = IBV_QPT_RC, .send_cq = client->cq, .recv_cq = client->cq, .sq_sig_all = 1,
        .cap.max_send_wr = 4, .pd = client->pd, .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS};
    MUST(rdma_create_qp_ex(client->id, &shape));
    MUST(rdma_connect(client->id, NULL));
    link.server = request_at(link.listener);
    accept_request(&link.server);
    take(*client, RDMA_CM_EVENT_ESTABLISHED);

    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(client->id->qp);
    ibv_wr_start(qp);
    for (int i = 0; i < 3; i++)
        ibv_wr_rdma_write(qp, 0, 0);
    MUST(ibv_wr_complete(qp));
    REQUIRE(next_completion(*client).status == IBV_WC_SUCCESS);
    REQUIRE(next_completion(*client).status == IBV_WC_REM_ACCESS_ERR);
    REQUIRE(next_completion(*client).status == IBV_WC_WR_FLUSH_ERR);
    REQUIRE(qp_state(link.server) == IBV_QPS_ERR);
    release_link(&link);
}
