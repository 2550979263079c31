// Tests that steer their own run with `softcm fault` and `softcm mark`.
#include "support.h"

#include <stdarg.h>
#include <sys/wait.h>

static void softcm(const char *format, ...) {
    char command[200] = "softcm ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + strlen(command), sizeof command - strlen(command), format, arguments);
    va_end(arguments);
    MUST(system(command));
}

// Sends one message, and gives the sender's status.
static enum ibv_wc_status deliver(struct link link) {
    MUST(receive_on(link.server));
    MUST(send_from(link.client));
    enum ibv_wc_status status = next_completion(link.client).status;
    if (status == IBV_WC_SUCCESS)
        REQUIRE(next_completion(link.server).status == IBV_WC_SUCCESS);
    return status;
}

static const char *device_of(struct link link) { return link.client.id->verbs->device->name; }

CASE(fails_over_to_the_backup_server) {
    enum { PRIMARY, BACKUP, MESSAGES = 10 };
    struct link links[] = {established(), established()};
    int in_use = PRIMARY, delivered[2] = {0};
    for (int message = 0; message < MESSAGES; message++) {
        if (message == 4)
            softcm("fault add 'wc=RETRY_EXC_ERR:send@2- port %d'", port_of(links[PRIMARY].listener.id));
        while (deliver(links[in_use]) != IBV_WC_SUCCESS)
            REQUIRE(++in_use == BACKUP);
        delivered[in_use]++;
    }
    softcm("fault wait");
    REQUIRE(delivered[PRIMARY] == 5 && delivered[BACKUP] == 5);
    release_link(&links[PRIMARY]);
    release_link(&links[BACKUP]);
}

CASE(fails_over_to_the_second_device) {
    softcm("device add softcm1");
    struct link link = established();
    REQUIRE(strcmp(device_of(link), "softcm0") == 0 && deliver(link) == IBV_WC_SUCCESS);
    softcm("fault add 'remove-device:recv on softcm0'");
    receive_on(link.server);
    take(link.client, RDMA_CM_EVENT_DEVICE_REMOVAL);
    release_link(&link);

    link = established();
    REQUIRE(strcmp(device_of(link), "softcm1") == 0 && deliver(link) == IBV_WC_SUCCESS);
    release_link(&link);
}

CASE(only_one_servers_handshake_is_refused) {
    struct end refusing = listener();
    softcm("fault add 'reject=28:REP port %d'", port_of(refusing.id));
    struct link link = established();
    struct end client = dial(port_of(refusing.id)), server = request_at(refusing);
    accept_request(&server);
    take(client, RDMA_CM_EVENT_REJECTED);
    release(&client);
    release(&server);
    release(&refusing);
    release_link(&link);
}

CASE(a_cleared_rule_acts_no_more) {
    struct link link = established();
    softcm("fault add fail=ENOMEM:ibv_post_recv kill:REQ");
    REQUIRE(receive_on(link.server) == ENOMEM && receive_on(link.server) == ENOMEM);
    softcm("fault list");
    softcm("fault clear");
    softcm("fault list");
    REQUIRE(deliver(link) == IBV_WC_SUCCESS);
    release_link(&link);
}

// Prints the number of the message that fails, if one does.
CASE(warms_up_first) {
    struct link link = established();
    for (int message = 1; message <= 12; message++) {
        if (message == 10)
            softcm("mark steady");
        if (deliver(link) != IBV_WC_SUCCESS) {
            printf("message %d failed\n", message);
            exit(1);
        }
    }
    exit(0);
}

// librdmacm makes the channel, the PD, two CQs and their channels.
CASE(keeps_a_synchronous_id) {
    struct rdma_cm_id *id;
    MUST(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
    MUST(rdma_resolve_addr(id, NULL, device(CLOSED_PORT), 2000));
    struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1}};
    MUST(rdma_create_qp(id, NULL, &shape));
}

CASE(only_the_second_device_lacks_memory) {
    softcm("device add softcm1");
    softcm("fault add 'fail=ENOMEM:ibv_alloc_pd on softcm1' 'fail=EIO:ibv_resize_cq on softcm0'");
    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (int i = 0; i < 2; i++) {
        struct ibv_context *device = ibv_open_device(devices[i]);
        bool is_second = strcmp(devices[i]->name, "softcm1") == 0;
        REQUIRE((ibv_alloc_pd(device) == NULL) == is_second);
        REQUIRE(ibv_resize_cq(ibv_create_cq(device, 1, NULL, NULL, 0), 8) == (is_second ? 0 : EIO));
    }
}

CASE(forks) {
    bool is_child = fork() == 0;
    if (!rdma_create_event_channel())
        printf("the %s failed\n", is_child ? "child" : "parent");
    wait(NULL);
}
