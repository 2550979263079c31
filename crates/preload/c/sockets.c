// Calls on sockets. On any but RDMA netlink they cost the test of one bit.
#include "netlink.h"

#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

void __chk_fail(void) __attribute__((noreturn));

EARLY(socket)
EARLY(bind)
EARLY(connect)
EARLY(getsockname)
EARLY(getpeername)
EARLY(setsockopt)
EARLY(getsockopt)
EARLY(send)
EARLY(sendto)
EARLY(sendmsg)
EARLY(recv)
EARLY(recvfrom)
EARLY(recvmsg)

static int fail(int error) {
    errno = error;
    return -1;
}

int socket(int family, int type, int protocol) {
    int flags = type & (SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (family != AF_NETLINK || protocol != NETLINK_RDMA || softcm_leaves_verbs())
        return NEXT(socket)(family, type, protocol);
    if ((type ^ flags) != SOCK_RAW && (type ^ flags) != SOCK_DGRAM)
        return fail(ESOCKTNOSUPPORT);
    return softcm_open_netlink(flags);
}

static const struct sockaddr_nl *checked(const void *address, socklen_t length) {
    const struct sockaddr_nl *own = address;
    return own && length >= sizeof *own && own->nl_family == AF_NETLINK ? own : NULL;
}

static int give(const void *value, socklen_t size, void *room, socklen_t *length) {
    if (!room || !length)
        return fail(EFAULT);
    memcpy(room, value, *length < size ? *length : size);
    *length = size;
    return 0;
}

static int give_address(uint32_t port, void *room, socklen_t *length) {
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_pid = port};
    return give(&address, sizeof address, room, length);
}

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    if (!is_netlink(fd))
        return NEXT(bind)(fd, address, length);
    const struct sockaddr_nl *own = checked(address.__sockaddr__, length);
    if (!own)
        return fail(EINVAL);
    uint32_t port = softcm_bind_netlink(fd, own->nl_pid);
    return own->nl_pid && port != own->nl_pid ? fail(EINVAL) : 0;
}

// Only the kernel, at port 0, can be reached.
static int reach(const void *address, socklen_t length) {
    const struct sockaddr_nl *peer = checked(address, length);
    return !peer ? fail(EINVAL) : peer->nl_pid ? fail(ECONNREFUSED) : 0;
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    if (!is_netlink(fd))
        return NEXT(connect)(fd, address, length);
    softcm_bind_netlink(fd, 0);
    return reach(address.__sockaddr__, length);
}

int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *length) {
    uint32_t port;
    return may_be_netlink(fd) && softcm_netlink_port(fd, &port)
               ? give_address(port, address.__sockaddr__, length)
               : NEXT(getsockname)(fd, address, length);
}

int getpeername(int fd, __SOCKADDR_ARG address, socklen_t *length) {
    return is_netlink(fd) ? give_address(0, address.__sockaddr__, length)
                          : NEXT(getpeername)(fd, address, length);
}

// Netlink's own options ask for notifications or for more detail, and there are none to give.
int setsockopt(int fd, int level, int name, const void *value, socklen_t length) {
    return level == SOL_NETLINK && is_netlink(fd) ? 0 : NEXT(setsockopt)(fd, level, name, value, length);
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *length) {
    bool is_identity = level == SOL_SOCKET && (name == SO_DOMAIN || name == SO_PROTOCOL || name == SO_TYPE);
    if (!(is_identity || level == SOL_NETLINK) || !is_netlink(fd))
        return NEXT(getsockopt)(fd, level, name, value, length);
    int answer = !is_identity ? 0 : name == SO_DOMAIN ? AF_NETLINK : name == SO_TYPE ? SOCK_RAW : NETLINK_RDMA;
    return give(&answer, sizeof answer, value, length);
}

ssize_t send(int fd, const void *bytes, size_t size, int flags) {
    return is_netlink(fd) ? send_netlink(fd, bytes, size) : NEXT(send)(fd, bytes, size, flags);
}

ssize_t sendto(int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG address,
               socklen_t length) {
    if (!is_netlink(fd))
        return NEXT(sendto)(fd, bytes, size, flags, address, length);
    return address.__sockaddr__ && reach(address.__sockaddr__, length) ? -1 : send_netlink(fd, bytes, size);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    if (!is_netlink(fd) || !message)
        return NEXT(sendmsg)(fd, message, flags);
    if (message->msg_name && reach(message->msg_name, message->msg_namelen))
        return -1;
    return softcm_send_netlink(fd, message->msg_iov, message->msg_iovlen);
}

static ssize_t received(int fd, ssize_t size, void *sender, socklen_t *length) {
    if (size >= 0 && sender)
        give_address(0, sender, length);
    softcm_netlink_read(fd);
    return size;
}

ssize_t recv(int fd, void *bytes, size_t size, int flags) {
    return is_netlink(fd) ? received(fd, NEXT(recv)(fd, bytes, size, flags), NULL, NULL)
                          : NEXT(recv)(fd, bytes, size, flags);
}

ssize_t recvfrom(int fd, void *bytes, size_t size, int flags, __SOCKADDR_ARG sender, socklen_t *length) {
    return is_netlink(fd) ? received(fd, NEXT(recv)(fd, bytes, size, flags), sender.__sockaddr__, length)
                          : NEXT(recvfrom)(fd, bytes, size, flags, sender, length);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags) {
    if (!is_netlink(fd) || !message)
        return NEXT(recvmsg)(fd, message, flags);
    struct msghdr nameless = *message;
    nameless.msg_name = NULL;
    ssize_t size = NEXT(recvmsg)(fd, &nameless, flags);
    message->msg_flags = nameless.msg_flags;
    message->msg_controllen = nameless.msg_controllen;
    return received(fd, size, message->msg_name, &message->msg_namelen);
}

// What _FORTIFY_SOURCE turns them into.

ssize_t __recv_chk(int fd, void *bytes, size_t size, size_t room, int flags) {
    if (size > room)
        __chk_fail();
    return recv(fd, bytes, size, flags);
}

ssize_t __recvfrom_chk(int fd, void *bytes, size_t size, size_t room, int flags, __SOCKADDR_ARG sender,
                       socklen_t *length) {
    if (size > room)
        __chk_fail();
    return recvfrom(fd, bytes, size, flags, sender, length);
}
