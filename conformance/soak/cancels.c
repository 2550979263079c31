// Threads are cancelled while they wait for events, and as events come. None may be lost.
#include "soak.h"

enum { WAITERS = 4 };

static struct rdma_event_channel *channel;
static struct ibv_comp_channel *wakeups;
static atomic_long cm_events, cq_events;

// By the bare ABI: rdma_get_cm_event can itself be cancelled after it has taken an event.
// Its header cannot be included beside librdmacm's.
enum { CREATE_ID = 0, DESTROY_ID = 1, RESOLVE_IP = 3, GET_EVENT = 12 };
static _Thread_local uint32_t answer[128];

static void command(uint32_t number, const void *body, uint16_t size) {
    struct {
        uint32_t number;
        uint16_t in, out;
        char body[64];
    } bytes = {number, size, sizeof answer, {0}};
    memcpy(bytes.body, body, size);
    CHECK(write(channel->fd, &bytes, sizeof bytes) == sizeof bytes);
}

static void *take_cm_events(void *unused) {
    for (;; cm_events++)
        command(GET_EVENT, (uint64_t[]){(uintptr_t)answer}, 8);
    return unused;
}

static void *take_cq_events(void *context) {
    for (struct ibv_cq *cq; !ibv_get_cq_event(wakeups, &cq, &context); cq_events++)
        ibv_ack_cq_events(cq, 1);
    fail("ibv_get_cq_event failed");
}

static void start_waiter(pthread_t *waiters, int i) {
    CHECK(!pthread_create(&waiters[i], NULL, i % 2 ? take_cm_events : take_cq_events, NULL));
}

static void cancel(pthread_t waiter) {
    void *result;
    CHECK(!pthread_cancel(waiter) && !pthread_join(waiter, &result) && result == PTHREAD_CANCELED);
}

static uint32_t resolving(void) {
    struct {
        uint64_t uid, answer;
        uint16_t port_space;
    } create = {1, (uintptr_t)answer, RDMA_PS_TCP};
    command(CREATE_ID, &create, sizeof create);
    struct {
        struct sockaddr_in6 source, destination;
        uint32_t id, timeout_ms;
    } resolve = {.id = answer[0], .timeout_ms = 2000};
    memcpy(&resolve.destination, nth_loopback(0, PORT), sizeof(struct sockaddr_in));
    command(RESOLVE_IP, &resolve, sizeof resolve);
    return resolve.id;
}

static void destroy(uint32_t id) {
    struct {
        uint64_t answer;
        uint32_t id;
    } body = {(uintptr_t)answer, id};
    command(DESTROY_ID, &body, sizeof body);
    CHECK(answer[0] == 1);
}

void cancels(long count) {
    // On a QP in the error state, each receive completes at once.
    struct rdma_cm_id *flusher;
    CHECK(!rdma_create_id(NULL, &flusher, NULL, RDMA_PS_TCP));
    CHECK(!rdma_resolve_addr(flusher, NULL, nth_loopback(0, PORT), 2000));
    struct ibv_qp_init_attr shape = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    CHECK(!rdma_create_qp(flusher, NULL, &shape));
    CHECK(!ibv_modify_qp(flusher->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    wakeups = flusher->recv_cq_channel;
    CHECK((channel = rdma_create_event_channel()));

    pthread_t waiters[WAITERS];
    for (int i = 0; i < WAITERS; i++)
        start_waiter(waiters, i);
    for (long done = 1; done <= count; done++) {
        alarm(PATIENCE_SECONDS + 5);
        int victim = draw(WAITERS), moment = draw(3);
        if (moment == 0)
            pthread_cancel(waiters[victim]);
        uint32_t id = resolving();
        if (moment == 1)
            pthread_cancel(waiters[victim]);
        CHECK(!ibv_req_notify_cq(flusher->recv_cq, 0) && !rdma_post_recvv(flusher, NULL, NULL, 0));
        cancel(waiters[victim]);
        // The victim's fellow must be woken in its place.
        AWAIT(cm_events == done && cq_events == done);
        CHECK(ibv_poll_cq(flusher->recv_cq, 1, &(struct ibv_wc){0}) == 1);
        destroy(id);
        start_waiter(waiters, victim);
    }
    for (int i = 0; i < WAITERS; i++)
        cancel(waiters[i]);
    rdma_destroy_qp(flusher);
    printf("%ld threads cancelled; %ld events taken, none lost\n", count, cm_events + cq_events);
}
