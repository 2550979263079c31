// Probes in two halves, for two hosts. RDMA_ADDR and RDMA_PORT are the server's.
#include "../probes/probe.h"

#include "../support/network.h"
#include "../support/outcomes.h"

#include <arpa/inet.h>

enum { LONG_PATIENCE_MS = 120000, ODD_LENGTH = 2501 };

// Where the server's buffer is. It travels as private data.
struct offer {
    uint64_t address;
    uint32_t rkey;
};

static int port(void) { return atoi(getenv("RDMA_PORT")); }

static struct rdma_cm_id *listener(int backlog) {
    struct rdma_cm_id *id = listening(new_id("listener"), device(port()), backlog);
    puts("listening");
    // In a busy guest, the client can take long to start.
    REQUIRE(readable(id->channel->fd, LONG_PATIENCE_MS));
    return id;
}

static struct rdma_cm_id *request(void) {
    return add_qp(NEXT_REQUEST(listener(4)->channel, "server"));
}

static struct rdma_cm_id *accepted(void) {
    struct rdma_cm_id *id = request();
    MUST(rdma_accept(id, with_text("welcome")));
    NEXT_EVENT(id->channel);
    return id;
}

static struct rdma_cm_id *connecting(int to) {
    struct rdma_cm_id *id = new_client("client", to);
    MUST(rdma_connect(id, with_text("hello")));
    NEXT_EVENT(id->channel);
    return id;
}

static void accept_offering(struct rdma_cm_id *id, struct span memory) {
    struct offer offer = {(uintptr_t)memory.bytes, memory.rkey};
    struct rdma_conn_param *reply = usual();
    reply->private_data = &offer;
    reply->private_data_len = sizeof offer;
    MUST(rdma_accept(id, reply));
    skip_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

static void hang_up(struct rdma_cm_id *id) {
    SHOW(rdma_disconnect(id));
    NEXT_EVENT(id->channel);
    NEXT_EVENT(id->channel);
}

static void be_hung_up_on(struct rdma_cm_id *id) {
    NEXT_EVENT(id->channel);
    SHOW(rdma_disconnect(id));
    NEXT_EVENT(id->channel);
}

CASE(reject_server) {
    struct rdma_cm_id *id = request();
    SHOW(rdma_reject(id, letters(), 148));
}

CASE(reject_client) {
    section("nobody listens");
    connecting(port() + 1);
    struct rdma_cm_id *datagrams = routed(new_udp_id("datagrams"), device(port()));
    MUST(rdma_connect(add_qp(datagrams), usual()));
    NEXT_EVENT(datagrams->channel);
    section("the listener refuses");
    connecting(port());
}

CASE(client_disconnects_server) { be_hung_up_on(accepted()); }
CASE(client_disconnects_client) { hang_up(connecting(port())); }
CASE(server_disconnects_server) { hang_up(accepted()); }
CASE(server_disconnects_client) { be_hung_up_on(connecting(port())); }

CASE(client_dies_server) { be_hung_up_on(accepted()); }

CASE(client_dies_client) {
    connecting(port());
    settle();
    _exit(0);
}

CASE(server_dies_server) {
    accepted();
    _exit(0);
}

CASE(server_dies_client) { be_hung_up_on(connecting(port())); }

CASE(server_dies_early_server) {
    request();
    _exit(0);
}

CASE(server_dies_early_client) { connecting(port()); }

static void show_receive(struct rdma_cm_id *id) {
    struct ibv_wc wc;
    for (int waited = 0; !ibv_poll_cq(id->recv_cq, 1, &wc); waited += 5) {
        REQUIRE(waited < PATIENCE_MS);
        usleep(5000);
    }
    printf("received: %s opcode=%d byte_len=%u", ibv_wc_status_str(wc.status), wc.opcode,
           wc.byte_len);
    printf(" immediate=%#x\n", wc.wc_flags & IBV_WC_WITH_IMM ? ntohl(wc.imm_data) : 0);
}

static void fill(struct span memory) {
    for (uint32_t i = 0; i < memory.length; i++)
        memory.bytes[i] = i % 251 + 1;
}

CASE(operations_server) {
    struct rdma_cm_id *id = request();
    struct span open = buffer(id->pd, ALL_ACCESS), inbox = buffer(id->pd, ALL_ACCESS);
    struct span expected = buffer(id->pd, ALL_ACCESS);
    fill(part(expected, 0, ODD_LENGTH));
    accept_offering(id, open);
    // The first send finds no receive.
    settle();
    for (int i = 0; i < 3; i++)
        MUST(post_recv(id->qp, i, inbox));
    for (int i = 0; i < 3; i++)
        show_receive(id);
    skip_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
    FACT(!memcmp(inbox.bytes, expected.bytes, BUFFER_SIZE));
    FACT(!memcmp(open.bytes + 8, expected.bytes, BUFFER_SIZE - 8));
    printf("word=%#lx\n", *(uint64_t *)open.bytes);
    QP_STATE(id->qp);
}

static void perform(struct rdma_cm_id *id, struct ibv_send_wr wr, struct span local) {
    wr.send_flags = IBV_SEND_SIGNALED;
    MUST(post_request(id->qp, wr, local));
    NEXT_WC(id->send_cq);
}

CASE(operations_client) {
    struct rdma_cm_id *id = new_client("client", port());
    MUST(rdma_connect(id, usual()));
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(id->channel, &event));
    REQUIRE(event->event == RDMA_CM_EVENT_ESTABLISHED);
    struct offer at = *(const struct offer *)event->param.conn.private_data;
    struct span out = part(buffer(id->pd, ALL_ACCESS), 0, ODD_LENGTH);
    struct span in = part(buffer(id->pd, ALL_ACCESS), 0, ODD_LENGTH);
    fill(out);

    perform(id, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, part(out, 0, 0));
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = htonl(0x01020304)};
    perform(id, wr, out);
    wr.wr.rdma.remote_addr = at.address + 8;
    wr.wr.rdma.rkey = at.rkey;
    wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    perform(id, wr, out);
    wr.opcode = IBV_WR_RDMA_READ;
    perform(id, wr, in);
    FACT(!memcmp(in.bytes, out.bytes, ODD_LENGTH));

    struct ibv_send_wr atomics[] = {
        {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = {at.address, 0x100000002, 0, at.rkey}},
        {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .wr.atomic = {at.address, 1, 5, at.rkey}},
        {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .wr.atomic = {at.address, 0x100000002, 7, at.rkey}},
    };
    for (int i = 0; i < 3; i++) {
        perform(id, atomics[i], part(in, 0, 8));
        printf("old=%#lx\n", *(uint64_t *)in.bytes);
    }

    section("past the end of the region");
    wr.opcode = IBV_WR_RDMA_WRITE;
    wr.wr.rdma.remote_addr = at.address + BUFFER_SIZE - 4;
    perform(id, wr, part(out, 0, 8));
    MUST(rdma_disconnect(id));
}

// RDMA_CUT is a command that cuts the link.
static struct rdma_cm_id *cut_off(void) {
    struct rdma_cm_id *id = new_client("client", port());
    MUST(set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 14));
    // Soft-RoCE takes a count of 7 to mean for ever.
    struct rdma_conn_param *request = usual();
    request->retry_count = 3;
    MUST(rdma_connect(id, request));
    skip_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
    MUST(system(getenv("RDMA_CUT")));
    return id;
}

static void send_in_vain(struct rdma_cm_id *id, int first) {
    for (int i = first; i <= first + 1; i++)
        MUST(post_send(id->qp, i, text_buffer(id->pd, "lost")));
    NEXT_WC(id->send_cq);
    NEXT_WC(id->send_cq);
    QP_STATE(id->qp);
    NO_EVENT(id->channel);
}

CASE(cut_link_client) {
    struct rdma_cm_id *id = cut_off();
    send_in_vain(id, 1);

    section("a neighbour that does not answer");
    struct sockaddr_in *absent = (struct sockaddr_in *)device(port());
    absent->sin_addr.s_addr = htonl(ntohl(absent->sin_addr.s_addr) + 100);
    struct rdma_cm_id *seeker = new_id("seeker");
    SHOW(rdma_resolve_addr(seeker, NULL, (struct sockaddr *)absent, 300));
    NEXT_EVENT(seeker->channel);
}

CASE(cut_link_handshakes_client) {
    struct rdma_cm_id *late = new_client("late", port()), *id = cut_off();
    SHOW(rdma_connect(late, usual()));
    SHOW(rdma_disconnect(id));
    REQUIRE(readable(late->channel->fd, LONG_PATIENCE_MS));
    NEXT_EVENT(late->channel);
    NEXT_EVENT(id->channel);
}

// In the next three, RDMA_CUT is a command that makes a failure, and RDMA_MEND one that ends it.

static void run(const char *variable) { MUST(system(getenv(variable))); }

// Its requests fail after seven tries of a second.
static struct rdma_cm_id *working(const char *name) {
    struct rdma_cm_id *id = new_client(name, port());
    MUST(set_byte(id, RDMA_OPTION_ID_ACK_TIMEOUT, 18));
    struct rdma_conn_param *request = usual();
    request->retry_count = 6;
    MUST(rdma_connect(id, request));
    NEXT_EVENT(id->channel);
    MUST(post_send(id->qp, 1, text_buffer(id->pd, "first")));
    NEXT_WC(id->send_cq);
    return id;
}

static void show_silence(struct rdma_cm_id *id) {
    NO_EVENT(id->channel);
    FACT(readable(id->verbs->async_fd, 0));
    FACT(port_state(id->verbs) == IBV_PORT_ACTIVE);
    QP_STATE(id->qp);
}

CASE(partition_client) {
    struct rdma_cm_id *id = working("client");
    section("a short partition");
    run("RDMA_CUT");
    show_silence(id);
    MUST(post_send(id->qp, 2, text_buffer(id->pd, "late")));
    NO_WC(id->send_cq);
    run("RDMA_MEND");
    NEXT_WC(id->send_cq);

    section("a long one");
    run("RDMA_CUT");
    send_in_vain(id, 3);
    struct rdma_cm_id *late = new_client("late", port());
    SHOW(rdma_connect(late, usual()));
    NO_EVENT(late->channel);

    section("healed");
    run("RDMA_MEND");
    NEXT_EVENT(late->channel);
    QP_STATE(id->qp);
    hang_up(id);
    working("again");
}

CASE(link_flap_client) {
    struct rdma_cm_id *id = working("client");
    section("down");
    run("RDMA_CUT");
    await_port(id->verbs, IBV_PORT_DOWN);
    printf("PORT_ERR: %d\n", count_events(id->verbs, IBV_EVENT_PORT_ERR, GRACE_MS));
    send_in_vain(id, 3);

    section("up");
    run("RDMA_MEND");
    await_port(id->verbs, IBV_PORT_ACTIVE);
    FACT(count_events(id->verbs, IBV_EVENT_PORT_ACTIVE, GRACE_MS) > 0);
    // That is all that Soft-RoCE can show, since its own QP for connection messages has failed too.
    QP_STATE(id->qp);
}

CASE(power_loss_client) {
    struct rdma_cm_id *id = working("client"), *idle = working("idle");
    section("the server's host loses its power");
    run("RDMA_CUT");
    show_silence(id);
    send_in_vain(id, 3);

    section("it is back, with no server");
    run("RDMA_MEND");
    show_silence(idle);
    send_in_vain(idle, 3);
    hang_up(id);
    connecting(port());
}

// No device has a loopback address, on a host whose devices belong to interfaces.
CASE(loopback_client) {
    struct rdma_cm_id *local = new_id("local");
    SHOW(rdma_bind_addr(local, address("127.0.0.1", 0)));
    FACT(local->verbs);
    SHOW(rdma_listen(local, 1));
    SHOW(rdma_bind_addr(new_id("local6"), address("::1", 0)));
}

// The server for those four. It ends on SIGTERM.
CASE(receiver) {
    struct rdma_event_channel *channel = listener(4)->channel;
    for (struct rdma_cm_event *event; !rdma_get_cm_event(channel, &event);) {
        struct rdma_cm_id *id = event->id;
        bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
        bool is_end = event->event == RDMA_CM_EVENT_DISCONNECTED;
        rdma_ack_cm_event(event);
        if (is_request) {
            struct span inbox = buffer(add_qp(id)->pd, ALL_ACCESS);
            for (int i = 0; i < 4; i++)
                MUST(post_recv(id->qp, i, inbox));
            MUST(rdma_accept(id, usual()));
        } else if (is_end) {
            MUST(rdma_disconnect(id));
        }
    }
}

// The rest are servers for peers that are played by hand. They end on SIGTERM.

CASE(idle) {
    accepted();
    pause();
}

// Opens the middle of a buffer, and says at the end what became of all of it.
CASE(guarded) {
    struct rdma_cm_id *id = request();
    static char memory[3 * BUFFER_SIZE], zeros[BUFFER_SIZE];
    struct ibv_mr *mr = ibv_reg_mr(id->pd, memory + BUFFER_SIZE, BUFFER_SIZE, ALL_ACCESS);
    REQUIRE(mr);
    accept_offering(id, (struct span){mr->addr, BUFFER_SIZE, mr->lkey, mr->rkey});
    puts("established");
    REQUIRE(readable(id->channel->fd, LONG_PATIENCE_MS));
    NEXT_EVENT(id->channel);
    printf("holds \"%.16s\"\n", memory + BUFFER_SIZE);
    FACT(!memcmp(memory, zeros, BUFFER_SIZE));
    FACT(!memcmp(memory + 2 * BUFFER_SIZE, zeros, BUFFER_SIZE));
    pause();
}

// Reads no request until one comes to the next port, and then counts them.
CASE(flooded) {
    struct rdma_cm_id *gate = listening(new_id("gate"), device(port() + 1), 1), *id = listener(8);
    REQUIRE(readable(gate->channel->fd, LONG_PATIENCE_MS));
    int count = 0;
    for (; readable(id->channel->fd, 0); count++)
        skip_request(id->channel, "caller");
    printf("%d requests\n", count);
    pause();
}
