// What becomes of paths, events and the GID table when addresses and links come and go.
#include "probe.h"

#include "../support/check.h"
#include "../support/network.h"
#include "../support/outcomes.h"

#include <sys/wait.h>

enum { QUIET_MS = 500 };

static void remove_ipv6_address(struct ibv_context *verbs) {
    change_network("ip addr del fd18::2/64 dev $interface");
    AWAIT(gid_place(verbs, address("fd18::2", 0)) < 0);
}

static void add_ipv6_address(struct ibv_context *verbs) {
    change_network("ip addr add fd18::2/64 dev $interface nodad");
    AWAIT(gid_place(verbs, address("fd18::2", 0)) >= 0);
}

static struct pair pair_between(struct ibv_pd *pd, struct sockaddr *from, struct sockaddr *to) {
    struct pair pair = pair_up(pd, new_end(pd, IBV_QPT_RC), new_end(pd, IBV_QPT_RC));
    pair.from.attr.ah_attr = path_between(pd->context, from, to);
    pair.to.attr.ah_attr = path_between(pd->context, to, from);
    start_both(&pair);
    return pair;
}

static void show_write(const char *label, struct pair *pair) {
    struct span data = part(buffer(pair->pd, ALL_ACCESS), 0, 64);
    MUST(post_write(pair->from.qp, 1, data, buffer(pair->pd, ALL_ACCESS)));
    show_outcome(label, pair->from.qp->send_cq);
}

static void show_datagram(const char *label, struct ibv_qp *qp, struct ibv_ah *ah) {
    MUST(post_datagram(qp, ah, qp->qp_num, QKEY, part(buffer(qp->pd, ALL_ACCESS), 0, 8)));
    show_outcome(label, qp->send_cq);
}

static struct ibv_qp *datagram_qp(struct ibv_pd *pd) {
    struct end end = new_end(pd, IBV_QPT_UD);
    start_end(&end);
    return end.qp;
}

CASE_WITH(net_change_source_removed, OWN_NETWORK) {
    struct ibv_pd *pd = on_device()->pd;
    add_address(pd->context, "198.18.0.4");
    struct pair pair = pair_between(pd, address("198.18.0.4", 0), device(0));
    struct pair other = pair_between(pd, device(0), device(0));
    show_write("before", &pair);
    remove_address(pd->context, "198.18.0.4");
    show_qp_state("sender", pair.from.qp);
    show_write("after", &pair);
    show_qp_state("sender", pair.from.qp);
    show_write("on another address", &other);
}

CASE_WITH(net_change_destination_removed, OWN_NETWORK) {
    struct ibv_pd *pd = on_device()->pd;
    add_address(pd->context, "198.18.0.5");
    struct pair pair = pair_between(pd, device(0), address("198.18.0.5", 0));
    show_write("before", &pair);
    remove_address(pd->context, "198.18.0.5");
    show_write("after", &pair);
}

CASE_WITH(net_change_address_returns, OWN_NETWORK) {
    struct ibv_pd *pd = on_device()->pd;
    struct sockaddr *own = address("198.18.0.6", 0);
    add_address(pd->context, "198.18.0.6");
    struct pair old = pair_between(pd, own, own);
    remove_address(pd->context, "198.18.0.6");
    add_address(pd->context, "198.18.0.6");
    show_write("the old path", &old);
    struct pair fresh = pair_between(pd, own, own);
    show_write("a new path", &fresh);
    remove_address(pd->context, "198.18.0.6");
}

CASE_WITH(net_change_under_connection, OWN_NETWORK) {
    struct ibv_context *verbs = on_device()->verbs;
    add_address(verbs, "198.18.0.7");
    struct rdma_cm_id *listener = listening(new_id("listener"), address("198.18.0.7", 0), 1);
    struct rdma_cm_id *client = routed(new_id("client"), address("198.18.0.7", port_of(listener)));
    FACT(gid_place(verbs, rdma_get_local_addr(client)) == gid_place(verbs, device(0)));
    MUST(rdma_connect(add_qp(client), usual()));
    struct rdma_cm_event *request;
    MUST(rdma_get_cm_event(listener->channel, &request));
    MUST(rdma_accept(add_qp(request->id), usual()));
    NEXT_EVENT(client->channel);

    remove_address(verbs, "198.18.0.7");
    FACT(readable(client->channel->fd, QUIET_MS));
    MUST(post_send(request->id->qp, 1, part(buffer(request->id->pd, ALL_ACCESS), 0, 8)));
    show_outcome("server", request->id->qp->send_cq);
    show_qp_state("client", client->qp);
    SHOW(rdma_bind_addr(new_id("late"), address("198.18.0.7", 0)));
}

CASE_WITH(net_change_under_address_handle, OWN_NETWORK) {
    struct ibv_pd *pd = on_device()->pd;
    add_address(pd->context, "198.18.0.8");
    struct ibv_ah_attr path = path_between(pd->context, address("198.18.0.8", 0), device(0));
    struct ibv_ah *ah = ibv_create_ah(pd, &path);
    REQUIRE(ah);
    struct ibv_qp *qp = datagram_qp(pd);
    show_datagram("before", qp, ah);
    remove_address(pd->context, "198.18.0.8");
    show_datagram("after", qp, ah);
    SHOW_MADE(ibv_create_ah, pd, &path);
}

CASE_WITH(net_change_ipv6, SLOW | OWN_NETWORK) {
    struct ibv_pd *pd = on_device()->pd;
    add_ipv6_address(pd->context);
    printf("GID_CHANGE: %d\n", count_events(pd->context, IBV_EVENT_GID_CHANGE, QUIET_MS));
    struct pair pair = pair_between(pd, address("fd18::2", 0), address("fd18::2", 0));
    show_write("before", &pair);
    remove_ipv6_address(pd->context);
    printf("GID_CHANGE: %d\n", count_events(pd->context, IBV_EVENT_GID_CHANGE, QUIET_MS));
    show_write("after", &pair);
}

static int place_in_new_process(const char *host) {
    int status;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0)
        _exit(gid_place(ibv_open_device(ibv_get_device_list(NULL)[0]), address(host, 0)));
    REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

CASE_WITH(net_change_indices_stay, OWN_NETWORK) {
    struct ibv_context *verbs = on_device()->verbs;
    add_address(verbs, "198.18.0.9");
    add_address(verbs, "198.18.0.10");
    int first = gid_place(verbs, address("198.18.0.9", 0));
    int second = gid_place(verbs, address("198.18.0.10", 0));
    remove_address(verbs, "198.18.0.9");
    FACT(gid_place(verbs, address("198.18.0.10", 0)) == second);
    FACT(place_in_new_process("198.18.0.10") == second);
    SHOW_VERB(ibv_query_gid_ex(verbs, 1, first, &(struct ibv_gid_entry){0}, 0));
    add_address(verbs, "198.18.0.11");
    FACT(gid_place(verbs, address("198.18.0.11", 0)) == first);
    remove_address(verbs, "198.18.0.10");
    remove_address(verbs, "198.18.0.11");
}

CASE_WITH(net_change_unused_interface, SLOW | OWN_NETWORK) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct ibv_context *verbs = pair.pd->context;
    change_network("ip link add spare0 type veth peer name spare1 && "
                   "ip addr add 198.19.0.1/24 dev spare0 && "
                   "ip link set spare0 up && ip link set spare1 up");
    change_network("ip link set spare0 down");
    FACT(readable(verbs->async_fd, QUIET_MS));
    puts(ibv_port_state_str(port_state(verbs)));
    change_network("ip link del spare0");
    FACT(readable(verbs->async_fd, QUIET_MS));
    show_write("afterwards", &pair);
}

CASE_WITH(net_change_ipv6_hop_limit, OWN_NETWORK) {
    change_network("cd /proc/sys/net/ipv6/conf; echo 33 >lo/hop_limit; echo 44 >$interface/hop_limit");
    struct rdma_cm_id *client = routed(new_id("client"), address("fd18::1", 7));
    change_network("cd /proc/sys/net/ipv6/conf; echo 64 >lo/hop_limit; echo 64 >$interface/hop_limit");
    printf("hop_limit=%d\n", client->route.path_rec->hop_limit);
}

static void show_port_event(struct ibv_context *verbs) {
    struct ibv_async_event event;
    do {
        REQUIRE(readable(verbs->async_fd, OUTCOME_MS));
        MUST(ibv_get_async_event(verbs, &event));
        ibv_ack_async_event(&event);
    } while (event.event_type == IBV_EVENT_GID_CHANGE);
    struct ibv_port_attr port;
    MUST(ibv_query_port(verbs, 1, &port));
    printf("%s on port %d: %s, phys_state=%d\n", ibv_event_type_str(event.event_type),
           event.element.port_num, ibv_port_state_str(port.state), port.phys_state);
}

// The guest's interface is a dummy. That of in-netns is a veth, whose carrier is its peer.
CASE_WITH(net_change_carrier, SLOW | OWN_NETWORK) {
    struct pair hasty = started_pair(IBV_QPT_RC);
    struct ibv_pd *pd = hasty.pd;
    struct pair patient = pair_up(pd, new_end(pd, IBV_QPT_RC), new_end(pd, IBV_QPT_RC));
    patient.from.attr.timeout = 18, patient.from.attr.retry_cnt = 7;
    start_both(&patient);
    show_write("before", &hasty);

    change_network("ip link set $interface carrier off 2>/dev/null || ip link set net1 down");
    show_port_event(pd->context);
    show_qp_state("sender", hasty.from.qp);
    one_send(&patient, 8, 8);
    show_write("with few retries", &hasty);

    change_network("ip link set $interface carrier on 2>/dev/null || ip link set net1 up");
    show_port_event(pd->context);
    show_outcome("with many retries", patient.from.qp->send_cq);
    show_outcome("its receiver", patient.to.qp->recv_cq);
    show_write("afterwards", &patient);
}

// Afterwards the guest makes no more connections.
CASE_WITH(net_link_down_work, SLOW | OWN_NETWORK | OWN_BOOT) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct ibv_pd *pd = pair.pd;
    struct ibv_qp *datagrams = datagram_qp(pd);
    struct end idle = new_end(pd, IBV_QPT_RC);
    struct ibv_ah_attr path = path_between(pd->context, device(0), device(0));
    struct ibv_ah *ah = ibv_create_ah(pd, &path);
    REQUIRE(ah);
    MUST(post_recv(pair.to.qp, 2, part(buffer(pd, ALL_ACCESS), 0, 8)));
    show_write("before", &pair);

    change_network("ip link set $interface down");
    show_port_event(pd->context);
    show_outcome("a posted receive", pair.to.qp->recv_cq);
    show_write("during", &pair);
    show_qp_state("UD", datagrams);
    show_qp_state("never started", idle.qp);
    show_datagram("a new UD QP", datagram_qp(pd), ah);
    FACT(gid_place(pd->context, device(0)) >= 0);
    struct pair late = new_pair(IBV_QPT_RC);
    SHOW_VERB(step(&late.from, IBV_QPS_INIT));
    SHOW_VERB(step(&late.from, IBV_QPS_RTR));
    struct rdma_cm_id *routed_by_kernel = new_id("no source"), *with_source = new_id("source");
    SHOW(rdma_resolve_addr(routed_by_kernel, NULL, device(7), 1000));
    NEXT_EVENT(routed_by_kernel->channel);
    SHOW(rdma_resolve_addr(with_source, device(0), device(7), 1000));
    if (readable(with_source->channel->fd, OUTCOME_MS))
        NEXT_EVENT(with_source->channel);

    change_network("ip link set $interface up");
    show_port_event(pd->context);
    show_write("the old QP", &pair);
    struct pair fresh = started_pair(IBV_QPT_RC);
    show_write("a new QP", &fresh);
    show_datagram("the old address handle", datagram_qp(pd), ah);
}
