// Making and querying the device's objects with arguments that are wrong or unusual.
#include "probe.h"

#include <rdma/rdma_verbs.h>
#include <sys/mman.h>

static void *page(int rights) { return mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

#define SHOW_REGION(...) show_result(#__VA_ARGS__, (errno = 0, ibv_reg_mr(pd, __VA_ARGS__) ? 0 : -1))

CASE(object_regions) {
    struct ibv_pd *pd = on_device()->pd;
    char *writable = page(PROT_READ | PROT_WRITE), *constant = page(PROT_READ);
    SHOW_REGION(writable, 1, IBV_ACCESS_REMOTE_WRITE);
    SHOW_REGION(writable, 1, IBV_ACCESS_REMOTE_ATOMIC);
    SHOW_REGION(writable, 1, IBV_ACCESS_RELAXED_ORDERING);
    SHOW_REGION(writable, 1, 1 << 15);
    SHOW_REGION(writable, 1, IBV_ACCESS_ON_DEMAND);
    SHOW_REGION(writable, 0, 0);
    SHOW_REGION(writable + 1, 0, 0);
    SHOW_REGION(writable, SIZE_MAX, 0);
    SHOW_REGION(constant, 1, IBV_ACCESS_REMOTE_READ);
    SHOW_REGION(constant, 1, IBV_ACCESS_LOCAL_WRITE);
    SHOW_REGION(page(PROT_NONE), 1, 0);
    SHOW_REGION(NULL, 1, 0);
    SHOW_REGION(NULL, 0, 0);
    SHOW_MADE(ibv_reg_mr_iova, pd, writable, 1, 1, 0);
}

#define SHOW_SHAPE(change)                                                                         \
    do {                                                                                           \
        struct ibv_qp_init_attr shape = *qp_shape(IBV_QPT_RC, cq);                                 \
        shape.change;                                                                              \
        show_result(#change, (errno = 0, ibv_create_qp(id->pd, &shape) ? 0 : -1));                 \
    } while (0)

CASE(object_queues) {
    struct rdma_cm_id *id = on_device();
    struct ibv_device_attr most;
    MUST(ibv_query_device(id->verbs, &most));
    section("CQs: empty, too long, and on a vector that is not there");
    SHOW_MADE(ibv_create_cq, id->verbs, 0, NULL, NULL, 0);
    SHOW_MADE(ibv_create_cq, id->verbs, most.max_cqe + 1, NULL, NULL, 0);
    SHOW_MADE(ibv_create_cq, id->verbs, 1, NULL, NULL, id->verbs->num_comp_vectors);
    struct ibv_cq *cq = new_cq(id->verbs, 4);
    SHOW_VERB(ibv_resize_cq(cq, 0));
    SHOW_VERB(ibv_req_notify_cq(cq, 0));

    section("QPs");
    SHOW_SHAPE(cap.max_send_wr = most.max_qp_wr + 1);
    SHOW_SHAPE(cap.max_recv_sge = most.max_sge + 1);
    SHOW_SHAPE(cap.max_inline_data = 1 << 20);
    SHOW_SHAPE(cap.max_inline_data = 512);
    SHOW_SHAPE(cap = (struct ibv_qp_cap){0});
    SHOW_SHAPE(qp_type = 77);

    section("shared queues: empty, too long, and with a limit beyond their length");
    SHOW_MADE(ibv_create_srq, id->pd, &(struct ibv_srq_init_attr){.attr = {0, 1, 0}});
    SHOW_MADE(ibv_create_srq, id->pd, &(struct ibv_srq_init_attr){.attr = {most.max_srq_wr + 1, 1, 0}});
    struct ibv_srq *srq = ibv_create_srq(id->pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}});
    SHOW_VERB(ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 100}, IBV_SRQ_LIMIT));
    SHOW_VERB(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 100}, IBV_SRQ_MAX_WR));
    SHOW_VERB(ibv_get_srq_num(srq, &(uint32_t){0}));

    section("librdmacm's shared queue");
    SHOW(rdma_create_srq(id, NULL, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
    FACT(add_qp(id)->qp->srq == id->srq);
}

CASE(object_tables) {
    struct ibv_context *context = on_device()->verbs;
    struct ibv_port_attr port;
    struct ibv_gid_entry entry;
    union ibv_gid gid;
    uint16_t pkey;
    SHOW_VERB(ibv_query_port(context, 0, &port));
    SHOW_VERB(ibv_query_port(context, 2, &port));
    SHOW_VERB(ibv_query_port(context, 1, &port));
    printf("state=%d link_layer=%d lid=%d flags=%d\n", port.state, port.link_layer, port.lid,
           port.flags);
    int last = port.gid_tbl_len - 1;
    FACT(!ibv_query_gid(context, 1, last, &gid) && !gid.global.interface_id);
    FACT(ibv_query_gid(context, 1, last + 1, &gid) != 0);
    SHOW_VERB(ibv_query_gid_ex(context, 1, last, &entry, 0));
    SHOW_VERB(ibv_query_gid_ex(context, 1, last + 1, &entry, 0));
    SHOW_VERB(ibv_query_gid_ex(context, 2, 0, &entry, 0));
    SHOW_VERB(ibv_query_gid_ex(context, 1, 0, &entry, 0));
    printf("type=%d prefix=%02x%02x\n", entry.gid_type, entry.gid.raw[0], entry.gid.raw[1]);
    SHOW_VERB(-ibv_query_gid_table(context, &entry, 1, 0));
    SHOW(ibv_query_pkey(context, 1, 0, &pkey));
    FACT(pkey == 0xffff);
    SHOW(ibv_query_pkey(context, 1, 1, &pkey));
    SHOW(ibv_get_pkey_index(context, 1, 0xffff));
}

CASE(object_addresses) {
    struct rdma_cm_id *id = add_qp(bound(new_udp_id("id"), device(0)));
    union ibv_gid own = id->route.addr.addr.ibaddr.sgid, group = {.raw = {0xff, 0x0e, [15] = 1}};
    section("without a GRH, on a port or from a GID that is not there");
    SHOW_MADE(ibv_create_ah, id->pd, &(struct ibv_ah_attr){.dlid = 1, .port_num = 1});
    SHOW_MADE(ibv_create_ah, id->pd,
              &(struct ibv_ah_attr){.grh.dgid = own, .is_global = 1, .port_num = 2});
    SHOW_MADE(ibv_create_ah, id->pd,
              &(struct ibv_ah_attr){{.dgid = own, .sgid_index = 200}, .is_global = 1, .port_num = 1});
    section("groups");
    SHOW_VERB(ibv_attach_mcast(id->qp, &own, 0));
    SHOW_VERB(ibv_detach_mcast(id->qp, &group, 0));
    SHOW_VERB(ibv_attach_mcast(id->qp, &group, 0));
    SHOW_VERB(ibv_attach_mcast(id->qp, &group, 0));
    SHOW_VERB(ibv_destroy_qp(id->qp));
    SHOW_VERB(ibv_detach_mcast(id->qp, &group, 0));
    SHOW_VERB(ibv_detach_mcast(id->qp, &group, 0));
    SHOW_VERB(ibv_attach_mcast(own_qp(on_device()), &group, 0));
}

#define SHOW_CHANGE(mask, ...)                                                                     \
    show_verb(#__VA_ARGS__, ibv_modify_qp(qp, &(struct ibv_qp_attr){__VA_ARGS__}, mask))

CASE(object_qp_attributes) {
    struct link c = requested(usual());
    struct ibv_qp *qp = own_qp(c.server);
    const int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    SHOW_CHANGE(init, .qp_state = IBV_QPS_INIT, .port_num = 0);
    SHOW_CHANGE(init, .qp_state = IBV_QPS_INIT, .port_num = 2);
    SHOW_CHANGE(IBV_QP_STATE, .qp_state = 9);
    SHOW_CHANGE(init, .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS);
    SHOW_CHANGE(0, 0);

    struct ibv_qp_attr good = {.qp_state = IBV_QPS_RTR}, attr;
    int mask;
    MUST(rdma_init_qp_attr(c.server, &good, &mask));
#define SHOW_WITH(change)                                                                          \
    (attr = good, attr.change, show_verb(#change, ibv_modify_qp(qp, &attr, mask)))
    SHOW_WITH(ah_attr.is_global = 0);
    SHOW_WITH(ah_attr.grh.sgid_index = 200);
    SHOW_WITH(path_mtu = 6);
    SHOW_WITH(rq_psn = 0x1234567);
    good.qp_state = IBV_QPS_RTS;
    MUST(rdma_init_qp_attr(c.server, &good, &mask));
    SHOW_WITH(timeout = 32);
    SHOW_WITH(max_rd_atomic = 255);
    SHOW_WITH(sq_psn = 0x7654321);

    struct ibv_qp_init_attr shape;
    MUST(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN | IBV_QP_AV, &shape));
    printf("rq_psn=%#x sq_psn=%#x port=%d\n", attr.rq_psn, attr.sq_psn, attr.port_num);
    FACT(attr.dest_qp_num == c.client->qp->qp_num);
    FACT(!memcmp(&attr.ah_attr.grh.dgid, &c.client->route.addr.addr.ibaddr.sgid, 16));
    FACT(shape.send_cq == qp->send_cq && shape.cap.max_send_wr >= QUEUE_DEPTH);
}

CASE(object_closed_device) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(devices[0]), *other = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    FACT(ibv_get_device_name(context->device) != NULL);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    section("a CQ of another context");
    SHOW_MADE(ibv_create_qp, pd, qp_shape(IBV_QPT_RC, new_cq(other, 4)));
    section("closing frees what is left");
    buffer(pd, ALL_ACCESS);
    REQUIRE(ibv_create_qp(pd, qp_shape(IBV_QPT_RC, new_cq(context, 4))));
    SHOW(ibv_close_device(context));
    SHOW_MADE(ibv_alloc_pd, other);
    set_nonblocking(other->async_fd, true);
    SHOW(ibv_get_async_event(other, &(struct ibv_async_event){0}));
}
