// Knows when the other side of the ABI has finished, without guessing at a delay.
//
// Linux does the rest of a command's work on kernel threads, and softcm on threads of this process.
// Either way the work is over when none of them can run.
#include "player.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>

static bool read_text(const char *path, char *text, size_t size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

// Exact only with one processor, which is how the guest is started.
static bool alone_on_the_machine(void) {
    char text[128];
    int runnable;
    if (!read_text("/proc/loadavg", text, sizeof text) ||
        sscanf(text, "%*s %*s %*s %d", &runnable) != 1)
        refuse("cannot read /proc/loadavg");
    return runnable <= 1;
}

// How often this process's other threads have gone to sleep, or -1 if one is awake.
static long sleeps_of_other_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        refuse("cannot read /proc/self/task");
    long sleeps = 0;
    for (struct dirent *task; sleeps >= 0 && (task = readdir(tasks));) {
        int thread = atoi(task->d_name);
        if (!thread || thread == getpid())
            continue;
        const char *field = "\nvoluntary_ctxt_switches:";
        char path[64], text[8192];
        sprintf(path, "/proc/self/task/%d/status", thread);
        bool asleep = read_text(path, text, sizeof text) && strstr(text, "\nState:\tS");
        const char *count = asleep ? strstr(text, field) : NULL;
        sleeps = asleep ? sleeps + 1 + (count ? atol(count + strlen(field)) : 0) : -1;
    }
    closedir(tasks);
    return sleeps;
}

void settle(bool whole_machine) {
    if (whole_machine) {
        while (!alone_on_the_machine())
            sched_yield();
        return;
    }
    // One pass could miss work that was handed from a later thread to an earlier one.
    for (long before = -1, now; (now = sleeps_of_other_threads()) < 0 || now != before; before = now)
        if (now < 0)
            usleep(50);
}
