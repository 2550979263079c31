// The verbs that post, with the address that they return to. Rust has no way to ask for that.
#include "entry.h"

int softcm_post_send(void *qp, void *first, void *refused, void *caller);
int softcm_post_recv(void *qp, void *first, void *refused, void *caller);
int softcm_post_srq_recv(void *srq, void *first, void *refused, void *caller);
int softcm_wr_complete(void *qp, void *caller);

int softcm_called_post_send(void *qp, void *first, void *refused) {
    return softcm_post_send(qp, first, refused, __builtin_return_address(0));
}

int softcm_called_post_recv(void *qp, void *first, void *refused) {
    return softcm_post_recv(qp, first, refused, __builtin_return_address(0));
}

int softcm_called_post_srq_recv(void *srq, void *first, void *refused) {
    return softcm_post_srq_recv(srq, first, refused, __builtin_return_address(0));
}

int softcm_called_wr_complete(void *qp) {
    return softcm_wr_complete(qp, __builtin_return_address(0));
}
