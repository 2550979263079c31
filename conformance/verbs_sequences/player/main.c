// player [--whole-machine] <SEQUENCES
//
// Each sequence gets a process of its own, and a second one if it has a name with a capital. They
// take turns: the first asks, and waits for the answer.
#include "verbs_player.h"

#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    BLOCKED_SECONDS = 60,
    // Long enough for a timer of one tick to fire in a kernel that ticks every 4 ms.
    TIMER_ROUND_US = 9000,
};

static bool whole_machine;
static const char *heading = "", *line = "";
static int second_fd = -1;
static pid_t second_pid;

void refuse(const char *format, ...) {
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: '%s': %s\n", heading, line, reason);
    _exit(REFUSED);
}

// ---- What either process can be asked to do

enum task { RUN_STEP, COME_TO_REST, COUNT_ROUNDS, REPORT_OUTCOME };
struct request {
    enum task task;
    const char *line; // read before the fork, so that both processes have it
};

static void run_step(void) {
    const struct command *tables[] = {object_commands, attribute_commands, work_commands};
    struct step step = split_step(strdup(line));
    names_missing = false;
    device_context();
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct command *command = tables[i]; command->name; command++)
            if (!strcmp(command->name, step.words[0]))
                return command->run(&step, command->variant);
    refuse("there is no such step");
}

static long switches_of_other_threads(void) {
    struct rusage all, own;
    getrusage(RUSAGE_THREAD, &own);
    getrusage(RUSAGE_SELF, &all);
    return all.ru_nvcsw - own.ru_nvcsw;
}

static long perform(enum task task) {
    switch (task) {
    case RUN_STEP:
        run_step();
        return 0;
    case COME_TO_REST:
        settle(whole_machine);
        report_effects();
        return switches_of_other_threads();
    case COUNT_ROUNDS:
        return timer_rounds();
    default:
        report_outcome();
        return 0;
    }
}

// ---- The second process

static void start_second(void) {
    int fds[2];
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds));
    second_pid = spawn();
    close(fds[!second_pid ? 0 : 1]);
    second_fd = fds[0];
    if (second_pid)
        return;
    in_second_process = true;
    for (struct request request; recv(fds[1], &request, sizeof request, 0) > 0;) {
        line = request.line;
        long result = perform(request.task);
        send(fds[1], &result, sizeof result, 0);
    }
    _exit(0);
}

static long ask_second(enum task task) {
    long result = 0;
    if (!second_pid)
        return result;
    send(second_fd, &(struct request){task, line}, sizeof(struct request), MSG_NOSIGNAL);
    if (recv(second_fd, &result, sizeof result, 0) > 0)
        return result;
    int status;
    waitpid(second_pid, &status, 0);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

static void kill_second(void) {
    say(second_pid ? "ok" : "skipped");
    if (second_pid)
        kill_and_reap(second_pid);
    second_pid = 0;
}

// ---- One sequence

// Work can pass back and forth, so both processes must be found idle with nothing new in between.
static void come_to_rest(void) {
    static long switches;
    for (bool moved = true; moved;) {
        long switches_before = switches, reports_before = report_count();
        switches = perform(COME_TO_REST);
        switches += ask_second(COME_TO_REST);
        moved = switches != switches_before || report_count() != reports_before;
    }
}

// Counts firings and not time, so that a busy machine gives the same answers.
static void let_timers_run_out(void) {
    for (int quiet = 0; quiet < perform(COUNT_ROUNDS) || quiet < ask_second(COUNT_ROUNDS);) {
        int reports = report_count();
        usleep(TIMER_ROUND_US);
        come_to_rest();
        quiet = report_count() == reports ? quiet + 1 : 0;
    }
    come_to_rest(); // the last timer may have failed a QP just before the rounds were counted
}

static bool is_for_second(const char *step) {
    const char *space = strchr(step, ' ');
    return space && is_in_second_process(space + 1);
}

static _Noreturn void play(char **steps, size_t count) {
    objects = shared_zeros((MAX_OBJECTS + 1) * sizeof *objects);
    start_answers();
    for (size_t i = 0; i < count && !second_pid; i++)
        if (is_for_second(steps[i]))
            start_second();
    for (size_t i = 0; i < count; i++) {
        alarm(BLOCKED_SECONDS);
        printf("%s -> ", line = steps[i]);
        fflush(stdout);
        if (!strcmp(line, "kill")) {
            kill_second();
        } else if (!strcmp(line, "unplug")) {
            unplug();
            say("ok");
        } else if (!is_for_second(line)) {
            perform(RUN_STEP);
        } else if (second_pid) {
            ask_second(RUN_STEP);
        } else {
            say("skipped");
        }
        come_to_rest();
        let_timers_run_out();
        perform(REPORT_OUTCOME);
        ask_second(REPORT_OUTCOME);
        print_answer();
    }
    fflush(stdout);
    _exit(0);
}

// Runs a function in a process of its own, so that this one never opens the device. Waits for all
// that it started too, and returns its status.
static int run_apart(void (*body)(char **, size_t), char **steps, size_t count) {
    fflush(stdout);
    pid_t child = spawn();
    if (!child) {
        alarm(BLOCKED_SECONDS);
        body(steps, count);
        _exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    while (wait(NULL) > 0)
        ;
    if (WIFEXITED(status) && WEXITSTATUS(status) == REFUSED)
        exit(REFUSED);
    return status;
}

static void plug(char **, size_t) {
    plug_back_in();
}

static void run_sequence(char **steps, size_t count) {
    printf("%s # try 1\n", heading); // the only one: no answer depends on the machine's speed
    int status = run_apart(play, steps, count);
    if (status)
        puts(WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "blocked" : "crashed");
    if (is_unplugged() && run_apart(plug, NULL, 0))
        refuse("the device did not come back");
}

int main(int argc, char **argv) {
    whole_machine = argc > 1;
    if (argc > 2 || (whole_machine && strcmp(argv[1], "--whole-machine")))
        refuse("usage: %s [--whole-machine] <SEQUENCES", argv[0]);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    start_plugging();
    if (whole_machine)
        prepare_guest();

    char *text = NULL, **steps = NULL;
    size_t size, count = 0;
    bool has_text = getdelim(&text, &size, '\0', stdin) > 0;
    for (char *next; has_text && (next = strsep(&text, "\n"));) {
        bool is_heading = !strncmp(next, "sequence ", strlen("sequence "));
        if (*next && !is_heading) {
            steps = reallocarray(steps, count + 1, sizeof *steps);
            steps[count++] = next;
        }
        if ((is_heading || !text) && count) {
            run_sequence(steps, count);
            count = 0;
        }
        heading = is_heading ? next : heading;
    }
    return 0;
}
