// unplug [CYCLES]: unplugs and replugs the device while 8 threads connect, migrate and destroy
// through the stock librdmacm. Fails on a hang, on a leak, and on any error that no unplug explains.
//
// Reads RDMA_ADDR (default 127.0.0.1), and the shell commands RDMA_REMOVE and RDMA_ADD.
#include "../support/addresses.h"
#include "../support/check.h"
#include "../support/footprint.h"
#include "../support/unplug.h"
#include "../support/waiting.h"

#include <rdma/rdma_verbs.h>
#include <stdatomic.h>

enum { THREADS = 8, WARM_UP_CYCLES = 50, HANG_SECONDS = 60 };
// Tables may grow once more after the warm-up. A leaked id or QP per cycle is far above this.
enum { HEAP_SLACK_KIB = 256, HEAP_KIB_PER_CYCLE = 1, MAPPING_SLACK = 32 };

static struct sockaddr *on_device;
static atomic_uint phase; // odd from before an unplug until after the replug
static atomic_uint connections, interrupted;
static atomic_bool stopping;

static void report_hang(int signal) {
    static const char text[] = "unplug: no progress; something hangs\n";
    (void)signal;
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    abort();
}

struct end {
    struct rdma_cm_id *id;
    struct ibv_mr *mr;
    char bytes[64];
};

struct attempt {
    struct rdma_event_channel *channels[2];
    struct rdma_cm_id *listener;
    struct end client, server;
};

// The listener is bound to the device, so a removal always ends this wait.
static bool await_any_event(struct attempt *a, int timeout_ms, int *channel) {
    struct pollfd fds[2] = {{a->channels[0]->fd, POLLIN, 0}, {a->channels[1]->fd, POLLIN, 0}};
    if (poll(fds, 2, timeout_ms) <= 0)
        return false;
    *channel = !fds[0].revents;
    return true;
}

static bool expect(struct attempt *a, enum rdma_cm_event_type wanted) {
    struct rdma_cm_event *event;
    int channel;
    while (!await_any_event(a, -1, &channel) || rdma_get_cm_event(a->channels[channel], &event))
        if (errno != EAGAIN && errno != EINTR)
            return false;
    enum rdma_cm_event_type type = event->event;
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
        a->server.id = event->id;
    rdma_ack_cm_event(event);
    return type == wanted;
}

static bool equip(struct end *end) {
    struct ibv_qp_init_attr shape = {.cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    return !rdma_create_qp(end->id, NULL, &shape) &&
           (end->mr = rdma_reg_msgs(end->id, end->bytes, sizeof end->bytes)) &&
           !rdma_post_recv(end->id, NULL, end->bytes, sizeof end->bytes, end->mr);
}

static bool received(struct attempt *a) {
    struct ibv_wc wc;
    int count, channel;
    while (!(count = ibv_poll_cq(a->server.id->recv_cq, 1, &wc)))
        if (await_any_event(a, 1, &channel))
            return false;
    return count == 1 && wc.status == IBV_WC_SUCCESS && !strcmp(a->server.bytes, a->client.bytes);
}

#define TRY(condition)                                                                             \
    if (!(condition))                                                                              \
    return #condition

// Returns the step that failed, or NULL.
static const char *converse(struct attempt *a, unsigned turn) {
    struct rdma_event_channel *first = a->channels[0], *second = a->channels[1];
    struct end *client = &a->client, *server = &a->server;
    TRY(!rdma_create_id(first, &a->listener, NULL, RDMA_PS_TCP));
    TRY(!rdma_bind_addr(a->listener, on_device));
    TRY(!rdma_listen(a->listener, 1));
    TRY(!rdma_create_id(first, &client->id, NULL, RDMA_PS_TCP));
    TRY(!rdma_resolve_addr(client->id, NULL, rdma_get_local_addr(a->listener), 2000));
    TRY(!rdma_migrate_id(client->id, second));
    TRY(expect(a, RDMA_CM_EVENT_ADDR_RESOLVED));
    TRY(!rdma_resolve_route(client->id, 2000));
    TRY(expect(a, RDMA_CM_EVENT_ROUTE_RESOLVED));
    TRY(equip(client));
    TRY(!rdma_connect(client->id, NULL));
    TRY(!rdma_migrate_id(client->id, first));
    TRY(expect(a, RDMA_CM_EVENT_CONNECT_REQUEST));
    TRY(equip(server));
    TRY(!rdma_accept(server->id, NULL));
    TRY(!rdma_migrate_id(server->id, second));
    TRY(expect(a, RDMA_CM_EVENT_ESTABLISHED));
    TRY(expect(a, RDMA_CM_EVENT_ESTABLISHED));
    sprintf(client->bytes, "turn %u", turn);
    TRY(!rdma_post_send(client->id, NULL, client->bytes, sizeof client->bytes, client->mr, 0));
    TRY(received(a));
    if (turn % 2) { // the other half are destroyed while connected
        TRY(!rdma_disconnect(client->id));
        TRY(expect(a, RDMA_CM_EVENT_DISCONNECTED));
    }
    return NULL;
}

// Destruction has to succeed, device or no device.
static void destroy(struct end *end) {
    if (end->id && end->id->qp)
        rdma_destroy_qp(end->id);
    CHECK(!end->mr || !ibv_dereg_mr(end->mr));
    CHECK(!end->id || !rdma_destroy_id(end->id));
}

static void *work(void *unused) {
    for (unsigned turn = 0; !stopping; turn++) {
        struct attempt a = {0};
        unsigned began = phase;
        for (int i = 0; i < 2; i++) {
            CHECK(a.channels[i] = rdma_create_event_channel());
            set_nonblocking(a.channels[i]->fd, true);
        }
        const char *failed = converse(&a, turn);
        if (failed && began % 2 == 0 && phase == began)
            fail("%s, in cycle %u", failed, began / 2);
        connections += !failed;
        interrupted += failed && a.client.id;
        destroy(&a.server);
        destroy(&a.client);
        destroy(&(struct end){.id = a.listener});
        rdma_destroy_event_channel(a.channels[0]);
        rdma_destroy_event_channel(a.channels[1]);
        if (failed)
            usleep(1000); // leaves the processors to the command that replugs
    }
    return unused;
}

// Every plug has to carry new connections before it is pulled, and the last one too.
static void run_cycles(unsigned cycles) {
    pthread_t threads[THREADS];
    stopping = false;
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_create(&threads[i], NULL, work, NULL));
    for (unsigned cycle = 0;; cycle++) {
        alarm(HANG_SECONDS);
        for (unsigned goal = connections + THREADS + 1; connections < goal;)
            usleep(200);
        if (cycle == cycles)
            break;
        phase++;
        run_device_command("RDMA_REMOVE");
        run_device_command("RDMA_ADD");
        phase++;
    }
    stopping = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static bool grew(struct footprint before, struct footprint after, unsigned cycles) {
    return after.descriptors > before.descriptors || after.threads > before.threads ||
           after.mappings > before.mappings + MAPPING_SLACK ||
           after.heap_kib > before.heap_kib + HEAP_SLACK_KIB + (long)cycles * HEAP_KIB_PER_CYCLE;
}

int main(int argc, char **argv) {
    int cycles = argc > 1 ? atoi(argv[1]) : 1000;
    if (cycles < 1)
        fail("usage: unplug [CYCLES]");
    on_device = device(0);
    fail_together();
    signal(SIGALRM, report_hang);

    run_cycles(WARM_UP_CYCLES);
    struct footprint before = footprint(), after;
    connections = interrupted = 0;
    run_cycles(cycles);
    // What is in timewait is not leaked yet.
    for (int waited = 0; grew(before, after = footprint(), cycles) && waited < 100; waited++)
        usleep(100000);

    printf("%d unplugs, %u connections, %u interrupted\n", cycles, connections, interrupted);
    printf("descriptors %ld to %ld, threads %ld to %ld, mappings %ld to %ld, heap %ld to %ld KiB\n",
           before.descriptors, after.descriptors, before.threads, after.threads, before.mappings,
           after.mappings, before.heap_kib, after.heap_kib);
    fflush(stdout);
    if (grew(before, after, cycles))
        fail("something leaks");
    if (!interrupted)
        fail("no unplug met a connection in progress");
    return 0;
}
