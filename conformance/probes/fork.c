// fork after the device is open. Every case with a peer forks before that.
#include "probe.h"

#include <sys/wait.h>

static void in_child(void (*body)(int), int argument) {
    int status;
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid == 0) {
        body(argument);
        exit(0);
    }
    REQUIRE(waitpid(pid, &status, 0) == pid);
    FACT(status == 0);
}

static void close_descriptor(int fd) { MUST(close(fd)); }

CASE(fork_leaves_parent_alone) {
    struct link c = established();
    section("a child closes its copy of a channel, and exits");
    in_child(close_descriptor, c.client->channel->fd);
    NO_EVENT(c.server->channel);
    show_transfer(c.client->qp, c.server->qp);

    section("a child runs another program");
    SHOW(system("exit 0"));
    show_transfer(c.server->qp, c.client->qp);
    SHOW(rdma_disconnect(c.client));
    NEXT_EVENT(c.server->channel);
}

static struct rdma_cm_id *inherited;

static void listen_on_inherited(int backlog) { SHOW(rdma_listen(inherited, backlog)); }

CASE(fork_inherited_channel) {
    inherited = bound(new_id("inherited"), device(0));
    in_child(listen_on_inherited, 1);
    SHOW(rdma_listen(inherited, 1));
}

// librdmacm hands the child the context that the parent opened, on which Linux lets it post
// nothing. So it opens the device again, and moves its own QP.
static void connect_to_parent(int fd) {
    struct rdma_cm_id *client = routed(new_id("client"), device(hear(fd)));
    struct ibv_context *context = ibv_open_device(client->verbs->device);
    REQUIRE(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, QUEUE_DEPTH, NULL, NULL, 0);
    REQUIRE(pd && cq);
    struct ibv_qp *qp = ibv_create_qp(pd, qp_shape(IBV_QPT_RC, cq));
    REQUIRE(qp);
    MUST(rdma_connect(client, with_qp(qp)));
    skip_event(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
        MUST(move_qp(client, qp, state));
    MUST(rdma_establish(client));
    MUST(post_send(qp, 1, text_buffer(pd, "from the child")));
}

CASE(fork_child_connects) {
    struct link c = established();
    struct peer child = start_peer(connect_to_parent);
    tell(child.fd, port_of(c.listener));
    struct rdma_cm_id *second = add_qp(skip_request(c.listener->channel, "second"));
    struct span inbox = buffer(second->pd, ALL_ACCESS);
    MUST(post_recv(second->qp, 2, inbox));
    MUST(rdma_accept(second, usual()));
    skip_event(second->channel, RDMA_CM_EVENT_ESTABLISHED);
    NEXT_WC(second->recv_cq);
    printf("received \"%s\"\n", inbox.bytes);
    kill_peer(child);
    NEXT_EVENT(second->channel);
    show_transfer(c.client->qp, c.server->qp);
}
