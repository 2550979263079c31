// A reply that the server takes back before the client has fetched it.
#include "probe.h"

CASE(conn_reply_withdrawn) {
    struct link c = requested(usual());
    MUST(rdma_accept(c.server, usual()));
    await_queued(c.client->channel);
    rdma_destroy_qp(c.server);
    SHOW(rdma_destroy_id(c.server));
    settle();
    NEXT_EVENT(c.client->channel);
    // librdmacm fetches the REJECTED too, and keeps it to itself.
    set_nonblocking(c.client->channel->fd, true);
    SHOW(call_get_event(c.client->channel));
    rdma_destroy_qp(c.client);
    SHOW(rdma_destroy_id(c.client));
}
