// Each kind of work request, at the edges of what it allows.
#include "probe.h"

#include <arpa/inet.h>

static int atomic(struct link c, enum ibv_wr_opcode opcode, struct span old, struct span word,
                  uint64_t operand, uint64_t swap) {
    struct ibv_send_wr wr = {.wr_id = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    wr.wr.atomic = (typeof(wr.wr.atomic)){(uintptr_t)word.bytes, operand, swap, word.rkey};
    return post_request(c.client->qp, wr, old);
}

CASE(request_atomics) {
    struct link c = established();
    struct span word = buffer(c.server->pd, ALL_ACCESS);
    struct span old = part(buffer(c.client->pd, ALL_ACCESS), 0, 8);
    const uint64_t steps[][3] = {{IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0},
                                 {IBV_WR_ATOMIC_CMP_AND_SWP, 4, 9},
                                 {IBV_WR_ATOMIC_CMP_AND_SWP, 5, 9},
                                 {IBV_WR_ATOMIC_FETCH_AND_ADD, -10, 0}};
    for (int i = 0; i < 4; i++) {
        MUST(atomic(c, steps[i][0], old, word, steps[i][1], steps[i][2]));
        struct ibv_wc wc = await_success(c.client->send_cq);
        printf("opcode=%d byte_len=%u old=%ld new=%ld\n", wc.opcode, wc.byte_len,
               *(long *)old.bytes, *(long *)word.bytes);
    }
    section("no remote atomic access");
    word = buffer(c.server->pd, ALL_ACCESS & ~IBV_ACCESS_REMOTE_ATOMIC);
    MUST(atomic(c, IBV_WR_ATOMIC_FETCH_AND_ADD, old, word, 1, 0));
    NEXT_WC(c.client->send_cq);
    FACT(*(long *)word.bytes == 0);
}

static struct ibv_qp_init_attr *roomy(void) {
    struct ibv_qp_init_attr *shape = qp_shape(IBV_QPT_RC, NULL);
    shape->cap.max_send_sge = shape->cap.max_recv_sge = 4;
    shape->cap.max_inline_data = 64;
    return shape;
}

static struct link established_roomy(void) {
    struct link c = {.listener = new_listener()};
    c.client = routed(new_id("client"), device(port_of(c.listener)));
    MUST(rdma_create_qp(c.client, NULL, roomy()));
    MUST(rdma_connect(c.client, usual()));
    c.server = skip_request(c.listener->channel, "server");
    MUST(rdma_create_qp(c.server, NULL, roomy()));
    MUST(rdma_accept(c.server, usual()));
    skip_event(c.client->channel, RDMA_CM_EVENT_ESTABLISHED);
    skip_event(c.server->channel, RDMA_CM_EVENT_ESTABLISHED);
    return c;
}

static struct ibv_sge piece(struct span whole, int offset, int length) {
    return (struct ibv_sge){(uintptr_t)whole.bytes + offset, length, whole.lkey};
}

CASE(request_lists) {
    struct link c = established_roomy();
    struct span text = text_buffer(c.client->pd, letters());
    struct span inbox = buffer(c.server->pd, ALL_ACCESS);
    memset(inbox.bytes, '.', 24);
    struct ibv_sge from[] = {piece(text, 23, 3), piece(text, 0, 5), piece(text, 10, 2)};
    struct ibv_sge to[] = {piece(inbox, 12, 4), piece(inbox, 0, 1), piece(inbox, 2, 9)};
    struct ibv_recv_wr receive = {.wr_id = 1, .sg_list = to, .num_sge = 3}, *bad_receive;
    struct ibv_send_wr *bad, send = {.wr_id = 2, .sg_list = from, .num_sge = 3,
                                     .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    section("gathered and scattered");
    MUST(ibv_post_recv(c.server->qp, &receive, &bad_receive));
    MUST(ibv_post_send(c.client->qp, &send, &bad));
    NEXT_WC(c.client->send_cq);
    NEXT_WC(c.server->recv_cq);
    puts(inbox.bytes);

    section("inline data needs no key, and is copied at once");
    char unregistered[] = "inline";
    from[0] = (struct ibv_sge){(uintptr_t)unregistered, 6, 0};
    send.num_sge = 1;
    send.send_flags |= IBV_SEND_INLINE;
    MUST(ibv_post_send(c.client->qp, &send, &bad));
    strcpy(unregistered, "later!");
    MUST(post_recv(c.server->qp, 3, inbox));
    NEXT_WC(c.client->send_cq);
    NEXT_WC(c.server->recv_cq);
    puts(inbox.bytes);

    section("a list stops at the first request that is refused");
    struct ibv_send_wr third = {.wr_id = 6, .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr second = send, first = {.wr_id = 4, .send_flags = IBV_SEND_SIGNALED};
    from[0] = piece(text, 0, BUFFER_SIZE);
    first.next = &second;
    second.next = &third;
    SHOW_VERB(ibv_post_send(c.client->qp, &first, &bad));
    FACT(bad == &second);
    NEXT_WC(c.client->send_cq);
    NO_WC(c.client->send_cq);
    QP_STATE(c.client->qp);
}

CASE(request_empty) {
    struct link c = established();
    struct span nothing = {0}, nowhere = {.bytes = (char *)8, .rkey = 0xdead};
    section("without data, no key is checked");
    MUST(post_write(c.client->qp, 1, nothing, nowhere));
    NEXT_WC(c.client->send_cq);
    MUST(post_read(c.client->qp, 2, nothing, nowhere));
    NEXT_WC(c.client->send_cq);
    struct ibv_recv_wr receive = {.wr_id = 3}, *bad;
    MUST(ibv_post_recv(c.server->qp, &receive, &bad));
    MUST(post_send(c.client->qp, 4, nothing));
    NEXT_WC(c.client->send_cq);
    NEXT_WC(c.server->recv_cq);
}

CASE(request_solicited) {
    struct link c = established();
    struct span inbox = buffer(c.server->pd, ALL_ACCESS), text = text_buffer(c.client->pd, "ping");
    int events = c.server->recv_cq_channel->fd;
    for (int i = 1; i <= 3; i++)
        MUST(post_recv(c.server->qp, i, inbox));
    MUST(ibv_req_notify_cq(c.server->recv_cq, 1));
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND};
    MUST(post_request(c.client->qp, wr, text));
    NEXT_WC(c.server->recv_cq);
    FACT(readable(events, GRACE_MS));
    wr.send_flags = IBV_SEND_SOLICITED;
    MUST(post_request(c.client->qp, wr, text));
    FACT(readable(events, PATIENCE_MS));

    section("one event for each arming");
    struct ibv_cq *cq;
    void *context;
    SHOW(ibv_get_cq_event(c.server->recv_cq_channel, &cq, &context));
    FACT(cq == c.server->recv_cq && context == c.server);
    MUST(post_request(c.client->qp, wr, text));
    FACT(readable(events, GRACE_MS));
}

CASE(request_fence) {
    struct link c = established();
    struct span remote = text_buffer(c.server->pd, "there and back");
    struct span local = part(buffer(c.client->pd, ALL_ACCESS), 0, remote.length);
    struct span inbox = buffer(c.server->pd, ALL_ACCESS);
    MUST(post_recv(c.server->qp, 1, inbox));
    MUST(post_read(c.client->qp, 2, local, remote));
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_FENCE};
    MUST(post_request(c.client->qp, wr, local));
    NEXT_WC(c.server->recv_cq);
    puts(inbox.bytes);
    printf("the read's byte_len=%u\n", await_success(c.client->send_cq).byte_len);
}

static struct ibv_mw_bind_info view_of(struct ibv_pd *pd, char *bytes) {
    struct ibv_mr *mr = ibv_reg_mr(pd, bytes, 64, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    REQUIRE(mr);
    return (struct ibv_mw_bind_info){mr, (uintptr_t)bytes + 16, 8, IBV_ACCESS_REMOTE_WRITE};
}

CASE(request_window_type_1) {
    static char bytes[64];
    struct link c = established();
    struct ibv_mw *mw = ibv_alloc_mw(c.server->pd, IBV_MW_TYPE_1);
    struct ibv_mw_bind bind = {1, IBV_SEND_SIGNALED, view_of(c.server->pd, bytes)};
    SHOW_VERB(ibv_bind_mw(c.server->qp, mw, &bind));
    FACT(await_success(c.server->send_cq).opcode == IBV_WC_BIND_MW);
    struct span window = {bytes + 16, .rkey = mw->rkey};
    MUST(post_write(c.client->qp, 2, text_buffer(c.client->pd, "12345678"), window));
    NEXT_WC(c.client->send_cq);
    puts(bytes + 16);
    FACT(ibv_dereg_mr(bind.bind_info.mr) != 0);
    SHOW_VERB(ibv_dealloc_mw(mw));
    SHOW_VERB(ibv_dereg_mr(bind.bind_info.mr));
}

CASE(request_window_type_2) {
    static char bytes[64];
    struct link c = established();
    struct ibv_mw *mw = ibv_alloc_mw(c.server->pd, IBV_MW_TYPE_2);
    struct span window = {bytes + 16, .rkey = ibv_inc_rkey(mw->rkey)};
    struct ibv_send_wr wr = {.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    wr.bind_mw = (typeof(wr.bind_mw)){mw, window.rkey, view_of(c.server->pd, bytes)};
    MUST(post_request(c.server->qp, wr, (struct span){0}));
    FACT(await_success(c.server->send_cq).opcode == IBV_WC_BIND_MW);
    struct span text = text_buffer(c.client->pd, "12345678");
    MUST(post_write(c.client->qp, 2, text, window));
    NEXT_WC(c.client->send_cq);

    section("the peer invalidates it with a send");
    MUST(post_recv(c.server->qp, 3, buffer(c.server->pd, ALL_ACCESS)));
    wr = (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = window.rkey};
    MUST(post_request(c.client->qp, wr, text));
    struct ibv_wc wc = await_success(c.server->recv_cq);
    FACT(wc.invalidated_rkey == window.rkey);
    MUST(post_write(c.client->qp, 4, text, window));
    NEXT_WC(c.client->send_cq);
}

CASE(request_rights) {
    section("a write needs none of the responder's resources");
    struct rdma_conn_param *none = usual();
    none->responder_resources = none->initiator_depth = 0;
    struct link c = established_with(usual(), none);
    MUST(post_write(c.client->qp, 1, text_buffer(c.client->pd, "ping"),
                    buffer(c.server->pd, ALL_ACCESS)));
    NEXT_WC(c.client->send_cq);
    QP_ATTRS(c.server->qp);

    section("a key of another protection domain");
    c = established();
    MUST(post_write(c.client->qp, 2, text_buffer(c.client->pd, "ping"),
                    buffer(ibv_alloc_pd(c.server->verbs), ALL_ACCESS)));
    NEXT_WC(c.client->send_cq);

    section("a read into memory that may not be written");
    c = established();
    MUST(post_read(c.client->qp, 3, buffer(c.client->pd, 0), buffer(c.server->pd, ALL_ACCESS)));
    NEXT_WC_FAILS(c.client->send_cq);
    QP_STATE(c.client->qp);

    section("a region with an address of its own");
    c = established();
    static char bytes[4096] __attribute__((aligned(4096)));
    struct ibv_mr *mr = ibv_reg_mr_iova(c.server->pd, bytes, sizeof bytes, 0x7000, ALL_ACCESS);
    MUST(post_write(c.client->qp, 4, text_buffer(c.client->pd, "ping"),
                    (struct span){(char *)0x7002, .rkey = mr->rkey}));
    NEXT_WC(c.client->send_cq);
    puts(bytes + 2);
}

CASE(request_before_ready) {
    struct rdma_cm_id *id = bound(new_id("id"), device(0));
    struct ibv_qp *qp = own_qp(id);
    struct span bytes = buffer(qp->pd, ALL_ACCESS);
    section("RESET");
    SHOW_VERB(post_recv(qp, 1, bytes));
    section("INIT");
    MUST(move_qp(id, qp, IBV_QPS_INIT));
    SHOW_VERB(post_recv(qp, 2, bytes));
    section("RESET forgets what was posted");
    MUST(force_state(qp, IBV_QPS_RESET));
    MUST(move_qp(id, qp, IBV_QPS_INIT));
    MUST(post_recv(qp, 3, bytes));
    MUST(force_state(qp, IBV_QPS_ERR));
    NEXT_WC(qp->recv_cq);
    NO_WC(qp->recv_cq);
}

CASE(request_drained_queue) {
    struct link c = established();
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    MUST(post_recv(c.server->qp, 1, buffer(c.server->pd, ALL_ACCESS)));
    SHOW_VERB(ibv_modify_qp(c.client->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
    SHOW_VERB(post_send(c.client->qp, 2, text_buffer(c.client->pd, "held")));
    next_async_event(c.client->verbs, c.client->qp);
    NO_WC(c.server->recv_cq);
    QP_STATE(c.client->qp);
}

CASE(request_datagram_limits) {
    struct rdma_cm_id *id = add_qp(bound(new_udp_id("id"), device(0)));
    struct ibv_send_wr wr = {.wr_id = 1, .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(7)};
    wr.wr.ud = (typeof(wr.wr.ud)){path_to_self(id, &id->route.addr.addr.ibaddr.sgid),
                                  id->qp->qp_num, RDMA_UDP_QKEY};
    struct span text = text_buffer(id->pd, "ping"), inbox = buffer(id->pd, ALL_ACCESS);
    section("with no receive posted, it is lost");
    MUST(post_request(id->qp, wr, text));
    settle();
    MUST(post_recv(id->qp, 2, inbox));
    NO_WC(id->recv_cq);

    section("the last 20 bytes of the header are IPv4's");
    MUST(post_request(id->qp, wr, text));
    struct ibv_wc wc = await_success(id->recv_cq);
    printf("byte_len=%u flags=%#x immediate=%u\n", wc.byte_len, wc.wc_flags, ntohl(wc.imm_data));
    printf("version=%#x protocol=%d\n", inbox.bytes[20], inbox.bytes[29]);
    FACT(!memcmp(inbox.bytes + 32, &((struct sockaddr_in *)device(0))->sin_addr, 4));
}

CASE(request_extended) {
    struct link c = {.listener = new_listener()};
    c.client = routed(new_id("client"), device(port_of(c.listener)));
    struct ibv_cq_ex *cq = ibv_create_cq_ex(
        c.client->verbs, &(struct ibv_cq_init_attr_ex){.cqe = 8, .wc_flags = IBV_WC_STANDARD_FLAGS});
    REQUIRE(cq);
    struct ibv_qp_init_attr_ex shape = {
        .send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .cap = {4, 4, 1, 1, 32},
        .qp_type = IBV_QPT_RC, .comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ};
    MUST(rdma_create_qp_ex(c.client, &shape));
    MUST(rdma_connect(c.client, usual()));
    c.server = add_qp(skip_request(c.listener->channel, "server"));
    MUST(rdma_accept(c.server, usual()));
    skip_event(c.client->channel, RDMA_CM_EVENT_ESTABLISHED);
    FACT(ibv_qp_to_qp_ex(c.server->qp) == NULL);

    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(c.client->qp);
    struct span remote = buffer(c.server->pd, ALL_ACCESS), local = buffer(c.client->pd, ALL_ACCESS);
    for (int aborts = 1; aborts >= 0; aborts--) {
        ibv_wr_start(qp);
        qp->wr_id = 10 + aborts, qp->wr_flags = 0;
        ibv_wr_rdma_write(qp, remote.rkey, (uintptr_t)remote.bytes + aborts * 5);
        ibv_wr_set_sge(qp, local.lkey, (uintptr_t)strcpy(local.bytes, "batch"), 5);
        qp->wr_id = 20 + aborts, qp->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_rdma_read(qp, remote.rkey, (uintptr_t)remote.bytes);
        ibv_wr_set_sge(qp, local.lkey, (uintptr_t)local.bytes + 100, 10);
        if (aborts)
            ibv_wr_abort(qp);
        else
            SHOW_VERB(ibv_wr_complete(qp));
    }
    for (int waited = 0; ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}); waited++, usleep(1000))
        REQUIRE(waited < PATIENCE_MS);
    printf("wr_id=%d status=%d opcode=%d byte_len=%u read=\"%s\"\n", (int)cq->wr_id, cq->status,
           ibv_wc_read_opcode(cq), ibv_wc_read_byte_len(cq), local.bytes + 100);
    FACT(ibv_wc_read_qp_num(cq) == c.client->qp->qp_num);
    ibv_end_poll(cq);
    SHOW_VERB(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
}
