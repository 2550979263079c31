#include "support.h"

#include <arpa/inet.h>

bool fixed;

static struct {
    const char *name;
    void (*body)(void);
} cases[64];
static int case_count;

void offer(const char *name, void (*body)(void)) {
    cases[case_count].name = name;
    cases[case_count++].body = body;
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    fixed = argc == 3 && strcmp(argv[2], "fixed") == 0;
    for (int i = 0; i < case_count; i++) {
        if (argc == 1) {
            puts(cases[i].name);
        } else if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].body();
            return 0;
        }
    }
    return argc == 1 ? 0 : 2;
}

void require(bool ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "failed: %s (%s)\n", what, strerror(errno));
        exit(1);
    }
}

struct sockaddr *device_address(int port) {
    static struct sockaddr_in address;
    const char *host = getenv("RDMA_ADDR") ?: "127.0.0.1";
    address = (struct sockaddr_in){AF_INET, htons(port), {inet_addr(host)}, {0}};
    return (struct sockaddr *)&address;
}

struct end fresh(void) {
    struct end end = {.events = rdma_create_event_channel()};
    REQUIRE(end.events);
    MUST(rdma_create_id(end.events, &end.id, NULL, RDMA_PS_TCP));
    return end;
}

struct end listener(void) {
    struct end end = fresh();
    MUST(rdma_bind_addr(end.id, device_address(0)));
    MUST(rdma_listen(end.id, 0));
    return end;
}

int port_of(struct end end) {
    return ntohs(rdma_get_src_port(end.id));
}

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

struct end routed(int port) {
    struct end end = fresh();
    MUST(rdma_resolve_addr(end.id, NULL, device_address(port), 2000));
    take(end, RDMA_CM_EVENT_ADDR_RESOLVED);
    MUST(rdma_resolve_route(end.id, 2000));
    take(end, RDMA_CM_EVENT_ROUTE_RESOLVED);
    equip(&end);
    return end;
}

static struct rdma_conn_param usual = {.retry_count = 7, .rnr_retry_count = 7};

struct end dial(int port) {
    struct end end = routed(port);
    MUST(rdma_connect(end.id, &usual));
    return end;
}

struct end request_at(struct end listener) {
    struct rdma_cm_event *event = get(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct end end = {.events = rdma_create_event_channel(), .id = event->id};
    MUST(rdma_ack_cm_event(event));
    MUST(rdma_migrate_id(end.id, end.events));
    return end;
}

void accept_request(struct end *server) {
    equip(server);
    MUST(rdma_accept(server->id, &usual));
}

struct link established(void) {
    struct link link = {.listener = listener()};
    link.client = dial(port_of(link.listener));
    link.server = request_at(link.listener);
    accept_request(&link.server);
    take(link.client, RDMA_CM_EVENT_ESTABLISHED);
    take(link.server, RDMA_CM_EVENT_ESTABLISHED);
    return link;
}

struct rdma_cm_event *get(struct end end, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(end.events, &event));
    if (event->event != type) {
        fprintf(stderr, "failed: got %s, not %s\n", rdma_event_str(event->event), rdma_event_str(type));
        exit(1);
    }
    return event;
}

void take(struct end end, enum rdma_cm_event_type type) {
    MUST(rdma_ack_cm_event(get(end, type)));
}

int post_recv(struct end end) {
    struct ibv_sge piece = {(uintptr_t)end.mr->addr, end.mr->length, end.mr->lkey};
    struct ibv_recv_wr request = {.sg_list = &piece, .num_sge = 1}, *refused;
    return ibv_post_recv(end.id->qp, &request, &refused);
}

int post_send(struct end end) {
    struct ibv_sge piece = {(uintptr_t)end.mr->addr, end.mr->length, end.mr->lkey};
    struct ibv_send_wr request = {.opcode = IBV_WR_SEND, .sg_list = &piece, .num_sge = 1}, *refused;
    return ibv_post_send(end.id->qp, &request, &refused);
}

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
