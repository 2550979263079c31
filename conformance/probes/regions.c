// Registering memory, and the keys of regions and windows.
#include "probe.h"

#include "../support/outcomes.h"

#include <sys/mman.h>

static char windowed[4096] __attribute__((aligned(4096)));

// Returns the window's key.
static uint32_t bind_type_2(struct pair *p, int access) {
    struct ibv_mr *mr =
        ibv_reg_mr(p->pd, windowed, 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    struct ibv_mw *mw = ibv_alloc_mw(p->pd, IBV_MW_TYPE_2);
    REQUIRE(mr && mw);
    struct ibv_send_wr wr = {.wr_id = 7, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    uint32_t key = ibv_inc_rkey(mw->rkey);
    wr.bind_mw.mw = mw;
    wr.bind_mw.rkey = key;
    wr.bind_mw.bind_info = (struct ibv_mw_bind_info){
        .mr = mr,
        .addr = (uintptr_t)windowed + 64,
        .length = 64,
        .mw_access_flags = access,
    };
    MUST(post_request(p->to.qp, wr, (struct span){0}));
    show_outcome("bind", p->to.qp->send_cq);
    return key;
}

CASE(mw_invalidated_locally) {
    struct pair p = started_pair(IBV_QPT_RC);
    uint32_t key = bind_type_2(&p, IBV_ACCESS_REMOTE_WRITE);
    struct ibv_send_wr wr = {
        .wr_id = 8,
        .opcode = IBV_WR_LOCAL_INV,
        .send_flags = IBV_SEND_SIGNALED,
        .invalidate_rkey = key,
    };
    MUST(post_request(p.to.qp, wr, (struct span){0}));
    show_outcome("invalidate", p.to.qp->send_cq);
    MUST(post_write(p.from.qp, 1, text_buffer(p.pd, "ping"),
                    (struct span){windowed + 64, .rkey = key}));
    show_outcome("writer", p.from.qp->send_cq);
}

CASE(mw_send_invalidates_plain_region) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct span inbox = buffer(p.pd, ALL_ACCESS);
    MUST(post_recv(p.to.qp, 2, inbox));
    struct ibv_send_wr wr = {
        .wr_id = 1,
        .opcode = IBV_WR_SEND_WITH_INV,
        .send_flags = IBV_SEND_SIGNALED,
        .invalidate_rkey = inbox.rkey,
    };
    MUST(post_request(p.from.qp, wr, text_buffer(p.pd, "x")));
    show_outcomes(&p);
}

CASE(mr_access_flags) {
    struct ibv_pd *pd = on_device()->pd;
    SHOW(ibv_reg_mr(pd, windowed, 4096, ALL_ACCESS | IBV_ACCESS_ZERO_BASED) ? 0 : -1);
    SHOW(ibv_reg_mr(pd, windowed, 4096, ALL_ACCESS | IBV_ACCESS_HUGETLB) ? 0 : -1);
    section("the right to FLUSH");
    SHOW(ibv_reg_mr(pd, windowed, 4096, ALL_ACCESS | 1 << 8) ? 0 : -1);
}

CASE(mr_protected_after_registration) {
    struct pair p = started_pair(IBV_QPT_RC);
    struct span remote = buffer(p.pd, ALL_ACCESS);
    MUST(mprotect(remote.bytes, BUFFER_SIZE, PROT_READ));
    MUST(post_write(p.from.qp, 1, text_buffer(p.pd, "ping"), remote));
    show_outcome("writer", p.from.qp->send_cq);
    printf("\"%s\"\n", remote.bytes);
}

CASE(mr_of_shared_file) {
    struct ibv_pd *pd = on_device()->pd;
    int fd = memfd_create("region", 0);
    MUST(ftruncate(fd, 4096));
    char *bytes = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    SHOW(ibv_reg_mr(pd, bytes, 4096, ALL_ACCESS) ? 0 : -1);
    section("past the file's end");
    SHOW(ibv_reg_mr(pd, bytes, 8192, ALL_ACCESS) ? 0 : -1);
}
