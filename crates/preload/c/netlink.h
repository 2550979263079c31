// The sockets that stand for RDMA netlink. `src/netlink.rs` says what they are.
#pragma once

#include "entry.h"

#include <stdint.h>
#include <sys/uio.h>

enum { MARKED_DESCRIPTORS = 16384 };
extern __attribute__((visibility("hidden"))) uint64_t softcm_netlink_marks[MARKED_DESCRIPTORS / 64];

int softcm_open_netlink(int flags);
bool softcm_netlink_port(int fd, uint32_t *port);
uint32_t softcm_bind_netlink(int fd, uint32_t wanted);
void softcm_netlink_duplicated(int fd, int copy);
void softcm_netlink_read(int fd);
ssize_t softcm_send_netlink(int fd, const struct iovec *parts, size_t count);

static inline bool may_be_netlink(int fd) {
    unsigned index = (unsigned)fd < MARKED_DESCRIPTORS ? (unsigned)fd : MARKED_DESCRIPTORS - 1;
    uint64_t marks = __atomic_load_n(&softcm_netlink_marks[index / 64], __ATOMIC_RELAXED);
    return __builtin_expect(marks >> index % 64 & 1, 0);
}

static inline bool is_netlink(int fd) {
    return may_be_netlink(fd) && softcm_netlink_port(fd, &(uint32_t){0});
}

static inline ssize_t send_netlink(int fd, const void *bytes, size_t length) {
    return softcm_send_netlink(fd, &(struct iovec){(void *)bytes, length}, 1);
}
