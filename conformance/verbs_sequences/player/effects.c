// Reports what a step caused in this process: completions, events and changes of state.
#include "verbs_player.h"

#include <arpa/inet.h>

enum { BATCH = 64, FOR_EVER = 7 };

#define NAME(prefix, name) [prefix##name] = #name
#define NAME_IN(table, value) (value < COUNT(table) && table[value] ? table[value] : "UNKNOWN")

static const char *const statuses[] = {
    NAME(IBV_WC_, LOC_LEN_ERR),     NAME(IBV_WC_, LOC_QP_OP_ERR),  NAME(IBV_WC_, LOC_PROT_ERR),
    NAME(IBV_WC_, WR_FLUSH_ERR),    NAME(IBV_WC_, MW_BIND_ERR),    NAME(IBV_WC_, BAD_RESP_ERR),
    NAME(IBV_WC_, LOC_ACCESS_ERR),  NAME(IBV_WC_, REM_ACCESS_ERR), NAME(IBV_WC_, REM_OP_ERR),
    NAME(IBV_WC_, REM_INV_REQ_ERR), NAME(IBV_WC_, RETRY_EXC_ERR),  NAME(IBV_WC_, FATAL_ERR),
    NAME(IBV_WC_, RNR_RETRY_EXC_ERR), NAME(IBV_WC_, GENERAL_ERR),
};
static const char *const opcodes[] = {
    NAME(IBV_WC_, SEND),      NAME(IBV_WC_, RDMA_WRITE), NAME(IBV_WC_, RDMA_READ),
    NAME(IBV_WC_, COMP_SWAP), NAME(IBV_WC_, FETCH_ADD),  NAME(IBV_WC_, BIND_MW),
    NAME(IBV_WC_, LOCAL_INV), NAME(IBV_WC_, RECV),       NAME(IBV_WC_, RECV_RDMA_WITH_IMM),
};
static const char *const events[] = {
    NAME(IBV_EVENT_, CQ_ERR),        NAME(IBV_EVENT_, QP_FATAL),
    NAME(IBV_EVENT_, QP_REQ_ERR),    NAME(IBV_EVENT_, QP_ACCESS_ERR),
    NAME(IBV_EVENT_, COMM_EST),      NAME(IBV_EVENT_, SQ_DRAINED),
    NAME(IBV_EVENT_, DEVICE_FATAL),  NAME(IBV_EVENT_, PORT_ACTIVE),
    NAME(IBV_EVENT_, PORT_ERR),      NAME(IBV_EVENT_, GID_CHANGE),
    NAME(IBV_EVENT_, SRQ_ERR),       NAME(IBV_EVENT_, SRQ_LIMIT_REACHED),
    NAME(IBV_EVENT_, QP_LAST_WQE_REACHED),
};

// Shows only the fields that the verbs define for the completion's status and opcode.
static void describe(const struct ibv_wc *wc, const struct object *qp, char *text) {
    if (wc->status != IBV_WC_SUCCESS) {
        strcpy(text, NAME_IN(statuses, wc->status));
        return;
    }
    text = stpcpy(text, NAME_IN(opcodes, wc->opcode));
    if (wc->opcode & IBV_WC_RECV || wc->opcode == IBV_WC_RDMA_READ)
        text += sprintf(text, " length=%u", wc->byte_len);
    if (!(wc->opcode & IBV_WC_RECV))
        return;
    if (wc->wc_flags & IBV_WC_WITH_IMM)
        text += sprintf(text, " imm=%x", ntohl(wc->imm_data));
    if (wc->wc_flags & IBV_WC_WITH_INV)
        text = stpcpy(text, " invalidated");
    if (qp && qp->datagrams) {
        struct object *sender = qp_numbered(wc->src_qp);
        sprintf(text, " from=%s%s", sender ? sender->name : "unknown",
                wc->wc_flags & IBV_WC_GRH ? " grh" : "");
    }
}

void report_completions(struct object *cq) {
    struct ibv_wc batch[BATCH];
    int count;
    while ((count = ibv_poll_cq(cq->cq, BATCH, batch)) > 0) {
        for (struct ibv_wc *wc = batch; wc < batch + count; wc++) {
            struct object *qp = qp_numbered(wc->qp_num);
            bool is_receive = wc->wr_id & ID_IS_RECEIVE;
            uint32_t number = wc->wr_id & (ID_IS_RECEIVE - 1);
            char text[80];
            describe(wc, qp, text);
            report(qp, is_receive ? RECEIVES : SENDS, "%s %u %s", is_receive ? "recv" : "send",
                   number, text);
            if (qp && !is_receive)
                qp->last_send_seen = number;
        }
    }
    if (count < 0) {
        report(cq, EVENTS, "cannot be polled");
        cq->held = true;
    }
}

static struct object *subject(const struct ibv_async_event *event) {
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return event->element.cq->cq_context;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return event->element.srq->srq_context;
    case IBV_EVENT_QP_FATAL ... IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return event->element.qp->qp_context;
    default:
        return NULL;
    }
}

static void report_device_events(void) {
    struct ibv_async_event event;
    while (!ibv_get_async_event(device_context(), &event)) {
        report(subject(&event), EVENTS, "event %s", NAME_IN(events, event.event_type));
        ibv_ack_async_event(&event);
    }
    struct ibv_cq *cq;
    for (void *object; !ibv_get_cq_event(completion_channel(), &cq, &object);) {
        report(object, WAKE_UP, "wakes");
        ibv_ack_cq_events(cq, 1);
    }
}

static struct ibv_qp_attr attributes_of(struct object *qp, int mask) {
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    if (ibv_query_qp(qp->qp, &attr, mask, &init))
        return (struct ibv_qp_attr){.qp_state = IBV_QPS_UNKNOWN};
    return attr;
}

void report_effects(void) {
    if (!device_is_open())
        return;
    drive_device();
    report_device_events();
    EACH_OWN_OBJECT(object) {
        for (const char *event; (event = cm_next_event(&object->connection));)
            report(object, CM_EVENTS, "cm %s", event);
        if (object->cq && !object->held)
            report_completions(object);
    }
}

// These two are looked at once everything has come to rest, since they change on the way.
void report_outcome(void) {
    EACH_OWN_OBJECT(object) {
        if (object->bytes)
            report_changed_bytes(object);
        if (object->kind != QP || !object->alive)
            continue;
        enum ibv_qp_state state = attributes_of(object, IBV_QP_STATE).qp_state;
        if (state != object->state)
            report(object, STATE, "is %s", state_name(state));
        object->state = state;
        object->timers_ran_out = true;
    }
}

int timer_rounds(void) {
    int most = 0;
    EACH_OWN_OBJECT(qp) {
        if (qp->kind != QP || !qp->alive || qp->qp->qp_type != IBV_QPT_RC ||
            qp->last_send_seen == qp->sends)
            continue;
        struct ibv_qp_attr attr =
            attributes_of(qp, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
        bool for_ever = attr.rnr_retry >= FOR_EVER;
        if ((attr.qp_state != IBV_QPS_RTS && attr.qp_state != IBV_QPS_SQD) ||
            (qp->timers_ran_out && !for_ever))
            continue;
        int rounds = 1 + (attr.timeout ? attr.retry_cnt + 1 : 0) + (for_ever ? 1 : attr.rnr_retry);
        most = rounds > most ? rounds : most;
    }
    return most;
}
