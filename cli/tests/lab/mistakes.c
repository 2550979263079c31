// Mistakes on the data path, for the checker to explain or find. With `fixed`, each case is its own
// corrected twin. No case cleans up: `main` leaves by `_exit`, which the checker takes for no leak.
#include "../../../conformance/support/addresses.c"
#include "../../../conformance/support/by_hand.c"
#include "../../../conformance/support/cases.c"
#include "../../../conformance/support/check.c"
#include "../../../conformance/support/clock.c"
#include "../../../conformance/support/ids.c"
#include "../../../conformance/support/peer.c"
#include "../../../conformance/support/qp.c"
#include "../../../conformance/support/waiting.c"

#include <malloc.h>
#include <sys/mman.h>

static bool fixed;

int main(int argc, char **argv) {
    fixed = argc == 3 && strcmp(argv[2], "fixed") == 0;
    for (const struct registered_case *each = registered_cases(); each->symbol; each++) {
        if (argc == 1) {
            puts(each->symbol);
        } else if (strcmp(argv[1], each->symbol) == 0) {
            each->body();
            _exit(0);
        }
    }
    return argc == 1 ? 0 : 2;
}

static enum ibv_wc_status next_status(struct ibv_cq *cq) {
    struct ibv_wc wc;
    AWAIT(ibv_poll_cq(cq, 1, &wc) == 1);
    return wc.status;
}

// The oldest request must succeed in the twin, and fail otherwise.
static void expect_outcome(struct ibv_qp *qp) {
    CHECK((next_status(qp->send_cq) == IBV_WC_SUCCESS) == fixed);
}

static struct span any_buffer(struct pair *pair) { return buffer(pair->pd, ALL_ACCESS); }

static void write_to(struct pair *pair, struct span remote) {
    MUST(post_write(pair->from.qp, 1, part(any_buffer(pair), 0, remote.length), remote));
    expect_outcome(pair->from.qp);
}

static void start_and_write(struct pair *pair) {
    start_both(pair);
    write_to(pair, any_buffer(pair));
}

// ---- error-completion: keys

CASE(deregistered_lkey) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct span local = fixed ? any_buffer(&pair) : deregistered_buffer(pair.pd);
    MUST(post_write(pair.from.qp, 1, local, any_buffer(&pair)));
    expect_outcome(pair.from.qp);
}

CASE(rkey_of_other_domain) {
    struct pair pair = started_pair(IBV_QPT_RC);
    write_to(&pair, buffer(fixed ? pair.pd : ibv_alloc_pd(pair.pd->context), ALL_ACCESS));
}

CASE(region_without_remote_write) {
    struct pair pair = started_pair(IBV_QPT_RC);
    write_to(&pair, buffer(pair.pd, fixed ? ALL_ACCESS : IBV_ACCESS_LOCAL_WRITE));
}

CASE(write_past_the_end) {
    struct pair pair = started_pair(IBV_QPT_RC);
    write_to(&pair, part(any_buffer(&pair), BUFFER_SIZE - (fixed ? 16 : 8), 16));
}

CASE(rkey_in_network_order) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct span remote = any_buffer(&pair);
    remote.rkey = fixed ? remote.rkey : __builtin_bswap32(remote.rkey);
    write_to(&pair, remote);
}

CASE(rkey_never_set) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct span remote = any_buffer(&pair);
    remote.rkey = fixed ? remote.rkey : 0;
    write_to(&pair, remote);
}

CASE(lkey_given_out) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct span remote = any_buffer(&pair);
    remote.rkey = fixed ? remote.rkey : remote.lkey;
    write_to(&pair, remote);
}

CASE(receive_with_bad_lkey) {
    struct pair pair = started_pair(IBV_QPT_RC);
    MUST(post_recv(pair.to.qp, 2, fixed ? any_buffer(&pair) : deregistered_buffer(pair.pd)));
    MUST(post_send(pair.from.qp, 1, any_buffer(&pair)));
    expect_outcome(pair.from.qp);
}

// ---- error-completion: the peer's QP

CASE(receive_too_short) {
    struct pair pair = started_pair(IBV_QPT_RC);
    one_send(&pair, 64, fixed ? 64 : 32);
    expect_outcome(pair.from.qp);
}

CASE(no_receive) {
    struct pair pair = started_pair(IBV_QPT_RC);
    if (fixed)
        MUST(post_recv(pair.to.qp, 2, any_buffer(&pair)));
    MUST(post_send(pair.from.qp, 1, any_buffer(&pair)));
    expect_outcome(pair.from.qp);
}

CASE(qp_without_remote_write) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.to.attr.qp_access_flags = fixed ? ALL_ACCESS : IBV_ACCESS_REMOTE_READ;
    start_and_write(&pair);
}

CASE(no_read_resources) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.to.attr.max_dest_rd_atomic = fixed;
    start_both(&pair);
    MUST(post_read(pair.from.qp, 1, any_buffer(&pair), any_buffer(&pair)));
    expect_outcome(pair.from.qp);
}

CASE(path_mtus_differ) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.to.attr.path_mtu = fixed ? IBV_MTU_1024 : IBV_MTU_512;
    start_and_write(&pair);
}

CASE(psns_differ) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.from.attr.sq_psn += !fixed;
    start_and_write(&pair);
}

CASE(unknown_peer) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.from.attr.dest_qp_num += fixed ? 0 : 77;
    start_and_write(&pair);
}

CASE(peer_names_another) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.to.attr.dest_qp_num = (fixed ? pair.from : new_end(pair.pd, IBV_QPT_RC)).qp->qp_num;
    start_and_write(&pair);
}

CASE(peer_never_started) {
    struct pair pair = new_pair(IBV_QPT_RC);
    if (fixed)
        start_end(&pair.to);
    start_end(&pair.from);
    write_to(&pair, any_buffer(&pair));
}

CASE(peer_reset) {
    struct pair pair = started_pair(IBV_QPT_RC);
    if (!fixed)
        MUST(force_state(pair.to.qp, IBV_QPS_RESET));
    write_to(&pair, any_buffer(&pair));
}

CASE(peer_destroyed) {
    struct pair pair = started_pair(IBV_QPT_RC);
    if (!fixed)
        MUST(ibv_destroy_qp(pair.to.qp));
    write_to(&pair, any_buffer(&pair));
}

CASE(peer_failed_first) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct span local = fixed ? any_buffer(&pair) : deregistered_buffer(pair.pd);
    MUST(post_write(pair.to.qp, 1, local, any_buffer(&pair)));
    expect_outcome(pair.to.qp);
    write_to(&pair, any_buffer(&pair));
}

// ---- error-completion: another process

// Connects to the QP of the process at the other end of `fd`. Its one CQ has a channel.
static struct end meet(int fd) {
    struct ibv_pd *pd = on_device()->pd;
    struct ibv_cq *cq = ibv_create_cq(pd->context, 32, NULL, ibv_create_comp_channel(pd->context), 0);
    struct end end = new_end_with(pd, qp_shape(IBV_QPT_RC, cq));
    tell(fd, end.qp->qp_num);
    end.attr.dest_qp_num = hear(fd);
    end.attr.rnr_retry = 7;
    start_end(&end);
    tell(fd, 0);
    hear(fd);
    return end;
}

static void lend_buffer(int fd) {
    struct ibv_pd *pd = meet(fd).qp->pd;
    struct span lent = fixed ? buffer(pd, ALL_ACCESS) : deregistered_buffer(pd);
    REQUIRE(write(fd, &lent, sizeof lent) == sizeof lent);
}

CASE(rkey_deregistered_by_peer) {
    struct peer peer = start_peer(lend_buffer);
    struct ibv_qp *qp = meet(peer.fd).qp;
    struct span lent;
    REQUIRE(read(peer.fd, &lent, sizeof lent) == sizeof lent);
    MUST(post_read(qp, 1, buffer(qp->pd, ALL_ACCESS), lent));
    expect_outcome(qp);
}

static void receive_or_exit(int fd) {
    struct ibv_qp *qp = meet(fd).qp;
    if (!fixed)
        exit(3);
    MUST(post_recv(qp, 2, buffer(qp->pd, ALL_ACCESS)));
}

CASE(peer_exited) {
    struct peer peer = start_peer(receive_or_exit);
    struct ibv_qp *qp = meet(peer.fd).qp;
    if (!fixed)
        REQUIRE(waitpid(peer.pid, NULL, 0) == peer.pid);
    MUST(post_send(qp, 1, buffer(qp->pd, ALL_ACCESS)));
    expect_outcome(qp);
}

// ---- refused

CASE(send_before_rts) {
    struct pair pair = new_pair(IBV_QPT_RC);
    fixed ? start_both(&pair) : MUST(step(&pair.from, IBV_QPS_INIT));
    CHECK(!post_write(pair.from.qp, 1, any_buffer(&pair), any_buffer(&pair)) == fixed);
}

CASE(attribute_missing) {
    struct end end = new_pair(IBV_QPT_RC).from;
    CHECK(!(fixed ? step(&end, IBV_QPS_INIT) : force_state(end.qp, IBV_QPS_INIT)) == fixed);
}

CASE(too_many_elements) {
    struct ibv_pd *pd = on_device()->pd;
    struct ibv_qp_init_attr *shape = shape_with_two_cqs(pd, IBV_QPT_RC);
    shape->cap.max_send_sge = fixed ? 1 : 1000;
    CHECK(!!ibv_create_qp(pd, shape) == fixed);
}

CASE(inline_demanded) {
    struct ibv_pd *pd = on_device()->pd;
    struct ibv_qp_init_attr *shape = shape_with_two_cqs(pd, IBV_QPT_RC);
    shape->cap.max_inline_data = fixed ? 0 : 1 << 20;
    if (!ibv_create_qp(pd, shape))
        exit(4);
}

CASE(unmapped_registration) {
    void *memory = fixed ? malloc(64) : (void *)4096;
    CHECK(!!ibv_reg_mr(on_device()->pd, memory, 64, ALL_ACCESS) == fixed);
}

CASE(full_receive_queue) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct span room = any_buffer(&pair);
    for (int posted = 0, refused = 0; fixed ? posted < QUEUE_DEPTH : refused < 1000;)
        post_recv(pair.to.qp, 2, room) ? refused++ : posted++;
}

CASE(port_taken) {
    int port = fixed ? 0 : port_of(new_listener());
    CHECK(!rdma_bind_addr(new_id(NULL), device(port)) == fixed);
}

CASE(long_private_data) {
    struct rdma_cm_id *id = add_qp(routed(new_id(NULL), device(port_of(new_listener()))));
    struct rdma_conn_param hello = {.private_data = calloc(1, 57), .private_data_len = 57 - fixed};
    CHECK(!rdma_connect(id, &hello) == fixed);
}

// ---- The other notes

CASE(backlog_of_one) {
    int port = port_of(listening(new_id(NULL), device(0), fixed ? 3 : 1));
    for (int i = 0; i < 3; i++)
        MUST(rdma_connect(add_qp(routed(new_id(NULL), device(port))), &(struct rdma_conn_param){0}));
    // Requests arrive in order, so those have all come once this one has.
    struct rdma_cm_id *other = new_listener();
    MUST(rdma_connect(add_qp(routed(new_id(NULL), device(port_of(other)))), &(struct rdma_conn_param){0}));
    await_queued(other->channel);
}

CASE(longest_rnr_timer) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.to.attr.min_rnr_timer = fixed ? 12 : 0;
    pair.from.attr.rnr_retry = 1;
    start_both(&pair);
    if (fixed)
        MUST(post_recv(pair.to.qp, 2, any_buffer(&pair)));
    MUST(post_send(pair.from.qp, 1, any_buffer(&pair)));
    expect_outcome(pair.from.qp);
}

CASE(polled_after_destroy) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct ibv_cq *cq = pair.to.qp->recv_cq;
    MUST(post_recv(pair.to.qp, 2, any_buffer(&pair)));
    MUST(force_state(pair.to.qp, IBV_QPS_ERR));
    if (!fixed)
        MUST(ibv_destroy_qp(pair.to.qp));
    CHECK(next_status(cq) == IBV_WC_WR_FLUSH_ERR);
}

CASE(cq_too_small) {
    struct ibv_pd *pd = on_device()->pd;
    struct end end = new_end_with(pd, qp_shape(IBV_QPT_RC, new_cq(pd->context, fixed ? 8 : 1)));
    MUST(step(&end, IBV_QPS_INIT));
    for (int i = 0; i < 8; i++)
        MUST(post_recv(end.qp, i, buffer(pd, ALL_ACCESS)));
    MUST(force_state(end.qp, IBV_QPS_ERR));
}

// ---- lost-wakeup

static void sleep_on(struct ibv_cq *cq) {
    void *context;
    MUST(ibv_get_cq_event(cq->channel, &cq, &context));
    ibv_ack_cq_events(cq, 1);
}

static struct ibv_qp *send_one(int fd) {
    struct ibv_qp *qp = meet(fd).qp;
    MUST(post_send(qp, 1, buffer(qp->pd, ALL_ACCESS)));
    await_success(qp->send_cq);
    tell(fd, 0);
    return qp;
}

static void send_and_rest(int fd) { send_one(fd); }

static void send_and_poll(int fd) {
    struct ibv_cq *cq = send_one(fd)->send_cq;
    while (!ibv_poll_cq(cq, 1, &(struct ibv_wc){0}))
        nap(100);
}

// Arms the CQ after a message has come.
static struct ibv_cq *arm_late(void (*sender)(int), int receives) {
    struct peer peer = start_peer(sender);
    struct ibv_qp *qp = meet(peer.fd).qp;
    while (receives--)
        MUST(post_recv(qp, 2, buffer(qp->pd, ALL_ACCESS)));
    hear(peer.fd);
    MUST(ibv_req_notify_cq(qp->recv_cq, 0));
    return qp->recv_cq;
}

static void take_or_sleep(struct ibv_cq *cq) { fixed ? (void)await_success(cq) : sleep_on(cq); }

CASE(armed_late) { take_or_sleep(arm_late(send_and_poll, 1)); }
CASE(armed_late_with_receives_left) { take_or_sleep(arm_late(send_and_rest, 4)); }
CASE(armed_late_while_peer_polls) { take_or_sleep(arm_late(send_and_poll, 4)); }

CASE(armed_late_in_poll) {
    struct ibv_cq *cq = arm_late(send_and_rest, 1);
    fixed ? (void)await_success(cq) : (void)poll(&(struct pollfd){cq->channel->fd, POLLIN}, 1, -1);
}

CASE(armed_late_beside_a_pipe) {
    int ends[2];
    MUST(pipe(ends));
    struct ibv_cq *cq = arm_late(send_and_rest, 4);
    struct pollfd inputs[] = {{ends[0], POLLIN}, {cq->channel->fd, POLLIN}};
    fixed ? (void)await_success(cq) : (void)poll(inputs, 2, -1);
}

// The checker must wait for a peer that is only slow, so this has to outlast its grace.
static void send_again_later(int fd) {
    struct ibv_qp *qp = send_one(fd);
    sleep(5);
    MUST(post_send(qp, 1, buffer(qp->pd, ALL_ACCESS)));
}

CASE(woken_by_a_later_message) { sleep_on(arm_late(send_again_later, 2)); }

// ---- buffer-in-flight

// The send cannot be read for the last time until the receive is there.
static struct pair waiting_send(struct span *data) {
    struct pair pair = new_pair(IBV_QPT_RC);
    pair.from.attr.rnr_retry = 7;
    start_both(&pair);
    MUST(post_send(pair.from.qp, 1, *data = any_buffer(&pair)));
    return pair;
}

static void let_through(struct pair *pair) {
    MUST(post_recv(pair->to.qp, 2, any_buffer(pair)));
    await_success(pair->from.qp->send_cq);
}

CASE(buffer_reused) {
    struct span data;
    struct pair pair = waiting_send(&data);
    data.bytes[BUFFER_SIZE / 2] = !fixed;
    let_through(&pair);
    data.bytes[0] = 1;
}

CASE(buffer_written_by_device) {
    struct span data;
    struct pair pair = waiting_send(&data);
    MUST(post_write(pair.to.qp, 3, text_buffer(pair.pd, "from the peer"), data));
    await_success(pair.to.qp->send_cq);
    let_through(&pair);
}

// ---- stale-region

enum { LARGE = 1 << 20 };

static char *mapped(void *at, int flags) {
    flags |= MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    char *memory = mmap(at, LARGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    return memory;
}

enum use { AS_SOURCE, AS_TARGET, AS_RECEIVE };

// Uses the middle of `memory` after `replace`. The twin registers it again first.
static void use_after(char *memory, void (*replace)(char *), enum use use) {
    struct pair pair = started_pair(IBV_QPT_RC);
    struct span other = part(any_buffer(&pair), 0, 64);
    struct ibv_mr *mr = ibv_reg_mr(pair.pd, memory, LARGE, ALL_ACCESS);
    REQUIRE(mr);
    replace(memory);
    if (fixed)
        REQUIRE((mr = ibv_reg_mr(pair.pd, memory, LARGE, ALL_ACCESS)));
    struct span span = {memory + LARGE / 2, 64, mr->lkey, mr->rkey};
    if (use == AS_RECEIVE) {
        MUST(post_recv(pair.to.qp, 2, span));
        MUST(post_send(pair.from.qp, 1, other));
    } else {
        MUST(post_write(pair.from.qp, 1, use == AS_SOURCE ? span : other, use == AS_SOURCE ? other : span));
    }
    await_success(pair.from.qp->send_cq);
}

static void unmap(char *memory) {
    MUST(munmap(memory, LARGE));
    REQUIRE(mmap(memory, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == memory);
}

static void map_over(char *memory) { mapped(memory, MAP_PRIVATE); }
static void discard(char *memory) { MUST(madvise(memory, LARGE, MADV_DONTNEED)); }
static void discard_start(char *memory) { MUST(madvise(memory, LARGE / 4, MADV_DONTNEED)); }

static void move_over(char *memory) {
    REQUIRE(mremap(mapped(NULL, MAP_PRIVATE), LARGE, LARGE, MREMAP_MAYMOVE | MREMAP_FIXED, memory) == memory);
}

static void allocate_again(char *memory) {
    uintptr_t address = (uintptr_t)memory;
    free(memory);
    REQUIRE((uintptr_t)malloc(LARGE) == address);
}

CASE(region_unmapped) { use_after(mapped(NULL, MAP_PRIVATE), unmap, AS_SOURCE); }
CASE(region_mapped_over) { use_after(mapped(NULL, MAP_PRIVATE), map_over, AS_TARGET); }
CASE(region_moved_over) { use_after(mapped(NULL, MAP_PRIVATE), move_over, AS_SOURCE); }
CASE(region_discarded) { use_after(mapped(NULL, MAP_PRIVATE), discard, AS_RECEIVE); }

// Made after the first RDMA call, so that nothing else maps memory where it was.
static char *allocated(int mmap_threshold, int trim_threshold) {
    on_device();
    mallopt(M_MMAP_THRESHOLD, mmap_threshold);
    mallopt(M_TRIM_THRESHOLD, trim_threshold);
    return malloc(LARGE);
}

CASE(region_freed) { use_after(allocated(LARGE / 2, LARGE), allocate_again, AS_SOURCE); }

// In these the pages that are used are still the region's.
CASE(region_freed_but_kept) {
    char *memory = allocated(8 * LARGE, 64 * LARGE);
    use_after(memory, (void (*)(char *))free, AS_SOURCE);
}
CASE(region_partly_discarded) { use_after(mapped(NULL, MAP_PRIVATE), discard_start, AS_SOURCE); }
CASE(shared_region_discarded) { use_after(mapped(NULL, MAP_SHARED), discard, AS_SOURCE); }
