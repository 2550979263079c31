// What the lab's test programs add to the support library. Both ends of a connection live in one
// process, and each owns its channel and its queues, so that a case can destroy them in any order.
#pragma once

#include "../../../conformance/support/addresses.h"
#include "../../../conformance/support/cases.h"
#include "../../../conformance/support/check.h"
#include "../../../conformance/support/ids.h"
#include "../../../conformance/support/qp.h"
#include "../../../conformance/support/waiting.h"

// CASE(some_name) runs as `PROGRAM some_name [fixed]`.
extern bool fixed; // whether to run the corrected twin

// One id with its queues. All but the id and its channel are NULL until equip().
struct end {
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
};

struct end fresh(void);
struct end listener(void);
enum { CLOSED_PORT = 7 };

void equip(struct end *end);
struct end routed_end(int port); // equipped
struct end dial(int port);
struct end request_at(struct end listener); // on a channel of its own
void accept_request(struct end *server);

struct link {
    struct end listener, client, server;
};
struct link established(void);

struct rdma_cm_event *get(struct end end, enum rdma_cm_event_type type); // leaves the ack
void take(struct end end, enum rdma_cm_event_type type);

int receive_on(struct end end);
int send_from(struct end end);
struct ibv_wc next_completion(struct end end);
void get_cq_event(struct end end);

// Each destroys what is not NULL, and makes it so.
void release_queues(struct end *end);
void release(struct end *end);
void release_link(struct link *link);

// Runs RDMA_REMOVE in the background. Linux's removal lasts until the device is let go.
void unplug(void);
