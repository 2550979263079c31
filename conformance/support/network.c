#include "network.h"

#include "addresses.h"
#include "by_hand.h"
#include "check.h"

#include <ifaddrs.h>

// The address that in-netns and on-kernel give the device.
static const char *const DISPOSABLE_HOST = "198.18.0.1";

static bool has_device_address(struct ifaddrs *entry) {
    struct sockaddr_in *own = (void *)entry->ifa_addr, *wanted = (void *)device(0);
    return own && own->sin_family == AF_INET && own->sin_addr.s_addr == wanted->sin_addr.s_addr;
}

const char *interface_name(void) {
    static const char *name; // remembered, since a case may take the address away
    if (name)
        return name;
    struct ifaddrs *entry;
    MUST(getifaddrs(&entry));
    while (entry && !has_device_address(entry))
        entry = entry->ifa_next;
    require("an interface with RDMA_ADDR", entry);
    return name = entry->ifa_name;
}

// An address cannot be bound while duplicate address detection lasts.
static bool can_bind(struct sockaddr_in6 *address) {
    int fd = socket(AF_INET6, SOCK_DGRAM, 0);
    bool is_bound = !bind(fd, (struct sockaddr *)address, sizeof *address);
    close(fd);
    return is_bound;
}

static bool find_link_local(struct sockaddr_in6 *found) {
    struct ifaddrs *all, *entry;
    MUST(getifaddrs(&all));
    for (entry = all; entry; entry = entry->ifa_next) {
        struct sockaddr_in6 *own = (void *)entry->ifa_addr;
        if (own && own->sin6_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&own->sin6_addr) &&
            !strcmp(entry->ifa_name, interface_name()) && can_bind(own)) {
            *found = *own;
            break;
        }
    }
    freeifaddrs(all);
    return entry != NULL;
}

struct sockaddr_in6 *link_local_address(void) {
    struct sockaddr_in6 *found = calloc(1, sizeof *found);
    AWAIT(find_link_local(found));
    return found;
}

void change_network(const char *command) {
    char *script;
    REQUIRE(!strcmp(device_host(), DISPOSABLE_HOST));
    REQUIRE(asprintf(&script, "interface=%s; %s", interface_name(), command) > 0);
    require(command, system(script) == 0);
    free(script);
}

static void change_address(struct ibv_context *verbs, const char *host, bool adds) {
    char command[128];
    snprintf(command, sizeof command, "ip addr %s %s/24 dev $interface", adds ? "add" : "del", host);
    change_network(command);
    struct sockaddr *changed = address(host, 0);
    AWAIT((gid_place(verbs, changed) >= 0) == adds);
}

void add_address(struct ibv_context *verbs, const char *host) { change_address(verbs, host, true); }

void remove_address(struct ibv_context *verbs, const char *host) {
    change_address(verbs, host, false);
}

enum ibv_port_state port_state(struct ibv_context *verbs) {
    struct ibv_port_attr port;
    MUST(ibv_query_port(verbs, 1, &port));
    return port.state;
}

void await_port(struct ibv_context *verbs, enum ibv_port_state state) {
    AWAIT(port_state(verbs) == state);
}
