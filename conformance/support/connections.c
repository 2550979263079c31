#include "connections.h"

#include "addresses.h"
#include "qp.h"

struct rdma_cm_id *new_client(const char *name, int port) {
    return add_qp(routed(new_id(name), device(port)));
}

struct rdma_conn_param *usual(void) {
    struct rdma_conn_param *param = calloc(1, sizeof *param);
    param->responder_resources = param->initiator_depth = 1;
    param->retry_count = param->rnr_retry_count = 7;
    return param;
}

const char *letters(void) {
    static char text[256];
    for (int i = 0; i < 255; i++)
        text[i] = 'a' + i % 26;
    return text;
}

struct rdma_conn_param *with_text(const char *text) {
    struct rdma_conn_param *param = usual();
    param->private_data = text;
    param->private_data_len = strlen(text);
    return param;
}

struct rdma_conn_param *with_bytes(int length) { return with_text(strndup(letters(), length)); }

struct rdma_conn_param *with_qp(struct ibv_qp *qp) {
    struct rdma_conn_param *param = usual();
    param->qp_num = qp->qp_num;
    return param;
}

struct link requested(struct rdma_conn_param *request) {
    struct link link = {.listener = new_listener()};
    link.client = new_client("client", port_of(link.listener));
    MUST(rdma_connect(link.client, request));
    link.server = add_qp(skip_request(link.listener->channel, "server"));
    return link;
}

struct link established_with(struct rdma_conn_param *request, struct rdma_conn_param *reply) {
    struct link link = requested(request);
    MUST(rdma_accept(link.server, reply));
    skip_event(link.client->channel, RDMA_CM_EVENT_ESTABLISHED);
    skip_event(link.server->channel, RDMA_CM_EVENT_ESTABLISHED);
    return link;
}

struct link established(void) { return established_with(usual(), usual()); }

struct link establish(struct rdma_cm_id *listener, struct rdma_cm_id *client) {
    struct link link = {.listener = listener, .client = add_qp(client)};
    MUST(rdma_connect(link.client, usual()));
    link.server = add_qp(skip_request(listener->channel, "server"));
    MUST(rdma_accept(link.server, usual()));
    skip_event(link.client->channel, RDMA_CM_EVENT_ESTABLISHED);
    skip_event(link.server->channel, RDMA_CM_EVENT_ESTABLISHED);
    return link;
}
