// Overwrites its argv, as setproctitle does. Then it listens, and runs `softcm ls`.
#include "../../support/check.h"

#include <rdma/rdma_cma.h>

int main(int argc, char **argv) {
    CHECK(argc == 1);
    memset(argv[0], 'x', strlen(argv[0]));
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;
    if (!channel)
        return puts("no channel") < 0;
    MUST(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    MUST(rdma_listen(id, 1));
    return system("softcm ls") != 0;
}
