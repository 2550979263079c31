// Small programs for the suite `system-verbs`: a correct one, some with a bug, and two about devices.
#include "support/addresses.h"
#include "support/check.h"
#include "support/connections.h"
#include "support/qp.h"
#include "support/unplug.h"

static void end_id(struct rdma_cm_id *id) {
    struct rdma_event_channel *channel = id->channel;
    if (id->qp)
        rdma_destroy_qp(id);
    MUST(rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

static void clean(void) {
    static char bytes[64];
    struct link link = established();
    struct ibv_mr *mr = ibv_reg_mr(link.client->pd, bytes, sizeof bytes, ALL_ACCESS);
    REQUIRE(mr);
    struct span memory = {bytes, sizeof bytes, mr->lkey, mr->rkey};
    MUST(post_recv(link.server->qp, 1, memory));
    MUST(post_send(link.client->qp, 2, memory));
    await_success(link.client->send_cq);
    MUST(ibv_dereg_mr(mr));
    rdma_destroy_qp(link.server);
    MUST(rdma_destroy_id(link.server));
    end_id(link.client);
    end_id(link.listener);
}

static void unacked_completion_event(void) {
    struct link link = established();
    struct ibv_cq *cq;
    void *tag;
    MUST(ibv_req_notify_cq(link.client->send_cq, 0));
    MUST(post_recv(link.server->qp, 1, buffer(link.server->pd, ALL_ACCESS)));
    MUST(post_send(link.client->qp, 2, text_buffer(link.client->pd, "hello")));
    MUST(ibv_get_cq_event(link.client->send_cq_channel, &cq, &tag));
    rdma_destroy_qp(link.client);
}

static void busy_domain(void) {
    struct ibv_pd *pd = ibv_alloc_pd(on_device()->verbs);
    buffer(pd, ALL_ACCESS);
    CHECK(ibv_dealloc_pd(pd) == EBUSY);
}

static void removal(void) {
    struct rdma_cm_id *id = on_device();
    run_device_command("RDMA_REMOVE");
    skip_event(id->channel, RDMA_CM_EVENT_DEVICE_REMOVAL);
    CHECK(rdma_listen(id, 1) == -1);
    CHECK(ibv_alloc_pd(id->verbs));
    MUST(rdma_destroy_id(id));
}

// A device that `command` adds serves a process that is running already.
static void arrival(const char *host, const char *command) {
    struct rdma_cm_id *id = new_id("early");
    CHECK(rdma_bind_addr(id, address(host, 0)) == -1 && errno == ENODEV);
    MUST(system(command));
    routed(id, address(host, 7471));
    printf("%s, MTU %d\n", ibv_get_device_name(id->verbs->device), 128 << id->route.path_rec->mtu);
}

int main(int argc, char **argv) {
    REQUIRE(argc > 1);
    if (!strcmp(argv[1], "clean"))
        clean();
    else if (!strcmp(argv[1], "unacked-completion-event"))
        unacked_completion_event();
    else if (!strcmp(argv[1], "busy-domain"))
        busy_domain();
    else if (!strcmp(argv[1], "leak"))
        new_cq(on_device()->verbs, 1);
    else if (!strcmp(argv[1], "removal"))
        removal();
    else if (!strcmp(argv[1], "arrival") && argc == 4)
        arrival(argv[2], argv[3]);
    else
        fail("there is no case %s", argv[1]);
}
