// Mistakes that real programs have made. Each case makes one, and then does the same thing right.
// The writes go to a second process.
#include "probe.h"

#include "../support/network.h"
#include "../support/outcomes.h"

// What each process tells the other before they connect. The responder is on RDMA_ADDR.
struct introduction {
    uint32_t qp_num;
    char host[INET6_ADDRSTRLEN];
    struct span region;
};

// Connects its QP afresh for each introduction that it hears.
static void responder(int fd) {
    struct ibv_pd *pd = on_device()->pd;
    struct end end = new_end(pd, IBV_QPT_RC);
    struct introduction own = {.qp_num = end.qp->qp_num, .region = buffer(pd, ALL_ACCESS)}, writer;
    while (read(fd, &writer, sizeof writer) == sizeof writer) {
        MUST(force_state(end.qp, IBV_QPS_RESET));
        end.attr.dest_qp_num = writer.qp_num;
        end.attr.ah_attr = path_between(pd->context, device(0), address(writer.host, 0));
        start_end(&end);
        REQUIRE(write(fd, &own, sizeof own) == sizeof own);
    }
}

struct writer {
    struct peer responder;
    struct ibv_context *verbs;
    struct end end;
    struct span remote;
};

static struct writer new_writer(void) {
    struct writer writer = {.responder = start_peer(responder)};
    struct rdma_cm_id *id = on_device();
    writer.verbs = id->verbs;
    writer.end = new_end(id->pd, IBV_QPT_RC);
    return writer;
}

// Leaves the writer's QP in RESET, and the responder ready for writes that come from `host`.
static void introduce(struct writer *writer, const char *host) {
    struct introduction own = {.qp_num = writer->end.qp->qp_num}, theirs;
    snprintf(own.host, sizeof own.host, "%s", host);
    MUST(force_state(writer->end.qp, IBV_QPS_RESET));
    REQUIRE(write(writer->responder.fd, &own, sizeof own) == sizeof own);
    REQUIRE(read(writer->responder.fd, &theirs, sizeof theirs) == sizeof theirs);
    writer->end.attr.dest_qp_num = theirs.qp_num;
    writer->remote = theirs.region;
}

static void connect_from(struct writer *writer, const char *host) {
    introduce(writer, host);
    start_end(&writer->end);
}

static struct ibv_cq *start_write(struct writer *writer) {
    struct ibv_qp *qp = writer->end.qp;
    MUST(post_write(qp, 1, buffer(qp->pd, ALL_ACCESS), writer->remote));
    return qp->send_cq;
}

// Linux moves a QP to the error state a moment after its failed completion, even if the program
// has reset it in the meantime.
static void show_write(const char *label, struct writer *writer) {
    next_wc(label, start_write(writer));
    settle();
}

// Each end takes the path MTU from its own port.
CASE(mistake_mtu_mismatch) {
    struct writer writer = new_writer();
    writer.end.attr.path_mtu = IBV_MTU_4096;
    connect_from(&writer, device_host());
    show_write("with a larger MTU than the responder's", &writer);

    writer.end.attr.path_mtu = IBV_MTU_1024;
    connect_from(&writer, device_host());
    show_write("with the same MTU", &writer);
}

// The ends exchange their IPv4 GIDs, but sgid_index stays 0, which is a link-local address.
CASE_WITH(mistake_sgid_unset, OWN_NETWORK) {
    struct writer writer = new_writer();
    struct ibv_ah_attr right = writer.end.attr.ah_attr;
    writer.end.attr.ah_attr.grh.sgid_index = 0;
    introduce(&writer, device_host());
    MUST(step(&writer.end, IBV_QPS_INIT));
    SHOW_VERB(step(&writer.end, IBV_QPS_RTR));

    writer.end.attr.ah_attr = right;
    connect_from(&writer, device_host());
    show_write("from the IPv4 GID", &writer);
}

// A failed completion is sorted by its opcode, which is valid only after a success.
CASE(mistake_opcode_on_error) {
    struct pair p = started_pair(IBV_QPT_RC);
    MUST(post_recv(p.to.qp, 2, buffer(p.pd, ALL_ACCESS)));
    MUST(force_state(p.to.qp, IBV_QPS_ERR));
    struct ibv_wc wc = show_outcome("receive", p.to.qp->recv_cq);
    FACT(wc.opcode & IBV_WC_RECV);
    FACT(wc.wr_id == 2);
}

// A GID index is remembered across GID_CHANGE, and by then stands for another address.
CASE_WITH(mistake_gid_moved, OWN_NETWORK) {
    const char *moving = "198.18.0.4", *intruding = "198.18.0.5";
    struct writer writer = new_writer();
    add_address(writer.verbs, moving);
    writer.end.attr.ah_attr = path_between(writer.verbs, address(moving, 0), device(0));
    remove_address(writer.verbs, moving);
    add_address(writer.verbs, intruding);
    add_address(writer.verbs, moving);
    FACT(count_events(writer.verbs, IBV_EVENT_GID_CHANGE, GRACE_MS) > 0);
    connect_from(&writer, moving);
    show_write("with the old index", &writer);

    writer.end.attr.ah_attr = path_between(writer.verbs, address(moving, 0), device(0));
    connect_from(&writer, moving);
    show_write("with the new index", &writer);
    remove_address(writer.verbs, intruding);
    remove_address(writer.verbs, moving);
}

// PORT_ACTIVE is taken to revive a QP that failed during the outage.
CASE_WITH(mistake_port_flap, SLOW | OWN_NETWORK | OWN_BOOT) {
    struct writer writer = new_writer();
    connect_from(&writer, device_host());
    change_network("ip link set $interface down");
    await_port(writer.verbs, IBV_PORT_DOWN);
    next_wc_fails("during the outage", start_write(&writer));
    change_network("ip link set $interface up");
    await_port(writer.verbs, IBV_PORT_ACTIVE);
    FACT(count_events(writer.verbs, IBV_EVENT_PORT_ACTIVE, OUTCOME_MS) > 0);
    show_write("after the outage", &writer);

    writer.end.attr.ah_attr = path_between(writer.verbs, device(0), device(0));
    connect_from(&writer, device_host());
    show_write("after connecting again", &writer);
}
