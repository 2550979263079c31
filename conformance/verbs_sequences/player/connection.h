// Connects QPs through librdmacm, whose header cannot be included beside the kernel's.
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct connection {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener, *id;
    uint16_t port; // of the listener
};

struct terms {
    uint8_t resources, depth, retry, rnr, timeout;
};

struct ibv_context *first_device(void); // librdmacm's own context, or NULL

// These return 0 or an error number.
int cm_listen(struct connection *connection);
int cm_connect(struct connection *connection, struct ibv_qp *qp, uint16_t port, struct terms terms);
int cm_accept(struct connection *connection, struct ibv_qp *qp, struct terms terms);
int cm_disconnect(struct connection *connection);

void cm_forget_qp(struct connection *connection);
const char *cm_next_event(struct connection *connection); // its name, or NULL if none is queued
