#include "outcomes.h"

#include "show_qp.h"
#include "waiting.h"

bool poll_for(struct ibv_cq *cq, struct ibv_wc *wc, int timeout_ms) {
    for (int waited = 0; waited < timeout_ms; waited += 5, usleep(5000))
        if (ibv_poll_cq(cq, 1, wc) > 0)
            return true;
    return false;
}

struct ibv_wc show_outcome(const char *label, struct ibv_cq *cq) {
    struct ibv_wc wc = {.status = IBV_WC_GENERAL_ERR};
    if (poll_for(cq, &wc, OUTCOME_MS))
        printf("%s: wr_id=%d %s\n", label, (int)wc.wr_id, ibv_wc_status_str(wc.status));
    else
        printf("%s: no completion\n", label);
    return wc;
}

void show_outcomes(struct pair *pair) {
    show_outcome("sender", pair->from.qp->send_cq);
    show_outcome("receiver", pair->to.qp->recv_cq);
    settle();
    show_qp_state("sender", pair->from.qp);
    show_qp_state("receiver", pair->to.qp);
}

int count_events(struct ibv_context *verbs, enum ibv_event_type type, int quiet_ms) {
    int count = 0;
    struct ibv_async_event event;
    while (readable(verbs->async_fd, quiet_ms) && !ibv_get_async_event(verbs, &event)) {
        count += event.event_type == type;
        ibv_ack_async_event(&event);
    }
    return count;
}
