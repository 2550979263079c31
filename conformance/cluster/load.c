// Checksummed load for a cluster, over connections that may fail at any moment.
//
//   load serve              answers every client on port 7471
//   load rounds N HOST      makes N rounds, and allows no failure
//   load forever HOST...    makes rounds with each HOST, and connects again after any failure. It
//                           counts the rounds in the file HOSTNAME.rounds, one word for each HOST
//
// In a round the client writes a pattern, sends its seed, and reads the pattern back. The server
// checks the pattern when the seed comes, and that no send came twice or out of turn. A wrong byte
// or a request that never completes ends the program with status 1.
#include "../support/check.h"
#include "../support/qp.h"
#include "../support/random.h"
#include "../support/waiting.h"

#include <netdb.h>
#include <sys/mman.h>

enum { LONGEST = 40000, ACK_TIMEOUT = 14, HANDSHAKE_MS = 500, MAX_PEERS = 32 };
// Counted in sleeps, so that the time for which the host is paused is left out.
enum { NAP_US = 200, HANG_NAPS = 300000 };

struct note {
    uint64_t round, seed, length;
};

struct peer {
    struct rdma_cm_id *id;
    struct ibv_mr *mr;
    uint64_t round;
    struct offer {
        uint64_t address;
        uint32_t rkey;
    } remote;
    struct {
        struct note notes[2];
        char data[LONGEST];
    } memory;
};

static char pattern(const struct note *note, uint64_t at) {
    return (char)((note->seed + at) * 0x9e3779b97f4a7c15 >> 56);
}

static void check_pattern(const struct peer *peer, const struct note *note) {
    for (uint64_t at = 0; at < note->length; at++)
        if (peer->memory.data[at] != pattern(note, at))
            fail("wrong byte at %lu of %lu in round %lu", at, note->length, note->round);
}

static struct span span_of(struct peer *peer, void *bytes, size_t length) {
    return (struct span){bytes, length, peer->mr->lkey, peer->mr->rkey};
}

static bool expect_note(struct peer *peer) {
    return !post_recv(peer->id->qp, 0, span_of(peer, &peer->memory.notes[0], sizeof(struct note)));
}

static bool send_note(struct peer *peer, struct note note) {
    peer->memory.notes[1] = note;
    return !post_send(peer->id->qp, 0, span_of(peer, &peer->memory.notes[1], sizeof note));
}

static bool equip(struct peer *peer) {
    uint8_t timeout = ACK_TIMEOUT;
    peer->round = 0;
    return !rdma_set_option(peer->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1) &&
           !rdma_create_qp(peer->id, NULL, qp_shape(IBV_QPT_RC, NULL)) &&
           (peer->mr = ibv_reg_mr(peer->id->pd, &peer->memory, sizeof peer->memory, ALL_ACCESS)) &&
           expect_note(peer);
}

static void drop(struct peer *peer) {
    if (peer->id && peer->id->qp)
        rdma_destroy_qp(peer->id);
    if (peer->mr)
        ibv_dereg_mr(peer->mr);
    if (peer->id)
        rdma_destroy_id(peer->id);
    peer->id = NULL, peer->mr = NULL;
}

static struct rdma_conn_param parameters(const void *data, uint8_t length) {
    return (struct rdma_conn_param){data, length, 1, 1, .retry_count = 7, .rnr_retry_count = 7};
}

// ---- The server

// A client that was cut off never says goodbye, so the oldest connection makes way.
static void take_event(struct rdma_event_channel *channel, struct peer *peers) {
    static int next;
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(channel, &event));
    struct rdma_cm_id *id = event->id;
    enum rdma_cm_event_type type = event->event;
    rdma_ack_cm_event(event);
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        struct peer *peer = id->context = &peers[next++ % MAX_PEERS];
        drop(peer);
        peer->id = id;
        struct offer offer = {(uintptr_t)peer->memory.data, equip(peer) ? peer->mr->rkey : 0};
        struct rdma_conn_param reply = parameters(&offer, sizeof offer);
        if (!offer.rkey || rdma_accept(id, &reply))
            drop(peer);
    } else if (type != RDMA_CM_EVENT_ESTABLISHED && id->context) {
        drop(id->context);
    }
}

static bool answers(struct peer *peer) {
    struct ibv_wc wc;
    if (ibv_poll_cq(peer->id->send_cq, 1, &wc) == 1 && wc.status != IBV_WC_SUCCESS)
        return false;
    if (ibv_poll_cq(peer->id->recv_cq, 1, &wc) != 1)
        return true;
    if (wc.status != IBV_WC_SUCCESS)
        return false;
    struct note note = peer->memory.notes[0];
    if (note.round != peer->round++ || note.length > LONGEST)
        fail("round %lu came in place of %lu", note.round, peer->round - 1);
    check_pattern(peer, &note);
    return expect_note(peer) && send_note(peer, note);
}

static _Noreturn void serve(void) {
    static struct peer peers[MAX_PEERS];
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(7471)};
    struct rdma_cm_id *listener;
    REQUIRE(channel);
    MUST(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
    MUST(rdma_bind_addr(listener, (struct sockaddr *)&any));
    MUST(rdma_listen(listener, MAX_PEERS));
    for (;;) {
        while (readable(channel->fd, 1))
            take_event(channel, peers);
        for (int i = 0; i < MAX_PEERS; i++)
            if (peers[i].id && !answers(&peers[i]))
                drop(&peers[i]);
    }
}

// ---- A client

static bool reaches(struct peer *peer, enum rdma_cm_event_type type, int timeout_ms) {
    struct rdma_cm_event *event;
    if (!readable(peer->id->channel->fd, timeout_ms) || rdma_get_cm_event(peer->id->channel, &event))
        return false;
    bool is_reached = event->event == type;
    if (is_reached && type == RDMA_CM_EVENT_ESTABLISHED)
        memcpy(&peer->remote, event->param.conn.private_data, sizeof peer->remote);
    rdma_ack_cm_event(event);
    return is_reached;
}

static bool connects(struct peer *peer, struct rdma_event_channel *channel, const char *host, int ms) {
    struct addrinfo *found;
    struct rdma_conn_param request = parameters(NULL, 0);
    MUST(getaddrinfo(host, "7471", NULL, &found));
    bool is_connected = !rdma_create_id(channel, &peer->id, NULL, RDMA_PS_TCP) &&
                        !rdma_resolve_addr(peer->id, NULL, found->ai_addr, ms) &&
                        reaches(peer, RDMA_CM_EVENT_ADDR_RESOLVED, ms) &&
                        !rdma_resolve_route(peer->id, ms) &&
                        reaches(peer, RDMA_CM_EVENT_ROUTE_RESOLVED, ms) && equip(peer) &&
                        !rdma_connect(peer->id, &request) &&
                        reaches(peer, RDMA_CM_EVENT_ESTABLISHED, ms);
    freeaddrinfo(found);
    return is_connected;
}

// A request must complete, with success or not, whatever has become of the peer.
static bool succeeds(struct peer *peer) {
    struct ibv_wc wc;
    for (int naps = 0; ibv_poll_cq(peer->id->send_cq, 1, &wc) != 1; naps++, nap(NAP_US))
        if (naps == HANG_NAPS)
            fail("a request hangs in round %lu", peer->round);
    return wc.status == IBV_WC_SUCCESS;
}

// Nothing tells a receiver that its peer has gone, so it keeps asking with empty writes.
static bool is_answered(struct peer *peer, struct span remote) {
    struct ibv_wc wc;
    for (int naps = 1; ibv_poll_cq(peer->id->recv_cq, 1, &wc) != 1; naps++, nap(NAP_US)) {
        if (naps == HANG_NAPS)
            fail("no answer comes in round %lu", peer->round);
        if (naps % 100 == 0 && (post_write(peer->id->qp, 0, span_of(peer, peer->memory.data, 0), remote) || !succeeds(peer)))
            return false;
    }
    return wc.status == IBV_WC_SUCCESS;
}

static bool makes_round(struct peer *peer) {
    struct note note = {peer->round++, draw(UINT64_MAX), 1 + draw(LONGEST)};
    struct span local = span_of(peer, peer->memory.data, note.length);
    struct span remote = {(char *)peer->remote.address, note.length, 0, peer->remote.rkey};
    for (uint64_t at = 0; at < note.length; at++)
        peer->memory.data[at] = pattern(&note, at);
    if (post_write(peer->id->qp, 0, local, remote) || !send_note(peer, note) || !succeeds(peer) ||
        !succeeds(peer) || !is_answered(peer, remote))
        return false;
    CHECK(!memcmp(&peer->memory.notes[0], &note, sizeof note));
    memset(peer->memory.data, 0, note.length);
    if (!expect_note(peer) || post_read(peer->id->qp, 0, local, remote) || !succeeds(peer))
        return false;
    check_pattern(peer, &note);
    return true;
}

static char **hosts;
static volatile uint64_t *counts;

static void *keep_on(void *index) {
    struct peer *peer = calloc(1, sizeof *peer);
    struct rdma_event_channel *channel;
    seed_thread(getpid() * 100 + (long)index);
    for (;; nap(5000)) {
        if (!(channel = rdma_create_event_channel()))
            continue;
        if (connects(peer, channel, hosts[(long)index], HANDSHAKE_MS))
            for (; makes_round(peer); nap(2000))
                counts[(long)index]++;
        drop(peer);
        rdma_destroy_event_channel(channel);
    }
    return NULL;
}

static _Noreturn void forever(long count) {
    char name[80];
    MUST(gethostname(name, 64));
    int fd = open(strcat(name, ".rounds"), O_RDWR | O_CREAT, 0666);
    MUST(ftruncate(fd, count * sizeof *counts));
    counts = mmap(NULL, count * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(counts != MAP_FAILED);
    for (long index = 0; index < count; index++)
        MUST(pthread_create(&(pthread_t){0}, NULL, keep_on, (void *)index));
    for (;;)
        pause();
}

int main(int argc, char **argv) {
    static struct peer peer;
    fail_together();
    hosts = argv + 2;
    if (argc == 2 && !strcmp(argv[1], "serve"))
        serve();
    if (argc > 2 && !strcmp(argv[1], "forever"))
        forever(argc - 2);
    REQUIRE(argc == 4 && !strcmp(argv[1], "rounds"));
    seed_thread(1);
    CHECK(connects(&peer, rdma_create_event_channel(), argv[3], PATIENCE_MS));
    for (int round = atoi(argv[2]); round > 0; round--)
        CHECK(makes_round(&peer));
}
