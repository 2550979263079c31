// What else a program may do to a channel's descriptor, and to its own process.
#include "probe.h"

#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/wait.h>

static struct rdma_cm_id *with_queued_event(void) {
    struct rdma_cm_id *id = bound(new_id("id"), device(0));
    MUST(rdma_resolve_addr(id, NULL, device(1), 2000));
    await_queued(id->channel);
    return id;
}

CASE(chan_descriptor) {
    struct rdma_event_channel *channel = with_queued_event()->channel;
    int fd = channel->fd;
    struct stat status;
    FACT(!fstat(fd, &status) && S_ISCHR(status.st_mode));
    FACT(fcntl(fd, F_GETFD) == FD_CLOEXEC);
    FACT((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR);
    SHOW(read(fd, &status, sizeof status));
    struct pollfd both = {fd, POLLIN | POLLOUT, 0};
    FACT(poll(&both, 1, 0) == 1 && both.revents == POLLIN);
    fd_set ready = {0};
    FD_SET(fd, &ready);
    SHOW(select(fd + 1, &ready, NULL, NULL, &(struct timeval){0}));
    NEXT_EVENT(channel);
    SHOW(ioctl(fd, FIONBIO, &(int){1}));
    SHOW(call_get_event(channel));
}

CASE(chan_duplicate) {
    struct rdma_cm_id *id = with_queued_event();
    int port = port_of(id), original = id->channel->fd;
    id->channel->fd = dup(original);
    SHOW(close(original));
    NEXT_EVENT(id->channel);
    struct rdma_cm_id *rival = new_id("rival");
    SHOW(rdma_bind_addr(rival, device(port)));
    section("overwriting the last copy destroys the ids");
    FACT(dup2(STDIN_FILENO, id->channel->fd) >= 0);
    SHOW(rdma_bind_addr(new_id("heir"), device(port)));
}

CASE(chan_closed_under_waiter) {
    struct rdma_cm_id *listener = new_listener();
    struct call *waiter = start_call("rdma_get_cm_event()", call_get_event, listener->channel);
    expect_blocked(waiter);
    SHOW(close(listener->channel->fd));
    expect_blocked(waiter);
    section("the waiter keeps the channel open");
    SHOW(rdma_bind_addr(new_id("rival"), device(port_of(listener))));
}

CASE(chan_many_waiters) {
    struct rdma_event_channel *channel = new_channel();
    struct call *waiters[4];
    for (int i = 0; i < 4; i++)
        waiters[i] = start_call("rdma_get_cm_event()", call_get_event, channel);
    expect_blocked(waiters[3]);
    for (int i = 0; i < 4; i++)
        MUST(rdma_resolve_addr(id_on(channel, "id", RDMA_PS_TCP), NULL, device(1), 2000));
    for (int i = 0; i < 4; i++)
        expect_returned(waiters[i]);
}

CASE(chan_out_of_descriptors) {
    struct link c = established();
    struct rlimit before;
    MUST(getrlimit(RLIMIT_NOFILE, &before));
    // valgrind lets only the soft limit change.
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}))
        MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, before.rlim_max}));
    while (dup(STDIN_FILENO) >= 0) {}
    SHOW_MADE(rdma_create_event_channel);
    SHOW_MADE(ibv_create_comp_channel, c.client->verbs);
    show_transfer(c.client->qp, c.server->qp);
    section("ids need none");
    struct rdma_cm_id *id = routed(id_on(c.client->channel, "id", RDMA_PS_TCP),
                                   device(port_of(c.listener)));
    SHOW(rdma_connect(id, with_qp(own_qp(id))));
    NEXT_REQUEST(c.listener->channel, "server");
}

static void accept_and_exec(int fd) {
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    MUST(rdma_accept(server, usual()));
    skip_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
    execlp("sleep", "sleep", "60", NULL);
}

CASE(fork_exec_disconnects) {
    struct peer server = start_peer(accept_and_exec);
    int port = hear(server.fd);
    struct rdma_cm_id *client = new_client("client", port);
    MUST(rdma_connect(client, usual()));
    skip_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
    NEXT_EVENT(client->channel);
    settle();
    SHOW(rdma_bind_addr(new_id("heir"), device(port)));
    kill_peer(server);
}

CASE(fork_like_a_daemon) {
    if (!fork()) {
        MUST(chdir("/"));
        REQUIRE(setsid() > 0);
        struct sockaddr *local = device(0);
        MUST(clearenv());
        struct rdma_cm_id *listener = listening(new_id("listener"), local, 1);
        struct rdma_cm_id *client = add_qp(routed(new_id("client"), rdma_get_local_addr(listener)));
        MUST(rdma_connect(client, usual()));
        struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
        MUST(rdma_accept(server, usual()));
        skip_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
        show_transfer(client->qp, server->qp);
        exit(0);
    }
    int status;
    FACT(wait(&status) > 0 && status == 0);
}
