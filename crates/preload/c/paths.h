// Where a path leads, for the calls that take one. Those of the kernel's RDMA subsystem lead to
// stand-ins in the fabric's folder.
#pragma once

#include "entry.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

_Static_assert(sizeof(long) == 8, "softcm needs a 64-bit system");

enum kind {
    UNTOUCHED,
    ON_HOST, // by way of the stand-ins
    FAILED,
    MISSING, // from a folder of stand-ins
    FOLDER,
    LINK,
    ATTRIBUTE,
    UNREADABLE, // an attribute that opens, and fails each read with EINVAL
    DEVICE,
    CHANNEL,
};

// What sysfs gives as the size of each.
enum { ATTRIBUTE_SIZE = 4096 };

struct place {
    int error;
    int shown_at; // where, in `real`, the path starts that the program knows
    dev_t device;
    char real[768];
};

enum kind softcm_find(int folder, const char *path, bool follows_last, struct place *place);
bool softcm_may_hold_stand_in(void);
size_t softcm_show(char *path, size_t length);
const char *softcm_root_in(int folder, size_t index, size_t *length);

static inline bool is_stand_in(enum kind kind) {
    return kind >= FOLDER;
}

// Replaces the path with the one to give the kernel.
static inline enum kind find(int folder, const char **path, bool follows_last, struct place *place) {
    enum kind kind = *path && **path ? softcm_find(folder, *path, follows_last, place) : UNTOUCHED;
    if (kind == FAILED)
        errno = place->error;
    else if (kind != UNTOUCHED)
        *path = kind >= DEVICE ? "/dev/null" : place->real;
    return kind;
}

// Declares `place` and `kind`, and returns `failure` if the path leads nowhere.
#define FIND(folder, path, follows_last, failure)                                                  \
    struct place place;                                                                            \
    enum kind kind = find(folder, &path, follows_last, &place);                                    \
    if (kind == FAILED)                                                                            \
    return failure

#define FOLLOWS(flags) (!((flags) & AT_SYMLINK_NOFOLLOW))

// Stand-ins have unusual modes, which saves asking about each of the program's own files.
static inline bool may_be_stand_in(mode_t mode) {
    return (mode == (S_IFREG | 01444) || mode == (S_IFDIR | 0777)) && softcm_may_hold_stand_in();
}

// What an open descriptor stands for.
enum kind softcm_find_open(int fd, struct place *place);

// Gives a stand-in's status the looks of the kernel's file.
void softcm_disguise(enum kind kind, const struct place *place, struct stat *status);

// For a function with an older version that behaves differently, which `dlsym` may prefer.
static inline void *next_of_version(void **cache, const char *name, const char *version) {
    if (!__atomic_load_n(cache, __ATOMIC_RELAXED))
        __atomic_store_n(cache, dlvsym(RTLD_NEXT, name, version), __ATOMIC_RELAXED);
    return next_definition(cache, name);
}

#define NEXT_OF_VERSION(name, version) ((__typeof__(&name))next_of_version(&next_##name, #name, version))

// On a 64-bit system the two kinds of structure are the same.
#define ALSO_64(name) __asm__(".globl " #name "64\n.type " #name "64, %function\n.set " #name "64, " #name)
