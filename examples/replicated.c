// A log that is replicated over RDMA, and that survives the failure of any host but the writer's.
//
//   replicated replica FILE      appends the lines that it is sent to FILE
//   replicated writer HOST...    sends each line of its input to the replica on every HOST
//
// The writer prints "committed N" when most replicas have N lines, and ends when all have all.
// It recovers from every failure in the same way: it drops the connection, makes a new one, and asks
// the replica how far it got. A completion only says that the peer's device has the bytes.
#define _GNU_SOURCE
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORT "7471"
enum { MAX_LINE = 1024, MAX_LINES = 100000, MAX_REPLICAS = 16 };
// A host that is frozen or has no power says nothing, so every wait needs an end.
enum { PATIENCE_MS = 1000, RETRY_US = 20000, POLL_US = 200 };

// The writer sends a line and its number. The replica answers with the number that it needs next.
struct message {
    uint32_t number;
    char line[MAX_LINE];
};

struct connection {
    struct rdma_cm_id *id;
    struct ibv_mr *mr;
    struct message buffers[2];
};
enum { IN, OUT };

static _Noreturn void die(const char *what) {
    perror(what);
    exit(1);
}

// ---- Both sides

static bool post_receive(struct connection *c) {
    return !rdma_post_recv(c->id, NULL, &c->buffers[IN], sizeof c->buffers[IN], c->mr);
}

static bool add_queues(struct connection *c) {
    struct ibv_qp_init_attr shape = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}, .sq_sig_all = 1};
    return !rdma_create_qp(c->id, NULL, &shape) &&
           (c->mr = rdma_reg_msgs(c->id, c->buffers, sizeof c->buffers)) && post_receive(c);
}

// The QP goes first, so that nothing uses the buffers any more.
static void drop(struct connection *c) {
    if (c->id && c->id->qp)
        rdma_destroy_qp(c->id);
    if (c->mr)
        rdma_dereg_mr(c->mr);
    if (c->id)
        rdma_destroy_id(c->id);
    c->id = NULL, c->mr = NULL;
}

static bool completes(struct ibv_cq *cq) {
    struct ibv_wc wc;
    for (int waited = 0; waited < PATIENCE_MS * 1000; waited += POLL_US, usleep(POLL_US)) {
        int count = ibv_poll_cq(cq, 1, &wc);
        if (count)
            return count == 1 && wc.status == IBV_WC_SUCCESS;
    }
    return false;
}

static bool send_out(struct connection *c) {
    return !rdma_post_send(c->id, NULL, &c->buffers[OUT], sizeof c->buffers[OUT], c->mr, 0) &&
           completes(c->id->send_cq);
}

// NULL if none comes in time.
static struct rdma_cm_event *next_event(struct rdma_event_channel *channel, int timeout_ms) {
    struct rdma_cm_event *event;
    struct pollfd wait = {channel->fd, POLLIN, 0};
    return poll(&wait, 1, timeout_ms) == 1 && !rdma_get_cm_event(channel, &event) ? event : NULL;
}

// ---- A replica

static uint32_t count_lines(FILE *file) {
    uint32_t count = 0;
    for (int letter; (letter = getc(file)) != EOF;)
        count += letter == '\n';
    return count;
}

// A new connection replaces the old one, whose end the replica may never hear of.
static void take_event(struct rdma_cm_event *event, struct connection *c, uint32_t held) {
    struct rdma_cm_id *id = event->id;
    enum rdma_cm_event_type type = event->event;
    rdma_ack_cm_event(event);
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        struct rdma_conn_param reply = {&held, sizeof held, .rnr_retry_count = 7};
        drop(c);
        c->id = id;
        if (!add_queues(c) || rdma_accept(id, &reply))
            drop(c);
    } else if (id == c->id && type != RDMA_CM_EVENT_ESTABLISHED) {
        drop(c);
    }
}

static _Noreturn void replica(const char *path) {
    FILE *file = fopen(path, "a+");
    if (!file)
        die(path);
    uint32_t held = count_lines(file);
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(atoi(PORT))};
    struct rdma_cm_id *listener;
    if (!channel || rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
        rdma_bind_addr(listener, (struct sockaddr *)&any) || rdma_listen(listener, 8))
        die("listen");

    for (struct connection c = {0};;) {
        struct ibv_wc wc;
        struct rdma_cm_event *event = next_event(channel, c.id ? 1 : -1);
        if (event)
            take_event(event, &c, held);
        if (!c.id || ibv_poll_cq(c.id->recv_cq, 1, &wc) < 1)
            continue;
        // A line may come again if its answer was lost, and is then only answered.
        if (wc.status == IBV_WC_SUCCESS && c.buffers[IN].number == held) {
            if (fprintf(file, "%.*s", MAX_LINE, c.buffers[IN].line) < 0 || fflush(file))
                die(path);
            held++;
        }
        c.buffers[OUT].number = held;
        if (wc.status != IBV_WC_SUCCESS || !post_receive(&c) || !send_out(&c))
            drop(&c);
    }
}

// ---- The writer, with a thread for each replica

static struct {
    pthread_mutex_t lock;
    pthread_cond_t grown;
    char *lines[MAX_LINES], **hosts;
    uint32_t count, committed, held[MAX_REPLICAS];
    int replicas;
    bool is_complete;
} the_log = {.lock = PTHREAD_MUTEX_INITIALIZER, .grown = PTHREAD_COND_INITIALIZER};

// Notes how many lines a replica holds, and waits for its next. NULL if it has all there will be.
static const char *next_line(long replica, uint32_t held) {
    pthread_mutex_lock(&the_log.lock);
    the_log.held[replica] = held;
    for (;;) {
        int ahead = 0;
        for (int i = 0; i < the_log.replicas; i++)
            ahead += the_log.held[i] > the_log.committed;
        if (2 * ahead <= the_log.replicas)
            break;
        printf("committed %u\n", ++the_log.committed);
        fflush(stdout);
    }
    while (held >= the_log.count && !the_log.is_complete)
        pthread_cond_wait(&the_log.grown, &the_log.lock);
    const char *line = held < the_log.count ? the_log.lines[held] : NULL;
    pthread_mutex_unlock(&the_log.lock);
    return line;
}

// With `held`, it also takes the count that the replica's reply carries.
static bool reaches(struct rdma_cm_id *id, enum rdma_cm_event_type type, uint32_t *held) {
    struct rdma_cm_event *event = next_event(id->channel, PATIENCE_MS);
    bool is_reached = event && event->event == type;
    if (is_reached && held)
        memcpy(held, event->param.conn.private_data, sizeof *held);
    if (event)
        rdma_ack_cm_event(event);
    return is_reached;
}

static bool connects(struct connection *c, struct sockaddr *address, uint32_t *held) {
    struct rdma_conn_param request = {.retry_count = 7, .rnr_retry_count = 7};
    return !rdma_resolve_addr(c->id, NULL, address, PATIENCE_MS) &&
           reaches(c->id, RDMA_CM_EVENT_ADDR_RESOLVED, NULL) &&
           !rdma_resolve_route(c->id, PATIENCE_MS) &&
           reaches(c->id, RDMA_CM_EVENT_ROUTE_RESOLVED, NULL) && add_queues(c) &&
           !rdma_connect(c->id, &request) && reaches(c->id, RDMA_CM_EVENT_ESTABLISHED, held);
}

// Returns whether the replica got the whole log.
static bool sends_the_rest(struct connection *c, long replica, uint32_t held) {
    for (const char *line; (line = next_line(replica, held));) {
        c->buffers[OUT].number = held;
        strcpy(c->buffers[OUT].line, line);
        if (!send_out(c) || !completes(c->id->recv_cq))
            return false;
        held = c->buffers[IN].number;
        if (!post_receive(c))
            return false;
    }
    return true;
}

static void *replicate(void *argument) {
    long replica = (long)argument;
    const char *host = the_log.hosts[replica];
    struct addrinfo *found, hints = {.ai_family = AF_INET};
    int error = getaddrinfo(host, PORT, &hints, &found);
    if (error) {
        fprintf(stderr, "%s: %s\n", host, gai_strerror(error));
        exit(1);
    }
    for (bool is_done = false; !is_done; usleep(RETRY_US)) {
        struct connection c = {0};
        struct rdma_event_channel *channel = rdma_create_event_channel();
        uint32_t held;
        if (channel && !rdma_create_id(channel, &c.id, NULL, RDMA_PS_TCP) &&
            connects(&c, found->ai_addr, &held) && !(is_done = sends_the_rest(&c, replica, held)))
            fprintf(stderr, "lost %s\n", host);
        drop(&c);
        if (channel)
            rdma_destroy_event_channel(channel);
    }
    freeaddrinfo(found);
    return NULL;
}

static void writer(int replicas, char **hosts) {
    pthread_t threads[MAX_REPLICAS];
    the_log.replicas = replicas, the_log.hosts = hosts;
    for (long i = 0; i < replicas; i++)
        if (pthread_create(&threads[i], NULL, replicate, (void *)i))
            die("pthread_create");
    for (char line[MAX_LINE]; !the_log.is_complete;) {
        bool has_line = fgets(line, sizeof line, stdin);
        if (has_line && (!strchr(line, '\n') || the_log.count == MAX_LINES)) {
            fputs("a line is too long or has no end, or there are too many\n", stderr);
            exit(1);
        }
        pthread_mutex_lock(&the_log.lock);
        if (has_line && !(the_log.lines[the_log.count++] = strdup(line)))
            die("strdup");
        the_log.is_complete = !has_line;
        pthread_cond_broadcast(&the_log.grown);
        pthread_mutex_unlock(&the_log.lock);
    }
    for (int i = 0; i < replicas; i++)
        pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
    if (argc == 3 && !strcmp(argv[1], "replica"))
        replica(argv[2]);
    if (argc < 3 || argc > 2 + MAX_REPLICAS || strcmp(argv[1], "writer")) {
        fputs("usage: replicated replica FILE | replicated writer HOST...\n", stderr);
        return 2;
    }
    writer(argc - 2, argv + 2);
}
