// The device goes on working while one thread is held up inside softcm.
#include "guest.h"

#include <arpa/inet.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

static struct end end;
static atomic_long turns;
static atomic_bool is_done;

static void *register_page(void *page) {
    CHECK(ibv_reg_mr(end.id->pd, page, 4096, ALL_ACCESS));
    return NULL;
}

// A page that never arrives stands for a region that takes long to fault in.
CASE(stall_in_registration) {
    end = connect_to_child(NULL);
    int faults = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK);
    if (faults < 0)
        skip("needs userfaultfd");
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register watch = {{(uintptr_t)page, 4096}, UFFDIO_REGISTER_MODE_MISSING, 0};
    MUST(ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
    MUST(ioctl(faults, UFFDIO_REGISTER, &watch));
    pthread_t thread = start_thread(register_page, page);
    CHECK(readable(faults, PATIENCE_MS));
    write_and_read_back(end);
    MUST(close(faults));
    await_thread(thread, NULL);
}

// Makes records of calls, events and messages.
static void *fill_journal(void *unused) {
    struct rdma_event_channel *channel = new_channel();
    struct rdma_cm_id *listener = new_listener();
    for (; !is_done; turns++) {
        struct rdma_cm_id *id = id_on(channel, "id", RDMA_PS_TCP);
        routed(id, device(port_of(listener)));
        MUST(rdma_connect(id, &(struct rdma_conn_param){.qp_num = 100}));
        MUST(rdma_destroy_id(skip_request(listener->channel, "request")));
        skip_event(channel, RDMA_CM_EVENT_REJECTED);
        MUST(rdma_destroy_id(id));
    }
    return unused;
}

static void add_when_told(struct end own) {
    while (hear(own.fd)) {
        post_add(own, own.theirs);
        CHECK(send_status(own) == IBV_WC_SUCCESS);
    }
}

static bool has_stalled(void) {
    long before = turns;
    settle();
    return turns == before;
}

// Under --check, the parent is the supervisor.
static void resume_supervisor(void) { kill(getppid(), SIGCONT); }

CASE(stall_behind_supervisor) {
    end = connect_to_child(add_when_told);
    MUST(atexit(resume_supervisor));
    pthread_t thread = start_thread(fill_journal, NULL);
    // The thread stalls at a different record each time.
    for (uint64_t round = 1; round <= 8; round++) {
        long before = turns;
        AWAIT(turns > before);
        MUST(kill(getppid(), SIGSTOP));
        AWAIT(has_stalled());
        tell(end.fd, true);
        AWAIT(*(volatile uint64_t *)end.mine.bytes == round);
        resume_supervisor();
    }
    is_done = true;
    await_thread(thread, NULL);
}

// More requests than the gateway's socket holds, to an unused address in conformance/in-netns.
static void *call_far_host(void *count) {
    struct sockaddr_in far = {.sin_family = AF_INET, .sin_port = htons(1)};
    CHECK(inet_pton(AF_INET, "198.18.0.2", &far.sin_addr) == 1);
    struct rdma_event_channel *channel = new_channel();
    for (intptr_t index = 0; index < (intptr_t)count; index++) {
        struct rdma_cm_id *id = routed(id_on(channel, "id", RDMA_PS_TCP), (void *)&far);
        MUST(rdma_connect(id, &(struct rdma_conn_param){.qp_num = 100}));
        MUST(rdma_destroy_id(id));
    }
    return NULL;
}

CASE(stall_behind_gateway) {
    fail_together();
    pid_t gateway = atoi(getenv("GATEWAY") ?: "0");
    CHECK(gateway > 1);
    end = connect_to_self().client;
    call_far_host((void *)1);
    MUST(kill(gateway, SIGSTOP));
    await_thread(start_thread(call_far_host, (void *)1000), NULL);
    write_and_read_back(end);
}
