#include "support.h"

// These are compiled in here, so that a test program is built from just its own file and this one.
#include "../../../conformance/support/addresses.c"
#include "../../../conformance/support/cases.c"
#include "../../../conformance/support/check.c"
#include "../../../conformance/support/clock.c"
#include "../../../conformance/support/ids.c"
#include "../../../conformance/support/qp.c"
#include "../../../conformance/support/waiting.c"

bool fixed;

// With no arguments, lists the cases.
int main(int argc, char **argv) {
    setlinebuf(stdout);
    // The checker is to find a case blocked in the call that a real program would be in.
    patience_ms = FOREVER;
    fixed = argc == 3 && strcmp(argv[2], "fixed") == 0;
    for (const struct registered_case *each = registered_cases(); each->symbol; each++) {
        if (argc == 1) {
            puts(each->symbol);
        } else if (strcmp(argv[1], each->symbol) == 0) {
            each->body();
            return 0;
        }
    }
    return argc == 1 ? 0 : 2;
}

static struct end end_of(struct rdma_cm_id *id) { return (struct end){.events = id->channel, .id = id}; }

struct end fresh(void) { return end_of(new_id(NULL)); }

struct end listener(void) { return end_of(listening(new_id(NULL), device(0), 0)); }

void equip(struct end *end) {
    static char bytes[8];
    struct ibv_context *device = end->id->verbs;
    REQUIRE((end->pd = ibv_alloc_pd(device)));
    REQUIRE((end->mr = ibv_reg_mr(end->pd, bytes, sizeof bytes, IBV_ACCESS_LOCAL_WRITE)));
    REQUIRE((end->channel = ibv_create_comp_channel(device)));
    REQUIRE((end->cq = ibv_create_cq(device, 32, NULL, end->channel, 0)));
    struct ibv_qp_init_attr shape = {
        .qp_type = IBV_QPT_RC, .send_cq = end->cq, .recv_cq = end->cq, .sq_sig_all = 1,
        .cap = {.max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1}};
    MUST(rdma_create_qp(end->id, end->pd, &shape));
}

struct end routed_end(int port) {
    struct end end = end_of(routed(new_id(NULL), device(port)));
    equip(&end);
    return end;
}

static struct rdma_conn_param usual = {.retry_count = 7, .rnr_retry_count = 7};

struct end dial(int port) {
    struct end end = routed_end(port);
    MUST(rdma_connect(end.id, &usual));
    return end;
}

struct end request_at(struct end listener) {
    struct end end = {.id = skip_request(listener.events, NULL)};
    end.events = new_channel();
    MUST(rdma_migrate_id(end.id, end.events));
    return end;
}

void accept_request(struct end *server) {
    equip(server);
    MUST(rdma_accept(server->id, &usual));
}

struct link established(void) {
    struct link link = {.listener = listener()};
    link.client = dial(port_of(link.listener.id));
    link.server = request_at(link.listener);
    accept_request(&link.server);
    take(link.client, RDMA_CM_EVENT_ESTABLISHED);
    take(link.server, RDMA_CM_EVENT_ESTABLISHED);
    return link;
}

struct rdma_cm_event *get(struct end end, enum rdma_cm_event_type type) {
    return fetch_cm_event_of(end.events, type);
}

void take(struct end end, enum rdma_cm_event_type type) { MUST(rdma_ack_cm_event(get(end, type))); }

static struct span buffer_of(struct end end) {
    return (struct span){end.mr->addr, end.mr->length, end.mr->lkey, end.mr->rkey};
}

int receive_on(struct end end) { return post_recv(end.id->qp, 0, buffer_of(end)); }

int send_from(struct end end) { return post_send(end.id->qp, 0, buffer_of(end)); }

struct ibv_wc next_completion(struct end end) {
    struct ibv_wc completion;
    int count;
    while ((count = ibv_poll_cq(end.cq, 1, &completion)) == 0)
        sched_yield();
    REQUIRE(count == 1);
    return completion;
}

void get_cq_event(struct end end) {
    struct ibv_cq *cq;
    void *context;
    MUST(ibv_get_cq_event(end.channel, &cq, &context));
}

void release_queues(struct end *end) {
    if (end->id && end->id->qp)
        rdma_destroy_qp(end->id);
    if (end->cq)
        MUST(ibv_destroy_cq(end->cq));
    if (end->channel)
        MUST(ibv_destroy_comp_channel(end->channel));
    if (end->mr)
        MUST(ibv_dereg_mr(end->mr));
    if (end->pd)
        MUST(ibv_dealloc_pd(end->pd));
    *end = (struct end){.events = end->events, .id = end->id};
}

void release(struct end *end) {
    release_queues(end);
    if (end->id)
        MUST(rdma_destroy_id(end->id));
    if (end->events)
        rdma_destroy_event_channel(end->events);
    *end = (struct end){0};
}

void release_link(struct link *link) {
    release(&link->client);
    release(&link->server);
    release(&link->listener);
}

void unplug(void) {
    MUST(system("eval \"$RDMA_REMOVE\" &"));
}
