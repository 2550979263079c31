// Long runs, and peers that are killed, stopped or pestered at random moments.
#include "soak.h"

// Ended connections are remembered for a while, so tables follow the rate of cycles, and may double
// once more. In a million cycles this slack is 11 bytes each, less than any allocation.
enum { SLACK_KIB = 8192, MAPPING_SLACK = 8 };

static _Noreturn void cycle(struct side *side, long count) {
    struct footprint early = {0};
    for (long done = 0; done < count; done++) {
        if (done == count / 4)
            early = footprint();
        if (done % 64 == 0)
            alarm(PATIENCE_SECONDS);
        run_session(side);
    }
    struct footprint late = footprint();
    printf("%s, from a quarter of the way to the end: heap %ld to %ld KiB, resident %ld to %ld KiB, "
           "%ld to %ld mappings, %ld to %ld descriptors, %ld to %ld threads\n",
           side->is_server ? "server" : "client", early.heap_kib, late.heap_kib, early.resident_kib,
           late.resident_kib, early.mappings, late.mappings, early.descriptors, late.descriptors,
           early.threads, late.threads);
    CHECK(late.heap_kib <= early.heap_kib + SLACK_KIB);
    CHECK(late.resident_kib <= early.resident_kib + SLACK_KIB);
    CHECK(late.mappings <= early.mappings + MAPPING_SLACK);
    CHECK(late.descriptors <= early.descriptors && late.threads == early.threads);
    exit(0);
}

void cycles(long count) {
    struct side *pair = new_pair(PORT);
    for (struct side *side = pair; side < pair + 2; side++) {
        side->most_rounds = 1;
        side->size_bits = 6;
        if (!spawn()) {
            CHECK(!side->is_server || start_listening(side));
            side->phase = HANDSHAKE;
            cycle(side, count);
        }
        AWAIT(!side->is_server || side->phase != IDLE);
    }
    for (int ended = 0, status; ended < 2; ended++)
        if (wait(&status) < 0 || status)
            fail("a side ended with wait status %#x after %ld cycles", status, pair->completed);
    printf("%ld connection cycles\n", pair->completed);
}

// A new server binds the port of the one that was killed, at its first try.
void kills(long count) {
    struct side *pair = new_pair(PORT);
    pair[0].may_break = pair[1].may_break = true;
    pid_t workers[] = {start_worker(&pair[0], NULL), start_worker(&pair[1], NULL)};
    long hits[PHASES] = {0};
    for (long done = 0; done < count; done++) {
        int victim = draw(2);
        nap(draw(1000));
        kill_and_reap(workers[victim]);
        hits[pair[victim].phase]++;
        long established = pair[victim].established;
        workers[victim] = start_worker(&pair[victim], NULL);
        // A survivor that hangs meets no newcomer. The other kills hit the making of a link.
        if (draw(4))
            AWAIT(pair[victim].established > established);
    }
    await_session(&pair[1]);
    kill_and_reap(workers[0]);
    kill_and_reap(workers[1]);
    printf("%ld kills: %ld in the handshake, %ld in transfer, %ld in teardown, %ld between; "
           "%ld payloads checked\n",
           count, hits[HANDSHAKE], hits[TRANSFER], hits[TEARDOWN], hits[IDLE],
           pair[0].payloads + pair[1].payloads);
    CHECK(count < 1000 || (hits[HANDSHAKE] && hits[TRANSFER] && hits[TEARDOWN]));
}

static void report_unbroken(struct side *pair, pid_t workers[2], long count, const char *what) {
    await_session(&pair[1]);
    for (int i = 0; i < 2; i++)
        kill(workers[i], SIGSTOP);
    for (int i = 0; i < 2; i++)
        CHECK(waitpid(workers[i], NULL, WUNTRACED) == workers[i]);
    kill_and_reap(workers[0]);
    kill_and_reap(workers[1]);
    printf("%ld %s; %ld sessions, none broken; %ld payloads checked\n", count, what,
           pair[1].completed, pair[0].payloads + pair[1].payloads);
}

void stops(long count) {
    struct side *pair = new_pair(PORT);
    pid_t workers[] = {start_worker(&pair[0], NULL), start_worker(&pair[1], NULL)};
    for (long done = 0; done < count; done++) {
        pid_t victim = workers[draw(2)];
        int status;
        nap(draw(500));
        CHECK(!kill(victim, SIGSTOP) && waitpid(victim, &status, WUNTRACED) == victim);
        CHECK(WIFSTOPPED(status));
        // A few outlast a retransmission timer.
        nap(done % 1000 == 999 ? 2500000 : draw(1000));
        CHECK(!kill(victim, SIGCONT));
    }
    report_unbroken(pair, workers, count, "stops");
}

static atomic_long *handled;
static int sink;

static void on_signal(int signal) {
    int saved = errno;
    if (gettid() != getpid())
        fail("signal %d was handled on a thread of softcm's", signal);
    CHECK(write(sink, "", 1) == 1 && !close(dup(sink)));
    ++*handled;
    errno = saved;
}

static void catch_signals(void) {
    CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL));
    struct sigaction restarting = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    CHECK(!sigaction(SIGUSR2, &restarting, NULL));
}

void signals(long count) {
    struct side *pair = new_pair(PORT);
    handled = shared_zeros(sizeof *handled);
    CHECK((sink = open("/dev/null", O_WRONLY)) >= 0);
    pid_t workers[] = {start_worker(&pair[0], catch_signals), start_worker(&pair[1], catch_signals)};
    while (*handled < count) {
        for (int burst = draw(16); burst >= 0; burst--)
            CHECK(!kill(workers[draw(2)], draw(2) ? SIGUSR1 : SIGUSR2));
        CHECK(!waitpid(-1, NULL, WNOHANG));
        nap(draw(20));
    }
    report_unbroken(pair, workers, *handled, "signals handled");
}
