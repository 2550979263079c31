// What the machine does without RDMA.
//
//   floors tcp                  a loopback connection: connect, one byte, close
//   floors copy                 one process_vm_writev of 8 bytes
//   floors write                one write to /dev/null, and the number of threads
//   floors refuse COMMAND...    runs the command with process_vm_readv and _writev refused
#include "../support/sandbox.h"
#include "bench.h"

#include <sys/stat.h>
#include <sys/uio.h>

#define TIME(count, ...)                                                                           \
    double start = microseconds();                                                                 \
    for (int each = 0; each < count; each++) {                                                     \
        __VA_ARGS__;                                                                               \
    }                                                                                              \
    printf("microseconds %f\n", (microseconds() - start) / count)

static void tcp(void) {
    struct sockaddr *generic = nth_loopback(0, 0);
    socklen_t size = sizeof(struct sockaddr_in);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(listener, generic, size) && !listen(listener, 128));
    CHECK(!getsockname(listener, generic, &size));
    if (!spawn())
        for (;;) {
            int peer = accept(listener, NULL, NULL);
            CHECK(write(peer, "", 1) == 1 && !close(peer));
        }
    TIME(5000, {
        int peer = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(!connect(peer, generic, size) && read(peer, &(char){0}, 1) == 1 && !close(peer));
    });
}

static void copy(void) {
    static char word[8];
    pid_t child = spawn();
    while (!child)
        pause();
    struct iovec range = {word, sizeof word};
    TIME(300000, CHECK(process_vm_writev(child, &range, 1, &range, 1, 0) == sizeof word));
}

static void write_nowhere(void) {
    int sink = open("/dev/null", O_WRONLY);
    TIME(2000000, CHECK(write(sink, "", 1) == 1));
    struct stat tasks;
    CHECK(!stat("/proc/self/task", &tasks));
    printf("threads %d\n", (int)tasks.st_nlink - 2);
}

static void refuse(char **command) {
    forbid_direct_copies();
    CHECK(!execvp(command[0], command));
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (!strcmp(argv[1], "tcp"))
        tcp();
    else if (!strcmp(argv[1], "copy"))
        copy();
    else if (!strcmp(argv[1], "write"))
        write_nowhere();
    else if (argc > 2 && !strcmp(argv[1], "refuse"))
        refuse(argv + 2);
    else
        return 2;
    return 0;
}
