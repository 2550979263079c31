// The cost of a connection between two processes, from resolving to destroying.
//
//   connections cycle COUNT IN_FLIGHT   each is ended as soon as it is made
//   connections hold COUNT IN_FLIGHT    all are made, weighed, and then ended
#include "../support/footprint.h"
#include "endpoint.h"

enum { PORT = 7471, HOSTS = 64, WARM_UP = 10 };

static void report_growth(const char *side, struct footprint before, int count) {
    struct footprint after = footprint();
    printf("%s_bytes %f\n", side, (after.resident_kib - before.resident_kib) * 1024.0 / count);
    printf("%s_descriptors %ld\n", side, after.descriptors - before.descriptors);
}

static void destroy(struct rdma_cm_id *id) {
    rdma_destroy_qp(id);
    CHECK(!rdma_destroy_id(id));
}

static void serve(int count, bool holds) {
    struct footprint before = footprint();
    for (int made = 0, ended = 0; ended < count;) {
        struct rdma_cm_id *id;
        if (next_milestone(&id) == RDMA_CM_EVENT_DISCONNECTED) {
            rdma_disconnect(id);
            destroy(id);
            ended++;
        } else if (++made == count && holds) {
            report_growth("server", before, count);
        }
    }
}

static void cycle(int count, int in_flight) {
    for (int begun = 0, ended = 0; ended < count;) {
        for (; begun < count && begun - ended < in_flight; begun++)
            dial(0, PORT);
        struct rdma_cm_id *id;
        if (next_milestone(&id) == RDMA_CM_EVENT_ESTABLISHED) {
            CHECK(!rdma_disconnect(id));
        } else {
            destroy(id);
            ended++;
        }
    }
}

static void hold(int count, int in_flight) {
    struct rdma_cm_id **ids = calloc(count, sizeof *ids), *id;
    struct footprint before = footprint();
    for (int begun = 0, made = 0; made < count; made++) {
        for (; begun < count && begun - made < in_flight; begun++)
            dial(begun % HOSTS, PORT);
        ids[made] = next_connection();
    }
    report_growth("client", before, count);
    for (int begun = 0, ended = 0; ended < count; ended++) {
        for (; begun < count && begun - ended < in_flight; begun++)
            CHECK(!rdma_disconnect(ids[begun]));
        CHECK(next_milestone(&id) == RDMA_CM_EVENT_DISCONNECTED);
        destroy(id);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    bool holds = !strcmp(argv[1], "hold");
    int count = atoi(argv[2]), in_flight = atoi(argv[3]), ready[2];
    CHECK(!pipe(ready));
    pid_t server = spawn();
    if (!server) {
        listen_on(PORT);
        tell(ready[1], 0);
        serve(WARM_UP, false);
        serve(count, holds);
        return 0;
    }
    hear(ready[0]);
    cycle(WARM_UP, 1);
    double start = microseconds();
    (holds ? hold : cycle)(count, in_flight);
    printf("microseconds %f\n", (microseconds() - start) / count);
    expect_success(server);
    return 0;
}
