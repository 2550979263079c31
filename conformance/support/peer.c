#include "peer.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

struct peer start_peer(void (*body)(int fd)) {
    int fds[2];
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds));
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(fds[0]);
        body(fds[1]);
        for (;;)
            pause();
    }
    close(fds[1]);
    return (struct peer){pid, fds[0]};
}

void kill_peer(struct peer peer) {
    MUST(kill(peer.pid, SIGKILL));
    REQUIRE(waitpid(peer.pid, NULL, 0) == peer.pid);
    puts("peer killed");
}

void tell(int fd, int value) { REQUIRE(write(fd, &value, sizeof value) == sizeof value); }

int hear(int fd) {
    int value;
    REQUIRE(read(fd, &value, sizeof value) == sizeof value);
    return value;
}
