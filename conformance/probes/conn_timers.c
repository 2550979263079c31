// Answers that come late or never, and the connection manager's timers.
#include "probe.h"

#include "../support/clock.h"

// Long enough for a request to have been sent again.
enum { RETRANSMISSION_SECONDS = 6 };

CASE_WITH(cm_accept_after_retransmission, SLOW) {
    struct link c = requested(usual());
    sleep(RETRANSMISSION_SECONDS);
    NO_EVENT(c.listener->channel);
    SHOW(rdma_accept(c.server, usual()));
    NEXT_EVENT(c.client->channel);
    NEXT_EVENT(c.server->channel);
}

CASE_WITH(cm_lookup_answered_late, SLOW) {
    struct rdma_cm_id *listener = listening(new_udp_id("listener"), device(0), 4);
    struct rdma_cm_id *client = add_qp(routed(new_udp_id("client"), device(port_of(listener))));
    MUST(rdma_connect(client, usual()));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    sleep(RETRANSMISSION_SECONDS);
    NO_EVENT(listener->channel);
    SHOW(rdma_accept(server, usual()));
    NEXT_EVENT(client->channel);
}

CASE_WITH(cm_timewait_follows_ack_timeout, SLOW) {
    struct rdma_cm_id *listener = new_listener(), *client = new_id("client");
    MUST(set_byte(client, RDMA_OPTION_ID_ACK_TIMEOUT, 20));
    struct link c = establish(listener, routed(client, device(port_of(listener))));
    MUST(rdma_disconnect(c.client));
    skip_event(c.server->channel, RDMA_CM_EVENT_DISCONNECTED);
    double began = seconds();
    MUST(rdma_disconnect(c.server));
    skip_event(c.client->channel, RDMA_CM_EVENT_DISCONNECTED);
    NEXT_EVENT(c.client->channel);
    long waited = (seconds() - began) * 1000;
    FACT(waited > 4000 && waited < 7000);
}

static void idle_server(int fd) { tell(fd, port_of(listening(new_id("listener"), device(0), 1))); }

CASE_WITH(cm_server_killed_with_full_backlog, SLOW) {
    struct peer server = start_peer(idle_server);
    int port = hear(server.fd);
    struct rdma_cm_id *queued = new_client("queued", port), *dropped = new_client("dropped", port);
    MUST(rdma_connect(queued, usual()));
    settle();
    MUST(rdma_connect(dropped, usual()));
    settle();
    kill_peer(server);
    NEXT_EVENT(queued->channel);
    NEXT_EVENT(dropped->channel);
}
