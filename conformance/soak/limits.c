// Each limit that ibv_query_device reports can be reached, and not passed.
#include "soak.h"

struct maker new_maker(void) {
    struct maker maker = {.channel = rdma_create_event_channel()};
    struct ibv_context **devices = rdma_get_devices(NULL);
    CHECK(maker.channel && devices && (maker.pd = ibv_alloc_pd(devices[0])));
    CHECK((maker.cq = ibv_create_cq(devices[0], 1, NULL, NULL, 0)));
    CHECK(!ibv_query_gid(devices[0], 1, 0, &maker.gid));
    rdma_free_devices(devices);
    return maker;
}

static struct ibv_qp *make_qp(struct maker *maker, struct ibv_qp_cap cap) {
    struct ibv_qp_init_attr shape = {NULL, maker->cq, maker->cq, .cap = cap, .qp_type = IBV_QPT_RC};
    return ibv_create_qp(maker->pd, &shape);
}

static struct ibv_srq *make_srq(struct maker *maker, uint32_t depth, uint32_t elements) {
    return ibv_create_srq(maker->pd, &(struct ibv_srq_init_attr){.attr = {depth, elements, 0}});
}

void *make(struct maker *maker, enum kind kind) {
    static char byte;
    struct rdma_cm_id *id;
    struct ibv_ah_attr route = {.grh.dgid = maker->gid, .is_global = 1, .port_num = 1};
    switch (kind) {
    case ID: return rdma_create_id(maker->channel, &id, NULL, RDMA_PS_TCP) ? NULL : id;
    case PD: return ibv_alloc_pd(maker->pd->context);
    case CQ: return ibv_create_cq(maker->pd->context, 1, NULL, NULL, 0);
    case QP: return make_qp(maker, (struct ibv_qp_cap){1, 1, 1, 1, 0});
    case SRQ: return make_srq(maker, 1, 1);
    case AH: return ibv_create_ah(maker->pd, &route);
    default: return ibv_reg_mr(maker->pd, &byte, 1, 0);
    }
}

void unmake(enum kind kind, void *object) {
    switch (kind) {
    case ID: return CHECK(!rdma_destroy_id(object));
    case PD: return CHECK(!ibv_dealloc_pd(object));
    case CQ: return CHECK(!ibv_destroy_cq(object));
    case QP: return CHECK(!ibv_destroy_qp(object));
    case SRQ: return CHECK(!ibv_destroy_srq(object));
    case AH: return CHECK(!ibv_destroy_ah(object));
    default: return CHECK(!ibv_dereg_mr(object));
    }
}

static struct ibv_device_attr reported(struct maker *maker) {
    struct ibv_device_attr device;
    CHECK(!ibv_query_device(maker->pd->context, &device));
    return device;
}

static void check_sizes(void) {
    struct maker maker = new_maker();
    struct ibv_device_attr device = reported(&maker);
    uint32_t depth = device.max_qp_wr, elements = device.max_sge;
    for (uint32_t excess = 0; excess < 1 << 30; excess = excess * 1000 + 1) {
        void *made[] = {
            ibv_create_cq(maker.pd->context, device.max_cqe + excess, NULL, NULL, 0),
            make_qp(&maker, (struct ibv_qp_cap){depth + excess, 1, 1, 1, 0}),
            make_qp(&maker, (struct ibv_qp_cap){1, depth + excess, 1, 1, 0}),
            make_qp(&maker, (struct ibv_qp_cap){1, 1, elements + excess, 1, 0}),
            make_qp(&maker, (struct ibv_qp_cap){1, 1, 1, elements + excess, 0}),
            make_srq(&maker, device.max_srq_wr + excess, 1),
            make_srq(&maker, 1, device.max_srq_sge + excess),
        };
        for (size_t i = 0; i < sizeof made / sizeof *made; i++)
            if (excess ? made[i] || errno != EINVAL : !made[i])
                fail("size %zu, at %u past its limit", i, excess);
    }
}

// The device has no field for ids.
static void check_count(enum kind kind, long most_ids) {
    static const char *names[KINDS] = {"ids", "PDs", "CQs", "QPs", "SRQs", "AHs", "regions"};
    struct maker maker = new_maker();
    struct ibv_device_attr d = reported(&maker);
    long limit = (long[]){most_ids, d.max_pd, d.max_cq, d.max_qp, d.max_srq, d.max_ah, d.max_mr}[kind];
    long count = kind == PD || kind == CQ;
    void *last = NULL;
    for (void *made; count <= limit && (made = make(&maker, kind)); count++)
        last = made;
    if (count != limit || errno != ENOMEM)
        fail("made %ld %s, and the limit is %ld", count, names[kind], limit);
    unmake(kind, last);
    CHECK(make(&maker, kind) && !make(&maker, kind));
    printf("%ld %s, ", count, names[kind]);
}

void limits(long most_ids) {
    for (int kind = 0; kind <= KINDS; kind++) {
        int status;
        if (!spawn()) {
            kind == KINDS ? check_sizes() : check_count(kind, most_ids);
            fflush(stdout);
            _exit(0);
        }
        CHECK(wait(&status) > 0 && !status);
    }
    printf("and every queue size: each reached, and refused beyond\n");
}
