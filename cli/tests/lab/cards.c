// What a program sees of its card, and of faults on work in flight. Each case prints what it found.
#include "support.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

// A thread may be descheduled for longer than the card waits, so a race gets several tries.
enum { ROUNDS = 16 };

static void tell(bool found) { puts(found ? "yes" : "no"); }

CASE(buffer_is_read_late_without_a_poll) {
    struct link link = established();
    struct span from = buffer(link.client.pd, ALL_ACCESS), to = buffer(link.server.pd, ALL_ACCESS);
    bool was_late = false;
    for (int i = 0; i < ROUNDS; i++) {
        from.bytes[i] = 'a';
        MUST(post_write(link.client.id->qp, 0, part(from, i, 1), part(to, i, 1)));
        from.bytes[i] = 'b';
        AWAIT(((volatile char *)to.bytes)[i]);
        was_late |= to.bytes[i] == 'b';
    }
    tell(was_late);
}

CASE(reply_passes_its_send) {
    struct link link = established();
    bool has_passed = false;
    for (int i = 0; i < ROUNDS; i++) {
        MUST(receive_on(link.client));
        MUST(receive_on(link.server));
        MUST(send_from(link.client));
        next_completion(link.server);
        MUST(send_from(link.server));
        has_passed |= next_completion(link.client).opcode == IBV_WC_RECV;
        next_completion(link.client);
        next_completion(link.server);
    }
    tell(has_passed);
}

CASE(finished_sends_hold_their_slots) {
    struct link link = established();
    int error = 0;
    for (int i = 0; i < 32 && !error; i++) {
        MUST(receive_on(link.server));
        if (!(error = send_from(link.client)))
            next_completion(link.server);
    }
    tell(error == ENOMEM);
}

CASE(large_send_arrives_though_keys_differ) {
    static char from[1 << 20] = "sent", to[sizeof from];
    struct link link = established();
    struct ibv_mr *source = ibv_reg_mr(link.client.pd, from, sizeof from, 0);
    struct ibv_mr *sink = ibv_reg_mr(link.server.pd, to, sizeof to, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(source && sink);
    MUST(post_recv(link.server.id->qp, 0, (struct span){to, sizeof to, sink->lkey}));
    MUST(post_send(link.client.id->qp, 0, (struct span){from, sizeof from, source->lkey}));
    CHECK(next_completion(link.server).status == IBV_WC_SUCCESS && strcmp(to, "sent") == 0);
    tell(source->lkey != source->rkey);
}

CASE(registration_is_counted) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[2];
    MUST(syscall(SYS_capget, &header, held));
    bool was_exempt = held[0].effective & 1u << CAP_IPC_LOCK;
    struct end end = routed_end(CLOSED_PORT);
    MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1, 1}));
    static char byte;
    CHECK(!was_exempt || ibv_reg_mr(end.pd, &byte, 1, 0));
    held[0].effective &= ~(1u << CAP_IPC_LOCK);
    MUST(syscall(SYS_capset, &header, held));
    tell(!ibv_reg_mr(end.pd, &byte, 1, 0) && errno == ENOMEM);
}

// ---- faults on work in flight

static struct link after_a_send(void) {
    struct link link = established();
    MUST(receive_on(link.server));
    MUST(send_from(link.client));
    return link;
}

static void tell_status(const char *what, struct end end) {
    printf("%s %d\n", what, next_completion(end).status);
}

CASE(wait_for_the_send) {
    double began = seconds();
    struct link link = after_a_send();
    tell_status("send", link.client);
    printf("after 200 ms: ");
    tell(seconds() - began >= 0.2);
    MUST(force_state(link.server.id->qp, IBV_QPS_ERR));
    tell_status("receive", link.server);
}

CASE(give_up_at_once) {
    struct link link = after_a_send();
    MUST(force_state(link.client.id->qp, IBV_QPS_ERR));
    MUST(force_state(link.server.id->qp, IBV_QPS_ERR));
    tell_status("send", link.client);
    tell_status("receive", link.server);
}

CASE(give_up_once_it_has_arrived) {
    struct link link = after_a_send();
    tell_status("receive", link.server);
    MUST(force_state(link.client.id->qp, IBV_QPS_ERR));
    tell_status("send", link.client);
}
