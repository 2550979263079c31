// Races that a program almost always wins, until a deep sweep delays it.
#include "support.h"

#include <pthread.h>

enum { SHORT_US = 50000 };

static void *send_soon(void *link) {
    usleep(SHORT_US);
    MUST(send_from(((struct link *)link)->client));
    return NULL;
}

// A completion that comes between the poll and the arming raises no event.
CASE(arms_after_polling) {
    struct link link = established();
    MUST(receive_on(link.server));
    pthread_t sender;
    MUST(pthread_create(&sender, NULL, send_soon, &link));
    struct ibv_wc completion;
    while (ibv_poll_cq(link.server.cq, 1, &completion) == 0) {
        MUST(ibv_req_notify_cq(link.server.cq, 0));
        if (fixed && ibv_poll_cq(link.server.cq, 1, &completion) == 1)
            break;
        get_cq_event(link.server);
        ibv_ack_cq_events(link.server.cq, 1);
    }
    MUST(pthread_join(sender, NULL));
    release_link(&link);
}

static void *fetch_soon(void *end) {
    usleep(SHORT_US);
    struct rdma_event_channel *events = ((struct end *)end)->events;
    struct rdma_cm_event *event;
    if (readable(events->fd, 0) && rdma_get_cm_event(events, &event) == 0 && fixed)
        MUST(rdma_ack_cm_event(event));
    return NULL;
}

// Another thread keeps an event of the id, if it gets one before the id is destroyed.
CASE(destroys_beside_a_fetcher) {
    struct link link = established();
    MUST(rdma_disconnect(link.server.id));
    REQUIRE(readable(link.client.events->fd, FOREVER));
    pthread_t fetcher;
    MUST(pthread_create(&fetcher, NULL, fetch_soon, &link.client));
    release_queues(&link.client);
    MUST(rdma_destroy_id(link.client.id));
    link.client.id = NULL;
    MUST(pthread_join(fetcher, NULL));
    release_link(&link);
}

// The sender takes a while for a completion, and reuses its buffer. Status 2 is a wrong result.
CASE(gives_up_on_a_send) {
    struct link link = established();
    char *bytes = link.client.mr->addr, received = 0;
    struct ibv_mr *mr = ibv_reg_mr(link.server.pd, &received, 1, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(mr);
    MUST(post_recv(link.server.id->qp, 0, (struct span){&received, 1, mr->lkey, mr->rkey}));
    bytes[0] = 'a';
    MUST(post_send(link.client.id->qp, 0, (struct span){bytes, 1, link.client.mr->lkey, 0}));
    if (fixed)
        REQUIRE(next_completion(link.client).status == IBV_WC_SUCCESS);
    else
        usleep(SHORT_US);
    bytes[0] = 'b';
    REQUIRE(next_completion(link.server).status == IBV_WC_SUCCESS);
    exit(received == 'a' ? 0 : 2);
}
