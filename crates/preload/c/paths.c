// Calls that name a file. Those of the kernel's RDMA subsystem lead into the fabric's folder.
#include "entry.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(sizeof(long) == 8, "softcm needs a 64-bit system");

enum { ROOM = 512 };
#define REDIRECTED(path) softcm_redirect(path, room, ROOM)
#define WITH_ROOM char room[ROOM]

#define OPEN(name, parameters, ...)                                                                \
    EARLY(name)                                                                                    \
    int name parameters {                                                                          \
        WITH_ROOM;                                                                                 \
        if (softcm_is_channel_path(path))                                                          \
            return softcm_open_channel(flags);                                                     \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0; \
        va_end(rest);                                                                              \
        return NEXT(name)(__VA_ARGS__, flags, mode);                                               \
    }

OPEN(open, (const char *path, int flags, ...), REDIRECTED(path))
OPEN(open64, (const char *path, int flags, ...), REDIRECTED(path))
OPEN(openat, (int folder, const char *path, int flags, ...), folder, REDIRECTED(path))
OPEN(openat64, (int folder, const char *path, int flags, ...), folder, REDIRECTED(path))

// What _FORTIFY_SOURCE turns them into.
int __open_2(const char *path, int flags) { return open(path, flags, 0); }
int __open64_2(const char *path, int flags) { return open64(path, flags, 0); }
int __openat_2(int folder, const char *path, int flags) { return openat(folder, path, flags, 0); }
int __openat64_2(int folder, const char *path, int flags) {
    return openat64(folder, path, flags, 0);
}

#define FORWARD(when, result, name, parameters, ...)                                               \
    when(name);                                                                                    \
    result name parameters {                                                                       \
        WITH_ROOM;                                                                                 \
        return NEXT(name)(__VA_ARGS__);                                                            \
    }

#define SCANDIR(name, entry)                                                                       \
    FORWARD(LAZY, int, name,                                                                       \
            (const char *path, entry ***found, int (*wanted)(const entry *),                       \
             int (*order)(const entry **, const entry **)),                                        \
            REDIRECTED(path), found, wanted, order)

FORWARD(LAZY, FILE *, fopen, (const char *path, const char *mode), REDIRECTED(path), mode)
FORWARD(LAZY, FILE *, fopen64, (const char *path, const char *mode), REDIRECTED(path), mode)
FORWARD(LAZY, DIR *, opendir, (const char *path), REDIRECTED(path))
SCANDIR(scandir, struct dirent)
SCANDIR(scandir64, struct dirent64)
FORWARD(EARLY, int, access, (const char *path, int mode), REDIRECTED(path), mode)
FORWARD(EARLY, int, faccessat, (int folder, const char *path, int mode, int flags), folder,
        REDIRECTED(path), mode, flags)
FORWARD(LAZY, int, statx,
        (int folder, const char *path, int flags, unsigned mask, struct statx *status), folder,
        REDIRECTED(path), flags, mask, status)

// librdmacm checks that its channel is a character device.
static int disguised(int fd, void *filled, int result) {
    struct stat *status = filled;
    if (!result && softcm_role(fd) == ROLE_CHANNEL && softcm_channel_device(fd, &status->st_rdev))
        status->st_mode = S_IFCHR | 0666;
    return result;
}

// A C library has either the plain names or the `__x` ones. The system call stands in for the rest.
#define STAT(suffix)                                                                               \
    EARLY(stat##suffix)                                                                            \
    EARLY(lstat##suffix)                                                                           \
    EARLY(fstat##suffix)                                                                           \
    EARLY(fstatat##suffix)                                                                         \
    int stat##suffix(const char *path, struct stat##suffix *status) {                              \
        WITH_ROOM;                                                                                 \
        return NEXT(stat##suffix) ? NEXT(stat##suffix)(REDIRECTED(path), status)                   \
                                  : fstatat##suffix(AT_FDCWD, path, status, 0);                    \
    }                                                                                              \
    int lstat##suffix(const char *path, struct stat##suffix *status) {                             \
        WITH_ROOM;                                                                                 \
        return NEXT(lstat##suffix) ? NEXT(lstat##suffix)(REDIRECTED(path), status)                 \
                                   : fstatat##suffix(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW); \
    }                                                                                              \
    int fstatat##suffix(int folder, const char *path, struct stat##suffix *status, int flags) {    \
        WITH_ROOM;                                                                                 \
        path = REDIRECTED(path);                                                                   \
        return NEXT(fstatat##suffix) ? NEXT(fstatat##suffix)(folder, path, status, flags)          \
                                     : syscall(SYS_newfstatat, folder, path, status, flags);       \
    }                                                                                              \
    int fstat##suffix(int fd, struct stat##suffix *status) {                                       \
        return disguised(fd, status,                                                               \
                         NEXT(fstat##suffix) ? NEXT(fstat##suffix)(fd, status)                     \
                                             : syscall(SYS_fstat, fd, status));                    \
    }                                                                                              \
    int __xstat##suffix(int version, const char *path, struct stat##suffix *status) {              \
        (void)version;                                                                             \
        return stat##suffix(path, status);                                                         \
    }                                                                                              \
    int __lxstat##suffix(int version, const char *path, struct stat##suffix *status) {             \
        (void)version;                                                                             \
        return lstat##suffix(path, status);                                                        \
    }                                                                                              \
    int __fxstat##suffix(int version, int fd, struct stat##suffix *status) {                       \
        (void)version;                                                                             \
        return fstat##suffix(fd, status);                                                          \
    }

STAT()
STAT(64)
