// The player: runs sequences of verbs, and prints what each step answered and what it caused.
//
// The same binary runs on Linux and on softcm. docs/verbs-sequences.md gives the language. Lines
// are split, and idleness is detected, by the connection manager's player.
#pragma once

#include "../../sequences/player/player.h"

#include "../../support/children.h"
#include "connection.h"

// ---- names.c: the objects, in memory that both processes share

enum kind { PD = 1, MR = 2, MW = 4, CQ = 8, SRQ = 16, AH = 32, QP = 64, ANY_KIND = 127 };
enum { MAX_OBJECTS = 48, MAX_HEADERS = 64 };

// A QP has a region, a CQ and an address handle of its own, and an SRQ has a region, so that a
// short sequence need not make them. Pointers are good only in the process that owns the name.
struct object {
    char name[16];
    enum kind kind;
    bool alive;
    struct ibv_pd *pd;
    struct ibv_mr *mr;
    struct ibv_mw *mw;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_ah *ah;
    struct ibv_qp *qp;

    // These outlive the object, so that work can name one that is gone.
    uint64_t address;
    uint32_t lkey, rkey, qp_num;

    uint8_t *bytes, *original;
    uint32_t size;
    uint32_t headers[MAX_HEADERS], header_count; // where datagrams' network headers may land

    bool bound;     // a window that was given a bind since it was last invalidated
    bool held;      // a CQ that only `poll` reads
    bool datagrams; // a UD QP, or an SRQ that one uses

    struct object *peer;
    struct connection connection;
    enum ibv_qp_state state;
    uint32_t sends, receives, last_send_seen;
    bool timers_ran_out; // since the QP was last given work or modified
};

extern struct object *objects;
extern bool in_second_process;
#define EACH_OWN_OBJECT(each)                                                                      \
    for (struct object *each = objects; *each->name; each++)                                       \
        if (is_own(each))

bool is_in_second_process(const char *name);
bool is_own(const struct object *object);
struct object *qp_numbered(uint32_t qp_num); // or NULL

// A step that names something missing is skipped and not refused, since shrinking drops any step.
// The lookups set this, and then return NULL.
extern bool names_missing;
struct object *new_object(struct step *step, enum kind kind);
struct object *own_object(const char *name, enum kind kinds);  // alive, and in this process
struct object *any_object(const char *name, enum kind kinds);  // alive or not, in either process
bool ready_to_run(struct step *step); // ends the parsing; false if the step is skipped

const char *take_text(struct step *step, const char *key, const char *fallback);
bool take_flag(struct step *step, const char *word);
uint32_t take_access(struct step *step, const char *fallback);

// ---- answer.c: the parts of a step's answer, from both processes

// Parts are sorted by object and topic, since the order between two queues is not promised.
enum topic { SENDS, RECEIVES, BYTES, STATE, EVENTS, WAKE_UP, CM_EVENTS };

void start_answers(void);
__attribute__((format(printf, 1, 2))) void say(const char *format, ...); // adds to the first part
void say_result(int error);
__attribute__((format(printf, 3, 4))) void report(const struct object *object, enum topic topic,
                                                  const char *format, ...);
int report_count(void);
void print_answer(void);

// ---- device.c: this process's context

struct ibv_context *device_context(void); // opens it on first use
bool device_is_open(void);
struct ibv_comp_channel *completion_channel(void);
struct ibv_pd *take_domain(struct step *step);
struct ibv_ah_attr take_path(struct step *step);
void drive_device(void);
void prepare_guest(void);
void start_plugging(void);
void unplug(void);
bool is_unplugged(void);
void plug_back_in(void);

// ---- memory.c

enum { REGION_SIZE = 20000, INCOMING_AT = 10000, HEADER_SIZE = 40 };
bool register_region(struct object *object, uint32_t size, uint32_t access);
uint64_t original_word(const struct object *object, uint32_t offset);
void expect_header(struct object *region, uint32_t offset);
void report_changed_bytes(struct object *region);

// ---- The steps. Each table ends with a NULL name.

struct command {
    const char *name;
    void (*run)(struct step *step, int variant);
    int variant;
};
extern const struct command object_commands[], attribute_commands[], work_commands[];

const char *state_name(enum ibv_qp_state state);
void query_qp(struct object *qp);

// A request's id says where it was posted, and its number there.
enum { ID_OBJECT_SHIFT = 32, ID_IS_RECEIVE = 1 << 30 };

// ---- effects.c

void report_completions(struct object *cq);
void report_effects(void);
// How many more times this process's QPs may see a timer fire before their work ends.
int timer_rounds(void);
void report_outcome(void);
