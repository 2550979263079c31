// The steps that make, change and destroy objects.
#include "verbs_player.h"

enum { OWN_CQ_SIZE = 255, OWN_ACCESS = 0x1f };

static void made(struct object *object, bool succeeded) {
    object->alive = succeeded;
    say_result(succeeded ? 0 : -1);
}

// A device may give more than was asked for, so only less is worth comparing.
static void say_if_short(const char *key, uint32_t given, uint32_t asked) {
    if (given < asked)
        say(" %s=%u", key, given);
}

static void make_pd(struct step *step, int) {
    struct object *object = new_object(step, PD);
    if (ready_to_run(step))
        made(object, (object->pd = ibv_alloc_pd(device_context())));
}

static void make_mr(struct step *step, int) {
    struct object *object = new_object(step, MR);
    object->pd = take_domain(step);
    uint32_t size = take_key(step, "size", REGION_SIZE, 1 << 24);
    uint32_t access = take_access(step, "lwrab");
    if (ready_to_run(step))
        made(object, register_region(object, size, access));
}

static void make_mw(struct step *step, int) {
    struct object *object = new_object(step, MW);
    enum ibv_mw_type type = take_number(step, NULL, UINT8_MAX);
    object->pd = take_domain(step);
    if (!ready_to_run(step))
        return;
    made(object, (object->mw = ibv_alloc_mw(object->pd, type)));
    object->rkey = object->mw ? object->mw->rkey : 0;
}

static struct ibv_cq *create_cq(struct object *object, int size) {
    return object->cq = ibv_create_cq(device_context(), size, object, completion_channel(), 0);
}

static void make_cq(struct step *step, int) {
    struct object *object = new_object(step, CQ);
    uint32_t size = take_key(step, "size", OWN_CQ_SIZE, INT32_MAX);
    object->held = take_flag(step, "held");
    if (!ready_to_run(step))
        return;
    made(object, create_cq(object, size));
    if (object->cq)
        say_if_short("size", object->cq->cqe, size);
}

static void make_srq(struct step *step, int) {
    struct object *object = new_object(step, SRQ);
    object->pd = take_domain(step);
    struct ibv_srq_attr asked = {.max_wr = take_key(step, "size", 15, INT32_MAX),
                                 .max_sge = take_key(step, "sges", 4, INT32_MAX),
                                 .srq_limit = take_key(step, "limit", 0, INT32_MAX)};
    struct ibv_srq_init_attr init = {.srq_context = object, .attr = asked};
    if (!ready_to_run(step))
        return;
    made(object, (object->srq = ibv_create_srq(object->pd, &init)) &&
                     register_region(object, REGION_SIZE, OWN_ACCESS));
    say_if_short("size", init.attr.max_wr, asked.max_wr);
    say_if_short("sges", init.attr.max_sge, asked.max_sge);
}

static void make_ah(struct step *step, int) {
    struct object *object = new_object(step, AH);
    object->pd = take_domain(step);
    struct ibv_ah_attr path = take_path(step);
    if (ready_to_run(step))
        made(object, (object->ah = ibv_create_ah(object->pd, &path)));
}

static struct object *take_optional(struct step *step, const char *key, enum kind kind) {
    const char *name = take_text(step, key, NULL);
    return name ? own_object(name, kind) : NULL;
}

static void make_qp(struct step *step, int) {
    static const struct choice types[] = {
        {"rc", IBV_QPT_RC}, {"uc", IBV_QPT_UC}, {"ud", IBV_QPT_UD}, {0}};
    struct object *object = new_object(step, QP);
    struct ibv_qp_init_attr init = {.qp_context = object};
    init.qp_type = take_choice(step, NULL, types);
    init.sq_sig_all = take_flag(step, "signal-all");
    struct ibv_qp_cap asked = init.cap =
        (struct ibv_qp_cap){.max_send_wr = take_key(step, "sends", 15, INT32_MAX),
                            .max_recv_wr = take_key(step, "recvs", 15, INT32_MAX),
                            .max_send_sge = take_key(step, "sges", 4, INT32_MAX),
                            .max_inline_data = take_key(step, "inline", 64, INT32_MAX)};
    asked.max_recv_sge = init.cap.max_recv_sge = asked.max_send_sge;
    object->pd = take_domain(step);
    struct object *sends = take_optional(step, "send-cq", CQ);
    struct object *receives = take_optional(step, "recv-cq", CQ);
    struct object *shared = take_optional(step, "srq", SRQ);
    object->datagrams = init.qp_type == IBV_QPT_UD;
    struct ibv_ah_attr path = object->datagrams ? take_path(step) : (struct ibv_ah_attr){0};
    if (!ready_to_run(step))
        return;

    bool has_parts = create_cq(object, OWN_CQ_SIZE) &&
                     register_region(object, REGION_SIZE, OWN_ACCESS) &&
                     (!object->datagrams || (object->ah = ibv_create_ah(object->pd, &path)));
    init.send_cq = (sends ? sends : object)->cq;
    init.recv_cq = (receives ? receives : object)->cq;
    init.srq = shared ? shared->srq : NULL;
    made(object, has_parts && (object->qp = ibv_create_qp(object->pd, &init)));
    if (!object->qp)
        return;
    object->qp_num = object->qp->qp_num;
    say_if_short("sends", init.cap.max_send_wr, asked.max_send_wr);
    say_if_short("sges", init.cap.max_send_sge, asked.max_send_sge);
    say_if_short("inline", init.cap.max_inline_data, asked.max_inline_data);
    if (shared)
        shared->datagrams |= object->datagrams;
    else
        say_if_short("recvs", init.cap.max_recv_wr, asked.max_recv_wr);
}

static int destroy_object(struct object *object) {
    switch (object->kind) {
    case PD:
        return ibv_dealloc_pd(object->pd);
    case MR:
        return ibv_dereg_mr(object->mr);
    case MW:
        return ibv_dealloc_mw(object->mw);
    case CQ:
        return ibv_destroy_cq(object->cq);
    case SRQ:
        return ibv_destroy_srq(object->srq);
    case AH:
        return ibv_destroy_ah(object->ah);
    default:
        cm_forget_qp(&object->connection);
        return ibv_destroy_qp(object->qp);
    }
}

static void destroy(struct step *step, int) {
    struct object *object = own_object(take_word(step, NULL), ANY_KIND);
    if (!ready_to_run(step))
        return;
    int error = destroy_object(object);
    say_result(error);
    object->alive = error;
    if (!error && object->kind == CQ)
        object->cq = NULL;
}

static void query(struct step *step, int) {
    struct object *object = own_object(take_word(step, NULL), QP | SRQ);
    if (!ready_to_run(step))
        return;
    if (object->kind == QP)
        return query_qp(object);
    struct ibv_srq_attr attr = {0};
    say_result(ibv_query_srq(object->srq, &attr));
    say(" size=%u limit=%u", attr.max_wr, attr.srq_limit);
}

static void resize(struct step *step, int) {
    struct object *object = own_object(take_word(step, NULL), CQ | SRQ);
    struct ibv_srq_attr attr = {.max_wr = take_number(step, NULL, INT32_MAX)};
    if (ready_to_run(step))
        say_result(object->kind == CQ ? ibv_resize_cq(object->cq, attr.max_wr)
                                      : ibv_modify_srq(object->srq, &attr, IBV_SRQ_MAX_WR));
}

static void set_limit(struct step *step, int) {
    struct object *object = own_object(take_word(step, NULL), SRQ);
    struct ibv_srq_attr attr = {.srq_limit = take_number(step, NULL, INT32_MAX)};
    if (ready_to_run(step))
        say_result(ibv_modify_srq(object->srq, &attr, IBV_SRQ_LIMIT));
}

static void arm(struct step *step, int) {
    struct object *object = own_object(take_word(step, NULL), CQ | QP);
    bool solicited = take_flag(step, "solicited");
    if (ready_to_run(step))
        say_result(ibv_req_notify_cq(object->cq, solicited));
}

static void poll_cq(struct step *step, int) {
    struct object *object = own_object(take_word(step, NULL), CQ);
    if (!ready_to_run(step))
        return;
    say("ok");
    report_completions(object);
}

const struct command object_commands[] = {
    {"pd", make_pd, 0},     {"mr", make_mr, 0},      {"mw", make_mw, 0},  {"cq", make_cq, 0},
    {"srq", make_srq, 0},   {"ah", make_ah, 0},      {"qp", make_qp, 0},  {"destroy", destroy, 0},
    {"query", query, 0},    {"resize", resize, 0},   {"arm", arm, 0},     {"limit", set_limit, 0},
    {"poll", poll_cq, 0},   {0},
};
