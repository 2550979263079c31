// Servers that change their user or their root folder, at each point of their lives.
#include "probe.h"

#include "../support/sandbox.h"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { LARGE = 1 << 20, NOBODY = 65534 };

// The new root is a file system in a mount namespace of the process's own, so nothing is left behind.
static void enter_root_with(const char *const *folders) {
    MUST(unshare(CLONE_NEWNS));
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    MUST(mount("root", "/mnt", "tmpfs", 0, "mode=755"));
    MUST(chdir("/mnt"));
    for (; *folders; folders++) {
        MUST(mkdir(*folders + 1, 0755));
        MUST(mount(*folders, *folders + 1, NULL, MS_BIND | MS_REC, NULL));
    }
    MUST(chroot("."));
}

static void enter_empty_root(void) {
    char folder[] = "/tmp/probe-root-XXXXXX";
    REQUIRE(mkdtemp(folder));
    MUST(chdir(folder));
    MUST(rmdir(folder));
    MUST(chroot("."));
}

// What libibverbs needs to find a device and load its provider. There is no /proc.
static void enter_furnished_root(void) {
    enter_root_with((const char *[]){"/dev", "/sys", "/etc", "/usr", "/lib", NULL});
}

static struct span large(struct ibv_pd *pd, int fill) {
    char *bytes = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(bytes != MAP_FAILED);
    struct ibv_mr *mr = ibv_reg_mr(pd, memset(bytes, fill, LARGE), LARGE, ALL_ACCESS);
    REQUIRE(mr);
    return (struct span){bytes, LARGE, mr->lkey, mr->rkey};
}

static void nothing(void) {}

// Accepts one connection, and lets the client move data before and after `once_connected`.
static void serve(int fd, void (*once_listening)(void), void (*once_connected)(void)) {
    struct rdma_cm_id *listener = new_listener();
    once_listening();
    tell(fd, port_of(listener));
    struct rdma_cm_id *server = add_qp(skip_request(listener->channel, "server"));
    struct span region = large(server->pd, 's');
    MUST(post_recv(server->qp, 0, region));
    MUST(post_recv(server->qp, 0, region));
    struct rdma_conn_param *reply = usual();
    reply->private_data = &region, reply->private_data_len = sizeof region;
    MUST(rdma_accept(server, reply));
    skip_event(server->channel, RDMA_CM_EVENT_ESTABLISHED);
    hear(fd);
    once_connected();
    tell(fd, 0);
    hear(fd);
}

static void move_data(struct rdma_cm_id *client, struct span remote, int fill) {
    struct span written = large(client->pd, fill), sent = large(client->pd, fill + 1);
    struct span back = large(client->pd, 0);
    MUST(post_write(client->qp, 1, written, remote));
    MUST(post_read(client->qp, 2, back, remote));
    await_success(client->send_cq);
    await_success(client->send_cq);
    FACT(!memcmp(back.bytes, written.bytes, LARGE));
    MUST(post_send(client->qp, 3, sent));
    await_success(client->send_cq);
    MUST(post_read(client->qp, 4, back, remote));
    await_success(client->send_cq);
    FACT(!memcmp(back.bytes, sent.bytes, LARGE));
}

// A peer names the target of such a copy, so root must make none for a peer that is confined.
static void die_at_any_direct_copy(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter));
}

static void be_client_of(void (*body)(int fd)) {
    struct peer server = start_peer(body);
    struct rdma_cm_id *client = new_client("client", hear(server.fd));
    MUST(rdma_connect(client, usual()));
    struct rdma_cm_event *event = fetch_cm_event_of(client->channel, RDMA_CM_EVENT_ESTABLISHED);
    struct span remote;
    memcpy(&remote, event->param.conn.private_data, sizeof remote);
    MUST(rdma_ack_cm_event(event));
    move_data(client, remote, 'a');
    tell(server.fd, 0);
    hear(server.fd);
    die_at_any_direct_copy();
    move_data(client, remote, 'c');
    kill_peer(server);
    NEXT_EVENT(client->channel);
}

static void drops_root_once_connected(int fd) { serve(fd, nothing, become_nobody); }
CASE_WITH(confined_setuid_once_connected, NEEDS_ROOT) { be_client_of(drops_root_once_connected); }

static void lends_its_user(int fd) {
    MUST(seteuid(NOBODY));
    serve(fd, nothing, nothing);
}
CASE_WITH(confined_seteuid_before_first_call, NEEDS_ROOT) { be_client_of(lends_its_user); }

static void forks_a_worker(int fd) {
    become_nobody();
    if (fork() == 0) {
        serve(fd, nothing, nothing);
        _exit(0);
    }
}
CASE_WITH(confined_fork_after_setuid, NEEDS_ROOT) {
    struct peer server = start_peer(forks_a_worker);
    struct rdma_cm_id *client = new_client("client", hear(server.fd));
    MUST(rdma_connect(client, usual()));
    skip_event(client->channel, RDMA_CM_EVENT_ESTABLISHED);
    tell(server.fd, 0);
    hear(server.fd);
    tell(server.fd, 0);
    NEXT_EVENT(client->channel);
    kill_peer(server);
}

static void enters_root_once_listening(int fd) { serve(fd, enter_empty_root, nothing); }
CASE_WITH(confined_chroot_once_listening, NEEDS_ROOT) { be_client_of(enters_root_once_listening); }

static void enters_root_once_connected(int fd) { serve(fd, nothing, enter_empty_root); }
CASE_WITH(confined_chroot_once_connected, NEEDS_ROOT) { be_client_of(enters_root_once_connected); }

static void starts_confined(int fd) {
    enter_furnished_root();
    become_nobody();
    serve(fd, nothing, nothing);
}
CASE_WITH(confined_chroot_and_setuid_before_first_call, NEEDS_ROOT) {
    be_client_of(starts_confined);
}

CASE_WITH(confined_empty_root_has_no_new_channel, NEEDS_ROOT) {
    struct rdma_cm_id *id = on_device();
    enter_empty_root();
    SHOW_MADE(rdma_create_event_channel);
    SHOW(rdma_listen(id, 1));
    SHOW_MADE(ibv_create_comp_channel, id->verbs);
}

CASE_WITH(confined_empty_root_before_first_call, NEEDS_ROOT) {
    enter_empty_root();
    SHOW_MADE(rdma_create_event_channel);
}

static void show_old_channel(const char *change, struct rdma_cm_id *id, int result) {
    REQUIRE(result == 0);
    show_result(change, set_byte(id, RDMA_OPTION_ID_TOS, 0));
}
#define OLD_CHANNEL_AFTER(change)                                                                  \
    do {                                                                                           \
        struct rdma_cm_id *id = on_device();                                                       \
        show_old_channel(#change, id, change);                                                     \
    } while (0)

CASE_WITH(confined_old_channel_after_each_change, NEEDS_ROOT) {
    OLD_CHANNEL_AFTER(seteuid(0));
    OLD_CHANNEL_AFTER(setresgid(-1, -1, -1));
    OLD_CHANNEL_AFTER(setuid(0));
    OLD_CHANNEL_AFTER(setreuid(-1, -1));
    OLD_CHANNEL_AFTER(setgroups(0, NULL));
    OLD_CHANNEL_AFTER(setegid(NOBODY));
    OLD_CHANNEL_AFTER(seteuid(NOBODY) || seteuid(0));
    OLD_CHANNEL_AFTER(setresuid(NOBODY, NOBODY, NOBODY));
    OLD_CHANNEL_AFTER(setuid(0) == 0);
    SHOW(rdma_bind_addr(new_id("id"), device(1)));
}
