#include "unplug.h"

#include "check.h"

#include <spawn.h>
#include <sys/wait.h>

// Starts the shell command held in an environment variable, with its output off the transcript.
static pid_t start_command(const char *variable) {
    char *argv[] = {"sh", "-c", getenv(variable), NULL};
    if (!argv[2] || !*argv[2])
        fail("$%s is not set", variable);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t pid;
    MUST(posix_spawn(&pid, "/bin/sh", &actions, NULL, argv, environ));
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}

static void finish_command(pid_t pid) {
    int status;
    REQUIRE(waitpid(pid, &status, 0) == pid);
    REQUIRE(status == 0);
}

void run_device_command(const char *variable) { finish_command(start_command(variable)); }

static pid_t unplugging;

void start_unplug(void) {
    puts("unplugging the device");
    unplugging = start_command("RDMA_REMOVE");
}

void finish_unplug(void) { finish_command(unplugging); }

void plug(void) {
    puts("plugging the device in");
    run_device_command("RDMA_ADD");
}
