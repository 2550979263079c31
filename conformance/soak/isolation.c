// What happens on one link, or on one fabric, stays there.
#include "soak.h"

static struct side *damaged;

static void *serve_the_damaged(void *unused) {
    seed_thread(1);
    for (;;)
        run_session(&damaged[0]);
    return unused;
}

static void also_serve_the_damaged(void) {
    pthread_t thread;
    CHECK(start_listening(&damaged[0]) && !pthread_create(&thread, NULL, serve_the_damaged, NULL));
}

// As a stray pointer would: a few words, or everything.
static void scribble(uint64_t *words, size_t count) {
    int style = draw(4);
    for (size_t at = 0; at < count; at += style == 0 ? 1 + draw(64) : 1)
        words[at] = style == 1 ? 0 : style == 2 ? words[at] ^ 1ul << draw(32) : draw(UINT64_MAX) * 0x1000193;
}

static atomic_long *scribbled;

static void scribble_on_links(int signal) {
    static char maps[1 << 16];
    (void)signal;
    int fd = open("/proc/self/maps", O_RDONLY);
    size_t size = 0;
    for (ssize_t got; (got = read(fd, maps + size, sizeof maps - 1 - size)) > 0;)
        size += got;
    long count = 0;
    for (char *line = strtok(maps, "\n"); line; line = strtok(NULL, "\n")) {
        char *rest;
        uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);
        if (strstr(line, "softcm-link") && ++count)
            scribble((uint64_t *)start, (end - start) / 8);
    }
    CHECK(count >= 2);
    ++*scribbled;
}

static void await_the_order_to_scribble(void) { signal(SIGUSR1, scribble_on_links); }

// One server has two clients. One of them overwrites its rings, again and again.
void garbage(long count) {
    struct side *sound = new_pair(PORT);
    damaged = new_pair(PORT + 1);
    scribbled = shared_zeros(sizeof *scribbled);
    for (int i = 0; i < 2; i++)
        damaged[i].may_break = damaged[i].may_lie = true;
    pid_t server = start_worker(&sound[0], also_serve_the_damaged);
    pid_t bystander = start_worker(&sound[1], NULL);
    for (long done = 1; done <= count; done++) {
        pid_t client = start_worker(&damaged[1], await_the_order_to_scribble);
        await_session(&damaged[1]);
        nap(draw(500));
        CHECK(!kill(client, SIGUSR1));
        AWAIT(*scribbled == done);
        await_session(&sound[1]);
        kill_and_reap(client);
    }
    CHECK(!kill(bystander, SIGSTOP) && waitpid(bystander, NULL, WUNTRACED) == bystander);
    kill_and_reap(server);
    kill_and_reap(bystander);
    printf("%ld links overwritten; %ld sessions on the link beside them, none broken\n", count,
           sound[1].completed);
}

enum { SESSIONS = 20 };

// Says when it holds the port, and goes on when its input ends.
void fabric_member(long number) {
    struct side *pair = new_pair(PORT);
    pair[0].token = pair[1].token = number;
    pid_t server = start_worker(&pair[0], NULL);
    CHECK(write(STDOUT_FILENO, "", 1) == 1 && !read(STDIN_FILENO, &(char){0}, 1));
    for (int done = 0; done < SESSIONS; done++)
        run_session(&pair[1]);
    AWAIT(pair[0].completed == SESSIONS);
    kill_and_reap(server);
}

void fabrics(long count) {
    int ready[2], go[2];
    pid_t members[count];
    char *self = realpath("/proc/self/exe", NULL), number[24];
    CHECK(self && !pipe2(ready, O_CLOEXEC) && !pipe2(go, O_CLOEXEC));
    for (long i = 0; i < count; i++)
        if (!(members[i] = spawn())) {
            snprintf(number, sizeof number, "%ld", i);
            CHECK(dup2(go[0], STDIN_FILENO) >= 0 && dup2(ready[1], STDOUT_FILENO) >= 0);
            execlp("softcm", "softcm", "run", "--private", "--", self, "fabric_member", number, NULL);
            fail("cannot run softcm");
        }
    alarm(PATIENCE_SECONDS);
    for (long i = 0; i < count; i++)
        CHECK(read(ready[0], &(char){0}, 1) == 1);
    alarm(0);
    close(go[1]);
    for (long i = 0; i < count; i++)
        expect_success(members[i]);
    printf("%ld fabrics held one port at once; each of %ld sessions met its own server\n", count,
           count * SESSIONS);
}
