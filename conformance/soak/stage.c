// Two fresh processes with one connection between them.
#include "soak.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

struct rdma_cm_event *expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    require(poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, PATIENCE_SECONDS * 1000) == 1);
    require(!rdma_get_cm_event(channel, &event));
    if (event->event != type)
        fail("got %s for %s", rdma_event_str(event->event), rdma_event_str(type));
    return event;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id) {
    struct ibv_qp_init_attr shape = {.cap = {BATCH, BATCH, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    require(!rdma_create_qp(id, NULL, &shape));
    return id;
}

static struct rdma_conn_param terms = {.responder_resources = 8, .initiator_depth = 8, .rnr_retry_count = 7};

static struct rdma_cm_id *new_id(void) {
    struct rdma_cm_id *id;
    struct rdma_event_channel *channel = rdma_create_event_channel();
    require(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    return id;
}

void discard(struct rdma_cm_id *id) {
    struct rdma_event_channel *channel = id->channel;
    if (id->qp)
        rdma_destroy_qp(id);
    require(!rdma_destroy_id(id));
    rdma_destroy_event_channel(channel);
}

struct rdma_cm_id *listener(void) {
    struct rdma_cm_id *id = new_id();
    require(!rdma_bind_addr(id, loopback(PORT)) && !rdma_listen(id, 1));
    return id;
}

struct rdma_cm_id *serve(struct stage *stage) {
    struct rdma_event_channel *channel = listener()->channel;
    stage->is_listening = true;
    struct rdma_cm_event *request = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_cm_id *id = with_qp(request->id);
    require(!rdma_ack_cm_event(request) && !rdma_accept(id, &terms));
    rdma_ack_cm_event(expect(channel, RDMA_CM_EVENT_ESTABLISHED));
    return id;
}

struct rdma_cm_id *visit(struct stage *stage) {
    AWAIT(stage->is_listening);
    struct rdma_cm_id *id = new_id();
    require(!rdma_resolve_addr(id, NULL, loopback(PORT), 2000));
    rdma_ack_cm_event(expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED));
    require(!rdma_resolve_route(id, 2000));
    rdma_ack_cm_event(expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
    require(!rdma_connect(with_qp(id), &terms));
    rdma_ack_cm_event(expect(id->channel, RDMA_CM_EVENT_ESTABLISHED));
    return id;
}

void play(long count, void (*subject)(struct stage *, long), void (*peer)(struct stage *, long)) {
    struct stage *stage = shared_zeros(sizeof *stage);
    for (long round = 0; round < count; round++) {
        memset(stage, 0, sizeof *stage);
        pid_t players[2];
        for (int i = 0; i < 2; i++)
            if (!(players[i] = spawn())) {
                (i ? peer : subject)(stage, round);
                exit(0);
            }
        expect_success(players[1]);
        stage->may_end = true;
        expect_success(players[0]);
    }
}

struct ibv_mr *region(struct rdma_cm_id *id, size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC;
    struct ibv_mr *mr = ibv_reg_mr(id->pd, memory, size, access);
    require(mr);
    return mr;
}

enum ibv_wc_status next_status(struct ibv_cq *cq) {
    struct ibv_wc completion;
    AWAIT(ibv_poll_cq(cq, 1, &completion) == 1);
    return completion.status;
}

void forbid_direct_copies(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    require(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    require(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}
