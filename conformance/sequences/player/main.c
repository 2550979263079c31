// player [--whole-machine] <SEQUENCES
//
// A sequence is the line "sequence NAME" and then its steps. Each runs in a process of its own.
#include "player.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <time.h>

enum {
    MAX_STEPS = 1000,
    MAX_WAIT_MS = 120000,
    BLOCKED_MS = 5000, // a command that takes longer is reported as blocked
    PLUG_MS = 60000,
    CLOSE_MS = 300,
    // Timers must not fire between steps, or the transcript would depend on the machine's speed.
    // The shortest are timewait (512 ms, started by a disconnect) and retransmission (4 s).
    TIMEWAIT_MARGIN_MS = 400,
    RETRY_MARGIN_MS = 2500,
    ATTEMPTS = 20,
};
// A child's last byte.
enum { FINISHED = 1, TOO_SLOW = 2 };

static bool whole_machine;
static const char *sequence_name = "", *current_line = "";

void refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: '%s': ", sequence_name, current_line);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(REFUSED);
}

static long paused_ms;

// Stands still while the sequence waits on purpose.
static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000 - paused_ms;
}

static bool unplugged;

static bool set_plugged(bool plugged) {
    const char *variable = plugged ? "RDMA_ADD" : "RDMA_REMOVE";
    if (!getenv(variable))
        refuse("$%s is not set", variable);
    bool done = unplugged == plugged && system(getenv(variable)) == 0;
    if (done)
        unplugged = !plugged;
    return done;
}

static bool holding;

// The kernel's worker threads carry its messages. On one processor they cannot run while a real-time
// thread does, so every message waits until this thread stops being one, or blocks.
static void set_holding(bool wanted) {
    if (!whole_machine || sysconf(_SC_NPROCESSORS_ONLN) != 1)
        refuse("only `softcm play` and a guest with one processor can hold messages");
    if (sched_setscheduler(0, wanted ? SCHED_FIFO : SCHED_OTHER, &(struct sched_param){wanted}))
        refuse("cannot change the scheduling policy: %s", strerror(errno));
    holding = wanted;
}

static void run_step(struct step *step) {
    const char *command = step->words[0];
    long began = now_ms();
    if (!strcmp(command, "get")) {
        get_event(channel_index(take_word(step, NULL)));
    } else if (!strcmp(command, "close")) {
        close_channel(channel_index(take_word(step, NULL)));
        printf("ok");
    } else if (!strcmp(command, "drain")) {
        const char *separator = "";
        for (int channel = 0; channel < CHANNELS; channel++) {
            for (bool got = true; got && channel_is_ready(channel); separator = "; ") {
                printf("%s%c: ", separator, 'A' + channel);
                got = get_event(channel);
            }
        }
        printf("%s", *separator ? "" : "nothing");
    } else if (!strcmp(command, "hold") || !strcmp(command, "release")) {
        set_holding(*command == 'h');
        printf("ok");
    } else if (!strcmp(command, "wait")) {
        if (holding)
            refuse("the kernel's messages cannot be held during a wait");
        poll(NULL, 0, take_number(step, NULL, MAX_WAIT_MS));
        printf("ok");
        paused_ms += now_ms() - began;
    } else if (!strcmp(command, "plug") || !strcmp(command, "unplug")) {
        printf("%s", set_plugged(*command == 'p') ? "ok" : "failed");
        paused_ms += now_ms() - began;
    } else {
        run_command(step);
    }
    finish_step(step);
}

static void show_ready_channels(void) {
    char ready[CHANNELS + 1] = "";
    for (int channel = 0, count = 0; channel < CHANNELS; channel++)
        if (channel_is_ready(channel))
            ready[count++] = 'A' + channel;
    if (*ready)
        printf(" [%s]", ready);
}

static _Noreturn void play(char **lines, int count) {
    start_names();
    channel_fd(0);
    long began = now_ms(), first_disconnect = 0;
    bool slow = false;
    for (int i = 0; i < count && !slow; i++) {
        printf("%s -> ", current_line = lines[i]);
        fflush(stdout);
        struct step step = split_step(strdup(lines[i]));
        long step_began = now_ms();
        run_step(&step);
        if (!first_disconnect && has_disconnected)
            first_disconnect = step_began;
        if (!holding)
            settle(whole_machine);
        show_ready_channels();
        putchar('\n');
        slow = now_ms() - began > RETRY_MARGIN_MS ||
               (first_disconnect && now_ms() - first_disconnect > TIMEWAIT_MARGIN_MS);
    }
    if (holding)
        set_holding(false);
    if (unplugged && !set_plugged(true))
        refuse("cannot plug the device back in");
    putchar(slow ? TOO_SLOW : FINISHED);
    fflush(stdout);
    for (int channel = 0; channel < CHANNELS; channel++)
        if (channel_is_open(channel))
            close_channel(channel);
    settle(whole_machine);
    _exit(0);
}

static int patience_ms(char **lines, int count) {
    int longest = 0;
    for (int i = 0; i < count; i++) {
        int ms = 0;
        if (sscanf(lines[i], "wait %6d", &ms) != 1 && strstr(lines[i], "plug"))
            ms = PLUG_MS;
        longest = ms > longest ? ms : longest;
    }
    return BLOCKED_MS + longest;
}

// A timer may have fired before the last answer was given.
static void withdraw_last_answer(char *text) {
    char *last = text;
    for (char *arrow; (arrow = strstr(last, " -> "));)
        last = arrow + strlen(" -> ");
    *last = '\0';
}

// Prints the transcript, unless the machine was too slow and may try again. Linux can block a process
// for a minute beyond the reach of signals, so one that does not end is left behind.
static bool attempt(char **lines, int count, int number) {
    bool is_final = number == ATTEMPTS;
    int fds[2];
    fflush(stdout);
    pid_t child = pipe(fds) ? -1 : fork();
    if (child < 0)
        refuse("cannot start a process: %s", strerror(errno));
    if (!child) {
        dup2(fds[1], STDOUT_FILENO);
        close(fds[0]);
        close(fds[1]);
        play(lines, count);
    }
    close(fds[1]);

    char *text, chunk[4096], last = 0;
    size_t size;
    FILE *transcript = open_memstream(&text, &size);
    struct pollfd output = {.fd = fds[0], .events = POLLIN};
    ssize_t length = -1;
    while (length && poll(&output, 1, last ? CLOSE_MS : patience_ms(lines, count)) == 1) {
        length = read(fds[0], chunk, sizeof chunk);
        if (length > 0 && (chunk[length - 1] == FINISHED || chunk[length - 1] == TOO_SLOW))
            last = chunk[length - 1];
        if (length > 0)
            fwrite(chunk, 1, length - !!last, transcript);
    }
    fclose(transcript);
    close(fds[0]);

    int status = 0;
    if (length)
        kill(child, SIGKILL);
    else
        waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == REFUSED)
        exit(REFUSED);
    if (last == TOO_SLOW)
        withdraw_last_answer(text);
    const char *ending = last == TOO_SLOW ? "too slow\n" : last ? "" : "blocked\n";
    if (last != TOO_SLOW || is_final)
        printf("sequence %s # try %d\n%s%s", sequence_name, number, text,
               status ? "crashed\n" : ending);
    free(text);
    return last != TOO_SLOW || is_final;
}

static void run_sequence(char **lines, int count) {
    for (int attempts = 1; !attempt(lines, count, attempts);)
        attempts++;
    while (count)
        free(lines[--count]);
}

int main(int argc, char **argv) {
    whole_machine = argc == 2 && !strcmp(argv[1], "--whole-machine");
    if (argc != 1 + whole_machine) {
        fprintf(stderr, "usage: %s [--whole-machine] <SEQUENCES\n", argv[0]);
        return REFUSED;
    }
    static char *lines[MAX_STEPS];
    const char *heading = "sequence ";
    char *line = NULL;
    int count = 0;
    for (size_t size; getline(&line, &size, stdin) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        if (!strncmp(line, heading, strlen(heading))) {
            if (count)
                run_sequence(lines, count);
            sequence_name = strdup(line + strlen(heading));
            count = 0;
        } else if (count == MAX_STEPS) {
            refuse("more than %d steps", MAX_STEPS);
        } else if (*line) {
            lines[count++] = strdup(line);
        }
    }
    if (count)
        run_sequence(lines, count);
    return 0;
}
