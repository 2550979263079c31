// Link-local addresses and their scopes.
#include "probe.h"

#include "../support/network.h"

#include <net/if.h>

static const char *scope_name(struct sockaddr *a) {
    uint32_t id = ((struct sockaddr_in6 *)a)->sin6_scope_id;
    return !id ? "zero" : id == if_nametoindex(interface_name()) ? "the interface" : "another";
}

CASE_WITH(cm_link_local_connection, OWN_NETWORK) {
    struct sockaddr_in6 *a = link_local_address();
    struct rdma_cm_id *listener = listening(new_id("listener"), (void *)a, 1);
    a->sin6_port = rdma_get_src_port(listener);
    struct link c = establish(listener, routed(new_id("client"), (void *)a));
    printf("client: local scope %s, peer scope %s\n", scope_name(rdma_get_local_addr(c.client)),
           scope_name(rdma_get_peer_addr(c.client)));
    printf("server: local scope %s, peer scope %s\n", scope_name(rdma_get_local_addr(c.server)),
           scope_name(rdma_get_peer_addr(c.server)));
    show_transfer(c.client->qp, c.server->qp);
}

CASE_WITH(cm_link_local_resolve_wrong_scope, OWN_NETWORK) {
    struct sockaddr_in6 *a = link_local_address();
    struct rdma_cm_id *id = new_id("id");
    a->sin6_scope_id = 9999;
    SHOW(rdma_resolve_addr(id, NULL, (void *)a, 500));
    NO_EVENT(id->channel);
}
