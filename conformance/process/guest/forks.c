// Forks while another thread is inside softcm or the loader.
#include "guest.h"

#include <link.h>

static atomic_bool is_done, is_inside;

static struct ibv_pd *new_pd(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    CHECK(pd);
    return pd;
}

static void fork_a_user(void) {
    pid_t child = spawn();
    if (!child) {
        MUST(ibv_dealloc_pd(new_pd()));
        _exit(0);
    }
    expect_success(child);
}

static void *register_regions(void *pd) {
    static char bytes[8];
    while (!is_done)
        MUST(ibv_dereg_mr(ibv_reg_mr(pd, bytes, sizeof bytes, 0)));
    return NULL;
}

CASE(fork_during_verbs) {
    pthread_t thread = start_thread(register_regions, new_pd());
    for (int round = 0; round < 1000; round++)
        fork_a_user();
    is_done = true;
    await_thread(thread, NULL);
}

static int stay_inside(struct dl_phdr_info *file, size_t size, void *unused) {
    (void)file, (void)size, (void)unused;
    is_inside = true;
    AWAIT(is_done);
    return 1;
}

static void *hold_loader(void *unused) {
    dl_iterate_phdr(stay_inside, NULL);
    return unused;
}

CASE(fork_during_loader_walk) {
    new_pd();
    pthread_t thread = start_thread(hold_loader, NULL);
    AWAIT(is_inside);
    fork_a_user();
    is_done = true;
    await_thread(thread, NULL);
}

enum { LINKS = 100 };
static struct peer peers[LINKS];

static void call_parent(int fd) {
    struct rdma_cm_id *id = new_client("client", hear(fd));
    MUST(rdma_connect(id, usual()));
}

static void *make_links(void *listener) {
    for (int index = 0; index < LINKS; index++) {
        tell(peers[index].fd, port_of(listener));
        MUST(rdma_reject(skip_request(((struct rdma_cm_id *)listener)->channel, "request"), "", 0));
    }
    is_done = true;
    return NULL;
}

// A socket that a child kept would keep its link from hanging up.
static int count_sockets(void) {
    int sockets = 0, type;
    for (int fd = 0, most = sysconf(_SC_OPEN_MAX); fd < most && fd < 2048; fd++)
        sockets += !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    return sockets;
}

static int sockets_in_child(void) {
    static int *count;
    count = count ?: shared_zeros(sizeof *count);
    pid_t child = spawn();
    if (!child) {
        *count = count_sockets();
        _exit(0);
    }
    expect_success(child);
    return *count;
}

CASE(fork_during_new_links) {
    for (int index = 0; index < LINKS; index++)
        peers[index] = start_peer(call_parent);
    struct rdma_cm_id *listener = new_listener();
    int before = sockets_in_child();
    pthread_t thread = start_thread(make_links, listener);
    while (!is_done)
        CHECK(sockets_in_child() == before);
    await_thread(thread, NULL);
}
