// Datagrams between QPs that are set up by hand: headers, keys and address handles.
#include "probe.h"

#include "../support/outcomes.h"

#include <arpa/inet.h>

struct datagrams {
    struct pair p;
    struct ibv_ah_attr route;
};

static struct datagrams new_datagrams(struct sockaddr *local) {
    struct datagrams d = {.p = started_pair(IBV_QPT_UD)};
    d.route = path_between(d.p.pd->context, local, local);
    return d;
}

static void one_datagram(struct pair *p, struct ibv_ah *ah, uint32_t qkey, struct span inbox) {
    REQUIRE(ah);
    MUST(post_recv(p->to.qp, 2, inbox));
    MUST(post_datagram(p->from.qp, ah, p->to.qp->qp_num, qkey, text_buffer(p->pd, "ping")));
    show_outcomes(p);
}

CASE(ud_header_ipv4) {
    struct datagrams d = new_datagrams(device(0));
    struct span inbox = buffer(d.p.pd, ALL_ACCESS);
    d.route.grh.traffic_class = 0x68;
    d.route.grh.hop_limit = 9;
    one_datagram(&d.p, ibv_create_ah(d.p.pd, &d.route), QKEY, inbox);
    uint8_t *ip = (uint8_t *)inbox.bytes + 20;
    printf("tos=%#x length=%d flags=%#x ttl=%d\n", ip[1], ip[2] << 8 | ip[3], ip[6], ip[8]);
}

CASE(ud_header_ipv6) {
    struct datagrams d = new_datagrams(device6(0));
    struct span inbox = buffer(d.p.pd, ALL_ACCESS);
    d.route.grh.traffic_class = 0x68;
    d.route.grh.hop_limit = 9, d.route.grh.flow_label = 0x12345;
    one_datagram(&d.p, ibv_create_ah(d.p.pd, &d.route), QKEY, inbox);
    struct ibv_grh *grh = (void *)inbox.bytes;
    printf("first word=%#x length=%d next=%d hops=%d\n", ntohl(grh->version_tclass_flow),
           ntohs(grh->paylen), grh->next_hdr, grh->hop_limit);
}

CASE(ud_wrong_qkey_is_counted) {
    struct datagrams d = new_datagrams(device(0));
    struct ibv_port_attr before, after;
    MUST(ibv_query_port(d.p.pd->context, 1, &before));
    one_datagram(&d.p, ibv_create_ah(d.p.pd, &d.route), 0x2222, buffer(d.p.pd, ALL_ACCESS));
    MUST(ibv_query_port(d.p.pd->context, 1, &after));
    printf("qkey_viol_cntr rose by %d\n", after.qkey_viol_cntr - before.qkey_viol_cntr);
}

CASE(ud_receive_too_small) {
    struct datagrams d = new_datagrams(device(0));
    one_datagram(&d.p, ibv_create_ah(d.p.pd, &d.route), QKEY,
                 part(buffer(d.p.pd, ALL_ACCESS), 0, 42));
}

CASE(ud_handle_of_other_domain) {
    struct datagrams d = new_datagrams(device(0));
    one_datagram(&d.p, ibv_create_ah(ibv_alloc_pd(d.p.pd->context), &d.route), QKEY,
                 buffer(d.p.pd, ALL_ACCESS));
}

CASE(ud_reply_address) {
    struct datagrams d = new_datagrams(device(0));
    struct span inbox = buffer(d.p.pd, ALL_ACCESS);
    d.route.grh.traffic_class = 0x68;
    d.route.grh.hop_limit = 9;
    MUST(post_recv(d.p.to.qp, 2, inbox));
    MUST(post_datagram(d.p.from.qp, ibv_create_ah(d.p.pd, &d.route), d.p.to.qp->qp_num, QKEY,
                       text_buffer(d.p.pd, "x")));
    struct ibv_wc wc = show_outcome("receiver", d.p.to.qp->recv_cq);
    struct ibv_ah_attr back;
    SHOW(ibv_init_ah_from_wc(d.p.pd->context, 1, &wc, (void *)inbox.bytes, &back));
    printf("traffic_class=%#x hop_limit=%d\n", back.grh.traffic_class, back.grh.hop_limit);
    FACT(back.grh.sgid_index == d.route.grh.sgid_index);
}
