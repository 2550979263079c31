// The player's calls of librdmacm. connection.h says why they are apart.
#include "../../support/addresses.h"

#include "connection.h"

#include <rdma/rdma_cma.h>

enum { RESOLVE_MS = 5000 };

struct ibv_context *first_device(void) {
    struct ibv_context **devices = rdma_get_devices(NULL);
    return devices ? devices[0] : NULL;
}

static int create_id(struct connection *connection, struct rdma_cm_id **id) {
    connection->channel = rdma_create_event_channel();
    return connection->channel ? rdma_create_id(connection->channel, id, NULL, RDMA_PS_TCP) : -1;
}

int cm_listen(struct connection *connection) {
    if (create_id(connection, &connection->listener) ||
        rdma_bind_addr(connection->listener, device(0)) ||
        rdma_listen(connection->listener, 1))
        return errno;
    connection->port = ntohs(rdma_get_src_port(connection->listener));
    return 0;
}

static int await_success(struct connection *connection) {
    struct rdma_cm_event *event;
    if (rdma_get_cm_event(connection->channel, &event))
        return -1;
    int status = event->status;
    rdma_ack_cm_event(event);
    errno = -status;
    return status;
}

// Does what rdma_create_qp does once it has made a QP, after which librdmacm moves the QP itself.
static int adopt_qp(struct rdma_cm_id *id, struct ibv_qp *qp, uint8_t timeout) {
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT};
    int mask;
    if (rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout) ||
        rdma_init_qp_attr(id, &attr, &mask) || (errno = ibv_modify_qp(qp, &attr, mask)))
        return -1;
    id->qp = qp;
    return 0;
}

static struct rdma_conn_param parameters(struct terms terms) {
    return (struct rdma_conn_param){.responder_resources = terms.resources,
                                    .initiator_depth = terms.depth,
                                    .retry_count = terms.retry,
                                    .rnr_retry_count = terms.rnr};
}

int cm_connect(struct connection *connection, struct ibv_qp *qp, uint16_t port,
               struct terms terms) {
    struct rdma_conn_param request = parameters(terms);
    bool failed =
        create_id(connection, &connection->id) ||
        rdma_resolve_addr(connection->id, NULL, device(port), RESOLVE_MS) ||
        await_success(connection) || rdma_resolve_route(connection->id, RESOLVE_MS) ||
        await_success(connection) || adopt_qp(connection->id, qp, terms.timeout) ||
        rdma_connect(connection->id, &request);
    return failed ? errno : 0;
}

int cm_accept(struct connection *connection, struct ibv_qp *qp, struct terms terms) {
    struct rdma_conn_param reply = parameters(terms);
    bool failed =
        adopt_qp(connection->id, qp, terms.timeout) || rdma_accept(connection->id, &reply);
    return failed ? errno : 0;
}

int cm_disconnect(struct connection *connection) {
    return rdma_disconnect(connection->id) ? errno : 0;
}

void cm_forget_qp(struct connection *connection) {
    if (connection->id)
        connection->id->qp = NULL;
}

const char *cm_next_event(struct connection *connection) {
    struct rdma_cm_event *event;
    while (connection->channel &&
           poll(&(struct pollfd){connection->channel->fd, POLLIN, 0}, 1, 0) == 1 &&
           !rdma_get_cm_event(connection->channel, &event)) {
        enum rdma_cm_event_type type = event->event;
        if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
            connection->id = event->id;
        rdma_ack_cm_event(event);
        // A timer raises this one, at whichever step the machine has reached.
        if (type != RDMA_CM_EVENT_TIMEWAIT_EXIT)
            return rdma_event_str(type) + strlen("RDMA_CM_EVENT_");
    }
    return NULL;
}
