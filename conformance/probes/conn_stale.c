// A request that offers a QP which is already connected.
#include "probe.h"

#include "../support/outcomes.h"

CASE(cm_qp_offered_twice) {
    struct link c = established();
    struct rdma_cm_id *again = routed(new_id("again"), device(port_of(c.listener)));
    MUST(rdma_connect(again, with_qp(c.client->qp)));
    NEXT_EVENT(again->channel);
    NEXT_EVENT(c.client->channel);
}

static void idle_server(int fd) { tell(fd, port_of(listening(new_id("listener"), device(0), 1))); }

static void one_connection(int fd) {
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    MUST(rdma_accept(server, usual()));
    skip_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
    tell(fd, 0);
}

// The two servers are on one host, so the second request shows the first one's connection stale.
CASE(cm_qp_offered_to_two_processes) {
    struct peer first = start_peer(one_connection), second = start_peer(idle_server);
    struct rdma_cm_id *client = new_client("client", hear(first.fd));
    MUST(rdma_connect(client, usual()));
    skip_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
    hear(first.fd);
    struct rdma_cm_id *again = routed(new_id("again"), device(hear(second.fd)));
    MUST(rdma_connect(again, with_qp(client->qp)));
    readable(again->channel->fd, OUTCOME_MS);
    NO_EVENT(again->channel);
    NO_EVENT(client->channel);
}
