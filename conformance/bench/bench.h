// What the benchmark programs share. Each prints its figures as lines of "NAME VALUE".
#pragma once
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #condition, strerror(errno));   \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

static inline double microseconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static inline double microseconds(void) {
    return microseconds_on(CLOCK_MONOTONIC);
}

// 127.0.0.1 and the addresses after it.
static inline struct sockaddr_in loopback(unsigned host, int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK + host)}, {0}};
}

// The child ends when its parent does.
static inline pid_t fork_helper(void) {
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static inline void await_success(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static inline void tell(int pipe[2]) {
    CHECK(write(pipe[1], "", 1) == 1);
}

static inline void hear(int pipe[2]) {
    CHECK(read(pipe[0], &(char){0}, 1) == 1);
}
