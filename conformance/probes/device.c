// The parts of the device beyond plain RC transfers: shared queues, overruns, datagrams.
#include "probe.h"

#include <arpa/inet.h>

// A connection whose server QP has the given shape, on CQs of the case's own.
static struct link established_as(struct ibv_qp_init_attr *(*shape)(struct rdma_cm_id *)) {
    struct link c = {.listener = new_listener()};
    c.client = new_client("client", port_of(c.listener));
    MUST(rdma_connect(c.client, usual()));
    c.server = skip_request(c.listener->channel, "server");
    MUST(rdma_create_qp(c.server, NULL, shape(c.server)));
    MUST(rdma_accept(c.server, usual()));
    skip_event(c.client->channel, RDMA_CM_EVENT_ESTABLISHED);
    skip_event(c.server->channel, RDMA_CM_EVENT_ESTABLISHED);
    return c;
}

static struct ibv_qp_init_attr *on_shared_queue(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr *shape = qp_shape(IBV_QPT_RC, new_cq(id->verbs, QUEUE_DEPTH));
    shape->srq = ibv_create_srq(id->pd, &(struct ibv_srq_init_attr){.attr = {QUEUE_DEPTH, 1, 0}});
    require("ibv_create_srq()", shape->srq);
    return shape;
}

static void send_text(struct rdma_cm_id *from, const char *text) {
    MUST(post_send(from->qp, 100, text_buffer(from->pd, text)));
    NEXT_WC(from->send_cq);
}

CASE(device_shared_queue) {
    struct link c = established_as(on_shared_queue);
    struct ibv_qp *qp = c.server->qp;
    struct ibv_srq *srq = qp->srq;
    struct span inbox = buffer(qp->pd, ALL_ACCESS);
    struct ibv_sge sge = {(uintptr_t)inbox.bytes, inbox.length, inbox.lkey};
    struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
    for (wr.wr_id = 1; wr.wr_id <= 4; wr.wr_id++)
        MUST(ibv_post_srq_recv(srq, &wr, &bad));
    FACT(post_recv(qp, 9, inbox) != 0);

    section("the limit fires once, when fewer than 3 are left");
    struct ibv_srq_attr attr = {.srq_limit = 3};
    SHOW_VERB(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
    for (int sent = 1; sent <= 3; sent++) {
        send_text(c.client, "ping");
        NEXT_WC(qp->recv_cq);
        if (sent == 2)
            next_async_event(qp->context, srq);
        FACT(readable(qp->context->async_fd, GRACE_MS));
    }
    SHOW_VERB(ibv_query_srq(srq, &attr));
    FACT(attr.srq_limit == 0);

    section("a failing QP flushes nothing of the shared queue");
    SHOW_VERB(force_state(qp, IBV_QPS_ERR));
    NO_WC(qp->recv_cq);
    SHOW_VERB(ibv_destroy_srq(srq));
    SHOW_VERB(ibv_destroy_qp(qp));
    SHOW_VERB(ibv_destroy_srq(srq));
}

static struct ibv_qp_init_attr *on_small_cq(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr *shape = qp_shape(IBV_QPT_RC, new_cq(id->verbs, QUEUE_DEPTH));
    shape->recv_cq = new_cq(id->verbs, 3);
    REQUIRE(shape->recv_cq->cqe < QUEUE_DEPTH);
    return shape;
}

static void fill_receive_cq(struct link c, int count) {
    struct span inbox = buffer(c.server->pd, ALL_ACCESS);
    struct span text = text_buffer(c.client->pd, "ping");
    for (int i = 1; i <= count; i++) {
        MUST(post_recv(c.server->qp, i, inbox));
        MUST(post_send(c.client->qp, 100 + i, text));
    }
}

CASE(device_cq_overrun) {
    struct link c = established_as(on_small_cq);
    struct ibv_cq *cq = c.server->qp->recv_cq;
    fill_receive_cq(c, cq->cqe + 1);
    next_async_event(cq->context, cq);
}

CASE(device_cq_resize) {
    struct link c = established_as(on_small_cq);
    struct ibv_cq *cq = c.server->qp->recv_cq;
    fill_receive_cq(c, 3);
    for (int i = 0; i < 3; i++)
        NEXT_WC(c.client->send_cq);
    SHOW_VERB(ibv_resize_cq(cq, 1));
    SHOW_VERB(ibv_resize_cq(cq, 100));
    FACT(cq->cqe >= 100);
    for (int i = 0; i < 3; i++)
        NEXT_WC(cq);
    NO_WC(cq);
}

// Founding case 4: when no message tells of a dead peer, the next request does.
CASE(device_vanished_qp) {
    struct link c = {.listener = new_listener()};
    c.client = new_id("client");
    MUST(set_byte(c.client, RDMA_OPTION_ID_ACK_TIMEOUT, 12));
    struct rdma_conn_param *request = usual();
    request->retry_count = 3; // Soft-RoCE takes 7 to mean for ever
    MUST(rdma_connect(add_qp(routed(c.client, device(port_of(c.listener)))), request));
    c.server = add_qp(skip_request(c.listener->channel, "server"));
    MUST(rdma_accept(c.server, usual()));
    skip_event(c.client->channel, RDMA_CM_EVENT_ESTABLISHED);
    skip_event(c.server->channel, RDMA_CM_EVENT_ESTABLISHED);

    rdma_destroy_qp(c.server);
    MUST(post_write(c.client->qp, 1, (struct span){0}, (struct span){0}));
    NEXT_WC(c.client->send_cq);
    QP_STATE(c.client->qp);
    NO_EVENT(c.client->channel);
}

CASE(device_immediate) {
    struct link c = established();
    struct span window = buffer(c.server->pd, ALL_ACCESS);
    struct ibv_send_wr wr = {.imm_data = htonl(77), .wr.rdma = {(uintptr_t)window.bytes, window.rkey}};
    const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM};
    for (int i = 0; i < 2; i++) {
        struct span inbox = buffer(c.server->pd, ALL_ACCESS);
        MUST(post_recv(c.server->qp, 1, inbox));
        wr.opcode = opcodes[i];
        MUST(post_request(c.client->qp, wr, text_buffer(c.client->pd, "payload")));
        struct ibv_wc wc = await_success(c.server->recv_cq);
        printf("opcode=%d byte_len=%u immediate=%u inbox=\"%s\" window=\"%s\"\n", wc.opcode,
               wc.byte_len, ntohl(wc.imm_data), inbox.bytes, window.bytes);
        FACT(wc.wc_flags & IBV_WC_WITH_IMM);
        FACT(wc.qp_num == c.server->qp->qp_num);
    }
    section("the requests were not signaled");
    NO_WC(c.client->send_cq);
}

enum { GRH = 40, QKEY = RDMA_UDP_QKEY };

static void send_datagram(struct rdma_cm_id *from, struct ibv_ah *ah, uint32_t qp_num,
                          uint32_t qkey) {
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    wr.wr.ud.ah = ah;
    wr.wr.ud.remote_qpn = qp_num;
    wr.wr.ud.remote_qkey = qkey;
    MUST(post_request(from->qp, wr, text_buffer(from->pd, "datagram")));
    NEXT_WC(from->send_cq);
}

static void exchange_datagrams(struct sockaddr *local) {
    struct rdma_cm_id *sender = add_qp(bound(new_udp_id("sender"), local));
    struct rdma_cm_id *receiver = add_qp(bound(new_udp_id("receiver"), local));
    struct ibv_ah *ah = path_to_self(sender, &sender->route.addr.addr.ibaddr.sgid);
    struct span inbox = buffer(receiver->pd, ALL_ACCESS), answer = buffer(sender->pd, ALL_ACCESS);
    MUST(post_recv(receiver->qp, 1, inbox));
    MUST(post_recv(sender->qp, 2, answer));

    puts("with the wrong Q_Key");
    send_datagram(sender, ah, receiver->qp->qp_num, QKEY + 1);
    NO_WC(receiver->recv_cq);

    puts("with the right one");
    send_datagram(sender, ah, receiver->qp->qp_num, QKEY);
    struct ibv_wc wc = await_success(receiver->recv_cq);
    printf("byte_len=%u text=\"%s\"\n", wc.byte_len, inbox.bytes + GRH);
    FACT(wc.wc_flags & IBV_WC_GRH);
    FACT(wc.src_qp == sender->qp->qp_num);

    puts("an answer along the header");
    struct ibv_ah *back = ibv_create_ah_from_wc(receiver->pd, &wc, (void *)inbox.bytes, 1);
    REQUIRE(back);
    send_datagram(receiver, back, wc.src_qp, QKEY);
    NEXT_WC(sender->recv_cq);
}

CASE(device_datagram) {
    section("IPv4");
    exchange_datagrams(device(0));
    section("IPv6");
    exchange_datagrams(device6(0));
}

// What neither device has must fail cleanly, for programs that look for features by trying them.
CASE(device_unsupported) {
    struct rdma_cm_id *id = add_qp(bound(new_udp_id("id"), device(0)));
    struct ibv_context *context = id->verbs;
    struct ibv_xrcd_init_attr xrcd = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    struct ibv_wq_init_attr wq = {.max_wr = 1, .max_sge = 1, .pd = id->pd, .cq = id->recv_cq};
    struct ibv_flow_attr flow = {.size = sizeof flow, .port = 1};
    SHOW_MADE(ibv_open_xrcd, context, &xrcd);
    SHOW_MADE(ibv_create_wq, context, &wq);
    SHOW_MADE(ibv_create_rwq_ind_table, context, &(struct ibv_rwq_ind_table_init_attr){0});
    SHOW_MADE(ibv_create_flow, id->qp, &flow);
    SHOW_MADE(ibv_alloc_dm, context, &(struct ibv_alloc_dm_attr){.length = 64});
    SHOW_MADE(ibv_alloc_td, context, &(struct ibv_td_init_attr){0});
    SHOW_MADE(ibv_alloc_parent_domain, context, &(struct ibv_parent_domain_init_attr){.pd = id->pd});
    SHOW_MADE(ibv_alloc_null_mr, id->pd);
    SHOW_MADE(ibv_create_counters, context, &(struct ibv_counters_init_attr){0});
    SHOW_MADE(ibv_reg_dmabuf_mr, id->pd, 0, 64, 0, -1, 0);
    SHOW_MADE(ibv_import_pd, context, id->pd->handle);
    SHOW_MADE(ibv_import_mr, id->pd, 0);
    SHOW_MADE(ibv_import_dm, context, 0);
    SHOW_MADE(ibv_create_qp, id->pd, qp_shape(IBV_QPT_RAW_PACKET, id->recv_cq));
    SHOW_VERB(ibv_advise_mr(id->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, NULL, 0));
    SHOW_VERB(ibv_modify_cq(id->recv_cq, &(struct ibv_modify_cq_attr){0}));
    SHOW_VERB(ibv_modify_qp_rate_limit(id->qp, &(struct ibv_qp_rate_limit_attr){0}));
    SHOW_VERB(ibv_query_rt_values_ex(context, &(struct ibv_values_ex){0}));
    SHOW_VERB(ibv_query_ece(id->qp, &(struct ibv_ece){0}));
}

CASE(device_shared_queue_too_short) {
    struct rdma_cm_id *from = add_qp(bound(new_udp_id("from"), device(0)));
    struct rdma_cm_id *to = bound(new_udp_id("to"), device(0));
    struct ibv_qp_init_attr *shape = on_shared_queue(to);
    shape->qp_type = IBV_QPT_UD;
    MUST(rdma_create_qp(to, NULL, shape));
    struct span inbox = buffer(to->pd, ALL_ACCESS);
    struct ibv_sge sge = {(uintptr_t)inbox.bytes, 0, inbox.lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad;
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND};
    send.wr.ud = (typeof(send.wr.ud)){path_to_self(from, &from->route.addr.addr.ibaddr.sgid),
                                      to->qp->qp_num, RDMA_UDP_QKEY};
    for (receive.wr_id = 1; receive.wr_id <= 2; receive.wr_id++) {
        section(receive.wr_id == 1 ? "no room after the header" : "enough room");
        sge.length = receive.wr_id * 40;
        MUST(ibv_post_srq_recv(shape->srq, &receive, &bad));
        MUST(post_request(from->qp, send, text_buffer(from->pd, "ping")));
        NEXT_WC(shape->recv_cq);
        QP_STATE(to->qp);
    }
}

CASE(device_message_size) {
    struct ibv_port_attr port;
    MUST(ibv_query_port(on_device()->verbs, 1, &port));
    FACT(port.max_msg_sz >= 1u << 31);
}
