// A program that polls an aligned word must see each value whole, and only once.
//
// Every byte of a message has the same value, and each message has the next one. The target swaps
// the word for zero as fast as it can. So a word with unequal bytes was torn, and a value that it
// sees twice was stored twice. The kernel's own copies promise neither, so all data takes the ring.
#include "soak.h"

#include <sched.h>

enum { SLICE = 4096, VALUES = 255, ROUNDS = 54 };
enum way { BY_WRITE, BY_READ, BY_SEND, WAYS };
enum place { ALONE, AT_THE_END, ANYWHERE, PLACES };

// One batch of messages, as offsets into the target's buffer.
struct plan {
    enum way way;
    size_t start, length, word, width;
};

static struct {
    struct plan plan;
    atomic_long planned, sent; // rounds
    uint64_t target, source;
    uint32_t target_key, source_key;
    long seen;
} *shared;

static struct plan make_plan(long round) {
    struct plan plan = {.way = round % WAYS, .width = 2 << round / WAYS % 3};
    enum place place = round / WAYS / 3 % PLACES;
    size_t before = place == ALONE ? 0 : draw(2 << draw(10));
    size_t after = place == ALONE ? 0 : draw(place == AT_THE_END ? 8 : 2 << draw(10));
    plan.word = SLICE / 2 + draw(64) * plan.width;
    plan.start = plan.word - before;
    plan.length = before + plan.width + after;
    return plan;
}

static int value_of(long round, int message) { return 1 + (round * BATCH + message) % VALUES; }

// softcm's thread, which copies, inherits the first processor. The target polls on the second.
static void run_on(const cpu_set_t *allowed, int place) {
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && !place--) {
            cpu_set_t one = {0};
            CPU_SET(cpu, &one);
            CHECK(!sched_setaffinity(0, sizeof one, &one));
        }
}

static cpu_set_t processors;

static uint64_t swap_for_zero(void *word, size_t width) {
    return width == 2   ? atomic_exchange((_Atomic uint16_t *)word, 0)
           : width == 4 ? atomic_exchange((_Atomic uint32_t *)word, 0)
                        : atomic_exchange((_Atomic uint64_t *)word, 0);
}

static _Noreturn void report(struct plan plan, const char *fault, uint64_t word) {
    fail("%#lx was %s: %zu bytes at offset %zu of a %s of %zu", word, fault, plan.width,
         plan.word - plan.start, (const char *[]){"write", "read", "send"}[plan.way], plan.length);
}

static void watch(char *buffer, struct plan plan, int last_value) {
    uint64_t ones = 0x0101010101010101 >> (64 - 8 * plan.width), previous = 0;
    while (previous != last_value * ones) {
        uint64_t word = swap_for_zero(buffer + plan.word, plan.width);
        if (!word)
            continue;
        if (word != (word & 0xff) * ones)
            report(plan, "torn, or partly stored twice", word);
        if (word == previous)
            report(plan, "stored twice", word);
        previous = word;
        shared->seen++;
    }
}

static void reap_batch(struct ibv_cq *cq) {
    for (int i = 0; i < BATCH; i++)
        CHECK(next_status(cq) == IBV_WC_SUCCESS);
}

static void be_the_target(struct stage *stage, long unused) {
    (void)unused;
    struct rdma_cm_id *id = serve(stage);
    struct ibv_mr *mr = region(id, SLICE);
    char *buffer = mr->addr;
    shared->target = (uintptr_t)buffer;
    shared->target_key = mr->rkey;
    AWAIT(stage->has_acted);
    run_on(&processors, 1);
    for (long round = 0; round < ROUNDS; round++) {
        alarm(PATIENCE_SECONDS);
        struct plan plan = shared->plan = make_plan(round);
        memset(buffer, 0, SLICE);
        for (int i = 0; i < BATCH; i++)
            if (plan.way == BY_SEND)
                CHECK(!rdma_post_recv(id, NULL, buffer + plan.start, plan.length, mr));
            else if (plan.way == BY_READ)
                CHECK(!rdma_post_read(id, NULL, buffer + plan.start, plan.length, mr, 0,
                                        shared->source + value_of(round, i) * SLICE, shared->source_key));
        shared->planned++;
        watch(buffer, plan, value_of(round, BATCH - 1));
        if (plan.way != BY_WRITE)
            reap_batch(plan.way == BY_SEND ? id->recv_cq : id->send_cq);
        AWAIT(shared->sent > round);
        uint64_t late = swap_for_zero(buffer + plan.word, plan.width);
        if (late)
            report(plan, "stored twice", late);
    }
    stage->may_end = true;
}

static void be_the_source(struct stage *stage, long unused) {
    (void)unused;
    struct rdma_cm_id *id = visit(stage);
    struct ibv_mr *mr = region(id, (VALUES + 1) * SLICE);
    char *slices = mr->addr;
    for (int value = 1; value <= VALUES; value++)
        memset(slices + value * SLICE, value, SLICE);
    shared->source = (uintptr_t)slices;
    shared->source_key = mr->rkey;
    stage->has_acted = true;
    for (long round = 0; round < ROUNDS; round++, shared->sent++) {
        AWAIT(shared->planned > round);
        struct plan plan = shared->plan;
        if (plan.way == BY_READ)
            continue;
        for (int i = 0; i < BATCH; i++) {
            char *slice = slices + value_of(round, i) * SLICE;
            CHECK(plan.way == BY_SEND
                        ? !rdma_post_send(id, NULL, slice, plan.length, mr, 0)
                        : !rdma_post_write(id, NULL, slice, plan.length, mr, 0,
                                           shared->target + plan.start, shared->target_key));
        }
        reap_batch(id->send_cq);
    }
    AWAIT(stage->may_end);
}

void words(long count) {
    shared = shared_zeros(sizeof *shared);
    forbid_direct_copies();
    CHECK(!sched_getaffinity(0, sizeof processors, &processors));
    run_on(&processors, 0);
    for (long done = 0; done < count; done++) {
        shared->planned = shared->sent = 0;
        play(1, be_the_target, be_the_source);
    }
    printf("%ld messages; the target saw %ld words, none torn and none stored twice\n",
           count * ROUNDS * BATCH, shared->seen);
}
