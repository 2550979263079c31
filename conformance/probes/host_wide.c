// What the connection manager knows for a whole host: offered QPs, and the links of scopes.
#include "probe.h"

#include "../support/network.h"

#include <net/if.h>

enum { OFFERED_QP = 0x4242 };

static struct rdma_conn_param *offering(void) {
    struct rdma_conn_param *offer = usual();
    offer->qp_num = OFFERED_QP;
    return offer;
}

// Accepts one request with the same number as any other such server, and answers a disconnection.
static void same_qp_server(int fd) {
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = skip_request(listener->channel, "server");
    MUST(rdma_accept(server, offering()));
    tell(fd, fetch_cm_event(server->channel)->event);
    tell(fd, fetch_cm_event(server->channel)->event);
}

static struct rdma_cm_id *connecting(int port) {
    struct rdma_cm_id *client = routed(new_id("client"), device(port));
    struct rdma_conn_param *request = usual();
    request->qp_num = OFFERED_QP + 1 + getpid() % 1000;
    MUST(rdma_connect(client, request));
    return client;
}

static void plain_client(int fd) {
    struct rdma_cm_id *client = connecting(hear(fd));
    skip_event(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
    MUST(rdma_establish(client));
}

CASE(host_qp_in_replies_to_two_processes) {
    struct peer first = start_peer(same_qp_server), second = start_peer(same_qp_server);
    struct peer client = start_peer(plain_client);
    tell(client.fd, hear(first.fd));
    printf("first server: %s\n", rdma_event_str(hear(first.fd)));
    connecting(hear(second.fd));
    printf("second server: %s\n", rdma_event_str(hear(second.fd)));
    printf("first server: %s\n", rdma_event_str(hear(first.fd)));
}

static void holds_a_request(int fd) {
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = skip_request(listener->channel, "server");
    MUST(rdma_destroy_id(listener));
    tell(fd, 0);
    hear(fd);
    MUST(rdma_accept(server, offering()));
}

CASE(host_qp_is_free_once_its_request_is_withdrawn) {
    struct peer first = start_peer(holds_a_request), second = start_peer(same_qp_server);
    int port = hear(second.fd);
    struct rdma_cm_id *client = connecting(hear(first.fd));
    hear(first.fd);
    NEXT_EVENT(connecting(port)->channel);
    MUST(kill(first.pid, SIGSTOP));
    MUST(rdma_destroy_id(client));
    settle();
    NEXT_EVENT(connecting(port)->channel);
    kill_peer(second);
}

CASE_WITH(host_request_outlives_its_listener, SLOW) {
    struct peer server = start_peer(holds_a_request);
    struct rdma_cm_id *client = connecting(hear(server.fd));
    hear(server.fd);
    // Long enough for the request to be sent again.
    FACT(readable(client->channel->fd, 6000));
    tell(server.fd, 0);
    NEXT_EVENT(client->channel);
}

CASE_WITH(host_scope_of_loopback_has_no_route, OWN_NETWORK) {
    struct sockaddr_in6 *own = link_local_address();
    struct rdma_cm_id *id = new_id("id");
    own->sin6_scope_id = if_nametoindex("lo");
    SHOW(rdma_resolve_addr(id, NULL, (struct sockaddr *)own, 500));
    NO_EVENT(id->channel);
}
