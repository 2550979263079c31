// Prints connection manager events.
#pragma once

#include "ids.h"

// Waits for an event and prints it. TAKE_EVENT leaves the ack to the caller.
#define TAKE_EVENT(channel) take_event(#channel, channel)
#define NEXT_EVENT(channel) rdma_ack_cm_event(take_event(#channel, channel))
// The same for a connection request; names the new id and returns it.
#define NEXT_REQUEST(channel, name) next_request(#channel, channel, name)
#define NO_EVENT(channel) no_event(#channel, channel)
#define SHOW_EVENT(event) show_event(#event, event)

struct rdma_cm_event *take_event(const char *label, struct rdma_event_channel *channel);
struct rdma_cm_id *next_request(const char *label, struct rdma_event_channel *channel,
                                const char *name);
void no_event(const char *label, struct rdma_event_channel *channel);
void show_event(const char *label, struct rdma_cm_event *event);

// Prints the channel's DEVICE_REMOVAL. Ids are removed one by one, so a REJECTED or DISCONNECTED
// caused by the other end's removal may come first; those are passed over.
#define NEXT_REMOVAL(channel) next_removal(#channel, channel)
void next_removal(const char *label, struct rdma_event_channel *channel);
// An id goes on working for a moment after DEVICE_REMOVAL. This waits until it has stopped.
void await_dead(struct rdma_cm_id *id);
