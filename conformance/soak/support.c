#include "soak.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <time.h>

atomic_int *failures;

void fail(const char *format, ...) {
    int error = errno;
    char text[512];
    va_list rest;
    va_start(rest, format);
    vsnprintf(text, sizeof text, format, rest);
    va_end(rest);
    fprintf(stderr, "soak[%d]: %s (errno: %s)\n", getpid(), text, strerror(error));
    if (failures)
        ++*failures;
    _exit(1);
}

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

void nap(long microseconds) {
    nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000}, NULL);
}

static _Thread_local uint64_t state;

void seed_thread(uint64_t seed) { state = seed; }

uint64_t draw(uint64_t limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (state >> 24) % limit;
}

void *shared_zeros(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED);
    return memory;
}

struct sockaddr *loopback(int port) {
    static _Thread_local struct sockaddr_in address = {.sin_family = AF_INET};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(port);
    return (struct sockaddr *)&address;
}

int count_entries(const char *path) {
    DIR *folder = opendir(path);
    require(folder);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

pid_t spawn(void) {
    uint64_t seed = draw(UINT64_MAX);
    pid_t parent = getpid(), child = fork();
    require(child >= 0);
    if (!child) {
        require(!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent);
        seed_thread(seed);
    }
    return child;
}

void expect_success(pid_t child) {
    int status;
    AWAIT(waitpid(child, &status, WNOHANG) == child);
    if (status)
        fail("process %d ended with wait status %#x", child, status);
}

void kill_and_reap(pid_t child) {
    int status;
    require(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        fail("process %d had ended by itself, with wait status %#x", child, status);
}
