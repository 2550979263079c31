// What the C entry points share, and the Rust functions that they call.
#pragma once

// Both `open` and `open64` are defined here, each under its own name.
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE

// Programs pass null where the headers forbid it: Rust's library does, to see whether `statx` exists.
// GCC drops the tests for that, even with -fno-delete-null-pointer-checks, if it sees the attribute.
#include <features.h>
#undef __nonnull
#define __nonnull(parameters)

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

static inline void *next_definition(void **cache, const char *name) {
    void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
    if (__builtin_expect(!found, 0)) {
        int saved = errno;
        found = dlsym(RTLD_NEXT, name);
        if (!found)
            dlerror();
        __atomic_store_n(cache, found, __ATOMIC_RELAXED);
        errno = saved;
    }
    return found;
}

// The definition that ours hides. Its first use is not async-signal-safe, so EARLY gets that done.
#define NEXT(name) ((__typeof__(&name))next_definition(&next_##name, #name))
#define LAZY(name) static void *next_##name
#define EARLY(name)                                                                                \
    LAZY(name);                                                                                    \
    __attribute__((constructor)) static void find_##name(void) { (void)NEXT(name); }

// `syscall` as the C library has it.
long softcm_system_call(long number, long a, long b, long c, long d, long e, long f);

enum role { ROLE_PROGRAM, ROLE_HIDDEN, ROLE_CHANNEL };

// A call's result as a system call gives it, unless there is a waiter.
struct outcome {
    long value;
    struct waiter *waiter;
};

// Sleeps until the call has a result, and returns that as the C library would.
long softcm_finish(struct outcome outcome);

sem_t *softcm_semaphore(struct waiter *waiter);
struct outcome softcm_resume(struct waiter *waiter);
void softcm_abandon(void *waiter);

// The calling thread's state. These are in the `guest.c` of another crate.
void softcm_mask_changed(void);
void softcm_cancel_type_changes(int type);
bool softcm_put_off(int number, siginfo_t *info, void *interrupted);
bool softcm_take_held(int number, siginfo_t *held);
bool softcm_is_reminder(const siginfo_t *info);
void softcm_run_handler(void (*handler)(int, siginfo_t *, void *), int number, siginfo_t *info,
                        void *context);

void softcm_own_signals(void);
void softcm_outrank(int priority);
void softcm_tracer_chosen(void);
bool softcm_recover(void *context);
void softcm_faulted(int number);
void softcm_crashing(int number, bool is_fault);
void softcm_reaped(pid_t child, int number);

// An entry of the loader's list. The segments are valid while the file stays loaded.
struct loaded_file {
    char path[PATH_MAX];
    const ElfW(Phdr) *segments;
    size_t segment_count;
};

bool softcm_loaded_file(size_t index, struct loaded_file *file);
bool softcm_share_a_file(void *one, void *other);
uintptr_t softcm_dynamic_entry(const struct link_map *map, int tag);
// Gives the function to put in place of `bound`, or NULL to leave it.
typedef void *replacer(const char *name, void *bound, void *argument);
void softcm_rebind(const struct loaded_file *file, const struct link_map *map, replacer *replace,
                   void *argument);
void softcm_loading(void);
void *softcm_load_deeply(void *(*load)(const char *, int), const char *name, int flags,
                         void *caller);

// Whether this is the library of `--verbs system`.
bool softcm_leaves_verbs(void);

// Until this is set, every descriptor is the program's.
extern __attribute__((visibility("hidden"))) bool softcm_is_in_use;

void softcm_loaded(void);
enum role softcm_role(int fd);
int softcm_next_hidden(int first, unsigned last);
bool softcm_is_reserved(int fd);
void softcm_closed(int first, unsigned last);
void softcm_duplicated(int fd, int copy);
bool softcm_channel_device(int fd, dev_t *device);
struct outcome softcm_write(int fd, const void *bytes, size_t length, bool *is_ordinary);

int softcm_open_channel(int flags);

struct outcome softcm_get_cq_event(void *channel, void *cq, void *cq_context);
struct outcome softcm_get_async_event(void *context, void *event);
