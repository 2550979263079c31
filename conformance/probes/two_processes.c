// Large transfers between two processes, of one user or of two.
#include "probe.h"

#include "../support/sandbox.h"

#include <sys/mman.h>

enum { LARGE = 1 << 20 };

static struct span large_buffer(struct ibv_pd *pd, int fill) {
    char *bytes = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr = ibv_reg_mr(pd, memset(bytes, fill, LARGE), LARGE, ALL_ACCESS);
    REQUIRE(mr);
    return (struct span){bytes, LARGE, mr->lkey, mr->rkey};
}

static void serve(int fd, bool drops_root) {
    on_device();
    if (drops_root)
        become_nobody();
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    struct span region = large_buffer(server->pd, 's');
    MUST(post_recv(server->qp, 2, region));
    struct rdma_conn_param *reply = usual();
    reply->private_data = &region;
    reply->private_data_len = sizeof region;
    MUST(rdma_accept(server, reply));
}

static void plain_server(int fd) { serve(fd, false); }

static void unprivileged_server(int fd) { serve(fd, true); }

static struct rdma_cm_id *connect_to_peer(struct peer server, struct span *remote) {
    struct rdma_cm_id *client = new_client("client", hear(server.fd));
    MUST(rdma_connect(client, usual()));
    struct rdma_cm_event *event = fetch_cm_event(client->channel);
    printf("%s status=%d\n", rdma_event_str(event->event), event->status);
    REQUIRE(event->event == RDMA_CM_EVENT_ESTABLISHED);
    memcpy(remote, event->param.conn.private_data, sizeof *remote);
    rdma_ack_cm_event(event);
    return client;
}

static void show_transfers(void (*body)(int)) {
    struct span remote;
    struct rdma_cm_id *client = connect_to_peer(start_peer(body), &remote);
    struct span from = large_buffer(client->pd, 'c'), back = large_buffer(client->pd, 0);
    MUST(post_read(client->qp, 1, back, remote));
    NEXT_WC(client->send_cq);
    FACT(back.bytes[0] == 's' && back.bytes[LARGE - 1] == 's');
    MUST(post_write(client->qp, 2, from, remote));
    NEXT_WC(client->send_cq);
    MUST(post_send(client->qp, 3, from));
    NEXT_WC(client->send_cq);
    MUST(post_read(client->qp, 4, back, remote));
    NEXT_WC(client->send_cq);
    FACT(!memcmp(back.bytes, from.bytes, LARGE));
}

CASE(two_large_transfers) { show_transfers(plain_server); }

CASE_WITH(two_server_drops_root, NEEDS_ROOT) { show_transfers(unprivileged_server); }
