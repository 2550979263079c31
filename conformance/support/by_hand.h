// QPs that are connected by hand, without the connection manager.
#pragma once

#include "qp.h"

enum { FIRST_PSN = 1000, QKEY = 0x1111 };

// The index of an address in the GID table, or -1.
int gid_place(struct ibv_context *verbs, struct sockaddr *address);
struct ibv_ah_attr path_between(struct ibv_context *verbs, struct sockaddr *from,
                                struct sockaddr *to);

// A QP and the attributes that it will be given. A case may change them before it starts the QP.
struct end {
    struct ibv_qp *qp;
    struct ibv_qp_attr attr;
};
struct ibv_qp_init_attr *shape_with_two_cqs(struct ibv_pd *pd, enum ibv_qp_type type);
struct end new_end(struct ibv_pd *pd, enum ibv_qp_type type);
struct end new_end_with(struct ibv_pd *pd, struct ibv_qp_init_attr *shape);
// One transition, with the attributes that it requires. Returns the error number.
int step(struct end *end, enum ibv_qp_state state);
void start_end(struct end *end); // from RESET to RTS

// Two ends that name each other.
struct pair {
    struct ibv_pd *pd;
    struct end from, to;
};
struct pair pair_up(struct ibv_pd *pd, struct end from, struct end to);
struct pair new_pair(enum ibv_qp_type type); // still in RESET
void start_both(struct pair *pair);
struct pair started_pair(enum ibv_qp_type type);

// Posts a receive of `room` bytes with wr_id 2, and a send of `length` bytes with wr_id 1.
void one_send(struct pair *pair, int length, int room);
int post_datagram(struct ibv_qp *qp, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey,
                  struct span data);
struct ibv_qp_attr attrs_of(struct ibv_qp *qp); // the state, the path and the PSNs
