// An echo client that handles every event.   client ADDRESS PORT [MESSAGES]
#include "connection.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ATTEMPTS = 3, TIMEOUT_MS = 2000, STALE_CONNECTION = 10 };
enum outcome { GOING, DONE, RECONNECT, FAILED };

struct client {
    struct connection connection;
    int wanted, echoed;
    bool closing;
};

static enum outcome going_if(bool ok) {
    return ok ? GOING : FAILED;
}

static enum outcome send_next_or_close(struct client *client) {
    struct connection *c = &client->connection;
    if (client->echoed < client->wanted) {
        snprintf(c->buffers.out, MESSAGE_SIZE, "message %d", client->echoed + 1);
        return going_if(connection_send(c));
    }
    // DISCONNECTED is sure to follow, because the id is connected.
    client->closing = true;
    return going_if(succeeded(rdma_disconnect(c->id) == 0, "rdma_disconnect"));
}

static enum outcome on_event(struct client *client, struct event event) {
    struct connection *c = &client->connection;
    struct rdma_conn_param request = {.retry_count = 7, .rnr_retry_count = 7};
    switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return going_if(succeeded(rdma_resolve_route(c->id, TIMEOUT_MS) == 0, "rdma_resolve_route"));
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return going_if(connection_prepare(c) &&
                        succeeded(rdma_connect(c->id, &request) == 0, "rdma_connect"));
    case RDMA_CM_EVENT_ESTABLISHED:
        return send_next_or_close(client);
    case RDMA_CM_EVENT_DISCONNECTED:
        return client->closing ? DONE : FAILED;
    case RDMA_CM_EVENT_REJECTED:
        // The server remembered an earlier connection, and has now let go of it.
        return event.status == STALE_CONNECTION ? RECONNECT : FAILED;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return client->closing ? DONE : RECONNECT;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        // Nothing more will come for this id, so there is nothing to wait for.
        return FAILED;
    default:
        return GOING;
    }
}

static enum outcome on_completion(struct client *client) {
    struct connection *c = &client->connection;
    bool received;
    if (!connection_complete(c, &received))
        return FAILED;
    if (!received)
        return GOING;
    if (memcmp(c->buffers.in, c->buffers.out, MESSAGE_SIZE) != 0) {
        fprintf(stderr, "client: the echo differs from the message\n");
        return FAILED;
    }
    client->echoed++;
    return send_next_or_close(client);
}

// An id serves one attempt: after a failure it cannot connect again.
static enum outcome attempt(struct rdma_event_channel *events, struct sockaddr *server, int messages) {
    struct client client = {.wanted = messages};
    struct connection *c = &client.connection;
    if (!succeeded(rdma_create_id(events, &c->id, NULL, RDMA_PS_TCP) == 0, "rdma_create_id"))
        return FAILED;
    enum outcome outcome = going_if(
        succeeded(rdma_resolve_addr(c->id, NULL, server, TIMEOUT_MS) == 0, "rdma_resolve_addr"));

    while (outcome == GOING) {
        // Disconnecting flushes the posted receive, which is no failure and of no interest.
        bool wants_completions = c->channel && !client.closing;
        struct pollfd ready[] = {{.fd = events->fd, .events = POLLIN},
                                 {.fd = wants_completions ? c->channel->fd : -1, .events = POLLIN}};
        struct event event;
        if (poll(ready, 2, -1) < 0)
            outcome = going_if(succeeded(errno == EINTR, "poll"));
        else if (ready[0].revents)
            outcome = take_event(events, &event) ? on_event(&client, event) : FAILED;
        else
            outcome = on_completion(&client);
    }
    connection_destroy(c);
    return outcome;
}

int main(int argc, char **argv) {
    int messages = argc == 4 ? atoi(argv[3]) : 3;
    if (argc < 3 || argc > 4 || messages < 1) {
        fprintf(stderr, "usage: client ADDRESS PORT [MESSAGES]\n");
        return 2;
    }
    struct addrinfo *server;
    int error = getaddrinfo(argv[1], argv[2], NULL, &server);
    if (error) {
        fprintf(stderr, "client: %s port %s: %s\n", argv[1], argv[2], gai_strerror(error));
        return 2;
    }

    enum outcome outcome = FAILED;
    struct rdma_event_channel *events = rdma_create_event_channel();
    if (succeeded(events, "rdma_create_event_channel")) {
        outcome = RECONNECT;
        for (int tried = 0; tried < ATTEMPTS && outcome == RECONNECT; tried++)
            outcome = attempt(events, server->ai_addr, messages);
        rdma_destroy_event_channel(events);
    }
    freeaddrinfo(server);
    if (outcome == DONE)
        printf("%d messages echoed\n", messages);
    return outcome == DONE ? 0 : 1;
}
