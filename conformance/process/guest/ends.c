// Connections, and simple traffic on them.
#include "guest.h"

struct loop connect_to_self(void) {
    struct link link = established();
    struct span near = buffer(link.client->pd, ALL_ACCESS);
    struct span far = buffer(link.server->pd, ALL_ACCESS);
    return (struct loop){{link.client, near, far, -1}, {link.server, far, near, -1}};
}

static struct end swap_buffers(struct rdma_cm_id *id, int fd) {
    skip_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
    struct end end = {.id = id, .mine = buffer(id->pd, ALL_ACCESS), .fd = fd};
    CHECK(write(fd, &end.mine, sizeof end.mine) == sizeof end.mine);
    CHECK(read(fd, &end.theirs, sizeof end.theirs) == sizeof end.theirs);
    return end;
}

static void (*child_body)(struct end);

static void accept_parent(int fd) {
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *id = add_qp(skip_request(listener->channel, "server"));
    MUST(rdma_accept(id, usual()));
    struct end end = swap_buffers(id, fd);
    if (child_body)
        child_body(end);
}

struct end connect_to_child(void (*serve)(struct end)) {
    child_body = serve;
    int fd = start_peer(accept_parent).fd;
    struct rdma_cm_id *id = new_client("client", hear(fd));
    MUST(rdma_connect(id, usual()));
    return swap_buffers(id, fd);
}

struct ibv_wc next_completion(struct ibv_cq *cq) {
    struct ibv_wc wc;
    AWAIT(ibv_poll_cq(cq, 1, &wc) == 1);
    return wc;
}

enum ibv_wc_status send_status(struct end end) { return next_completion(end.id->send_cq).status; }

void post_add(struct end end, struct span word) {
    struct ibv_send_wr wr = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.atomic = {(uintptr_t)word.bytes, 1, 0, word.rkey}};
    MUST(post_request(end.id->qp, wr, part(end.mine, 0, 8)));
}

void write_and_read_back(struct end end) {
    struct span out = part(end.mine, 0, 2000), back = part(end.mine, 2048, 2000);
    memset(out.bytes, out.bytes[0] + 1, out.length);
    MUST(post_write(end.id->qp, 0, out, end.theirs));
    CHECK(send_status(end) == IBV_WC_SUCCESS);
    MUST(post_read(end.id->qp, 0, back, end.theirs));
    CHECK(send_status(end) == IBV_WC_SUCCESS);
    CHECK(!memcmp(out.bytes, back.bytes, out.length));
}

CASE(traffic) { write_and_read_back(connect_to_child(NULL)); }
