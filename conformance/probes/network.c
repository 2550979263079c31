// The network changes under the device.
#include "probe.h"

#include "../support/network.h"
#include "../support/outcomes.h"

CASE_WITH(net_address_added_event, OWN_NETWORK) {
    struct ibv_context *verbs = on_device()->verbs;
    add_address(verbs, "198.18.0.2");
    FACT(count_events(verbs, IBV_EVENT_GID_CHANGE, 1500) > 0);
    remove_address(verbs, "198.18.0.2");
}

CASE_WITH(net_address_added_is_usable, OWN_NETWORK) {
    struct rdma_cm_id *listener = listening(new_id("listener"), any(0), 1);
    struct ibv_context *verbs = on_device()->verbs;
    add_address(verbs, "198.18.0.3");
    FACT(gid_place(verbs, address("198.18.0.3", 0)) >= 0);

    struct rdma_cm_id *client = routed(new_id("client"), address("198.18.0.3", port_of(listener)));
    MUST(rdma_connect(add_qp(client), usual()));
    NEXT_REQUEST(listener->channel, "server");

    remove_address(verbs, "198.18.0.3");
    FACT(gid_place(verbs, address("198.18.0.3", 0)) >= 0);
}

CASE_WITH(net_default_ttl, OWN_NETWORK) {
    change_network("echo 33 >/proc/sys/net/ipv4/ip_default_ttl");
    struct link c = established();
    change_network("echo 64 >/proc/sys/net/ipv4/ip_default_ttl");
    printf("hop_limit=%d\n", attrs_of(c.client->qp).ah_attr.grh.hop_limit);
}

CASE_WITH(net_port_range_changed, OWN_NETWORK) {
    on_device();
    change_network("echo 20000 20010 >/proc/sys/net/ipv4/ip_local_port_range");
    int port = port_of(on_device());
    change_network("echo 32768 60999 >/proc/sys/net/ipv4/ip_local_port_range");
    FACT(port >= 20000 && port <= 20010);
}

// Afterwards the guest makes no more connections, and `rdma link delete` hangs.
CASE_WITH(net_link_down_port, SLOW | OWN_NETWORK | OWN_BOOT) {
    struct ibv_context *verbs = on_device()->verbs;
    change_network("ip link set $interface down");
    FACT(count_events(verbs, IBV_EVENT_PORT_ERR, 1000) > 0);
    puts(ibv_port_state_str(port_state(verbs)));
    SHOW(rdma_bind_addr(new_id("late"), device(0)));

    change_network("ip link set $interface up");
    await_port(verbs, IBV_PORT_ACTIVE);
    FACT(count_events(verbs, IBV_EVENT_PORT_ACTIVE, 1000) > 0);
}
