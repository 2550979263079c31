// The sides take turns to give a payload, by send, by RDMA write or by offering it for an RDMA read.
// A note says how to check it. Every request that was posted must complete, whatever befalls the peer.
#include "soak.h"

enum way { BY_SEND, BY_WRITE, BY_READ, WAYS };
enum work { RECEIVING, SENDING, KINDS_OF_WORK };

struct note {
    uint64_t seed, turn;
    uint32_t size, way;
};

struct message {
    struct note note;
    uint64_t payload[PAYLOAD_MAX / 8];
};

struct arena {
    struct message in, out;
};

// A connection's private data.
struct greeting {
    uint64_t arena;
    uint32_t key, token, rounds;
};

struct session {
    struct side *side;
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    struct ibv_comp_channel *wakeups;
    struct ibv_cq *cq;
    struct ibv_mr *mr;
    struct greeting peer;
    int pending[KINDS_OF_WORK];
    uint32_t rounds, received_size;
    uint64_t turn;
    bool is_connected, has_error;
};

static bool worked(struct side *side, const char *call, bool succeeded) {
    if (succeeded)
        return true;
    if (!side->may_lie && (!side->may_lack || errno != side->may_lack))
        fail("%s failed in the %s", call, side->is_server ? "server" : "client");
    side->refused++;
    return false;
}
#define TRY(side, success) worked(side, #success, success)

// Once its sender has died, a request gives EINVAL.
static bool call_failed(struct side *side, const char *call, int result) {
    return (result && errno == EINVAL && side->is_server && side->may_break) ||
           !worked(side, call, !result);
}

static uint64_t word_at(uint64_t seed, size_t index) { return (seed + index) * 0x9e3779b97f4a7c15; }

static void fill(struct message *message) {
    for (size_t i = 0; i < (message->note.size + 7) / 8; i++)
        message->payload[i] = word_at(message->note.seed, i);
}

static bool is_intact(const struct message *message, struct note note) {
    uint64_t differences = 0, last = word_at(note.seed, note.size / 8);
    for (size_t i = 0; i < note.size / 8; i++)
        differences |= message->payload[i] ^ word_at(note.seed, i);
    return !differences && !memcmp(message->payload + note.size / 8, &last, note.size % 8);
}

// librdmacm allocates the event before it asks for one, so a shortage loses none.
static struct rdma_cm_event *next_event(struct side *side, struct rdma_event_channel *channel) {
    struct rdma_cm_event *event;
    while (rdma_get_cm_event(channel, &event)) {
        CHECK(errno == EINTR || (errno == ENOMEM && side->may_lack == ENOMEM));
        side->refused += errno == ENOMEM;
    }
    return event;
}

static void hear(struct session *s, struct rdma_cm_event *event) {
    CHECK(event->param.conn.private_data_len >= sizeof s->peer);
    memcpy(&s->peer, event->param.conn.private_data, sizeof s->peer);
    if (s->peer.token != s->side->token && !s->side->may_lie)
        fail("a peer with token %u reached one with %u", s->peer.token, s->side->token);
}

static bool expect_event(struct session *s, enum rdma_cm_event_type wanted) {
    struct rdma_cm_event *event = next_event(s->side, s->channel);
    bool is_wanted = event->event == wanted;
    if (!is_wanted && !s->side->may_break)
        fail("got %s, status %d, for %s", rdma_event_str(event->event), event->status,
             rdma_event_str(wanted));
    if (is_wanted && wanted == RDMA_CM_EVENT_ESTABLISHED && !s->side->is_server)
        hear(s, event);
    rdma_ack_cm_event(event);
    return is_wanted;
}

static bool reap(struct session *s) {
    struct ibv_wc completion;
    int count = ibv_poll_cq(s->cq, 1, &completion);
    CHECK(count >= 0);
    if (!count)
        return false;
    CHECK(completion.wr_id < KINDS_OF_WORK && s->pending[completion.wr_id]-- > 0);
    if (completion.status && !s->side->may_break)
        fail("a completion has status %s", ibv_wc_status_str(completion.status));
    s->has_error |= completion.status != IBV_WC_SUCCESS;
    if (completion.wr_id == RECEIVING)
        s->received_size = completion.byte_len;
    return true;
}

static void disconnect(struct session *s) {
    CHECK(!rdma_disconnect(s->id) || s->side->may_break);
}

// Only the event channel tells of a peer's death, and then the QP must be flushed.
static void sleep_for_completion(struct session *s) {
    struct pollfd fds[] = {{s->wakeups->fd, POLLIN, 0}, {s->channel->fd, POLLIN, 0}};
    if (s->side->may_break || draw(2)) {
        CHECK(poll(fds, s->is_connected ? 2 : 1, -1) > 0 || errno == EINTR);
        if (fds[1].revents) {
            expect_event(s, RDMA_CM_EVENT_DISCONNECTED);
            s->is_connected = false;
            disconnect(s);
        }
        if (!fds[0].revents)
            return;
    }
    void *context;
    if (!ibv_get_cq_event(s->wakeups, &s->cq, &context))
        ibv_ack_cq_events(s->cq, 1);
    else
        CHECK(errno == EINTR);
}

static bool finish(struct session *s, enum work work) {
    for (int spins = draw(4) * 20; s->pending[work];) {
        if (reap(s) || spins-- > 0)
            continue;
        CHECK(!ibv_req_notify_cq(s->cq, 0));
        if (!reap(s))
            sleep_for_completion(s);
    }
    return !s->has_error;
}

static void post_receive(struct session *s) {
    struct message *in = &s->side->arena->in;
    CHECK(!rdma_post_recv(s->id, (void *)RECEIVING, in, sizeof *in, s->mr));
    s->pending[RECEIVING]++;
}

static void post(struct session *s, enum ibv_wr_opcode opcode, void *local, size_t size, size_t at) {
    struct ibv_sge element = {(uintptr_t)local, size, s->mr->lkey};
    struct ibv_send_wr *bad, request = {
        .wr_id = SENDING, .sg_list = &element, .num_sge = 1, .opcode = opcode,
        .send_flags = IBV_SEND_SIGNALED, .wr.rdma = {s->peer.arena + at, s->peer.key}};
    CHECK(!ibv_post_send(s->id->qp, &request, &bad));
    s->pending[SENDING]++;
}

static bool give(struct session *s, bool is_last) {
    struct message *out = &s->side->arena->out;
    uint32_t size = 1 + draw(1 << draw(s->side->size_bits + 1));
    struct note note = out->note = (struct note){draw(UINT64_MAX), s->turn++, size, draw(WAYS)};
    fill(out);
    if (!is_last)
        post_receive(s);
    if (note.way == BY_WRITE)
        post(s, IBV_WR_RDMA_WRITE, out->payload, size, offsetof(struct arena, in.payload));
    post(s, IBV_WR_SEND, out, sizeof note + (note.way == BY_SEND ? size : 0), 0);
    return finish(s, SENDING);
}

static bool take(struct session *s) {
    struct message *in = &s->side->arena->in;
    if (!finish(s, RECEIVING))
        return false;
    struct note note = in->note;
    bool is_right = note.turn == s->turn++ && note.size <= PAYLOAD_MAX &&
                    s->received_size == sizeof note + (note.way == BY_SEND ? note.size : 0);
    if (is_right && note.way == BY_READ) {
        post(s, IBV_WR_RDMA_READ, in->payload, note.size, offsetof(struct arena, out.payload));
        if (!finish(s, SENDING))
            return false;
    }
    is_right = is_right && is_intact(in, note);
    if (!is_right && !s->side->may_lie)
        fail("a successful completion carried wrong bytes: %u of them, way %u", note.size, note.way);
    s->side->payloads += is_right;
    return is_right;
}

static bool transfer(struct session *s) {
    s->is_connected = true;
    s->side->established++;
    s->side->phase = TRANSFER;
    for (uint32_t turn = 0; turn < 2 * s->rounds; turn++)
        if (!(turn % 2 == s->side->is_server ? give(s, turn + 1 == 2 * s->rounds) : take(s)))
            return false;
    return true;
}

static bool build_queues(struct session *s) {
    struct side *side = s->side;
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    if (!TRY(side, (s->wakeups = ibv_create_comp_channel(s->id->verbs))) ||
        !TRY(side, (s->cq = ibv_create_cq(s->id->verbs, 8, NULL, s->wakeups, 0))))
        return false;
    struct ibv_qp_init_attr shape = {
        .send_cq = s->cq, .recv_cq = s->cq, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    return !call_failed(side, "rdma_create_qp", rdma_create_qp(s->id, NULL, &shape)) &&
           TRY(side, (s->mr = ibv_reg_mr(s->id->pd, side->arena, sizeof *side->arena, access)));
}

static bool shake_hands(struct session *s, int (*call)(struct rdma_cm_id *, struct rdma_conn_param *)) {
    struct greeting own = {(uintptr_t)s->side->arena, s->mr->rkey, s->side->token, s->rounds};
    struct rdma_conn_param offer = {&own, sizeof own, 1, 1, .retry_count = 7, .rnr_retry_count = 7};
    return !call_failed(s->side, "the handshake", call(s->id, &offer)) &&
           expect_event(s, RDMA_CM_EVENT_ESTABLISHED);
}

static bool dial(struct session *s) {
    struct side *side = s->side;
    side->phase = HANDSHAKE;
    s->rounds = 1 + draw(side->most_rounds);
    return TRY(side, (s->channel = rdma_create_event_channel())) &&
           TRY(side, !rdma_create_id(s->channel, &s->id, NULL, RDMA_PS_TCP)) &&
           TRY(side, !rdma_resolve_addr(s->id, NULL, nth_loopback(0, side->port), 2000)) &&
           expect_event(s, RDMA_CM_EVENT_ADDR_RESOLVED) &&
           TRY(side, !rdma_resolve_route(s->id, 2000)) &&
           expect_event(s, RDMA_CM_EVENT_ROUTE_RESOLVED) && build_queues(s) &&
           shake_hands(s, rdma_connect);
}

static bool answer(struct session *s) {
    struct rdma_cm_event *event = next_event(s->side, s->side->channel);
    s->side->phase = HANDSHAKE;
    CHECK(event->event == RDMA_CM_EVENT_CONNECT_REQUEST);
    s->id = event->id;
    hear(s, event);
    s->rounds = s->peer.rounds;
    rdma_ack_cm_event(event);
    if (!TRY(s->side, (s->channel = rdma_create_event_channel())) ||
        !TRY(s->side, !rdma_migrate_id(s->id, s->channel)) || !build_queues(s))
        return false;
    post_receive(s);
    return shake_hands(s, rdma_accept);
}

static void tear_down(struct session *s, bool is_complete) {
    s->side->phase = TEARDOWN;
    if (s->is_connected) {
        // The client may have the last payload still to read.
        bool goes_first = !s->side->is_server || !is_complete;
        if (goes_first)
            disconnect(s);
        expect_event(s, RDMA_CM_EVENT_DISCONNECTED);
        if (!goes_first)
            disconnect(s);
        s->is_connected = false;
        finish(s, RECEIVING);
        finish(s, SENDING);
    }
    if (s->id && s->id->qp)
        rdma_destroy_qp(s->id);
    CHECK(!s->mr || !ibv_dereg_mr(s->mr));
    CHECK(!s->cq || !ibv_destroy_cq(s->cq));
    CHECK(!s->wakeups || !ibv_destroy_comp_channel(s->wakeups));
    CHECK(!s->id || !rdma_destroy_id(s->id));
    if (s->channel)
        rdma_destroy_event_channel(s->channel);
    s->side->phase = IDLE;
}

bool run_session(struct side *side) {
    struct session s = {.side = side};
    bool is_complete = (side->is_server ? answer(&s) : dial(&s)) && transfer(&s);
    tear_down(&s, is_complete);
    ++*(is_complete ? &side->completed : &side->broken);
    return is_complete;
}

bool start_listening(struct side *side) {
    if (TRY(side, (side->channel = rdma_create_event_channel())) &&
        TRY(side, !rdma_create_id(side->channel, &side->listener, NULL, RDMA_PS_TCP)) &&
        TRY(side, !rdma_bind_addr(side->listener, nth_loopback(0, side->port))) &&
        TRY(side, !rdma_listen(side->listener, 64)))
        return true;
    CHECK(!side->listener || !rdma_destroy_id(side->listener));
    if (side->channel)
        rdma_destroy_event_channel(side->channel);
    reset(side);
    return false;
}

void reset(struct side *side) {
    side->channel = NULL;
    side->listener = NULL;
    side->phase = IDLE;
}

struct side *new_pair(int port) {
    struct side *pair = shared_zeros(2 * sizeof *pair);
    for (int i = 0; i < 2; i++) {
        pair[i] = (struct side){.is_server = !i, .port = port, .most_rounds = 4, .size_bits = 18};
        pair[i].arena = mmap(NULL, sizeof(struct arena), PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(pair[i].arena != MAP_FAILED);
    }
    return pair;
}

pid_t start_worker(struct side *side, void (*prepare)(void)) {
    int ready[2];
    CHECK(!pipe(ready));
    reset(side);
    pid_t worker = spawn();
    if (worker) {
        close(ready[1]);
        CHECK(read(ready[0], &(char){0}, 1) == 1);
        close(ready[0]);
        return worker;
    }
    if (prepare)
        prepare();
    CHECK(!side->is_server || start_listening(side));
    CHECK(write(ready[1], "", 1) == 1 && !close(ready[0]) && !close(ready[1]));
    for (;;)
        if (!run_session(side) && !side->is_server)
            nap(200);
}

void await_session(struct side *side) {
    long wanted = side->completed + 2;
    AWAIT(side->completed >= wanted);
}
