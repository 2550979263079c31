// What an id's options and type do to its QP and its path.
#include "probe.h"

#include "../support/by_hand.h"

CASE(cm_listener_tos_is_not_inherited) {
    struct rdma_cm_id *listener = new_id("listener");
    MUST(set_byte(listener, RDMA_OPTION_ID_TOS, 0x20));
    listening(listener, device(0), 1);
    struct link c = establish(listener, routed(new_id("client"), device(port_of(listener))));
    printf("client=%#x server=%#x\n", attrs_of(c.client->qp).ah_attr.grh.traffic_class,
           attrs_of(c.server->qp).ah_attr.grh.traffic_class);
}

CASE(cm_lookup_route_carries_tos) {
    struct rdma_cm_id *listener = listening(new_udp_id("listener"), device(0), 1),
                      *client = new_udp_id("client");
    MUST(set_byte(client, RDMA_OPTION_ID_TOS, 0x68));
    MUST(rdma_connect(add_qp(routed(client, device(port_of(listener)))), usual()));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    MUST(rdma_accept(server, usual()));
    struct rdma_ud_param *ud = &TAKE_EVENT(client->channel)->param.ud;
    printf("traffic_class=%#x hop_limit=%d qkey=%#x\n", ud->ah_attr.grh.traffic_class,
           ud->ah_attr.grh.hop_limit, ud->qkey);
    FACT(ud->qp_num == server->qp->qp_num);
}

CASE(cm_unreliable_connection) {
    struct rdma_addrinfo passive = {
        .ai_flags = RAI_PASSIVE,
        .ai_family = AF_INET,
        .ai_qp_type = IBV_QPT_UC,
        .ai_port_space = RDMA_PS_IB,
        .ai_src_addr = device(0),
        .ai_src_len = sizeof(struct sockaddr_in),
    };
    struct rdma_cm_id *listener, *client;
    MUST(rdma_create_ep(&listener, &passive, NULL, NULL));
    MUST(rdma_migrate_id(listener, new_channel()));
    listener->context = "listener";
    MUST(rdma_listen(listener, 1));
    struct rdma_addrinfo active = {
        .ai_family = AF_INET,
        .ai_qp_type = IBV_QPT_UC,
        .ai_port_space = RDMA_PS_IB,
        .ai_dst_addr = device(port_of(listener)),
        .ai_dst_len = sizeof(struct sockaddr_in),
    };
    MUST(rdma_create_ep(&client, &active, NULL, NULL));
    MUST(rdma_migrate_id(client, new_channel()));
    client->context = "client";
    MUST(rdma_connect(add_qp(client), usual()));
    struct rdma_cm_id *server = add_qp(NEXT_REQUEST(listener->channel, "server"));
    FACT(server->qp->qp_type == IBV_QPT_UC);
    SHOW(rdma_accept(server, usual()));
    NO_EVENT(client->channel);
}

CASE(cm_join_of_unicast_address) {
    struct rdma_cm_id *id = add_qp(bound(new_udp_id("id"), device(0)));
    SHOW(rdma_join_multicast(id, device(0), NULL));
    NEXT_EVENT(id->channel);
}
