// Data against the end of a connection, and against a peer that is stopped. Each side is a process.
#include "probe.h"

#include <sched.h>
#include <sys/wait.h>
#include <time.h>

// Spins, so that what follows a completion follows it at once.
static enum ibv_wc_status await_wc(struct ibv_cq *cq) {
    struct ibv_wc wc;
    time_t deadline = time(NULL) + PATIENCE_MS / 1000;
    int count;
    while (!(count = ibv_poll_cq(cq, 1, &wc)) && time(NULL) < deadline)
        sched_yield();
    require("a completion arrives", count == 1);
    return wc.status;
}

static struct rdma_cm_id *connect_to(int port) {
    struct rdma_cm_id *client = new_client("client", port);
    MUST(rdma_connect(client, usual()));
    skip_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
    return client;
}

// Accepts the next request, with one receive posted.
static struct rdma_cm_id *accept_into(struct rdma_cm_id *listener, struct span *inbox) {
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    *inbox = buffer(server->pd, ALL_ACCESS);
    MUST(post_recv(server->qp, 1, *inbox));
    MUST(rdma_accept(server, usual()));
    skip_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
    return server;
}

enum { ROUNDS = 20 };
enum ending { DISCONNECT, EXIT };

static void end_at_once(struct rdma_cm_id *id, enum ending ending) {
    if (ending == EXIT)
        _exit(0);
    MUST(rdma_disconnect(id));
}

static void send_then_end(int fd) {
    enum ending ending = hear(fd);
    struct rdma_cm_id *client = connect_to(hear(fd));
    struct span message = text_buffer(client->pd, "last words");
    hear(fd);
    MUST(post_send(client->qp, 2, message));
    REQUIRE(await_wc(client->send_cq) == IBV_WC_SUCCESS);
    end_at_once(client, ending);
}

static void receive_then_end(int fd) {
    enum ending ending = hear(fd);
    struct rdma_cm_id *listener = new_listener();
    struct span inbox;
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = accept_into(listener, &inbox);
    tell(fd, 0);
    REQUIRE(await_wc(server->recv_cq) == IBV_WC_SUCCESS);
    end_at_once(server, ending);
}

// The survivor does what most programs do on DISCONNECTED: it disconnects too, which flushes
// whatever has not completed by then.
static bool completed_before_the_end(struct rdma_cm_id *id, struct ibv_cq *cq) {
    skip_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
    MUST(rdma_disconnect(id));
    bool succeeded = await_wc(cq) == IBV_WC_SUCCESS;
    rdma_destroy_qp(id);
    MUST(rdma_destroy_id(id));
    return succeeded;
}

static void last_send(enum ending ending) {
    struct peer senders[ROUNDS], receivers[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        senders[i] = start_peer(send_then_end);
        receivers[i] = start_peer(receive_then_end);
    }

    section("the sender ends on its completion");
    struct rdma_cm_id *listener = new_listener();
    int received = 0;
    for (int i = 0; i < ROUNDS; i++) {
        struct span inbox;
        tell(senders[i].fd, ending);
        tell(senders[i].fd, port_of(listener));
        struct rdma_cm_id *server = accept_into(listener, &inbox);
        tell(senders[i].fd, 0);
        received += completed_before_the_end(server, server->recv_cq) &&
                    !strcmp(inbox.bytes, "last words");
    }
    printf("received %d of %d\n", received, ROUNDS);

    section("the receiver ends on its completion");
    int acknowledged = 0;
    for (int i = 0; i < ROUNDS; i++) {
        tell(receivers[i].fd, ending);
        struct rdma_cm_id *client = connect_to(hear(receivers[i].fd));
        hear(receivers[i].fd);
        MUST(post_send(client->qp, 2, text_buffer(client->pd, "last words")));
        acknowledged += completed_before_the_end(client, client->send_cq);
    }
    printf("acknowledged %d of %d\n", acknowledged, ROUNDS);
}

CASE_WITH(conn_last_send_disconnect, SLOW) { last_send(DISCONNECT); }

CASE_WITH(conn_last_send_exit, SLOW) { last_send(EXIT); }

enum { MESSAGES = 48, MESSAGE_SIZE = 65536, STOPPED_SECONDS = 10 };

static struct span big_buffer(struct ibv_pd *pd) {
    size_t length = MESSAGES * MESSAGE_SIZE;
    struct ibv_mr *mr = ibv_reg_mr(pd, calloc(1, length), length, ALL_ACCESS);
    require("ibv_reg_mr()", mr);
    return (struct span){mr->addr, length, mr->lkey, mr->rkey};
}

static struct span slot(struct span whole, int index) {
    return part(whole, index * MESSAGE_SIZE, MESSAGE_SIZE);
}

static char pattern(uint32_t offset) { return offset % 251; }

static bool holds_pattern(struct span whole) {
    for (uint32_t i = 0; i < whole.length; i++)
        if (whole.bytes[i] != pattern(i))
            return false;
    return true;
}

// Keeps a few receives posted, so that the sender runs out of them while this process is stopped.
static void receive_a_stream(int fd) {
    enum { POSTED = 4 };
    struct rdma_cm_id *listener = new_listener();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    struct span inbox = big_buffer(server->pd), window = big_buffer(server->pd);
    for (int i = 0; i < POSTED; i++)
        MUST(post_recv(server->qp, i, slot(inbox, i)));
    MUST(rdma_accept(server, usual()));
    skip_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
    REQUIRE(write(fd, &window, sizeof window) == sizeof window);

    for (int i = 0; i < MESSAGES; i++) {
        REQUIRE(await_wc(server->recv_cq) == IBV_WC_SUCCESS);
        if (i + POSTED < MESSAGES)
            MUST(post_recv(server->qp, i, slot(inbox, i + POSTED)));
    }
    tell(fd, holds_pattern(inbox));
    tell(fd, holds_pattern(window));
}

static void *continue_later(void *peer) {
    sleep(STOPPED_SECONDS);
    MUST(kill(((struct peer *)peer)->pid, SIGCONT));
    return NULL;
}

// A breakpoint in the peer must not end the connection. How much completes while the peer is
// stopped is up to the device, so only the outcome is printed.
CASE_WITH(conn_stopped_peer, SLOW) {
    struct peer server = start_peer(receive_a_stream);
    struct rdma_cm_id *client = connect_to(hear(server.fd));
    struct span source = big_buffer(client->pd), echo = big_buffer(client->pd), window;
    REQUIRE(read(server.fd, &window, sizeof window) == sizeof window);
    for (uint32_t i = 0; i < source.length; i++)
        source.bytes[i] = pattern(i);

    pthread_t waker;
    int succeeded = 0;
    for (int i = 0; i < MESSAGES; i++) {
        MUST(post_write(client->qp, i, slot(source, i), slot(window, i)));
        MUST(post_read(client->qp, i, slot(echo, i), slot(window, i)));
        MUST(post_send(client->qp, i, slot(source, i)));
        if (i == MESSAGES / 2) {
            MUST(kill(server.pid, SIGSTOP));
            REQUIRE(waitpid(server.pid, NULL, WUNTRACED) == server.pid);
            puts("peer stopped");
            MUST(pthread_create(&waker, NULL, continue_later, &server));
        }
        for (int posted = 0; posted < 3; posted++)
            succeeded += await_wc(client->send_cq) == IBV_WC_SUCCESS;
    }
    MUST(pthread_join(waker, NULL));
    printf("%d of %d requests succeeded\n", succeeded, 3 * MESSAGES);
    bool sends_intact = hear(server.fd), writes_intact = hear(server.fd);
    FACT(sends_intact);
    FACT(writes_intact);
    FACT(holds_pattern(echo));
    QP_STATE(client->qp);
    NO_EVENT(client->channel);
}
