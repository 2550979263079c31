// What the parts of the soak test share. Any failure ends the process with a message.
#pragma once

#include "../support/addresses.h"
#include "../support/check.h"
#include "../support/children.h"
#include "../support/footprint.h"
#include "../support/ids.h"
#include "../support/random.h"
#include "../support/sandbox.h"

#include <rdma/rdma_verbs.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

// A CM time-out takes longer, so an event that only a time-out brings counts as a hang.
enum { PATIENCE_SECONDS = 45, PORT = 7174 };

// session.c: one connection, from the handshake to the teardown, with checked payloads.

enum phase { IDLE, HANDSHAKE, TRANSFER, TEARDOWN, PHASES };
enum { PAYLOAD_MAX = 256 * 1024 };

// May lie in shared memory, for a parent to watch.
struct side {
    bool is_server;
    int port;
    uint32_t token;  // both sides must have the same
    int most_rounds; // the client picks from 1 to this
    int size_bits;   // payloads have up to 2 to this power bytes
    bool may_break;  // otherwise a session that does not complete is a failure
    bool may_lie;    // its link is damaged, so wrong bytes and failed calls only break the session
    int may_lack;    // the errno with which a call may fail

    atomic_int phase;
    atomic_long established, completed, broken, refused, payloads;

    struct rdma_event_channel *channel;
    struct rdma_cm_id *listener;
    struct arena *arena;
};

// A server and, after it, a client.
struct side *new_pair(int port);
// Forgets what a process that is gone held.
void reset(struct side *side);
bool start_listening(struct side *server);
bool run_session(struct side *side);
// Runs sessions for ever. A server is listening when this returns.
pid_t start_worker(struct side *side, void (*prepare)(void));
// Waits for a whole session that began after this call.
void await_session(struct side *side);

// stage.c: two fresh processes with one connection between them.

enum { BATCH = 64 }; // the depth of their queues

// What a test and its subject share.
struct stage {
    atomic_bool is_listening, has_acted, may_end;
    uint64_t address;
    uint32_t key;
};

// Runs both functions `count` times, each time in fresh processes, with the number of the round.
void play(long count, void (*subject)(struct stage *, long), void (*peer)(struct stage *, long));
struct rdma_cm_id *serve(struct stage *stage);
struct rdma_cm_id *visit(struct stage *stage);
struct rdma_cm_id *listener(void);
void discard(struct rdma_cm_id *id);
struct ibv_mr *region(struct rdma_cm_id *id, size_t size);
enum ibv_wc_status next_status(struct ibv_cq *cq);

// limits.c: objects by the million.

enum kind { ID, PD, CQ, QP, SRQ, AH, REGION_KEY, KINDS };

struct maker {
    union ibv_gid gid;
    struct rdma_event_channel *channel;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
};

struct maker new_maker(void);
void *make(struct maker *maker, enum kind kind);
void unmake(enum kind kind, void *object);

// The parts. Each takes a count and prints what it did.
void cycles(long count), kills(long count), stops(long count), signals(long count);
void cancels(long count), closes(long count), execs(long count), unmaps(long count);
void words(long count), deregs(long count);
void garbage(long count), fabrics(long count), limits(long count);
void descriptors(long count), memory(long count), space(long count);
// Parts that other parts start.
void after_exec(long count), fabric_member(long number);
