// This process's device: opening it, its addresses, and unplugging it.
#include "verbs_player.h"

#include <arpa/inet.h>
#include <fcntl.h>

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

static const char *variable(const char *name, const char *fallback) {
    const char *value = getenv(name);
    if (!fallback && !value)
        refuse("$%s is not set", name);
    return value && *value ? value : fallback;
}

const char *device_address(void) {
    return variable("RDMA_ADDR", "127.0.0.1");
}

static union ibv_gid gid_of(const char *host) {
    char text[INET6_ADDRSTRLEN];
    if (!strcmp(host, "dev"))
        snprintf(text, sizeof text, "::ffff:%s", device_address());
    else if (!strcmp(host, "dev6"))
        snprintf(text, sizeof text, "%s", variable("RDMA_ADDR6", "::1"));
    else
        refuse("'%s' is not dev or dev6", host);
    union ibv_gid gid;
    if (inet_pton(AF_INET6, text, &gid) != 1)
        refuse("'%s' is not a numeric address", text);
    return gid;
}

static int gid_index(struct ibv_context *device, const char *host) {
    union ibv_gid wanted = gid_of(host);
    struct ibv_gid_entry entry;
    for (int index = 0; index < MAX_GIDS; index++)
        if (!ibv_query_gid_ex(device, 1, index, &entry, 0) &&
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
        struct ibv_context *device = ibv_open_device(*devices);
        count = device && gid_index(device, "dev") >= 0;
        if (device)
            ibv_close_device(device);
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
    unplugged = shared_memory(sizeof *unplugged);
}

// On Linux the command lasts until the sequence's processes have ended, so it is not waited for.
void unplug(void) {
    const char *command = variable("RDMA_REMOVE", NULL);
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
    if (system(variable("RDMA_ADD", NULL)))
        refuse("cannot plug the device back in");
    *unplugged = false;
    while (!device_count(true))
        usleep(POLL_US);
}
