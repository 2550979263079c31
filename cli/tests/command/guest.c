// The programs of guest.rs. The argument names one.
#define _GNU_SOURCE
#include <assert.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct ibv_context *open_device(void) {
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    assert(context);
    return context;
}

static struct ibv_qp *new_qp(void) {
    struct ibv_context *context = open_device();
    struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
    struct ibv_qp_init_attr shape = {NULL, cq, cq, NULL, {1, 1, 1, 1, 0}, IBV_QPT_RC, 1};
    struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context), &shape);
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    assert(!ibv_modify_qp(qp, &init,
                          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    return qp;
}

// With no retries, so that a send which is lost fails.
static void connect_qp(struct ibv_qp *qp, uint32_t peer) {
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .timeout = 8};
    to.dest_qp_num = peer;
    to.ah_attr = (struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh.hop_limit = 1};
    assert(!ibv_query_gid(qp->context, 1, 0, &to.ah_attr.grh.dgid));
    assert(!ibv_modify_qp(qp, &to,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                              IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    to.qp_state = IBV_QPS_RTS;
    assert(!ibv_modify_qp(qp, &to,
                          IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                              IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

struct pair {
    struct ibv_qp *qp;
    uint32_t peer_qp;
    pid_t peer;
};

// The peer is ready for one send, and lasts until it is killed or its parent ends.
static struct pair start_pair(void) {
    int ends[2];
    assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    struct pair pair = {.peer = fork()};
    pair.qp = new_qp();
    if (pair.peer) {
        assert(write(ends[0], &pair.qp->qp_num, 4) == 4 && read(ends[0], &pair.peer_qp, 4) == 4);
        return pair;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    assert(read(ends[1], &pair.peer_qp, 4) == 4);
    connect_qp(pair.qp, pair.peer_qp);
    assert(!ibv_post_recv(pair.qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}));
    assert(write(ends[1], &pair.qp->qp_num, 4) == 4);
    for (;;)
        pause();
}

static void post_send(struct ibv_qp *qp) {
    struct ibv_send_wr send = {.opcode = IBV_WR_SEND}, *refused;
    assert(!ibv_post_send(qp, &send, &refused));
}

static void show_completion(struct ibv_qp *qp) {
    struct ibv_wc completion;
    while (!ibv_poll_cq(qp->send_cq, 1, &completion)) {}
    puts(ibv_wc_status_str(completion.status));
}

static void short_of_descriptors(void) {
    struct pair pair = start_pair();
    struct rlimit usual;
    assert(!getrlimit(RLIMIT_NOFILE, &usual));
    assert(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}));
    connect_qp(pair.qp, pair.peer_qp);
    post_send(pair.qp);
    assert(!setrlimit(RLIMIT_NOFILE, &usual));
    show_completion(pair.qp);
}

// How many descriptors the process's epoll instances watch.
static int watched(void) {
    glob_t files;
    assert(!glob("/proc/self/fdinfo/*", 0, NULL, &files));
    int count = 0;
    for (char **name = files.gl_pathv, line[256]; *name; name++) {
        FILE *file = fopen(*name, "r");
        while (file && fgets(line, sizeof line, file))
            count += !strncmp(line, "tfd:", 4);
        if (file)
            fclose(file);
    }
    globfree(&files);
    return count;
}

static void sockets_held_by_child(void) {
    struct pair pair = start_pair();
    connect_qp(pair.qp, pair.peer_qp);
    post_send(pair.qp);
    show_completion(pair.qp);
    int before = watched();
    // This runs no fork handlers.
    if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
    }
    kill(pair.peer, SIGKILL);
    while (watched() > before - 2)
        usleep(1000);
}

static void *outlive(void *main_thread) {
    assert(!pthread_join((pthread_t)main_thread, NULL));
    assert(!ibv_close_device(open_device()));
    printf("the last thread ends");
    return NULL;
}

static void leave_main_thread(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, NULL, outlive, (void *)pthread_self()));
    pthread_exit(NULL);
}

// Verbs are no cancellation points, so the request stays pending through all of them.
static void cancel_pending(void) {
    int state;
    struct pair pair = start_pair();
    pthread_cancel(pthread_self());
    struct ibv_comp_channel *channel = ibv_create_comp_channel(open_device());
    connect_qp(pair.qp, pair.peer_qp);
    post_send(pair.qp);
    struct ibv_wc completion;
    while (!ibv_poll_cq(pair.qp->send_cq, 1, &completion)) {}
    assert(!ibv_destroy_qp(pair.qp));
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    assert(channel);
    puts(ibv_wc_status_str(completion.status));
}

int main(int count, char **arguments) {
    assert(count == 2);
    if (!strcmp(arguments[1], "short-of-descriptors"))
        short_of_descriptors();
    if (!strcmp(arguments[1], "sockets-held-by-child"))
        sockets_held_by_child();
    if (!strcmp(arguments[1], "cancel-pending"))
        cancel_pending();
    if (!strcmp(arguments[1], "main-leaves-late"))
        open_device();
    if (strstr(arguments[1], "main-leaves"))
        leave_main_thread();
}
