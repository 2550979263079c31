// Send latency on one QP while others are idle, and then what an idle process costs.
//
//   neighbours IDLE_QPS IDLE_PROCESSES IDLE_SECONDS
//
// The idle QPs join the two processes. Each idle process is connected to both.
#include "endpoint.h"

enum { SERVER_PORT = 7471, CLIENT_PORT, ROUNDS = 300000, WARM_UP = 10000 };

static char message[8];
static struct ibv_sge whole = {(uintptr_t)message, sizeof message, 0};

static void post_receive(struct ibv_qp *qp) {
    struct ibv_recv_wr request = {.sg_list = &whole, .num_sge = 1}, *refused;
    CHECK(!ibv_post_recv(qp, &request, &refused));
}

static void post_send(struct ibv_qp *qp) {
    struct ibv_send_wr request = {.sg_list = &whole,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE},
                       *refused;
    CHECK(!ibv_post_send(qp, &request, &refused));
}

static void await_receive(void) {
    struct ibv_wc completion;
    do {
        while (!ibv_poll_cq(cq, 1, &completion)) {
        }
        CHECK(completion.status == IBV_WC_SUCCESS);
    } while (completion.opcode != IBV_WC_RECV);
}

static double bounce(struct rdma_cm_id *id, bool leads) {
    struct ibv_mr *region = ibv_reg_mr(id->pd, message, sizeof message, IBV_ACCESS_LOCAL_WRITE);
    CHECK(region);
    whole.lkey = region->lkey;
    post_receive(id->qp);
    double start = 0;
    for (int round = -WARM_UP; round < ROUNDS; round++) {
        if (!round)
            start = microseconds();
        if (!leads)
            await_receive();
        post_send(id->qp);
        post_receive(id->qp);
        if (leads)
            await_receive();
    }
    return (microseconds() - start) / ROUNDS / 2;
}

static _Noreturn void idle(void) {
    for (;;)
        pause();
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    int qps = atoi(argv[1]), processes = atoi(argv[2]), idle_seconds = atoi(argv[3]);
    int ready[2], go[2];
    CHECK(!pipe(ready) && !pipe(go));
    for (int each = 0; each < processes; each++) {
        if (spawn())
            continue;
        hear(go[0]);
        for (int port = SERVER_PORT; port <= CLIENT_PORT; port++) {
            dial(0, port);
            next_connection();
        }
        idle();
    }
    bool is_client = spawn();
    struct rdma_cm_id *last = NULL;
    listen_on(is_client ? CLIENT_PORT : SERVER_PORT);
    if (is_client)
        hear(ready[0]);
    else
        tell(ready[1], 0);
    for (int each = 0; each < processes; each++) {
        if (is_client)
            tell(go[1], 0);
        next_connection();
    }
    for (int each = 0; each <= qps; each++) {
        if (is_client)
            dial(0, SERVER_PORT);
        last = next_connection();
    }
    double latency = bounce(last, is_client);
    if (!is_client)
        idle();
    printf("microseconds %f\n", latency);
    if (idle_seconds) {
        double used = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
        sleep(idle_seconds);
        printf("idle_percent %f\n", (seconds_on(CLOCK_PROCESS_CPUTIME_ID) - used) / idle_seconds * 100);
    }
    return 0;
}
