// What the echo client and server share: one connection's resources, and their one teardown.
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

enum { MESSAGE_SIZE = 64, QUEUE_DEPTH = 4 };

// Start from all zeros and an id. A pointer stays NULL until its object exists, so
// connection_destroy() is right at every stage.
struct connection {
    struct rdma_cm_id *id;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct {
        char in[MESSAGE_SIZE], out[MESSAGE_SIZE];
    } buffers;
};

// The parts of an event that outlive its acknowledgement.
struct event {
    enum rdma_cm_event_type type;
    struct rdma_cm_id *id;
    int status;
};

// Every function that returns bool prints the reason before it returns false.

// Prints `what` and errno unless `ok`, which it returns.
bool succeeded(bool ok, const char *what);

// Fetches an event, prints it and acknowledges it. After that its id may be destroyed at once.
bool take_event(struct rdma_event_channel *channel, struct event *event);

// Makes the queues and posts the first receive. The id must have a device by now.
bool connection_prepare(struct connection *c);

// Sends buffers.out, having posted a receive for whatever comes next.
bool connection_send(struct connection *c);

// Call when c->channel is readable. Sets *received if a message is in buffers.in.
bool connection_complete(struct connection *c, bool *received);

// Gives everything back, the id included. It waits for no event, and tells the peer.
void connection_destroy(struct connection *c);
