// Connection parameters, and connections with both ends in this process.
#pragma once

#include "ids.h"

struct rdma_cm_id *new_client(const char *name, int port); // routed, with a QP

// One RDMA read each way and 7 retries of both kinds, plus what the name says.
struct rdma_conn_param *usual(void);
struct rdma_conn_param *with_text(const char *text);
struct rdma_conn_param *with_bytes(int length);
struct rdma_conn_param *with_qp(struct ibv_qp *qp);
const char *letters(void); // 255 bytes of "abc..."

struct link {
    struct rdma_cm_id *listener, *client, *server;
};
// The server has read the request and made a QP, but has not answered.
struct link requested(struct rdma_conn_param *request);
struct link established_with(struct rdma_conn_param *request, struct rdma_conn_param *reply);
struct link established(void);
// Connects a client whose route leads to the listener, and gives both ends a QP.
struct link establish(struct rdma_cm_id *listener, struct rdma_cm_id *client);
