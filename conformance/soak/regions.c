// Work on registered memory that its owner takes away, by unmapping or by deregistering it.
#include "soak.h"

enum { REGION = 1 << 20 };

// Linux would keep the pages of an unmapped buffer. softcm cannot, so the work must fail.
static const struct use {
    const char *name;
    enum ibv_wr_opcode opcode;
    bool requester_unmaps;
    enum ibv_wc_status status; // of the requester's completion
} uses[] = {
    {"a write to", IBV_WR_RDMA_WRITE, false, IBV_WC_REM_ACCESS_ERR},
    {"a read from", IBV_WR_RDMA_READ, false, IBV_WC_REM_ACCESS_ERR},
    {"an atomic on", IBV_WR_ATOMIC_FETCH_AND_ADD, false, IBV_WC_REM_ACCESS_ERR},
    {"a send to", IBV_WR_SEND, false, IBV_WC_REM_OP_ERR},
    {"a write from", IBV_WR_RDMA_WRITE, true, IBV_WC_LOC_PROT_ERR},
    {"a read into", IBV_WR_RDMA_READ, true, IBV_WC_LOC_PROT_ERR},
    {"an atomic into", IBV_WR_ATOMIC_FETCH_AND_ADD, true, IBV_WC_LOC_PROT_ERR},
    {"a send from", IBV_WR_SEND, true, IBV_WC_LOC_PROT_ERR},
};
enum { USES = sizeof uses / sizeof *uses };

static void post(struct rdma_cm_id *id, enum ibv_wr_opcode opcode, struct ibv_mr *mr, size_t size,
                 struct stage *stage) {
    bool is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    struct ibv_sge element = {(uintptr_t)mr->addr, is_atomic ? 8 : size, mr->lkey};
    struct ibv_send_wr *bad, request = {.sg_list = &element, .num_sge = 1, .opcode = opcode};
    request.wr.rdma.remote_addr = stage->address;
    *(is_atomic ? &request.wr.atomic.rkey : &request.wr.rdma.rkey) = stage->key;
    CHECK(!ibv_post_send(id->qp, &request, &bad));
}

static void offer(struct stage *stage, struct ibv_mr *mr) {
    stage->address = (uintptr_t)mr->addr;
    stage->key = mr->rkey;
    stage->has_acted = true;
}

static void expect_status(struct ibv_cq *cq, enum ibv_wc_status wanted, const char *use, long round) {
    enum ibv_wc_status status = next_status(cq);
    if (status != wanted)
        fail("round %ld: %s an unmapped buffer gave \"%s\", not \"%s\"", round, use,
             ibv_wc_status_str(status), ibv_wc_status_str(wanted));
}

// Each use is tried small and large, with direct copies and without.
static void take_part(struct stage *stage, long round, bool unmaps) {
    const struct use *use = &uses[round % USES];
    if (round / USES & 2)
        forbid_direct_copies();
    struct rdma_cm_id *id = unmaps ? serve(stage) : visit(stage);
    struct ibv_mr *mr = region(id, REGION);
    // The hole is kept, or a later mapping could fill it.
    if (unmaps)
        CHECK(mmap(mr->addr, REGION, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == mr->addr);
    if (unmaps == use->requester_unmaps) {
        AWAIT(stage->has_acted);
        post(id, use->opcode, mr, round / USES & 1 ? REGION : 8, stage);
        expect_status(id->send_cq, use->status, use->name, round);
        stage->may_end = true;
    } else {
        CHECK(!rdma_post_recv(id, NULL, mr->addr, REGION, mr));
        offer(stage, mr);
        AWAIT(stage->may_end);
        if (unmaps && use->opcode == IBV_WR_SEND)
            expect_status(id->recv_cq, IBV_WC_LOC_PROT_ERR, "a receive into", round);
    }
    CHECK(!ibv_dereg_mr(mr));
    rdma_destroy_qp(id);
}

static void unmap(struct stage *stage, long round) { take_part(stage, round, true); }
static void keep(struct stage *stage, long round) { take_part(stage, round, false); }

void unmaps(long count) {
    play(count, unmap, keep);
    printf("%ld transfers met a buffer that was unmapped while registered; each had the right status\n",
           count);
}

// Rounds alternate between direct copies and the ring, and go from 8 bytes to the whole region.
static size_t prepare_stream(long round) {
    if (round % 2)
        forbid_direct_copies();
    return (size_t[]){8, 4096, 65536, REGION}[round / 2 % 4];
}

static void deregister(struct stage *stage, long round) {
    size_t size = prepare_stream(round);
    struct ibv_mr *mr = region(serve(stage), size);
    volatile uint64_t *target = mr->addr;
    offer(stage, mr);
    AWAIT(target[0]);
    nap(draw(300));
    CHECK(!ibv_dereg_mr(mr));
    // Backwards, so as to get ahead of a copy that is still under way.
    for (size_t i = size / 8; i--;)
        target[i] = 0;
    AWAIT(stage->may_end);
    for (size_t i = 0; i < size / 8; i++)
        if (target[i])
            fail("round %ld: byte %zu of %zu was written after ibv_dereg_mr", round, 8 * i, size);
}

static void stream_writes(struct stage *stage, long round) {
    size_t size = prepare_stream(round);
    struct rdma_cm_id *id = visit(stage);
    struct ibv_mr *mr = region(id, size);
    memset(mr->addr, 0xff, size);
    AWAIT(stage->has_acted);
    alarm(PATIENCE_SECONDS);
    struct ibv_wc completion = {.status = IBV_WC_SUCCESS};
    for (int pending = 0; completion.status == IBV_WC_SUCCESS;) {
        for (; pending < 4; pending++)
            post(id, IBV_WR_RDMA_WRITE, mr, size, stage);
        pending -= ibv_poll_cq(id->send_cq, 1, &completion);
    }
    if (completion.status != IBV_WC_REM_ACCESS_ERR)
        fail("round %ld: the writer got \"%s\"", round, ibv_wc_status_str(completion.status));
}

void deregs(long count) {
    play(count, deregister, stream_writes);
    printf("%ld regions were deregistered under a stream of writes; nothing landed afterwards\n", count);
}
