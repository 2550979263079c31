// One function for each command of the language.
#include "player.h"

#define POINTER(object) ((uintptr_t)(object))

bool has_disconnected;

// Prints "ok" or the errno, and says which.
static bool send_command(int channel, uint32_t cmd, const void *body, size_t in, size_t out) {
    _Alignas(8) char message[1024];
    struct rdma_ucm_cmd_hdr header = {.cmd = cmd, .in = in, .out = out};
    memcpy(message, &header, sizeof header);
    memcpy(message + sizeof header, body, in);
    bool ok = write(channel_fd(channel), message, sizeof header + in) > 0;
    has_disconnected |= ok && cmd == RDMA_USER_CM_CMD_DISCONNECT;
    if (!ok || cmd != RDMA_USER_CM_CMD_GET_EVENT)
        printf("%s", ok ? "ok" : errno_name(errno));
    return ok;
}
#define SEND(channel, name, body, out)                                                             \
    send_command(channel, RDMA_USER_CM_CMD_##name, &(body), sizeof(body), out)

enum { QP_RC = 2, QP_UD = 4, IB_DATAGRAM = 0xffff };

static void create(struct step *step, struct id *id) {
    static const struct choice spaces[] = {{"tcp", RDMA_PS_TCP},   {"udp", RDMA_PS_UDP},
                                           {"ib", RDMA_PS_IB},     {"ib-ud", IB_DATAGRAM},
                                           {"ipoib", RDMA_PS_IPOIB}, {0}};
    if (id->handle != NO_HANDLE)
        refuse("'%s' exists already", id->name);
    id->channel = channel_index(take_word(step, "A"));
    uint32_t space = take_choice(step, "tcp", spaces);
    id->datagram = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB || space == IB_DATAGRAM;
    struct rdma_ucm_create_id_resp reply;
    struct rdma_ucm_create_id body = {.uid = tag_of(id),
                                      .response = POINTER(&reply),
                                      .ps = space == IB_DATAGRAM ? RDMA_PS_IB : space,
                                      .qp_type = id->datagram ? QP_UD : QP_RC};
    if (SEND(id->channel, CREATE_ID, body, sizeof reply))
        id->handle = reply.id;
}

static void destroy(struct step *, struct id *id) {
    struct rdma_ucm_destroy_id_resp reply;
    struct rdma_ucm_destroy_id body = {.response = POINTER(&reply), .id = id->handle};
    if (SEND(id->channel, DESTROY_ID, body, sizeof reply)) {
        printf(" events=%u", reply.events_reported);
        id->handle = NO_HANDLE;
    }
}

static void bind_any_family(struct step *step, struct id *id) {
    struct rdma_ucm_bind body = {.id = id->handle};
    body.addr_size = parse_address(take_word(step, NULL), &body.addr);
    SEND(id->channel, BIND, body, 0);
}

static void bind_ip(struct step *step, struct id *id) {
    struct rdma_ucm_bind_ip body = {.id = id->handle};
    parse_address(take_word(step, NULL), &body.addr);
    SEND(id->channel, BIND_IP, body, 0);
}

static void listen_on(struct step *step, struct id *id) {
    struct rdma_ucm_listen body = {id->handle, take_number(step, "8", UINT32_MAX)};
    SEND(id->channel, LISTEN, body, 0);
}

static size_t take_source(struct step *step, void *storage) {
    const char *source = take_word(step, "");
    return *source ? parse_address(source, storage) : 0;
}

static void resolve(struct step *step, struct id *id) {
    struct rdma_ucm_resolve_addr body = {.id = id->handle, .timeout_ms = 2000};
    body.dst_size = parse_address(take_word(step, NULL), &body.dst_addr);
    body.src_size = take_source(step, &body.src_addr);
    SEND(id->channel, RESOLVE_ADDR, body, 0);
}

static void resolve_ip(struct step *step, struct id *id) {
    struct rdma_ucm_resolve_ip body = {.id = id->handle, .timeout_ms = 2000};
    parse_address(take_word(step, NULL), &body.dst_addr);
    take_source(step, &body.src_addr);
    SEND(id->channel, RESOLVE_IP, body, 0);
}

static void route(struct step *step, struct id *id) {
    struct rdma_ucm_resolve_route body = {id->handle, take_number(step, "2000", UINT32_MAX)};
    SEND(id->channel, RESOLVE_ROUTE, body, 0);
}

static uint8_t take_data(struct step *step, uint8_t *data) {
    uint8_t length = take_key(step, "data", 0, UINT8_MAX);
    for (unsigned i = 0; i < length; i++)
        data[i] = i + 1;
    return length;
}

static struct rdma_ucm_conn_param take_param(struct step *step, struct id *id) {
    struct rdma_ucm_conn_param param = {
        .qp_num = qp_number(take_key(step, "qpn", tag_of(id), QP_NUMBERS - 1)),
        .qkey = take_key(step, "qkey", 0, UINT32_MAX),
        .srq = take_key(step, "srq", 0, UINT8_MAX),
        .responder_resources = take_key(step, "resources", 0, UINT8_MAX),
        .initiator_depth = take_key(step, "depth", 0, UINT8_MAX),
        .flow_control = take_key(step, "flow", 0, UINT8_MAX),
        .retry_count = take_key(step, "retry", 0, UINT8_MAX),
        .rnr_retry_count = take_key(step, "rnr", 0, UINT8_MAX),
        .valid = take_key(step, "valid", 1, 1),
    };
    param.private_data_len = take_data(step, param.private_data);
    return param;
}

static struct rdma_ucm_ece take_ece(struct step *step) {
    return (struct rdma_ucm_ece){take_key(step, "vendor", 0, UINT32_MAX),
                                 take_key(step, "ece", 0, UINT32_MAX)};
}

static void connect_to(struct step *step, struct id *id) {
    struct rdma_ucm_connect body = {take_param(step, id), id->handle, 0, take_ece(step)};
    SEND(id->channel, CONNECT, body, 0);
}

static void accept_request(struct step *step, struct id *id) {
    struct rdma_ucm_accept body = {tag_of(id), take_param(step, id), id->handle, 0, take_ece(step)};
    SEND(id->channel, ACCEPT, body, 0);
}

static void establish(struct step *, struct id *id) {
    struct rdma_ucm_accept body = {.id = id->handle};
    SEND(id->channel, ACCEPT, body, 0);
}

static void reject(struct step *step, struct id *id) {
    struct rdma_ucm_reject body = {.id = id->handle, .reason = take_key(step, "reason", 0, 255)};
    body.private_data_len = take_data(step, body.private_data);
    SEND(id->channel, REJECT, body, 0);
}

static void disconnect(struct step *, struct id *id) {
    struct rdma_ucm_disconnect body = {id->handle};
    SEND(id->channel, DISCONNECT, body, 0);
}

static void notify(struct step *step, struct id *id) {
    static const struct choice events[] = {{"established", 4}, {"migrated", 6}, {0}};
    struct rdma_ucm_notify body = {id->handle, take_choice(step, "established", events)};
    SEND(id->channel, NOTIFY, body, 0);
}

static void qp_attr(struct step *step, struct id *id) {
    static const struct choice states[] = {{"init", 1}, {"rtr", 2}, {"rts", 3}, {0}};
    struct ib_uverbs_qp_attr reply = {0};
    struct rdma_ucm_init_qp_attr body = {POINTER(&reply), id->handle,
                                         take_choice(step, NULL, states)};
    if (SEND(id->channel, INIT_QP_ATTR, body, sizeof reply))
        show_qp_attr(&reply);
}

static void query_route(struct step *, struct id *id) {
    struct rdma_ucm_query_route_resp reply = {0};
    struct rdma_ucm_query body = {.response = POINTER(&reply), .id = id->handle};
    if (SEND(id->channel, QUERY_ROUTE, body, sizeof reply))
        show_route(&reply);
}

static void query(struct step *step, struct id *id) {
    static const struct choice options[] = {{"addr", RDMA_USER_CM_QUERY_ADDR},
                                            {"path", RDMA_USER_CM_QUERY_PATH},
                                            {"gid", RDMA_USER_CM_QUERY_GID},
                                            {0}};
    union {
        struct rdma_ucm_query_addr_resp addresses;
        struct rdma_ucm_query_path_resp paths;
    } reply = {0};
    struct rdma_ucm_query body = {POINTER(&reply), id->handle, take_choice(step, NULL, options)};
    if (!SEND(id->channel, QUERY, body, sizeof reply))
        return;
    if (body.option == RDMA_USER_CM_QUERY_PATH)
        show_paths(&reply.paths);
    else
        show_addresses(&reply.addresses);
}

static void option(struct step *step, struct id *id) {
    static const struct choice names[] = {{"tos", RDMA_OPTION_ID_TOS},
                                          {"reuseaddr", RDMA_OPTION_ID_REUSEADDR},
                                          {"afonly", RDMA_OPTION_ID_AFONLY},
                                          {"ack-timeout", RDMA_OPTION_ID_ACK_TIMEOUT},
                                          {0}};
    uint32_t name = take_choice(step, NULL, names);
    int flag = take_number(step, NULL, UINT8_MAX);
    uint8_t byte = flag;
    bool is_flag = name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY;
    struct rdma_ucm_set_option body = {is_flag ? POINTER(&flag) : POINTER(&byte), id->handle,
                                       RDMA_OPTION_ID, name, is_flag ? sizeof flag : sizeof byte};
    SEND(id->channel, SET_OPTION, body, 0);
}

static uint32_t *membership(struct id *id, const char *group) {
    if (strcmp(group, "group1") && strcmp(group, "group2"))
        refuse("'%s' is not group1 or group2", group);
    return &id->groups[!strcmp(group, "group2")];
}

static void join(struct step *step, struct id *id) {
    static const struct choice kinds[] = {{"full", RDMA_MC_JOIN_FLAG_FULLMEMBER},
                                          {"send-only", RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER},
                                          {0}};
    const char *group = take_word(step, NULL);
    struct rdma_ucm_join_mcast body = {
        .response = POINTER(membership(id, group)), .uid = tag_of(id), .id = id->handle};
    body.addr_size = parse_address(group, &body.addr);
    body.join_flags = take_choice(step, "full", kinds);
    SEND(id->channel, JOIN_MCAST, body, sizeof(uint32_t));
}

static void join_ip(struct step *step, struct id *id) {
    const char *group = take_word(step, NULL);
    struct rdma_ucm_join_ip_mcast body = {
        .response = POINTER(membership(id, group)), .uid = tag_of(id), .id = id->handle};
    parse_address(group, &body.addr);
    SEND(id->channel, JOIN_IP_MCAST, body, sizeof(uint32_t));
}

static void leave(struct step *step, struct id *id) {
    uint32_t *group = membership(id, take_word(step, NULL));
    struct rdma_ucm_destroy_id_resp reply;
    struct rdma_ucm_destroy_id body = {.response = POINTER(&reply),
                                       .id = id->handle == NO_HANDLE ? NO_HANDLE : *group};
    if (SEND(id->channel, LEAVE_MCAST, body, sizeof reply)) {
        printf(" events=%u", reply.events_reported);
        *group = NO_HANDLE;
    }
}

static void migrate(struct step *step, struct id *id) {
    int destination = channel_index(take_word(step, NULL));
    struct rdma_ucm_migrate_resp reply;
    struct rdma_ucm_migrate_id body = {POINTER(&reply), id->handle, channel_fd(id->channel)};
    if (SEND(destination, MIGRATE_ID, body, sizeof reply)) {
        printf(" events=%u", reply.events_reported);
        id->channel = destination;
    }
}

bool get_event(int channel) {
    struct rdma_ucm_event_resp event = {0};
    struct rdma_ucm_get_event body = {POINTER(&event)};
    bool got = SEND(channel, GET_EVENT, body, sizeof event);
    if (got)
        show_event(&event, channel);
    return got;
}

void run_command(struct step *step) {
    static const struct {
        const char *name;
        void (*run)(struct step *, struct id *);
    } commands[] = {
        {"create", create},         {"destroy", destroy},
        {"bind", bind_any_family},  {"bind-ip", bind_ip},
        {"listen", listen_on},      {"resolve", resolve},
        {"resolve-ip", resolve_ip}, {"route", route},
        {"connect", connect_to},    {"accept", accept_request},
        {"establish", establish},   {"reject", reject},
        {"disconnect", disconnect}, {"notify", notify},
        {"qp-attr", qp_attr},       {"query-route", query_route},
        {"query", query},           {"option", option},
        {"join", join},             {"join-ip", join_ip},
        {"leave", leave},           {"migrate", migrate},
    };
    for (size_t i = 0; i < COUNT(commands); i++) {
        if (!strcmp(step->words[0], commands[i].name)) {
            commands[i].run(step, id_named(take_word(step, NULL)));
            return;
        }
    }
    refuse("unknown command");
}
