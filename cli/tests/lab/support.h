// What the lab's test programs share. Both ends of a connection live in one process, each with its
// own channel, so that a case is one straight sequence of calls.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// CASE(some_name) runs as `PROGRAM some_name [fixed]`.
#define CASE(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void offer_##name(void) { offer(#name, name); }            \
    static void name(void)
void offer(const char *name, void (*body)(void));
extern bool fixed; // whether to run the corrected twin

#define MUST(call) require((call) == 0, #call)
#define REQUIRE(condition) require((condition), #condition)
void require(bool ok, const char *what);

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
int port_of(struct end end);
struct sockaddr *device_address(int port); // RDMA_ADDR, or 127.0.0.1
enum { CLOSED_PORT = 7 };

void equip(struct end *end);
struct end routed(int port); // equipped
struct end dial(int port);
struct end request_at(struct end listener); // on a channel of its own
void accept_request(struct end *server);

struct link {
    struct end listener, client, server;
};
struct link established(void);

struct rdma_cm_event *get(struct end end, enum rdma_cm_event_type type); // leaves the ack
void take(struct end end, enum rdma_cm_event_type type);

int post_recv(struct end end);
int post_send(struct end end);
struct ibv_wc next_completion(struct end end);
void get_cq_event(struct end end);

// Each destroys what is not NULL, and makes it so.
void release_queues(struct end *end);
void release(struct end *end);
void release_link(struct link *link);

// Runs RDMA_REMOVE in the background. Linux's removal lasts until the device is let go.
void unplug(void);
