// Ids, and silent waits for their events. An id's context is its name in a transcript. Each id has
// a channel to itself, unless it is made with id_on(). A request's id shares its listener's.
#pragma once

#include "require.h"

#include <rdma/rdma_cma.h>

struct rdma_event_channel *new_channel(void);
struct rdma_cm_id *id_on(struct rdma_event_channel *channel, const char *name,
                         enum rdma_port_space space);
struct rdma_cm_id *new_id(const char *name);
struct rdma_cm_id *new_udp_id(const char *name);

// These three return their first argument.
struct rdma_cm_id *bound(struct rdma_cm_id *id, struct sockaddr *local);
struct rdma_cm_id *listening(struct rdma_cm_id *id, struct sockaddr *local, int backlog);
struct rdma_cm_id *routed(struct rdma_cm_id *id, struct sockaddr *remote);

struct rdma_cm_id *on_device(void); // bound, so that it has the device's context and a domain
struct rdma_cm_id *new_listener(void);
int port_of(struct rdma_cm_id *id);
int free_port(void);
int set_flag(struct rdma_cm_id *id, int option, int value);     // options that take an int
int set_byte(struct rdma_cm_id *id, int option, uint8_t value); // options that take a byte

// Each of these fails if no event comes in time, or if it is not of the type that is asked for.
void await_queued(struct rdma_event_channel *channel);
void skip_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
struct rdma_cm_id *skip_request(struct rdma_event_channel *channel, const char *name);
// These two leave the ack to the caller.
struct rdma_cm_event *fetch_cm_event(struct rdma_event_channel *channel);
struct rdma_cm_event *fetch_cm_event_of(struct rdma_event_channel *channel,
                                        enum rdma_cm_event_type type);
// Names the request's id, acks the event, and returns the id.
struct rdma_cm_id *adopt_request(struct rdma_cm_event *request, const char *name);

// For start_call().
int call_destroy_id(void *id);
int call_get_event(void *channel); // acks the event and returns its type
