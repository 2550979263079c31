// Things that a program does to itself in the middle of a connection.
#include "soak.h"

#include <sys/socket.h>
#include <sys/syscall.h>

enum { DESCRIPTORS = 640, REGION = 1 << 20 };

static struct rdma_cm_event *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    require(poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, PATIENCE_SECONDS * 1000) == 1);
    require(!rdma_get_cm_event(channel, &event));
    if (event->event != type)
        fail("got %s for %s", rdma_event_str(event->event), rdma_event_str(type));
    return event;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr shape = {.cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    require(!rdma_create_qp(id, NULL, &shape));
    return id;
}

static struct rdma_conn_param terms = {.responder_resources = 1, .initiator_depth = 1, .rnr_retry_count = 7};

static struct rdma_cm_id *new_id(void) {
    struct rdma_cm_id *id;
    struct rdma_event_channel *channel = rdma_create_event_channel();
    require(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    return id;
}

static void discard(struct rdma_cm_id *id) {
    struct rdma_event_channel *channel = id->channel;
    if (id->qp)
        rdma_destroy_qp(id);
    require(!rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

static struct rdma_cm_id *listener(void) {
    struct rdma_cm_id *id = new_id();
    require(!rdma_bind_addr(id, loopback(PORT)) && !rdma_listen(id, 1));
    return id;
}

// What a test and its subject share.
struct stage {
    atomic_bool is_listening, has_acted, may_end;
    uint64_t address;
    uint32_t key;
};

static struct rdma_cm_id *serve(struct stage *stage) {
    struct rdma_event_channel *channel = listener()->channel;
    stage->is_listening = true;
    struct rdma_cm_event *request = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_cm_id *id = with_qp(request->id);
    require(!rdma_ack_cm_event(request) && !rdma_accept(id, &terms));
    rdma_ack_cm_event(expect(channel, RDMA_CM_EVENT_ESTABLISHED));
    return id;
}

static struct rdma_cm_id *visit(struct stage *stage) {
    AWAIT(stage->is_listening);
    struct rdma_cm_id *id = new_id();
    require(!rdma_resolve_addr(id, NULL, loopback(PORT), 2000));
    rdma_ack_cm_event(expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED));
    require(!rdma_resolve_route(id, 2000));
    rdma_ack_cm_event(expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
    require(!rdma_connect(with_qp(id), &terms));
    rdma_ack_cm_event(expect(id->channel, RDMA_CM_EVENT_ESTABLISHED));
    return id;
}

// Each runs in a fresh process, with the number of the round.
static void play(long count, void (*subject)(struct stage *, long), void (*peer)(struct stage *, long)) {
    struct stage *stage = shared_zeros(sizeof *stage);
    for (long round = 0; round < count; round++) {
        memset(stage, 0, sizeof *stage);
        pid_t players[2];
        for (int i = 0; i < 2; i++)
            if (!(players[i] = spawn())) {
                (i ? peer : subject)(stage, round);
                exit(0);
            }
        expect_success(players[1]);
        stage->may_end = true;
        expect_success(players[0]);
    }
}

static void see_the_end(struct stage *stage) {
    struct rdma_cm_id *id = visit(stage);
    rdma_ack_cm_event(expect(id->channel, RDMA_CM_EVENT_DISCONNECTED));
    discard(id);
}

static void close_everything(struct stage *stage, long round) {
    serve(stage);
    if (round % 5 == 0)
        closefrom(3);
    else if (round % 5 == 1)
        require(!close_range(3, ~0u, 0));
    else if (round % 5 == 2)
        require(!syscall(SYS_close_range, 3, ~0u, 0));
    else
        for (int fd = 3; fd < DESCRIPTORS; fd++)
            round % 5 == 3 ? close(fd) : syscall(SYS_close, fd);

    // The numbers now mean other things, which softcm must leave alone.
    int ends[2], copies[DESCRIPTORS], count = 0;
    require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) && write(ends[1], "x", 1) == 1);
    while ((copies[count++] = dup(ends[0])) < DESCRIPTORS)
        require(copies[count - 1] >= 0);
    stage->has_acted = true;
    AWAIT(stage->may_end);
    char bytes[8];
    require(read(ends[1], bytes, sizeof bytes) < 0 && read(ends[0], bytes, sizeof bytes) == 1);
    while (count--)
        require(!close(copies[count]));
}

static void see_the_end_and_take_the_port(struct stage *stage, long round) {
    (void)round;
    see_the_end(stage);
    AWAIT(stage->has_acted);
    discard(listener());
}

void closes(long count) {
    play(count, close_everything, see_the_end_and_take_the_port);
    printf("%ld programs closed every descriptor; each peer was told, and each port was free\n", count);
}

static void exec_while_connected(struct stage *stage, long round) {
    (void)round;
    char open_before[16];
    snprintf(open_before, sizeof open_before, "%d", count_entries("/proc/self/fd"));
    serve(stage);
    execl("/proc/self/exe", "soak", "after_exec", open_before, NULL);
    fail("exec failed");
}

void after_exec(long open_before) {
    require(count_entries("/proc/self/fd") == open_before);
    struct side *pair = new_pair(PORT);
    require(start_listening(&pair[0]) && run_session(&pair[0]));
}

static void meet_the_new_program(struct stage *stage, long round) {
    (void)round;
    see_the_end(stage);
    struct side *client = &new_pair(PORT)[1];
    client->may_break = true;
    AWAIT(run_session(client));
}

void execs(long count) {
    play(count, exec_while_connected, meet_the_new_program);
    printf("%ld execs; each peer was told, no descriptor leaked, and the port served again\n", count);
}

// Linux would keep the pages. Here the work may fail instead, but it must end, and harm nobody.
enum use { WRITTEN_TO, READ_FROM, ADDED_TO, RECEIVED_INTO, SENT_FROM, READ_INTO, USES };

static size_t size_for(long round) { return round / USES % 2 && round % USES != ADDED_TO ? REGION : 8; }

static struct ibv_mr *region(struct rdma_cm_id *id) {
    void *memory = mmap(NULL, REGION, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC;
    struct ibv_mr *mr = ibv_reg_mr(id->pd, memory, REGION, access);
    require(mr);
    return mr;
}

static void complete(struct rdma_cm_id *id, struct ibv_mr *mr, struct stage *stage, long round) {
    static const enum ibv_wr_opcode opcodes[USES] = {
        IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD,
        IBV_WR_SEND,       IBV_WR_SEND,      IBV_WR_RDMA_READ};
    struct ibv_sge element = {(uintptr_t)mr->addr, size_for(round), mr->lkey};
    struct ibv_send_wr *bad, request = {.sg_list = &element, .num_sge = 1, .opcode = opcodes[round % USES]};
    request.wr.rdma.remote_addr = stage->address;
    *(round % USES == ADDED_TO ? &request.wr.atomic.rkey : &request.wr.rdma.rkey) = stage->key;
    require(!ibv_post_send(id->qp, &request, &bad));
    AWAIT(ibv_poll_cq(id->send_cq, 1, &(struct ibv_wc){0}) == 1);
}

static void take_part(struct stage *stage, long round, struct rdma_cm_id *id, bool unmaps) {
    struct ibv_mr *mr = region(id);
    bool is_requester = unmaps == (round % USES >= SENT_FROM);
    // The hole is kept, or a later mapping could fill it.
    if (unmaps)
        require(mmap(mr->addr, REGION, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == mr->addr);
    if (is_requester) {
        AWAIT(stage->has_acted);
        complete(id, mr, stage, round);
        stage->may_end = true;
    } else {
        require(!rdma_post_recv(id, NULL, mr->addr, REGION, mr));
        stage->address = (uintptr_t)mr->addr;
        stage->key = mr->rkey;
        stage->has_acted = true;
        AWAIT(stage->may_end);
    }
    require(!ibv_dereg_mr(mr));
    rdma_destroy_qp(id);
}

static void unmap(struct stage *stage, long round) { take_part(stage, round, serve(stage), true); }
static void keep(struct stage *stage, long round) { take_part(stage, round, visit(stage), false); }

void unmaps(long count) {
    play(count, unmap, keep);
    printf("%ld transfers met a buffer that was unmapped while registered; all completed\n", count);
}
