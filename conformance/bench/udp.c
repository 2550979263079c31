// Plain batched UDP: what the network takes of packets like RoCEv2's, with no protocol at all.
//
//   udp receive ADDRESS PORT SIZE   prints the payload's MiB/s, counted where it arrives
//   udp send ADDRESS PORT SIZE      sends for a little longer than that is measured
#include "bench.h"

#include <arpa/inet.h>
#include <sys/socket.h>

// A base transport header and a CRC.
enum { BATCH = 64, OVERHEAD = 16, LARGEST = 4096 + OVERHEAD };
static const double MEASURED_US = 1e6, SENT_US = 1.3e6;

int main(int argc, char **argv) {
    CHECK(argc == 5);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[3]))};
    CHECK(inet_pton(AF_INET, argv[2], &address.sin_addr) == 1);
    int size = atoi(argv[4]), fd = socket(AF_INET, SOCK_DGRAM, 0), room = 4 << 20;
    CHECK(size + OVERHEAD <= LARGEST);

    static char packets[BATCH][LARGEST];
    static struct iovec pieces[BATCH];
    static struct mmsghdr messages[BATCH];
    for (int i = 0; i < BATCH; i++) {
        pieces[i] = (struct iovec){packets[i], size + OVERHEAD};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &pieces[i], .msg_iovlen = 1};
    }

    if (!strcmp(argv[1], "send")) {
        CHECK(!connect(fd, (struct sockaddr *)&address, sizeof address));
        for (double start = microseconds(); microseconds() - start < SENT_US;)
            CHECK(sendmmsg(fd, messages, BATCH, 0) > 0 || errno == ECONNREFUSED);
        return 0;
    }
    CHECK(!setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof room));
    CHECK(!bind(fd, (struct sockaddr *)&address, sizeof address));
    puts("listening");
    fflush(stdout);
    CHECK(recvmmsg(fd, messages, 1, 0, NULL) == 1);
    double start = microseconds(), elapsed, bytes = 0;
    while ((elapsed = microseconds() - start) < MEASURED_US) {
        int count = recvmmsg(fd, messages, BATCH, MSG_DONTWAIT, NULL);
        bytes += count > 0 ? count * size : 0;
    }
    printf("bandwidth %f\n", bytes / (1 << 20) / (elapsed / 1e6));
}
