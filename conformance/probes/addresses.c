// The less usual ways of naming a peer: other families and spaces, and librdmacm's short cuts.
#include "probe.h"

#include <infiniband/ib.h>
#include <rdma/rdma_verbs.h>

CASE(address_endpoints) {
    struct rdma_addrinfo *passive, *active;
    struct rdma_addrinfo hints = {.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP};
    struct rdma_cm_id *listener, *client, *server;
    char port[8];
    sprintf(port, "%d", free_port());
    SHOW(rdma_getaddrinfo(NULL, port, &hints, &passive));
    hints.ai_flags = 0;
    SHOW(rdma_getaddrinfo(device_host(), port, &hints, &active));
    FACT(active->ai_family == AF_INET && active->ai_qp_type == IBV_QPT_RC);
    SHOW(rdma_create_ep(&listener, passive, NULL, qp_shape(IBV_QPT_RC, NULL)));
    SHOW(rdma_listen(listener, 0));
    SHOW(rdma_create_ep(&client, active, NULL, qp_shape(IBV_QPT_RC, NULL)));
    SHOW(rdma_migrate_id(client, new_channel()));
    SHOW(rdma_connect(client, NULL));
    SHOW(rdma_get_request(listener, &server));
    FACT(rdma_get_dst_port(server) == rdma_get_src_port(client));
    SHOW(rdma_reject(server, NULL, 0));
    NEXT_EVENT(client->channel);
    rdma_destroy_ep(server);
    rdma_destroy_ep(listener);
    rdma_destroy_ep(client);
}

CASE(address_infiniband) {
    struct rdma_cm_id *known = bound(new_id("known"), device(0));
    struct sockaddr_ib any_ib = {.sib_family = AF_IB, .sib_pkey = 0xffff}, own = any_ib;
    memcpy(&own.sib_addr, &known->route.addr.addr.ibaddr.sgid, sizeof own.sib_addr);
    const enum rdma_port_space spaces[] = {RDMA_PS_IB, RDMA_PS_TCP};
    for (int i = 0; i < 2; i++) {
        section(i ? "RDMA_PS_TCP" : "RDMA_PS_IB");
        struct rdma_cm_id *id = id_on(new_channel(), "id", spaces[i]);
        SHOW(rdma_bind_addr(id, (struct sockaddr *)&own));
        SHOW(rdma_bind_addr(id, (struct sockaddr *)&any_ib));
        FACT(rdma_get_local_addr(id)->sa_family == AF_IB && port_of(id));
        SHOW(rdma_listen(id, 1));
        id = id_on(new_channel(), "id", spaces[i]);
        SHOW(rdma_resolve_addr(id, NULL, (struct sockaddr *)&own, 2000));
        NEXT_EVENT(id->channel);
        SHOW(rdma_resolve_route(id, 2000));
    }
}

CASE(address_families) {
    section("mixed");
    SHOW(rdma_resolve_addr(new_id("id"), device(0), device6(1), 2000));
    SHOW(rdma_resolve_addr(bound(new_id("id"), any6(0)), NULL, device(1), 2000));
    section("IPv4 within IPv6");
    char mapped[64];
    sprintf(mapped, "::ffff:%s", device_host());
    SHOW(rdma_bind_addr(new_id("id"), address(mapped, 0)));
    SHOW(rdma_resolve_addr(new_id("id"), NULL, address(mapped, 1), 2000));
    section("an IPv4 request for the IPv6 wildcard");
    struct rdma_cm_id *listener = new_id("listener");
    MUST(set_flag(listener, RDMA_OPTION_ID_AFONLY, 0));
    listening(listener, any6(0), 1);
    MUST(rdma_connect(new_client("client", port_of(listener)), usual()));
    struct rdma_cm_id *server = skip_request(listener->channel, "server");
    FACT(rdma_get_local_addr(server)->sa_family == AF_INET);
    FACT(rdma_get_peer_addr(server)->sa_family == AF_INET);
}

CASE(address_options) {
    struct rdma_cm_id *listener = new_listener(), *client = new_id("client");
    SHOW(set_byte(client, RDMA_OPTION_ID_TOS, 0x68));
    SHOW(set_byte(client, RDMA_OPTION_ID_ACK_TIMEOUT, 14));
    MUST(rdma_connect(add_qp(routed(client, device(port_of(listener)))), usual()));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    MUST(rdma_accept(server, usual()));
    skip_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
    struct rdma_cm_id *ends[] = {client, server};
    for (int i = 0; i < 2; i++) {
        struct ibv_qp_attr attr;
        struct ibv_sa_path_rec *path = ends[i]->route.path_rec;
        MUST(ibv_query_qp(ends[i]->qp, &attr, IBV_QP_AV | IBV_QP_TIMEOUT,
                          &(struct ibv_qp_init_attr){0}));
        printf("%s: traffic_class=%#x hop_limit=%d timeout=%d paths=%d lifetime=%d reversible=%d\n",
               (char *)ends[i]->context, attr.ah_attr.grh.traffic_class, attr.ah_attr.grh.hop_limit,
               attr.timeout, ends[i]->route.num_paths, path->packet_life_time, path->reversible);
    }
}

static struct rdma_cm_id *member(const char *name, uint32_t kind, struct rdma_ud_param *group) {
    struct rdma_cm_id *id = add_qp(bound(new_udp_id(name), device(0)));
    struct rdma_cm_join_mc_attr_ex wish = {
        RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, kind,
        address("239.255.18.2", 0)};
    struct rdma_cm_event *event;
    MUST(rdma_join_multicast_ex(id, &wish, NULL));
    MUST(rdma_get_cm_event(id->channel, &event));
    REQUIRE(event->event == RDMA_CM_EVENT_MULTICAST_JOIN);
    *group = event->param.ud;
    rdma_ack_cm_event(event);
    MUST(post_recv(id->qp, 1, buffer(id->pd, ALL_ACCESS)));
    return id;
}

CASE(ud_group_members) {
    struct rdma_ud_param group;
    struct rdma_cm_id *full = member("full", RDMA_MC_JOIN_FLAG_FULLMEMBER, &group);
    struct rdma_cm_id *gone = member("gone", RDMA_MC_JOIN_FLAG_FULLMEMBER, &group);
    struct rdma_cm_id *sender = member("sender", RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, &group);
    SHOW(rdma_leave_multicast(gone, address("239.255.18.2", 0)));
    struct ibv_send_wr wr = {.wr_id = 2, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    wr.wr.ud = (typeof(wr.wr.ud)){ibv_create_ah(sender->pd, &group.ah_attr), group.qp_num, group.qkey};
    MUST(post_request(sender->qp, wr, text_buffer(sender->pd, "to all")));
    NEXT_WC(sender->send_cq);
    NO_WC(full->recv_cq);
    NO_WC(gone->recv_cq);
    NO_WC(sender->recv_cq);
}
