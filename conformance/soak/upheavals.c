// Things that a program does to itself in the middle of a connection.
#include "soak.h"

#include <sys/socket.h>
#include <sys/syscall.h>

enum { DESCRIPTORS = 640 };

static void see_the_end(struct stage *stage) {
    struct rdma_cm_id *id = visit(stage);
    skip_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
    discard(id);
}

static void close_everything(struct stage *stage, long round) {
    serve(stage);
    if (round % 5 == 0)
        closefrom(3);
    else if (round % 5 == 1)
        CHECK(!close_range(3, ~0u, 0));
    else if (round % 5 == 2)
        CHECK(!syscall(SYS_close_range, 3, ~0u, 0));
    else
        for (int fd = 3; fd < DESCRIPTORS; fd++)
            round % 5 == 3 ? close(fd) : syscall(SYS_close, fd);

    // The numbers now mean other things, which softcm must leave alone.
    int ends[2], copies[DESCRIPTORS], count = 0;
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) && write(ends[1], "x", 1) == 1);
    while ((copies[count++] = dup(ends[0])) < DESCRIPTORS)
        CHECK(copies[count - 1] >= 0);
    stage->has_acted = true;
    AWAIT(stage->may_end);
    char bytes[8];
    CHECK(read(ends[1], bytes, sizeof bytes) < 0 && read(ends[0], bytes, sizeof bytes) == 1);
    while (count--)
        CHECK(!close(copies[count]));
}

static void see_the_end_and_take_the_port(struct stage *stage, long round) {
    (void)round;
    see_the_end(stage);
    AWAIT(stage->has_acted);
    discard(listener());
}

void closes(long count) {
    play(count, close_everything, see_the_end_and_take_the_port);
    printf("%ld programs closed every descriptor; each peer was told, and each port was free\n", count);
}

static void exec_while_connected(struct stage *stage, long round) {
    (void)round;
    char open_before[16];
    snprintf(open_before, sizeof open_before, "%d", count_entries("/proc/self/fd"));
    serve(stage);
    execl("/proc/self/exe", "soak", "after_exec", open_before, NULL);
    fail("exec failed");
}

void after_exec(long open_before) {
    CHECK(count_entries("/proc/self/fd") == open_before);
    struct side *pair = new_pair(PORT);
    CHECK(start_listening(&pair[0]) && run_session(&pair[0]));
}

static void meet_the_new_program(struct stage *stage, long round) {
    (void)round;
    see_the_end(stage);
    struct side *client = &new_pair(PORT)[1];
    client->may_break = true;
    AWAIT(run_session(client));
}

void execs(long count) {
    play(count, exec_while_connected, meet_the_new_program);
    printf("%ld execs; each peer was told, no descriptor leaked, and the port served again\n", count);
}
