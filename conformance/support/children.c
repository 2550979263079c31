#include "children.h"

#include "check.h"
#include "random.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

pid_t spawn(void) {
    uint64_t seed = draw(UINT64_MAX);
    fflush(stdout);
    pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    if (!child) {
        CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL) && getppid() == parent);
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
    CHECK(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        fail("process %d had ended by itself, with wait status %#x", child, status);
}

void *shared_zeros(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}
