// What the parts of the soak test share. Any failure ends the process with a message.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

// support.c

// A CM time-out takes longer, so an event that only a time-out brings counts as a hang.
enum { PATIENCE_SECONDS = 45, PORT = 7174 };

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define require(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))
#define AWAIT(condition)                                                                           \
    for (double deadline = seconds() + PATIENCE_SECONDS; !(condition); nap(50))                    \
        if (*failures || seconds() > deadline)                                                          \
    fail("%s:%d: waited in vain for %s", __FILE__, __LINE__, #condition)

extern atomic_int *failures; // in all the processes, so that none waits long for one that failed

double seconds(void);
void nap(long microseconds);
void seed_thread(uint64_t seed);
uint64_t draw(uint64_t limit);
void *shared_zeros(size_t size);
struct sockaddr *loopback(int port);
int count_entries(const char *folder);

// Like fork, but the child has a seed of its own and dies with its parent.
pid_t spawn(void);
void expect_success(pid_t child);
void kill_and_reap(pid_t child); // fails if it had died by itself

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
struct rdma_cm_event *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
struct ibv_mr *region(struct rdma_cm_id *id, size_t size);
enum ibv_wc_status next_status(struct ibv_cq *cq);
// Makes process_vm_readv and process_vm_writev fail, so that all data takes the ring.
void forbid_direct_copies(void);

// limits.c: objects by the million.

enum kind { ID, PD, CQ, QP, SRQ, AH, REGION_KEY, KINDS };

struct maker {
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
