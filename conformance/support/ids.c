#include "ids.h"

#include "addresses.h"
#include "check.h"
#include "waiting.h"

struct rdma_event_channel *new_channel(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    require("rdma_create_event_channel()", channel);
    return channel;
}

int raw_channel(void) { return new_channel()->fd; }

struct rdma_cm_id *id_on(struct rdma_event_channel *channel, const char *name,
                         enum rdma_port_space space) {
    struct rdma_cm_id *id;
    MUST(rdma_create_id(channel, &id, (void *)name, space));
    return id;
}

struct rdma_cm_id *new_id(const char *name) { return id_on(new_channel(), name, RDMA_PS_TCP); }
struct rdma_cm_id *new_udp_id(const char *name) { return id_on(new_channel(), name, RDMA_PS_UDP); }

struct rdma_cm_id *bound(struct rdma_cm_id *id, struct sockaddr *local) {
    MUST(rdma_bind_addr(id, local));
    return id;
}

struct rdma_cm_id *listening(struct rdma_cm_id *id, struct sockaddr *local, int backlog) {
    MUST(rdma_listen(bound(id, local), backlog));
    return id;
}

struct rdma_cm_id *routed(struct rdma_cm_id *id, struct sockaddr *remote) {
    MUST(rdma_resolve_addr(id, NULL, remote, 2000));
    skip_event(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(id, 2000));
    skip_event(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
}

struct rdma_cm_id *on_device(void) { return bound(new_id("id"), device(0)); }

struct rdma_cm_id *new_listener(void) { return listening(new_id("listener"), device(0), 16); }

int port_of(struct rdma_cm_id *id) { return ntohs(rdma_get_src_port(id)); }

int free_port(void) {
    struct rdma_cm_id *id = bound(new_id("scout"), any(0));
    int port = port_of(id);
    MUST(rdma_destroy_id(id));
    return port;
}

int set_flag(struct rdma_cm_id *id, int option, int value) {
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value);
}

int set_byte(struct rdma_cm_id *id, int option, uint8_t value) {
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value);
}

int call_destroy_id(void *id) { return rdma_destroy_id(id); }

int call_get_event(void *channel) {
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(channel, &event))
        return -1;
    int type = event->event;
    rdma_ack_cm_event(event);
    return type;
}

void await_queued(struct rdma_event_channel *channel) {
    if (!readable(channel->fd, patience_ms))
        fail("timed out waiting for an event");
}

struct rdma_cm_event *fetch_cm_event(struct rdma_event_channel *channel) {
    struct rdma_cm_event *event;
    if (patience_ms != FOREVER)
        await_queued(channel);
    MUST(rdma_get_cm_event(channel, &event));
    return event;
}

struct rdma_cm_event *fetch_cm_event_of(struct rdma_event_channel *channel,
                                        enum rdma_cm_event_type type) {
    struct rdma_cm_event *event = fetch_cm_event(channel);
    if (event->event != type)
        fail("wanted %s, got %s with status %d", rdma_event_str(type), rdma_event_str(event->event),
             event->status);
    return event;
}

struct rdma_cm_id *adopt_request(struct rdma_cm_event *request, const char *name) {
    struct rdma_cm_id *id = request->id;
    id->context = (void *)name;
    rdma_ack_cm_event(request);
    return id;
}

void skip_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    rdma_ack_cm_event(fetch_cm_event_of(channel, type));
}

struct rdma_cm_id *skip_request(struct rdma_event_channel *channel, const char *name) {
    return adopt_request(fetch_cm_event_of(channel, RDMA_CM_EVENT_CONNECT_REQUEST), name);
}
