#include "show_events.h"

#include "waiting.h"

static const char *event_name(enum rdma_cm_event_type type) {
    const char *name = rdma_event_str(type), *prefix = "RDMA_CM_EVENT_";
    return strncmp(name, prefix, strlen(prefix)) ? name : name + strlen(prefix);
}

static const char *id_name(struct rdma_cm_id *id) { return id->context ? id->context : "unnamed"; }

static void show_private_data(const uint8_t *data, int length) {
    if (!length)
        return;
    int used = length;
    while (used && !data[used - 1])
        used--;
    printf("    private_data_len=%d \"", length);
    for (int i = 0; i < used; i++)
        printf(data[i] >= ' ' && data[i] <= '~' ? "%c" : "\\x%02x", data[i]);
    printf("\" + %d zeros\n", length - used);
}

// Cases ask for depths of up to 8. A larger one is the device's own limit, which is not printed.
static void show_depth(const char *name, int depth, struct ibv_context *verbs) {
    struct ibv_device_attr limits;
    if (depth > 8 && !ibv_query_device(verbs, &limits) &&
        (depth == (uint8_t)limits.max_qp_rd_atom || depth == (uint8_t)limits.max_qp_init_rd_atom))
        printf(" %s=(device limit)", name);
    else
        printf(" %s=%d", name, depth);
}

static void show_conn_param(struct rdma_conn_param *param, struct ibv_context *verbs) {
    printf("   ");
    show_depth("responder_resources", param->responder_resources, verbs);
    show_depth("initiator_depth", param->initiator_depth, verbs);
    printf(" retry_count=%d rnr_retry_count=%d flow_control=%d srq=%d\n", param->retry_count,
           param->rnr_retry_count, param->flow_control, param->srq);
}

void show_event(const char *label, struct rdma_cm_event *event) {
    enum rdma_cm_event_type type = event->event;
    bool request = type == RDMA_CM_EVENT_CONNECT_REQUEST;
    printf("%s: %s %s=%s", label, event_name(type), request ? "listen_id" : "id",
           id_name(request ? event->listen_id : event->id));
    if (event->status < -1)
        printf(" status=-%s\n", errno_name(-event->status));
    else
        printf(" status=%d\n", event->status);

    if (event->id->qp_type == IBV_QPT_UD) {
        show_private_data(event->param.ud.private_data, event->param.ud.private_data_len);
        return;
    }
    if (request || type == RDMA_CM_EVENT_CONNECT_RESPONSE || type == RDMA_CM_EVENT_ESTABLISHED)
        show_conn_param(&event->param.conn, event->id->verbs);
    show_private_data(event->param.conn.private_data, event->param.conn.private_data_len);
}

struct rdma_cm_event *take_event(const char *label, struct rdma_event_channel *channel) {
    struct rdma_cm_event *event = fetch_cm_event(channel);
    show_event(label, event);
    return event;
}

struct rdma_cm_id *next_request(const char *label, struct rdma_event_channel *channel,
                                const char *name) {
    struct rdma_cm_event *event = fetch_cm_event_of(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    show_event(label, event);
    return adopt_request(event, name);
}

void no_event(const char *label, struct rdma_event_channel *channel) {
    if (readable(channel->fd, GRACE_MS))
        rdma_ack_cm_event(take_event(label, channel));
    else
        printf("%s: no event\n", label);
}

void next_removal(const char *label, struct rdma_event_channel *channel) {
    struct rdma_cm_event *event = fetch_cm_event(channel);
    if (event->event == RDMA_CM_EVENT_REJECTED || event->event == RDMA_CM_EVENT_DISCONNECTED) {
        rdma_ack_cm_event(event);
        event = fetch_cm_event(channel);
    }
    show_event(label, event);
    rdma_ack_cm_event(event);
}

void await_dead(struct rdma_cm_id *id) {
    for (int waited = 0; waited < PATIENCE_MS; waited += 10) {
        if (set_byte(id, RDMA_OPTION_ID_TOS, 0))
            return;
        usleep(10000);
    }
    printf("%s still takes commands\n", id_name(id));
    exit(1);
}
