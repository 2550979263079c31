// The C library's usual headers, and set-up that must not fail. Every other header includes this.
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Set-up that has to return 0, or to be true.
#define MUST(call) require(#call, (call) == 0)
#define REQUIRE(condition) require(#condition, (condition))

void require(const char *label, bool ok);
const char *errno_name(int error);
