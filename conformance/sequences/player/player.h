// The player: runs sequences of connection manager commands and prints what each one answered.
//
// It writes the commands of <rdma/rdma_user_cm.h> itself, so librdmacm's own checks are not in the
// way and the same binary runs on Linux and on softcm. docs/conformance.md gives the language.
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_user_cm.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// The player's exit status for input that it cannot understand, or a machine it cannot use.
enum { REFUSED = 2 };
_Noreturn __attribute__((format(printf, 1, 2))) void refuse(const char *format, ...);

// ---- step.c: one line of a sequence

enum { MAX_WORDS = 12 };
struct step {
    char *words[MAX_WORDS]; // the command, then its plain arguments
    char *keys[MAX_WORDS];  // KEY=VALUE arguments; NULL once taken
    int word_count, key_count, next_word;
};
struct choice {
    const char *name;
    int value;
};

struct step split_step(char *line);
// These take the next plain argument. A NULL fallback makes it mandatory.
const char *take_word(struct step *step, const char *fallback);
uint32_t take_number(struct step *step, const char *fallback, uint32_t limit);
// `choices` ends with a NULL name. A number stands for itself, to reach illegal values.
uint32_t take_choice(struct step *step, const char *fallback, const struct choice *choices);
uint32_t take_key(struct step *step, const char *key, uint32_t fallback, uint32_t limit);
void finish_step(struct step *step); // refuses arguments that nobody took
uint32_t to_number(const char *text, uint32_t limit);

// ---- names.c: what stands for handles, addresses and numbers that differ from run to run

enum { CHANNELS = 4, NO_HANDLE = 0x7fffffff, GROUPS = 2, PORTS = 8, QP_NUMBERS = 256 };
struct id {
    char name[16];
    uint32_t handle; // NO_HANDLE until it is made, and once it is gone
    int channel;
    uint32_t groups[GROUPS];
    bool datagram;
};

void start_names(void);
int channel_index(const char *name);
int channel_fd(int channel); // opens it on first use
bool channel_is_open(int channel);
bool channel_is_ready(int channel);
void close_channel(int channel);
struct id *id_named(const char *name);
struct id *id_with_handle(uint32_t handle); // or NULL
struct id *adopt_request(uint32_t handle, int channel, bool datagram);
uint64_t tag_of(const struct id *id);
struct id *id_with_tag(uint64_t tag); // or NULL
uint32_t qp_number(uint32_t small);
size_t parse_address(const char *text, void *storage); // returns the size
void show_address(const char *label, const void *address);
void show_gid(const char *label, const void *gid);
void show_qp_number(const char *label, uint32_t number);

// ---- commands.c and answers.c

// Both print the answer, without a newline.
void run_command(struct step *step);
extern bool has_disconnected; // a DISCONNECT has succeeded, so a timewait may be running
bool get_event(int channel);

const char *errno_name(int error);
void show_event(const struct rdma_ucm_event_resp *event, int channel);
void show_qp_attr(const struct ib_uverbs_qp_attr *attr);
void show_route(const struct rdma_ucm_query_route_resp *route);
void show_addresses(const struct rdma_ucm_query_addr_resp *addresses);
void show_paths(const struct rdma_ucm_query_path_resp *paths);

// ---- settle.c

// Waits until all that a command set in motion has come to rest, timers aside.
void settle(bool whole_machine);
