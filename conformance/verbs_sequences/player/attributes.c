// The steps that set a QP's attributes, by hand or through the connection manager, and read them.
#include "verbs_player.h"

#include <stddef.h>

enum { DEFAULT_TIMEOUT = 10, DEFAULT_RETRY = 2, DEFAULT_DEPTH = 4 };

static const struct choice states[] = {
    {"RESET", IBV_QPS_RESET}, {"INIT", IBV_QPS_INIT}, {"RTR", IBV_QPS_RTR}, {"RTS", IBV_QPS_RTS},
    {"SQD", IBV_QPS_SQD},     {"SQE", IBV_QPS_SQE},   {"ERR", IBV_QPS_ERR}, {0}};

const char *state_name(enum ibv_qp_state state) {
    return state <= IBV_QPS_ERR ? states[state].name : "UNKNOWN";
}

#define FIELD(name) offsetof(struct ibv_qp_attr, name), sizeof((struct ibv_qp_attr){0}.name)
static const struct attribute {
    const char *key;
    int mask;
    uint32_t fallback;
    size_t offset, size;
} attributes[] = {
    {"pkey", IBV_QP_PKEY_INDEX, 0, FIELD(pkey_index)},
    {"port", IBV_QP_PORT, 1, FIELD(port_num)},
    {"qkey", IBV_QP_QKEY, 7, FIELD(qkey)},
    {"mtu", IBV_QP_PATH_MTU, IBV_MTU_1024, FIELD(path_mtu)},
    {"rq-psn", IBV_QP_RQ_PSN, 100, FIELD(rq_psn)},
    {"resources", IBV_QP_MAX_DEST_RD_ATOMIC, DEFAULT_DEPTH, FIELD(max_dest_rd_atomic)},
    {"rnr-timer", IBV_QP_MIN_RNR_TIMER, 1, FIELD(min_rnr_timer)},
    {"sq-psn", IBV_QP_SQ_PSN, 100, FIELD(sq_psn)},
    {"depth", IBV_QP_MAX_QP_RD_ATOMIC, DEFAULT_DEPTH, FIELD(max_rd_atomic)},
    {"timeout", IBV_QP_TIMEOUT, DEFAULT_TIMEOUT, FIELD(timeout)},
    {"retry", IBV_QP_RETRY_CNT, DEFAULT_RETRY, FIELD(retry_cnt)},
    {"rnr", IBV_QP_RNR_RETRY, 0, FIELD(rnr_retry)},
    {"notify", IBV_QP_EN_SQD_ASYNC_NOTIFY, 0, FIELD(en_sqd_async_notify)},
};
#define EACH_ATTRIBUTE(a)                                                                          \
    for (const struct attribute *a = attributes; a < attributes + COUNT(attributes); a++)

static void set_field(struct ibv_qp_attr *attr, const struct attribute *attribute, uint32_t value) {
    void *field = (char *)attr + attribute->offset;
    if (attribute->size == 1)
        *(uint8_t *)field = value;
    else if (attribute->size == 2)
        *(uint16_t *)field = value;
    else
        *(uint32_t *)field = value;
}

static uint32_t field(const struct ibv_qp_attr *attr, const struct attribute *attribute) {
    const void *field = (const char *)attr + attribute->offset;
    return attribute->size == 1   ? *(const uint8_t *)field
           : attribute->size == 2 ? *(const uint16_t *)field
                                  : *(const uint32_t *)field;
}

// What the specification requires for the move into a state.
static int required(enum ibv_qp_type type, enum ibv_qp_state state) {
    bool reliable = type == IBV_QPT_RC, connected = type != IBV_QPT_UD;
    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    case IBV_QPS_RTR:
        return (connected ? IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN : 0) |
               (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
    case IBV_QPS_RTS:
        return IBV_QP_SQ_PSN | (reliable ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                                               IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY
                                         : 0);
    default:
        return 0;
    }
}

// Fills in every attribute, and returns the mask of those that the step names.
static int take_attributes(struct step *step, struct ibv_qp_attr *attr) {
    int named = 0;
    EACH_ATTRIBUTE(attribute) {
        const char *text = take_text(step, attribute->key, NULL);
        uint32_t largest = UINT32_MAX >> (32 - 8 * attribute->size);
        set_field(attr, attribute, text ? to_number(text, largest) : attribute->fallback);
        named |= text ? attribute->mask : 0;
    }
    struct step unread = *step;
    named |= take_text(&unread, "access", NULL) ? IBV_QP_ACCESS_FLAGS : 0;
    attr->qp_access_flags = take_access(step, "wra");
    return named;
}

static int take_left_out(struct step *step) {
    const char *key = take_text(step, "without", NULL);
    if (!key)
        return 0;
    EACH_ATTRIBUTE(attribute)
        if (!strcmp(key, attribute->key))
            return attribute->mask;
    refuse("'%s' is not an attribute that can be left out", key);
}

// `ready` makes all three moves, and `init`, `rtr` and `rts` one each.
static void advance(struct step *step, int only) {
    struct object *qp = own_object(take_word(step, NULL), QP), *peer = NULL;
    struct ibv_qp_attr attr = {0};
    if (!only || only == IBV_QPS_RTR) {
        peer = any_object(take_word(step, NULL), QP);
        attr.ah_attr = take_path(step);
    }
    int named = take_attributes(step, &attr), left_out = take_left_out(step), error = 0;
    if (!ready_to_run(step))
        return;
    attr.dest_qp_num = peer ? peer->qp_num : 0;
    qp->peer = peer ? peer : qp->peer;
    qp->timers_ran_out = false;
    for (int state = only ?: IBV_QPS_INIT; !error && state <= (only ?: IBV_QPS_RTS); state++) {
        attr.qp_state = state;
        int mask = IBV_QP_STATE | required(qp->qp->qp_type, state) | (only ? named : 0);
        error = ibv_modify_qp(qp->qp, &attr, mask & ~left_out);
    }
    say_result(error);
}

static void modify(struct step *step, int) {
    struct object *qp = own_object(take_word(step, NULL), QP);
    struct ibv_qp_attr attr = {0};
    int mask = take_attributes(step, &attr);
    if (step->next_word < step->word_count) {
        attr.qp_state = take_choice(step, NULL, states);
        mask |= IBV_QP_STATE;
    }
    if (!ready_to_run(step))
        return;
    qp->timers_ran_out = false;
    say_result(ibv_modify_qp(qp->qp, &attr, mask));
}

// Shows only what the QP's type and state give a meaning to.
void query_qp(struct object *qp) {
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    int mask = 0;
    if (qp->state <= IBV_QPS_SQD)
        for (enum ibv_qp_state state = IBV_QPS_INIT; state <= qp->state; state++)
            mask |= required(qp->qp->qp_type, state);
    int error = ibv_query_qp(qp->qp, &attr, mask | IBV_QP_STATE, &init);
    say_result(error);
    if (error)
        return;
    say(" %s signal-all=%d", state_name(attr.qp_state), init.sq_sig_all);
    if (qp->connection.id) // the connection manager draws them at random
        mask &= ~(IBV_QP_RQ_PSN | IBV_QP_SQ_PSN);
    EACH_ATTRIBUTE(attribute)
        if (mask & attribute->mask)
            report(qp, STATE, "%s=%u", attribute->key, field(&attr, attribute));
    if (mask & IBV_QP_ACCESS_FLAGS)
        report(qp, STATE, "access=%u", attr.qp_access_flags);
    if (mask & IBV_QP_DEST_QPN) {
        struct object *peer = qp_numbered(attr.dest_qp_num);
        report(qp, STATE, "peer=%s", peer ? peer->name : "unknown");
    }
}

static struct terms take_terms(struct step *step) {
    return (struct terms){.resources = take_key(step, "resources", DEFAULT_DEPTH, UINT8_MAX),
                          .depth = take_key(step, "depth", DEFAULT_DEPTH, UINT8_MAX),
                          .retry = take_key(step, "retry", DEFAULT_RETRY, UINT8_MAX),
                          .rnr = take_key(step, "rnr", 0, UINT8_MAX),
                          .timeout = take_key(step, "timeout", DEFAULT_TIMEOUT, UINT8_MAX)};
}

static void listen_for_peer(struct step *step, int) {
    struct object *qp = own_object(take_word(step, NULL), QP);
    names_missing |= qp && qp->connection.channel;
    if (ready_to_run(step))
        say_result(cm_listen(&qp->connection));
}

static void connect_to_peer(struct step *step, int) {
    struct object *qp = own_object(take_word(step, NULL), QP);
    struct object *peer = any_object(take_word(step, NULL), QP);
    struct terms terms = take_terms(step);
    names_missing = names_missing || qp->connection.channel || !peer->connection.port;
    if (!ready_to_run(step))
        return;
    qp->peer = peer;
    peer->peer = qp;
    say_result(cm_connect(&qp->connection, qp->qp, peer->connection.port, terms));
}

static void accept_peer(struct step *step, int) {
    struct object *qp = own_object(take_word(step, NULL), QP);
    struct terms terms = take_terms(step);
    names_missing |= qp && !qp->connection.id;
    if (ready_to_run(step))
        say_result(cm_accept(&qp->connection, qp->qp, terms));
}

static void disconnect(struct step *step, int) {
    struct object *qp = own_object(take_word(step, NULL), QP);
    names_missing |= qp && !qp->connection.id;
    if (ready_to_run(step))
        say_result(cm_disconnect(&qp->connection));
}

const struct command attribute_commands[] = {
    {"ready", advance, 0},
    {"init", advance, IBV_QPS_INIT},
    {"rtr", advance, IBV_QPS_RTR},
    {"rts", advance, IBV_QPS_RTS},
    {"modify", modify, 0},
    {"listen", listen_for_peer, 0},
    {"connect", connect_to_peer, 0},
    {"accept", accept_peer, 0},
    {"disconnect", disconnect, 0},
    {0},
};
