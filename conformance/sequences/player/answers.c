// Prints events and query results. What depends on the device (GUID, MTU, rate) is left out.
#include "player.h"

const char *errno_name(int error) {
    const char *name = strerrorname_np(error);
    return name ? name : "(unknown errno)";
}

static const char *const event_names[] = {
    "ADDR_RESOLVED",   "ADDR_ERROR",       "ROUTE_RESOLVED", "ROUTE_ERROR",
    "CONNECT_REQUEST", "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",
    "REJECTED",        "ESTABLISHED",      "DISCONNECTED",   "DEVICE_REMOVAL",
    "MULTICAST_JOIN",  "MULTICAST_ERROR",  "ADDR_CHANGE",    "TIMEWAIT_EXIT",
};
enum { CONNECT_REQUEST = 4, MULTICAST_JOIN = 12, MULTICAST_ERROR = 13 };

static void show_if_set(const char *label, unsigned value) {
    if (value)
        printf(" %s=%u", label, value);
}

// Senders fill their data with 1, 2, 3 and so on. Printed as: bytes of that / length of the field.
static void show_data(const uint8_t *data, unsigned length) {
    unsigned counted = 0;
    while (counted < length && data[counted] == counted + 1)
        counted++;
    if (length)
        printf(" data=%u/%u", counted, length);
    for (unsigned i = counted; i < length; i++)
        if (data[i])
            printf(" data[%u]=%u", i, data[i]);
}

static void show_path_to(const struct ib_uverbs_ah_attr *path) {
    if (!path->is_global)
        return;
    show_gid("dgid", path->grh.dgid);
    printf(" port=%u", path->port_num);
    show_if_set("tos", path->grh.traffic_class);
}

static void show_datagram_param(const struct rdma_ucm_ud_param *param) {
    if (param->qp_num)
        show_qp_number("qpn", param->qp_num);
    if (param->qkey)
        printf(" qkey=%#x", param->qkey);
    show_path_to(&param->ah_attr);
    show_data(param->private_data, param->private_data_len);
}

static void show_conn_param(const struct rdma_ucm_conn_param *param) {
    if (param->qp_num)
        show_qp_number("qpn", param->qp_num);
    show_if_set("resources", param->responder_resources);
    show_if_set("depth", param->initiator_depth);
    show_if_set("retry", param->retry_count);
    show_if_set("rnr", param->rnr_retry_count);
    show_if_set("flow", param->flow_control);
    show_if_set("srq", param->srq);
    show_data(param->private_data, param->private_data_len);
}

void show_event(const struct rdma_ucm_event_resp *event, int channel) {
    struct id *id = id_with_tag(event->uid);
    printf("%s %s", event->event < COUNT(event_names) ? event_names[event->event] : "(unknown)",
           id ? id->name : "(unknown)");
    if (!id)
        return;
    if (event->event == CONNECT_REQUEST)
        printf(" new=%s", adopt_request(event->id, channel, id->datagram)->name);
    else if (event->event != MULTICAST_JOIN && event->event != MULTICAST_ERROR &&
             id_with_handle(event->id) != id)
        printf(" (with another handle)");

    if ((int)event->status < 0)
        printf(" status=-%s", errno_name(-event->status));
    else
        show_if_set("status", event->status);
    if (id->datagram)
        show_datagram_param(&event->param.ud);
    else
        show_conn_param(&event->param.conn);
    show_if_set("vendor", event->ece.vendor_id);
    show_if_set("ece", event->ece.attr_mod);
}

void show_qp_attr(const struct ib_uverbs_qp_attr *attr) {
    printf(" mask=%#x", attr->qp_attr_mask);
    show_if_set("access", attr->qp_access_flags);
    show_if_set("port", attr->port_num);
    if (attr->qkey)
        printf(" qkey=%#x", attr->qkey);
    if (attr->dest_qp_num)
        show_qp_number("qpn", attr->dest_qp_num);
    show_path_to(&attr->ah_attr);
    show_if_set("resources", attr->max_dest_rd_atomic);
    show_if_set("depth", attr->max_rd_atomic);
    show_if_set("retry", attr->retry_cnt);
    show_if_set("rnr", attr->rnr_retry);
    show_if_set("rnr-timer", attr->min_rnr_timer);
    show_if_set("timeout", attr->timeout);
}

static void show_device(uint64_t guid, unsigned port) {
    if (guid)
        printf(" port=%u", port);
}

void show_route(const struct rdma_ucm_query_route_resp *route) {
    show_address("src", &route->src_addr);
    show_address("dst", &route->dst_addr);
    show_device(route->node_guid, route->port_num);
    if (!route->node_guid)
        return;
    const struct ib_user_path_rec *path = route->ib_route;
    printf(" paths=%u pkey=%#x", route->num_paths, ntohs(path->pkey));
    show_gid("sgid", path->sgid);
    show_gid("dgid", path->dgid);
    show_if_set("tos", path->traffic_class);
    show_if_set("lifetime", path->packet_life_time);
}

void show_addresses(const struct rdma_ucm_query_addr_resp *addresses) {
    show_address("src", &addresses->src_addr);
    show_address("dst", &addresses->dst_addr);
    printf(" sizes=%u,%u", addresses->src_size, addresses->dst_size);
    show_device(addresses->node_guid, addresses->port_num);
    if (addresses->pkey)
        printf(" pkey=%#x", addresses->pkey);
}

void show_paths(const struct rdma_ucm_query_path_resp *paths) {
    enum { DGID_AT = 2, SGID_AT = 6 }; // in the 32-bit words of a path record
    printf(" paths=%u", paths->num_paths);
    if (!paths->num_paths)
        return;
    printf(" flags=%#x", paths->path_data->flags);
    show_gid("sgid", &paths->path_data->path_rec[SGID_AT]);
    show_gid("dgid", &paths->path_data->path_rec[DGID_AT]);
}
