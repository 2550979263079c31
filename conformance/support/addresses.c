#include "addresses.h"

#include <arpa/inet.h>

static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

struct sockaddr *address(const char *numeric_host, int port) {
    void *storage = calloc(1, sizeof(struct sockaddr_storage));
    if (strchr(numeric_host, ':')) {
        struct sockaddr_in6 *in6 = storage;
        in6->sin6_family = AF_INET6;
        in6->sin6_port = htons(port);
        REQUIRE(inet_pton(AF_INET6, numeric_host, &in6->sin6_addr) == 1);
    } else {
        struct sockaddr_in *in = storage;
        in->sin_family = AF_INET;
        in->sin_port = htons(port);
        REQUIRE(inet_pton(AF_INET, numeric_host, &in->sin_addr) == 1);
    }
    return storage;
}

const char *device_host(void) { return setting("RDMA_ADDR", "127.0.0.1"); }
struct sockaddr *device(int port) { return address(device_host(), port); }
struct sockaddr *device6(int port) { return address(setting("RDMA_ADDR6", "::1"), port); }
struct sockaddr *any(int port) { return address("0.0.0.0", port); }
struct sockaddr *any6(int port) { return address("::", port); }

struct sockaddr *nth_loopback(unsigned host, int port) {
    static _Thread_local struct sockaddr_in reused = {.sin_family = AF_INET};
    reused.sin_addr.s_addr = htonl(INADDR_LOOPBACK + host);
    reused.sin_port = htons(port);
    return (struct sockaddr *)&reused;
}
