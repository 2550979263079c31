// With something used up, calls fail with the errno that names it, and work again when it is back.
#include "soak.h"

#include <sys/statvfs.h>

enum { DESCRIPTOR_LIMIT = 128, SHORTAGE_MICROSECONDS = 5000 };

struct shortage {
    int error;
    // Leaves more as `step` grows.
    void (*begin)(long step);
    void (*end)(void);
};

static struct side *sufferer;
static atomic_bool has_begun;

// A link that cannot be made yet shows as neither a refusal nor a session.
static void *end_once_felt(void *shortage) {
    AWAIT(has_begun);
    long before = sufferer->refused + sufferer->completed;
    for (int naps = 0; naps < 500 && sufferer->refused + sufferer->completed == before; naps++)
        nap(1000);
    nap(SHORTAGE_MICROSECONDS);
    ((const struct shortage *)shortage)->end();
    return NULL;
}

// The first call is the one that joins the fabric.
static _Noreturn void join_while_short(const struct shortage *shortage, long step) {
    static const char path[] = "/dev/infiniband/rdma_cm";
    shortage->begin(step);
    CHECK(open(path, O_RDWR) >= 0 || errno == shortage->error);
    shortage->end();
    CHECK(open(path, O_RDWR) >= 0);
    exit(0);
}

// librdmacm sets itself up once, and does not always tell why it could not.
static void warm_up(void) {
    struct ibv_context **devices = rdma_get_devices(NULL);
    CHECK(devices);
    rdma_free_devices(devices);
}

static _Noreturn void suffer(struct side *side, const struct shortage *shortage, long step) {
    pthread_t timer;
    sufferer = side;
    side->may_lack = shortage->error;
    warm_up();
    CHECK(!pthread_create(&timer, NULL, end_once_felt, (void *)shortage));
    shortage->begin(step);
    has_begun = true;
    if (side->is_server)
        AWAIT(start_listening(side));
    AWAIT(run_session(side));
    CHECK(!pthread_join(timer, NULL));
    side->may_lack = 0;
    AWAIT(run_session(side));
    exit(0);
}

// Returns how many calls were refused. Each step is tried on a server and on a client.
static long try_steps(long steps, const struct shortage *shortage) {
    struct side *pair = new_pair(PORT);
    pair[0].may_break = pair[1].may_break = true;
    for (long step = 0; step < steps; step++) {
        pid_t subject = spawn();
        if (!subject)
            join_while_short(shortage, step);
        expect_success(subject);
    }
    for (int poor = 0; poor < 2; poor++) {
        pair[!poor].may_lack = 0;
        pid_t peer = start_worker(&pair[!poor], NULL);
        for (long step = 0; step < steps; step++) {
            reset(&pair[poor]);
            pid_t subject = spawn();
            if (!subject)
                suffer(&pair[poor], shortage, step);
            expect_success(subject);
        }
        kill_and_reap(peer);
    }
    CHECK(pair[0].refused > 0 && pair[1].refused > 0);
    return pair[0].refused + pair[1].refused;
}

static int hoarded[DESCRIPTOR_LIMIT], hoarded_count;

static void hoard_descriptors(long spare) {
    for (int fd; (fd = dup(STDERR_FILENO)) >= 0;)
        hoarded[hoarded_count++] = fd;
    while (spare-- && hoarded_count)
        close(hoarded[--hoarded_count]);
}

static void free_descriptors(void) {
    while (hoarded_count)
        close(hoarded[--hoarded_count]);
}

void descriptors(long count) {
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT}));
    long refused = try_steps(count, &(struct shortage){EMFILE, hoard_descriptors, free_descriptors});
    printf("0 to %ld descriptors to spare: %ld calls gave EMFILE, and every process went on\n",
           count - 1, refused);
}

static rlim_t address_space(void) {
    char text[64] = "";
    int sizes = open("/proc/self/statm", O_RDONLY);
    CHECK(sizes >= 0 && read(sizes, text, sizeof text - 1) > 0 && !close(sizes));
    return atol(text) * getpagesize();
}

// A thread that has just started may map its heap between the measuring and the limiting.
static void limit_address_space(rlim_t spare) {
    rlim_t size;
    do {
        size = address_space();
        CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){size + spare, RLIM_INFINITY}));
    } while (address_space() != size);
}

static void lift_limit(void) {
    CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
}

// The heap is left with some small pieces, and the address space with room for 0 to 2 links.
static void hoard_memory(long step) {
    void *volatile pieces[step + 1];
    for (long i = 1; i <= step; i++)
        pieces[i] = malloc(600);
    limit_address_space(step % 3 * 300 * 1024);
    for (size_t size = 4096; step % 3 == 0 && size; size -= size > 1024 ? 1024 : 8)
        while ((pieces[0] = malloc(size))) {}
    for (long i = 1; i <= step; i++)
        free(pieces[i]);
}

// Makes objects of one kind, with this much memory to spare, until a call is refused.
static long exhaust(enum kind kind, rlim_t spare) {
    enum { MOST = 1 << 20 };
    struct maker maker = new_maker();
    void **made = calloc(MOST, sizeof *made);
    long count = 0;
    limit_address_space(spare);
    while ((made[count] = make(&maker, kind)))
        CHECK(++count < MOST);
    CHECK(errno == ENOMEM && count > 0);
    for (long i = 0; i < count; i++)
        unmake(kind, made[i]);
    CHECK(make(&maker, kind));
    return count;
}

void memory(long count) {
    long refused = try_steps(count, &(struct shortage){ENOMEM, hoard_memory, lift_limit});
    atomic_long *made = shared_zeros(sizeof *made);
    for (int round = 0; round < 3 * KINDS; round++, refused++) {
        pid_t child = spawn();
        if (!child) {
            *made += exhaust(round % KINDS, (1 + draw(24)) << 20);
            exit(0);
        }
        expect_success(child);
    }
    printf("%ld calls gave ENOMEM, %d of them after %ld objects in all, and every process went on\n",
           refused, 3 * KINDS, *made);
}

// The runtime folder must be on a small file system of its own.
void space(long count) {
    char path[4096];
    struct statvfs disk;
    snprintf(path, sizeof path, "%s/../filler", getenv("SOFTCM_FABRIC"));
    int filler = open(path, O_WRONLY | O_CREAT, 0600);
    CHECK(filler >= 0 && !unlink(path) && !fstatvfs(filler, &disk));
    CHECK(disk.f_blocks * disk.f_frsize <= 256 << 20);

    struct side *pair = new_pair(PORT);
    pid_t server = start_worker(&pair[0], NULL);
    run_session(&pair[1]);
    while (write(filler, path, sizeof path) > 0) {}

    struct maker maker = new_maker();
    struct rdma_cm_id *ids[count];
    long bound = 0;
    for (;; bound++) {
        CHECK(bound < count && (ids[bound] = make(&maker, ID)));
        if (rdma_bind_addr(ids[bound], nth_loopback(0, 0)))
            break;
    }
    CHECK(errno == ENOMEM);
    CHECK(!ftruncate(filler, 0) && !rdma_bind_addr(ids[bound], nth_loopback(0, 0)));
    run_session(&pair[1]);
    AWAIT(pair[0].completed == 2);
    kill_and_reap(server);
    printf("with the folder full, bind gave ENOMEM after %ld ports, and worked once there was room\n", bound);
}
