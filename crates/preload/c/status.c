// Calls that describe a file, or the file system that it is on.
#include "paths.h"

#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static enum kind find_by_mode(int fd, mode_t mode, struct place *place) {
    if (softcm_role(fd) == ROLE_CHANNEL && softcm_channel_device(fd, &place->device))
        return CHANNEL;
    return may_be_stand_in(mode) ? softcm_find(fd, "", true, place) : UNTOUCHED;
}

enum kind softcm_find_open(int fd, struct place *place) {
    struct stat status;
    return syscall(SYS_fstat, fd, &status) ? UNTOUCHED : find_by_mode(fd, status.st_mode, place);
}

void softcm_disguise(enum kind kind, const struct place *place, struct stat *status) {
    if (!is_stand_in(kind))
        return;
    status->st_uid = status->st_gid = status->st_size = status->st_blocks = 0;
    if (kind == FOLDER) {
        status->st_mode = S_IFDIR | 0755;
    } else if (kind >= DEVICE) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = place->device;
        status->st_ino = place->device << 16;
    } else if (kind != LINK) {
        status->st_mode = S_IFREG | 0444;
        status->st_nlink = 1;
        status->st_size = strncmp(place->real + place->shown_at, "/sys", 4) ? 0 : ATTRIBUTE_SIZE;
    }
}

// A call that was given a descriptor and no path has yet to find out what that stands for.
static void disguise(enum kind kind, struct place *place, int fd, const char *path, struct stat *status) {
    softcm_disguise(path && *path ? kind : find_by_mode(fd, status->st_mode, place), place, status);
}

// A C library has either the plain names or the `__x` ones. The system call stands in for the rest.
#define OR_SYSTEM_CALL(name, number, ...) (NEXT(name) ? NEXT(name)(__VA_ARGS__) : syscall(number, __VA_ARGS__))

#define STAT(suffix)                                                                               \
    EARLY(fstat##suffix)                                                                           \
    EARLY(fstatat##suffix)                                                                         \
    BY_PATH(stat, suffix, 0)                                                                       \
    BY_PATH(lstat, suffix, AT_SYMLINK_NOFOLLOW)                                                    \
    int fstatat##suffix(int folder, const char *path, struct stat##suffix *status, int flags) {    \
        FIND(folder, path, FOLLOWS(flags), -1);                                                    \
        if (OR_SYSTEM_CALL(fstatat##suffix, SYS_newfstatat, folder, path, status, flags))          \
            return -1;                                                                             \
        return disguise(kind, &place, folder, path, (struct stat *)status), 0;                     \
    }                                                                                              \
    int fstat##suffix(int fd, struct stat##suffix *status) {                                       \
        struct place place;                                                                        \
        if (OR_SYSTEM_CALL(fstat##suffix, SYS_fstat, fd, status))                                  \
            return -1;                                                                             \
        return disguise(UNTOUCHED, &place, fd, NULL, (struct stat *)status), 0;                    \
    }                                                                                              \
    int __fxstat##suffix(int version, int fd, struct stat##suffix *status) {                       \
        (void)version;                                                                             \
        return fstat##suffix(fd, status);                                                          \
    }                                                                                              \
    int __fxstatat##suffix(int version, int folder, const char *path, struct stat##suffix *status, \
                           int flags) {                                                            \
        (void)version;                                                                             \
        return fstatat##suffix(folder, path, status, flags);                                       \
    }

#define BY_PATH(name, suffix, flags)                                                               \
    EARLY(name##suffix)                                                                            \
    int name##suffix(const char *path, struct stat##suffix *status) {                              \
        if (!NEXT(name##suffix))                                                                   \
            return fstatat##suffix(AT_FDCWD, path, status, flags);                                 \
        FIND(AT_FDCWD, path, FOLLOWS(flags), -1);                                                  \
        if (NEXT(name##suffix)(path, status))                                                      \
            return -1;                                                                             \
        return softcm_disguise(kind, &place, (struct stat *)status), 0;                            \
    }

#define VERSIONED(old, name, type)                                                                 \
    int old(int version, const char *path, struct type *status) {                                  \
        (void)version;                                                                             \
        return name(path, status);                                                                 \
    }

STAT()
STAT(64)
VERSIONED(__xstat, stat, stat)
VERSIONED(__xstat64, stat64, stat64)
VERSIONED(__lxstat, lstat, stat)
VERSIONED(__lxstat64, lstat64, stat64)

LAZY(statx);

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) {
    FIND(folder, path, FOLLOWS(flags), -1);
    if (OR_SYSTEM_CALL(statx, SYS_statx, folder, path, flags, mask, status))
        return -1;
    if (!path || !*path)
        kind = find_by_mode(folder, status->stx_mode, &place);
    if (is_stand_in(kind)) {
        struct stat plain = {
            .st_mode = status->stx_mode, .st_ino = status->stx_ino, .st_nlink = status->stx_nlink};
        softcm_disguise(kind, &place, &plain);
        status->stx_uid = status->stx_gid = status->stx_blocks = 0;
        status->stx_mode = plain.st_mode;
        status->stx_ino = plain.st_ino;
        status->stx_nlink = plain.st_nlink;
        status->stx_size = plain.st_size;
        status->stx_rdev_major = major(plain.st_rdev);
        status->stx_rdev_minor = minor(plain.st_rdev);
    }
    return 0;
}

static const char *mount_of(enum kind kind, const struct place *place) {
    const char *shown = kind >= DEVICE ? "/dev" : place->real + place->shown_at;
    return !strncmp(shown, "/sys", 4) ? "/sys" : !strncmp(shown, "/dev", 4) ? "/dev" : "/proc";
}

#define FILE_SYSTEM(name)                                                                          \
    EARLY(name)                                                                                    \
    EARLY(f##name)                                                                                 \
    int name(const char *path, struct name *status) {                                              \
        FIND(AT_FDCWD, path, true, -1);                                                            \
        return NEXT(name)(is_stand_in(kind) ? mount_of(kind, &place) : path, status);              \
    }                                                                                              \
    int f##name(int fd, struct name *status) {                                                     \
        struct place place;                                                                        \
        enum kind kind = softcm_may_hold_stand_in() ? softcm_find_open(fd, &place) : UNTOUCHED;    \
        return is_stand_in(kind) ? NEXT(name)(mount_of(kind, &place), status) : NEXT(f##name)(fd, status); \
    }

FILE_SYSTEM(statfs)
FILE_SYSTEM(statfs64)
FILE_SYSTEM(statvfs)
FILE_SYSTEM(statvfs64)
