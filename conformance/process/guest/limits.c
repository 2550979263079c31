// Programs that lock their memory, limit their files, or run in real time.
#include "guest.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

static void lock_all(void) { MUST(mlockall(MCL_CURRENT | MCL_FUTURE)); }

static long shm_in_use(void) {
    struct statvfs shm;
    MUST(statvfs("/dev/shm", &shm));
    return (shm.f_blocks - shm.f_bfree) * shm.f_frsize;
}

// Locking fills in every page of a mapped file, and would leave no room for anybody else.
static void check_shm_since(long before) {
    if (getenv("HAS_OWN_SHM"))
        CHECK(shm_in_use() - before < 8 << 20);
}

static void lock_when_connected(struct end end) {
    lock_all();
    tell(end.fd, 0);
}

CASE(lock_before_first_call) {
    long before = shm_in_use();
    lock_all();
    write_and_read_back(connect_to_child(NULL));
    check_shm_since(before);
}

CASE(lock_after_first_call) {
    long before = shm_in_use();
    struct end end = connect_to_child(lock_when_connected);
    hear(end.fd);
    lock_all();
    for (int round = 0; round < 100; round++)
        write_and_read_back(end);
    write_and_read_back(connect_to_self().client);
    check_shm_since(before);
}

static void limit_files(rlim_t size) {
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, size}));
}

CASE(file_limit_zero) {
    limit_files(0);
    write_and_read_back(connect_to_child(NULL));
}

CASE(file_limit_mebibyte) {
    limit_files(1 << 20);
    write_and_read_back(connect_to_child(NULL));
}

CASE(file_limit_after_first_call) {
    struct end end = connect_to_child(NULL);
    limit_files(0);
    write_and_read_back(end);
    write_and_read_back(connect_to_self().client);
}

static void add_when_told(struct end end) {
    // The parent may be about to take this processor.
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    MUST(sched_setaffinity(0, sizeof all, &all));
    MUST(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){50}));
    tell(end.fd, 0);
    hear(end.fd);
    post_add(end, end.theirs);
    CHECK(send_status(end) == IBV_WC_SUCCESS);
}

static void become_real_time(void) {
    pin_to(sched_getcpu());
    MUST(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}));
}

// Linux lets other threads run after 0.95 s, which would hide the starvation.
static void spin_until_added(struct end end) {
    hear(end.fd);
    tell(end.fd, 0);
    for (double began = seconds(); !*(volatile uint64_t *)end.mine.bytes;)
        CHECK(seconds() - began < 0.8);
}

CASE(real_time_before_first_call) {
    become_real_time();
    spin_until_added(connect_to_child(add_when_told));
}

CASE(real_time_after_first_call) {
    struct end end = connect_to_child(add_when_told);
    become_real_time();
    spin_until_added(end);
}
