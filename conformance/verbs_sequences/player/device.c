// This process's device: opening it, its addresses, and unplugging it.
#include "verbs_player.h"

#include "../../support/addresses.h"
#include "../../support/unplug.h"

enum { MAX_GIDS = 64, POLL_US = 2000 };

static struct ibv_context *context;
static struct ibv_comp_channel *channel;
static struct ibv_pd *default_domain;
static struct ibv_cq *idle_cq;
static bool *unplugged; // shared with the process that outlives the sequence

struct ibv_context *device_context(void) {
    if (context)
        return context;
    if (!(context = first_device()) || !(channel = ibv_create_comp_channel(context)) ||
        !(default_domain = ibv_alloc_pd(context)) ||
        !(idle_cq = ibv_create_cq(context, 1, NULL, NULL, 0)))
        refuse("cannot open an RDMA device: %s", strerror(errno));
    fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    return context;
}

bool device_is_open(void) {
    return context;
}

struct ibv_comp_channel *completion_channel(void) {
    return channel;
}

// softcm leaves incoming work to a process that has been polling, whichever CQ it polls.
void drive_device(void) {
    struct ibv_wc none;
    ibv_poll_cq(idle_cq, 1, &none);
}

struct ibv_pd *take_domain(struct step *step) {
    const char *name = take_text(step, "pd", NULL);
    struct object *domain = name ? own_object(name, PD) : NULL;
    return domain ? domain->pd : default_domain;
}

static union ibv_gid gid_of(const char *host) {
    union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
    if (!strcmp(host, "dev"))
        memcpy(gid.raw + 12, &((struct sockaddr_in *)device(0))->sin_addr, sizeof(struct in_addr));
    else if (!strcmp(host, "dev6"))
        memcpy(gid.raw, &((struct sockaddr_in6 *)device6(0))->sin6_addr, sizeof gid);
    else
        refuse("'%s' is not dev or dev6", host);
    return gid;
}

static int gid_index(struct ibv_context *opened, const char *host) {
    union ibv_gid wanted = gid_of(host);
    struct ibv_gid_entry entry;
    for (int index = 0; index < MAX_GIDS; index++)
        if (!ibv_query_gid_ex(opened, 1, index, &entry, 0) &&
            entry.gid_type == IBV_GID_TYPE_ROCE_V2 && !memcmp(&entry.gid, &wanted, sizeof wanted))
            return index;
    return -1;
}

struct ibv_ah_attr take_path(struct step *step) {
    const char *host = take_text(step, "host", "dev"), *from = take_text(step, "from", host);
    int index = strcmp(from, "unset") ? gid_index(context, from) : MAX_GIDS - 1;
    if (index < 0 && !*unplugged)
        refuse("the device has no GID for '%s'", from);
    return (struct ibv_ah_attr){.grh = {.dgid = gid_of(host), .sgid_index = index, .hop_limit = 64},
                                .is_global = take_key(step, "global", 1, 1),
                                .port_num = 1};
}

// How many devices there are, or only those that have been given their addresses.
static int device_count(bool with_addresses) {
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (count && with_addresses) {
        struct ibv_context *opened = ibv_open_device(*devices);
        count = opened && gid_index(opened, "dev") >= 0;
        if (opened)
            ibv_close_device(opened);
    }
    if (devices)
        ibv_free_device_list(devices);
    return count;
}

void prepare_guest(void) {
    // With the usual 1,500 bytes Soft-RoCE's MTU would be 1,024, and softcm's is 4,096.
    if (system("grep -qx 9000 /sys/class/net/dummy0/mtu || ip link set dummy0 mtu 9000"))
        refuse("cannot set the MTU of the guest's interface");
    device_count(false); // loads the providers, which is too slow to do for each sequence
}

void start_plugging(void) {
    unplugged = shared_zeros(sizeof *unplugged);
}

// On Linux the command lasts until the sequence's processes have ended, so it is not waited for.
void unplug(void) {
    const char *command = getenv("RDMA_REMOVE");
    if (!command)
        refuse("$RDMA_REMOVE is not set");
    if (!*unplugged && !popen(command, "we"))
        refuse("cannot run $RDMA_REMOVE: %s", strerror(errno));
    *unplugged = true;
    while (device_count(false))
        usleep(POLL_US);
}

bool is_unplugged(void) {
    return *unplugged;
}

void plug_back_in(void) {
    run_device_command("RDMA_ADD");
    *unplugged = false;
    while (!device_count(true))
        usleep(POLL_US);
}
