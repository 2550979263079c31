// A server that gives up root, before or after its first RDMA call.
#include "probe.h"

#include "../support/sandbox.h"

CASE_WITH(libc_setuid_with_old_channel, NEEDS_ROOT) {
    struct rdma_cm_id *id = on_device();
    become_nobody();
    SHOW(rdma_listen(id, 1));
}

CASE_WITH(libc_setuid_before_first_call, NEEDS_ROOT) {
    become_nobody();
    struct rdma_event_channel *channel = NULL;
    SHOW((channel = rdma_create_event_channel()) ? 0 : -1);
    if (channel)
        SHOW(rdma_bind_addr(id_on(channel, "id", RDMA_PS_TCP), device(0)));
}

static void plain_client(int fd) {
    struct rdma_cm_id *client = new_client("client", hear(fd));
    MUST(rdma_connect(client, usual()));
}

CASE_WITH(libc_setuid_then_new_listener, NEEDS_ROOT) {
    struct peer client = start_peer(plain_client);
    on_device();
    become_nobody();
    struct rdma_cm_id *listener = new_listener();
    tell(client.fd, port_of(listener));
    FACT(readable(listener->channel->fd, 8000));
    close(client.fd);
}
