// Names for channels, ids, addresses and QP numbers, so that transcripts can be compared.
#include "player.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>

static int channels[CHANNELS] = {-1, -1, -1, -1};
static struct id ids[64];
static size_t id_count;
static unsigned request_count, first_port, first_qp_number;

static struct host {
    const char *name, *variable, *text;
    struct in6_addr gid; // IPv4 addresses are mapped
} hosts[] = {
    {.name = "dev", .variable = "RDMA_ADDR", .text = "127.0.0.1"},
    {.name = "dev6", .variable = "RDMA_ADDR6", .text = "::1"},
    {.name = "any", .text = "0.0.0.0"},
    {.name = "any6", .text = "::"},
    {.name = "foreign", .text = "198.19.255.1"},
    {.name = "unscoped6", .text = "fe80::1"},
    {.name = "group1", .text = "239.1.2.3"},
    {.name = "group2", .text = "ff0e::1:2:3"},
};

static struct in6_addr mapped(struct in_addr address) {
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address.s_addr}};
}

// Each process has ports and QP numbers of its own, since an earlier one may still be blocked.
void start_names(void) {
    first_port = 1100 + getpid() % 3900 * PORTS;
    first_qp_number = (1 + getpid() % 60000) * QP_NUMBERS;
    for (struct host *host = hosts; host < hosts + COUNT(hosts); host++) {
        const char *set = host->variable ? getenv(host->variable) : NULL;
        const char *text = set && *set ? set : host->text;
        struct in_addr address;
        if (inet_pton(AF_INET, text, &address) == 1)
            host->gid = mapped(address);
        else if (inet_pton(AF_INET6, text, &host->gid) != 1)
            refuse("$%s is not a numeric address", host->variable);
    }
}

int channel_index(const char *name) {
    if (name[0] < 'A' || name[0] >= 'A' + CHANNELS || name[1])
        refuse("'%s' is not a channel; they are A to %c", name, 'A' + CHANNELS - 1);
    return name[0] - 'A';
}

bool channel_is_open(int channel) { return channels[channel] >= 0; }

int channel_fd(int channel) {
    const char *path = "/dev/infiniband/rdma_cm";
    if (!channel_is_open(channel))
        channels[channel] = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (!channel_is_open(channel))
        refuse("cannot open %s: %s", path, strerror(errno));
    return channels[channel];
}

bool channel_is_ready(int channel) {
    return poll(&(struct pollfd){.fd = channels[channel], .events = POLLIN}, 1, 0) == 1;
}

void close_channel(int channel) {
    close(channel_fd(channel));
    channels[channel] = -1;
    for (size_t i = 0; i < id_count; i++)
        if (ids[i].channel == channel)
            ids[i].handle = NO_HANDLE;
}

struct id *id_named(const char *name) {
    for (size_t i = 0; i < id_count; i++)
        if (!strcmp(ids[i].name, name))
            return &ids[i];
    if (id_count == COUNT(ids))
        refuse("more than %zu ids", COUNT(ids));
    if (strlen(name) >= sizeof ids->name || *name < 'a' || *name > 'z')
        refuse("'%s' is not an id: up to %zu characters, the first from a to z", name,
               sizeof ids->name - 1);
    struct id *id = &ids[id_count++];
    *id = (struct id){.handle = NO_HANDLE, .groups = {NO_HANDLE, NO_HANDLE}};
    strcpy(id->name, name);
    return id;
}

struct id *id_with_handle(uint32_t handle) {
    for (size_t i = 0; i < id_count; i++)
        if (ids[i].handle == handle)
            return &ids[i];
    return NULL;
}

struct id *adopt_request(uint32_t handle, int channel, bool datagram) {
    char name[16];
    sprintf(name, "r%u", ++request_count);
    struct id *id = id_named(name);
    id->handle = handle;
    id->channel = channel;
    id->datagram = datagram;
    return id;
}

uint64_t tag_of(const struct id *id) { return id - ids + 1; }

struct id *id_with_tag(uint64_t tag) { return tag && tag <= id_count ? &ids[tag - 1] : NULL; }

uint32_t qp_number(uint32_t small) { return first_qp_number + small; }

void show_qp_number(const char *label, uint32_t number) {
    if (number - first_qp_number < QP_NUMBERS)
        printf(" %s=%u", label, number - first_qp_number);
    else
        printf(" %s=0x%x", label, number);
}

size_t parse_address(const char *text, void *storage) {
    size_t length = strcspn(text, ":");
    unsigned small = text[length] ? to_number(text + length + 1, PORTS - 1) : 0;
    in_port_t port = htons(small ? first_port + small : 0);
    for (struct host *host = hosts; host < hosts + COUNT(hosts); host++) {
        if (strlen(host->name) != length || strncmp(host->name, text, length))
            continue;
        if (!IN6_IS_ADDR_V4MAPPED(&host->gid)) {
            struct sockaddr_in6 in6 = {AF_INET6, port, 0, host->gid, 0};
            memcpy(storage, &in6, sizeof in6);
            return sizeof in6;
        }
        struct sockaddr_in in = {AF_INET, port, {host->gid.s6_addr32[3]}, {0}};
        memcpy(storage, &in, sizeof in);
        return sizeof in;
    }
    refuse("'%s' is not dev, dev6, any, any6, foreign, unscoped6, group1 or group2", text);
}

static const char *host_name(const void *gid) {
    for (struct host *host = hosts; host < hosts + COUNT(hosts); host++)
        if (!memcmp(&host->gid, gid, sizeof host->gid))
            return host->name;
    return "other";
}

void show_gid(const char *label, const void *gid) {
    bool zero = !memcmp(gid, &in6addr_any, sizeof in6addr_any);
    printf(" %s=%s", label, zero ? "0" : host_name(gid));
}

static void show_port(unsigned port) {
    if (port - first_port < PORTS)
        printf(":%u", port - first_port);
    else if (port)
        printf(":ephemeral");
}

void show_address(const char *label, const void *address) {
    enum { FAMILY_IB = 27, IB_GID_AT = 8, IB_PORT_AT = 30 };
    const struct sockaddr_in *in = address;
    const struct sockaddr_in6 *in6 = address;
    const uint8_t *bytes = address;
    if (in->sin_family == AF_INET) {
        struct in6_addr gid = mapped(in->sin_addr);
        printf(" %s=%s", label, host_name(&gid));
        show_port(ntohs(in->sin_port));
    } else if (in->sin_family == AF_INET6) {
        printf(" %s=%s", label, host_name(&in6->sin6_addr));
        show_port(ntohs(in6->sin6_port));
    } else if (in->sin_family == FAMILY_IB) {
        show_gid(label, bytes + IB_GID_AT);
        show_port(bytes[IB_PORT_AT] << 8 | bytes[IB_PORT_AT + 1]);
    } else {
        printf(" %s=family%u", label, in->sin_family);
    }
}
