// A correct program that runs a command while it holds an event. If that is this program again, in
// another pid namespace, the two have the same pid and the same objects.
#include "subject.h"

#include "../../support/addresses.h"
#include "../../support/ids.h"

CASE(holds_event) {
    struct rdma_cm_id *id = new_id("id");
    struct rdma_event_channel *channel = id->channel;
    MUST(rdma_resolve_addr(id, NULL, device(1), 1000));
    struct rdma_cm_event *event = fetch_cm_event_of(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
    char *command = strdup(getenv("MEANWHILE") ?: "true");
    MUST(unsetenv("MEANWHILE"));
    MUST(system(command));
    MUST(rdma_ack_cm_event(event));
    MUST(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}
