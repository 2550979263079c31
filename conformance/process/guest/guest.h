// Correct programs that judge themselves. Each exits with status 0 unless softcm harms it.
#pragma once

#include "../../support/addresses.h"
#include "../../support/cases.h"
#include "../../support/check.h"
#include "../../support/children.h"
#include "../../support/connections.h"
#include "../../support/peer.h"
#include "../../support/qp.h"
#include "../../support/sandbox.h"
#include "../../support/waiting.h"

#include <stdatomic.h>
#include <sys/mman.h>

// The status by which a case says that this machine cannot run it.
_Noreturn void skip(const char *reason);

// One end of a connection, with a buffer on each side.
struct end {
    struct rdma_cm_id *id;
    struct span mine, theirs;
    int fd; // to the other process, if there is one
};
struct loop {
    struct end client, server;
};
struct loop connect_to_self(void);
// The child runs `serve`, if there is one, and stays alive. Call this before the first RDMA call.
struct end connect_to_child(void (*serve)(struct end));

struct ibv_wc next_completion(struct ibv_cq *cq);
enum ibv_wc_status send_status(struct end end);
void post_add(struct end end, struct span word);
void write_and_read_back(struct end end);

pthread_t start_thread(void *(*body)(void *), void *argument);
void await_thread(pthread_t thread, void **result);
void handle(int number, void (*handler)(int), int flags);
void pin_to(int cpu);
