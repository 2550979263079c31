// An echo server that handles every event.   server ADDRESS PORT [CLIENTS]
//
// Prints its port once it listens; port 0 picks a free one. Exits when CLIENTS clients have
// disconnected or, without CLIENTS, never.
#include "connection.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONNECTIONS = 64 };

struct server {
    struct rdma_event_channel *events;
    struct sockaddr_storage address;
    struct rdma_cm_id *listener;
    struct connection connections[MAX_CONNECTIONS]; // free while the id is NULL
    int served;
};

static bool start_listening(struct server *s) {
    if (!succeeded(rdma_create_id(s->events, &s->listener, NULL, RDMA_PS_TCP) == 0, "rdma_create_id") ||
        !succeeded(rdma_bind_addr(s->listener, (struct sockaddr *)&s->address) == 0, "rdma_bind_addr") ||
        !succeeded(rdma_listen(s->listener, MAX_CONNECTIONS) == 0, "rdma_listen"))
        return false;
    s->address = s->listener->route.addr.src_storage; // with the port that was picked
    return true;
}

static void stop_listening(struct server *s) {
    if (s->listener)
        rdma_destroy_id(s->listener);
    s->listener = NULL;
}

static void close_connection(struct connection *c) {
    connection_destroy(c);
    memset(c, 0, sizeof *c);
}

// A request comes with a new id, which is ours to destroy whether we accept it or not.
static void on_request(struct server *s, struct rdma_cm_id *id) {
    struct connection *c = s->connections, *end = c + MAX_CONNECTIONS;
    while (c < end && c->id)
        c++;
    if (c == end) {
        rdma_reject(id, NULL, 0);
        rdma_destroy_id(id);
        return;
    }
    c->id = id;
    id->context = c;
    struct rdma_conn_param reply = {.rnr_retry_count = 7};
    if (!connection_prepare(c) || !succeeded(rdma_accept(id, &reply) == 0, "rdma_accept"))
        close_connection(c);
}

// Returns whether the server can go on.
static bool on_event(struct server *s, struct event event) {
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        on_request(s, event.id);
        return true;
    }
    // A listener has events of its own, and no connection behind its context.
    if (event.id == s->listener) {
        if (event.type != RDMA_CM_EVENT_ADDR_CHANGE)
            return event.type != RDMA_CM_EVENT_DEVICE_REMOVAL;
        stop_listening(s);
        return start_listening(s);
    }
    switch (event.type) {
    case RDMA_CM_EVENT_DISCONNECTED: // can come without ESTABLISHED
        s->served++;
        close_connection(event.id->context);
        break;
    case RDMA_CM_EVENT_REJECTED:    // the client gave up after our reply
    case RDMA_CM_EVENT_UNREACHABLE: // it never confirmed
    case RDMA_CM_EVENT_CONNECT_ERROR:
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        close_connection(event.id->context);
        break;
    default: // ESTABLISHED needs nothing: the first message may even come before it
        break;
    }
    return true;
}

// An error completion and DISCONNECTED can come in either order. Whichever is first closes the
// connection, and the other is discarded with the id or the CQ.
static void on_completion(struct connection *c) {
    bool received, ok = connection_complete(c, &received);
    if (ok && received) {
        memcpy(c->buffers.out, c->buffers.in, MESSAGE_SIZE);
        ok = connection_send(c);
    }
    if (!ok)
        close_connection(c);
}

// Waits for something to do and does it. Returns whether the server can go on.
static bool serve(struct server *s) {
    struct pollfd ready[MAX_CONNECTIONS + 1];
    for (int i = 0; i < MAX_CONNECTIONS; i++) {
        struct ibv_comp_channel *channel = s->connections[i].channel;
        ready[i] = (struct pollfd){.fd = channel ? channel->fd : -1, .events = POLLIN};
    }
    ready[MAX_CONNECTIONS] = (struct pollfd){.fd = s->events->fd, .events = POLLIN};
    if (poll(ready, MAX_CONNECTIONS + 1, -1) < 0)
        return succeeded(errno == EINTR, "poll");

    // An event may close a connection, which makes the rest of `ready` stale.
    if (ready[MAX_CONNECTIONS].revents) {
        struct event event;
        return take_event(s->events, &event) && on_event(s, event);
    }
    for (int i = 0; i < MAX_CONNECTIONS; i++)
        if (ready[i].revents)
            on_completion(&s->connections[i]);
    return true;
}

int main(int argc, char **argv) {
    int clients = argc == 4 ? atoi(argv[3]) : -1;
    if (argc < 3 || argc > 4 || clients == 0) {
        fprintf(stderr, "usage: server ADDRESS PORT [CLIENTS]\n");
        return 2;
    }
    static struct server s;
    struct addrinfo *local;
    int error = getaddrinfo(argv[1], argv[2], NULL, &local);
    if (error) {
        fprintf(stderr, "server: %s port %s: %s\n", argv[1], argv[2], gai_strerror(error));
        return 2;
    }
    memcpy(&s.address, local->ai_addr, local->ai_addrlen);
    freeaddrinfo(local);

    if (!succeeded((s.events = rdma_create_event_channel()), "rdma_create_event_channel"))
        return 1;
    bool ok = start_listening(&s);
    if (ok) {
        printf("%d\n", ntohs(rdma_get_src_port(s.listener)));
        fflush(stdout);
    }
    while (ok && s.served != clients)
        ok = serve(&s);

    for (int i = 0; i < MAX_CONNECTIONS; i++)
        if (s.connections[i].id)
            close_connection(&s.connections[i]);
    stop_listening(&s);
    rdma_destroy_event_channel(s.events);
    return ok ? 0 : 1;
}
