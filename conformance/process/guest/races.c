// For ThreadSanitizer: programs that have no race, and one that has.
#include "guest.h"

static void *use_own_connection(void *end) {
    for (int round = 0; round < 50; round++) {
        write_and_read_back(*(struct end *)end);
        MUST(ibv_destroy_cq(new_cq(((struct end *)end)->id->verbs, 4)));
    }
    return NULL;
}

static void run_threads(void *(*body)(void *)) {
    enum { THREADS = 3 };
    struct end ends[THREADS];
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++)
        ends[index] = connect_to_self().client;
    for (int index = 0; index < THREADS; index++)
        threads[index] = start_thread(body, &ends[index]);
    for (int index = 0; index < THREADS; index++)
        MUST(pthread_join(threads[index], NULL));
}

CASE(race_free_threads) { run_threads(use_own_connection); }

CASE(race_free_fork) {
    write_and_read_back(connect_to_self().client);
    pid_t child = spawn();
    if (!child) {
        // librdmacm would use the parent's context.
        struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
        CHECK(context);
        MUST(ibv_destroy_cq(new_cq(context, 4)));
        exit(0);
    }
    expect_success(child);
}

static volatile int unguarded_count;

static void *count_unguarded(void *end) {
    use_own_connection(end);
    unguarded_count++;
    return use_own_connection(end);
}

CASE(race_of_its_own) { run_threads(count_unguarded); }
