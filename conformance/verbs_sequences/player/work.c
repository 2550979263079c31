// The steps that post work.
#include "verbs_player.h"

#include <arpa/inet.h>

enum { MAX_LIST = 32, MAX_SGES = 40, MAX_LENGTH = 1 << 24, KEY_DAMAGE = 0x55, IMMEDIATE = 0x1234 };

// The local memory of a request, in equal parts that follow one another.
struct local {
    struct object *region;
    uint32_t at;
    int count;
    struct ibv_sge sges[MAX_SGES];
};

static struct local take_local(struct step *step, struct object *owner, uint32_t usual_at) {
    uint32_t length = take_number(step, NULL, MAX_LENGTH);
    const char *name = take_text(step, "mr", NULL);
    struct local local = {.region = name ? any_object(name, MR) : owner,
                          .at = take_key(step, "at", usual_at, MAX_LENGTH),
                          .count = take_key(step, "sges", 1, MAX_SGES)};
    uint32_t damage = take_flag(step, "bad-lkey") ? KEY_DAMAGE : 0;
    if (local.region && !is_own(local.region))
        refuse("'%s' is in the other process", name);
    for (uint64_t i = 0; local.region && i < (uint64_t)local.count; i++) {
        uint32_t start = length * i / local.count, end = length * (i + 1) / local.count;
        local.sges[i] = (struct ibv_sge){local.region->address + local.at + start, end - start,
                                         local.region->lkey ^ damage};
    }
    return local;
}

static uint64_t request_id(const struct object *object, uint32_t number) {
    return (uint64_t)(object - objects) << ID_OBJECT_SHIFT | number;
}

static int take_count(struct step *step) {
    int count = take_key(step, "count", 1, MAX_LIST);
    if (!count)
        refuse("a list has at least one request");
    return count;
}

static void say_posted(int error, int accepted) {
    say_result(error);
    if (error)
        say(" posted=%d", accepted);
}

static void post_receive(struct step *step, int) {
    struct object *queue = own_object(take_word(step, NULL), QP | SRQ);
    struct local local = take_local(step, queue, INCOMING_AT);
    int count = take_count(step);
    if (!ready_to_run(step))
        return;
    struct ibv_recv_wr list[MAX_LIST], *refused = list;
    for (int i = 0; i < count; i++)
        list[i] = (struct ibv_recv_wr){
            .wr_id = request_id(queue, ID_IS_RECEIVE | (queue->receives + i + 1)),
            .next = i + 1 < count ? &list[i + 1] : NULL,
            .sg_list = local.sges,
            .num_sge = local.count};
    if (queue->datagrams)
        expect_header(local.region, local.at);
    int error = queue->kind == SRQ ? ibv_post_srq_recv(queue->srq, list, &refused)
                                   : ibv_post_recv(queue->qp, list, &refused);
    int accepted = error ? (refused ? refused - list : 0) : count;
    queue->receives += accepted;
    say_posted(error, accepted);
}

static void post_list(struct object *qp, struct ibv_send_wr request, int count) {
    struct ibv_send_wr list[MAX_LIST], *refused = list;
    if (qp->datagrams && !request.wr.ud.ah) // Soft-RoCE's library follows it for any opcode
        request.wr.ud.ah = qp->ah;
    for (int i = 0; i < count; i++) {
        list[i] = request;
        list[i].wr_id = request_id(qp, qp->sends + i + 1);
        list[i].next = i + 1 < count ? &list[i + 1] : NULL;
    }
    int error = ibv_post_send(qp->qp, list, &refused);
    int accepted = error ? (refused ? refused - list : 0) : count;
    qp->sends += accepted;
    qp->timers_ran_out = false;
    say_posted(error, accepted);
}

static unsigned take_send_flags(struct step *step) {
    return (take_flag(step, "unsignaled") ? 0 : IBV_SEND_SIGNALED) |
           (take_flag(step, "inline") ? IBV_SEND_INLINE : 0) |
           (take_flag(step, "solicited") ? IBV_SEND_SOLICITED : 0) |
           (take_flag(step, "fence") ? IBV_SEND_FENCE : 0);
}

// Linux 6.12 crashes when a window of type 2 that is not bound is invalidated.
static void skip_unless_bound(struct object *target) {
    if (target && target->kind == MW) {
        names_missing |= !target->bound;
        target->bound = false;
    }
}

static void post_transfer(struct step *step, int opcode) {
    bool is_atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    struct object *qp = own_object(take_word(step, NULL), QP);
    struct local local =
        take_local(step, qp, is_atomic || opcode == IBV_WR_RDMA_READ ? INCOMING_AT : 0);
    const char *to = take_text(step, "to", NULL), *through = take_text(step, "ah", NULL);
    struct object *target = to ? any_object(to, QP | MR | MW) : qp && qp->peer ? qp->peer : qp;
    struct object *handle = through ? own_object(through, AH) : qp;
    uint32_t offset = take_key(step, "offset", 0, MAX_LENGTH);
    uint32_t qkey = take_key(step, "qkey", 7, UINT32_MAX);
    uint32_t damage = take_flag(step, "bad-rkey") ? KEY_DAMAGE : 0;
    bool misses = take_flag(step, "miss");
    struct ibv_send_wr request = {.opcode = opcode,
                                  .send_flags = take_send_flags(step),
                                  .sg_list = local.sges,
                                  .num_sge = local.count,
                                  .imm_data = htonl(IMMEDIATE)};
    int count = take_count(step);
    if (opcode == IBV_WR_SEND_WITH_INV)
        skip_unless_bound(target);
    if (!ready_to_run(step))
        return;
    if (request.send_flags & IBV_SEND_INLINE && local.count) {
        struct ibv_sge last = local.sges[local.count - 1];
        if (last.addr + last.length > (uintptr_t)local.region->bytes + local.region->size)
            return say("skipped"); // the library would read the player's own memory
    }

    uint32_t rkey = target->rkey ^ damage;
    if (opcode == IBV_WR_SEND_WITH_INV)
        request.invalidate_rkey = rkey;
    if (qp->datagrams) {
        request.wr.ud.ah = handle->ah;
        request.wr.ud.remote_qpn = target->qp_num;
        request.wr.ud.remote_qkey = qkey;
    } else if (is_atomic) {
        request.wr.atomic.remote_addr = target->address + offset;
        request.wr.atomic.rkey = rkey;
        request.wr.atomic.compare_add = original_word(target, offset) + misses;
        request.wr.atomic.swap = UINT64_MAX;
    } else {
        request.wr.rdma.remote_addr = target->address + offset;
        request.wr.rdma.rkey = rkey;
    }
    post_list(qp, request, count);
}

static void post_bind(struct step *step, int) {
    struct object *qp = own_object(take_word(step, NULL), QP);
    struct object *window = own_object(take_word(step, NULL), MW);
    uint32_t length = take_number(step, NULL, MAX_LENGTH), at = take_key(step, "at", 0, MAX_LENGTH);
    const char *name = take_text(step, "mr", NULL);
    struct object *region = name ? own_object(name, MR) : qp;
    uint32_t access = take_access(step, "wra"), flags = take_send_flags(step);
    if (!ready_to_run(step))
        return;
    struct ibv_mw_bind_info range = {region->mr, region->address + at, length, access};
    window->address = range.addr;
    if (window->mw->type == IBV_MW_TYPE_1) {
        struct ibv_mw_bind request = {request_id(qp, qp->sends + 1), flags, range};
        int error = ibv_bind_mw(qp->qp, window->mw, &request);
        qp->sends += !error;
        window->rkey = window->mw->rkey;
        say_posted(error, 0);
    } else {
        window->rkey = ibv_inc_rkey(window->rkey);
        struct ibv_send_wr request = {.opcode = IBV_WR_BIND_MW,
                                      .send_flags = flags,
                                      .bind_mw = {window->mw, window->rkey, range}};
        post_list(qp, request, 1);
        window->mw->rkey = window->rkey; // for type 2 this is the program's duty
    }
    window->bound = true;
}

static void post_invalidate(struct step *step, int opcode) {
    struct object *qp = own_object(take_word(step, NULL), QP);
    struct object *target = any_object(take_word(step, NULL), MR | MW);
    struct ibv_send_wr request = {.opcode = opcode, .send_flags = take_send_flags(step)};
    skip_unless_bound(target);
    if (!ready_to_run(step))
        return;
    request.invalidate_rkey = target->rkey;
    post_list(qp, request, 1);
}

const struct command work_commands[] = {
    {"recv", post_receive, 0},
    {"send", post_transfer, IBV_WR_SEND},
    {"send-imm", post_transfer, IBV_WR_SEND_WITH_IMM},
    {"send-inv", post_transfer, IBV_WR_SEND_WITH_INV},
    {"write", post_transfer, IBV_WR_RDMA_WRITE},
    {"write-imm", post_transfer, IBV_WR_RDMA_WRITE_WITH_IMM},
    {"read", post_transfer, IBV_WR_RDMA_READ},
    {"add", post_transfer, IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"swap", post_transfer, IBV_WR_ATOMIC_CMP_AND_SWP},
    {"bind", post_bind, 0},
    {"invalidate", post_invalidate, IBV_WR_LOCAL_INV},
    {0},
};
