// Connects to itself, sends one message, and frees everything. Prints the device's name.
//
// By default it links the libraries. With -DLOOK_UP='dlsym(library, name)' or
// -DLOOK_UP='dlvsym(library, name, version)' it links neither and opens $VERBS_LIBRARY instead.
#include "../support/check.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <rdma/rdma_cma.h>

#ifdef LOOK_UP
static void *look_up(const char *file, const char *name, const char *version) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? LOOK_UP : NULL;
    if (!symbol)
        fprintf(stderr, "%s@%s: %s\n", name, version, dlerror());
    CHECK(symbol);
    return symbol;
}
#define VERB(name) ((typeof(&name))look_up(getenv("VERBS_LIBRARY"), #name, "IBVERBS_1.1"))
#define CM(name) ((typeof(&name))look_up("librdmacm.so.1", #name, "RDMACM_1.0"))
#else
#define VERB(name) (name)
#define CM(name) (name)
#endif

static struct rdma_event_channel *channel;

static struct rdma_cm_id *expect(enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    CHECK(!CM(rdma_get_cm_event)(channel, &event));
    CHECK(event->event == type);
    struct rdma_cm_id *id = event->id;
    CHECK(!CM(rdma_ack_cm_event)(event));
    return id;
}

struct end {
    struct rdma_cm_id *id;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    struct ibv_sge sge;
};

// Too long to travel inline or in one packet.
enum { LENGTH = 100000 };

static struct end equip(struct rdma_cm_id *id) {
    struct end end = {.id = id};
    CHECK(end.pd = VERB(ibv_alloc_pd)(id->verbs));
    CHECK(end.cq = VERB(ibv_create_cq)(id->verbs, 4, NULL, NULL, 0));
    CHECK(end.mr = VERB(ibv_reg_mr)(end.pd, calloc(1, LENGTH), LENGTH, IBV_ACCESS_LOCAL_WRITE));
    end.sge = (struct ibv_sge){(uintptr_t)end.mr->addr, LENGTH, end.mr->lkey};
    struct ibv_qp_init_attr shape = {
        .send_cq = end.cq, .recv_cq = end.cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK(!CM(rdma_create_qp)(id, end.pd, &shape));
    return end;
}

static void complete(struct end *end) {
    struct ibv_wc wc;
    int count;
    while (!(count = ibv_poll_cq(end->cq, 1, &wc)))
        usleep(1000);
    CHECK(count == 1 && wc.status == IBV_WC_SUCCESS);
}

static void release(struct end *end) {
    void *bytes = end->mr->addr;
    CM(rdma_destroy_qp)(end->id);
    CHECK(!VERB(ibv_dereg_mr)(end->mr));
    CHECK(!VERB(ibv_destroy_cq)(end->cq));
    CHECK(!VERB(ibv_dealloc_pd)(end->pd));
    CHECK(!CM(rdma_destroy_id)(end->id));
    free(bytes);
}

// A debugger stops here, with the connection up and a receive posted.
__attribute__((noinline)) void transfer(struct end *from, struct end *to) {
    struct ibv_send_wr *bad, send = {.sg_list = &from->sge,
                                     .num_sge = 1,
                                     .opcode = IBV_WR_SEND,
                                     .send_flags = IBV_SEND_SIGNALED};
    memset(from->mr->addr, 'x', LENGTH);
    CHECK(!ibv_post_send(from->id->qp, &send, &bad));
    complete(from);
    complete(to);
    CHECK(!memcmp(from->mr->addr, to->mr->addr, LENGTH));
}

int main(void) {
    int count;
    struct ibv_device **devices = VERB(ibv_get_device_list)(&count);
    CHECK(devices && count == 1);

    struct sockaddr_in address = {.sin_family = AF_INET};
    const char *host = getenv("RDMA_ADDR");
    CHECK(inet_pton(AF_INET, host ? host : "127.0.0.1", &address.sin_addr) == 1);
    struct rdma_cm_id *listener, *id;
    CHECK(channel = CM(rdma_create_event_channel)());
    CHECK(!CM(rdma_create_id)(channel, &listener, NULL, RDMA_PS_TCP));
    CHECK(!CM(rdma_bind_addr)(listener, (struct sockaddr *)&address));
    CHECK(!CM(rdma_listen)(listener, 1));
    CHECK(listener->verbs->device == devices[0]);

    CHECK(!CM(rdma_create_id)(channel, &id, NULL, RDMA_PS_TCP));
    CHECK(!CM(rdma_resolve_addr)(id, NULL, rdma_get_local_addr(listener), 2000));
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!CM(rdma_resolve_route)(id, 2000));
    struct end client = equip(expect(RDMA_CM_EVENT_ROUTE_RESOLVED));
    CHECK(!CM(rdma_connect)(id, NULL));
    struct end server = equip(expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    struct ibv_recv_wr *bad, receive = {.sg_list = &server.sge, .num_sge = 1};
    CHECK(!ibv_post_recv(server.id->qp, &receive, &bad));
    CHECK(!CM(rdma_accept)(server.id, NULL));
    expect(RDMA_CM_EVENT_ESTABLISHED);
    expect(RDMA_CM_EVENT_ESTABLISHED);

    transfer(&client, &server);

    release(&client);
    release(&server);
    CHECK(!CM(rdma_destroy_id)(listener));
    CM(rdma_destroy_event_channel)(channel);
    printf("exchanged over %s\n", VERB(ibv_get_device_name)(devices[0]));
    VERB(ibv_free_device_list)(devices);
    return 0;
}
