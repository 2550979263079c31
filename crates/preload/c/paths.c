// Calls that open a file or ask where it is.
#include "paths.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

void __chk_fail(void) __attribute__((noreturn));

static int open_stand_in(enum kind kind, const char *real, int flags) {
    bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
    int error = 0;
    if (flags & O_PATH)
        error = 0;
    else if (kind == MISSING)
        error = flags & O_CREAT ? EACCES : ENOENT;
    else if (flags & O_CREAT && flags & O_EXCL)
        error = EEXIST;
    else if (kind == FOLDER && (flags & O_TMPFILE) == O_TMPFILE)
        error = EOPNOTSUPP;
    else if (kind != FOLDER && flags & O_DIRECTORY)
        error = ENOTDIR;
    else if ((kind == ATTRIBUTE || kind == UNREADABLE) && writes)
        error = EACCES;
    else if (kind == CHANNEL)
        return softcm_open_channel(flags);
    else if (kind == UNREADABLE) // Reading this fails in the same way.
        return epoll_create1(flags & O_CLOEXEC);
    if (error)
        return errno = error, -1;
    return syscall(SYS_openat, AT_FDCWD, real, kind == FOLDER ? flags : flags & ~O_CREAT, 0);
}

#define OPEN(name, at, parameters, ...)                                                            \
    EARLY(name)                                                                                    \
    int name parameters {                                                                          \
        FIND(at, path, !(flags & O_NOFOLLOW), -1);                                                 \
        if (kind >= MISSING)                                                                       \
            return open_stand_in(kind, path, flags);                                               \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0; \
        va_end(rest);                                                                              \
        return NEXT(name)(__VA_ARGS__, flags, mode);                                               \
    }

OPEN(open, AT_FDCWD, (const char *path, int flags, ...), path)
OPEN(open64, AT_FDCWD, (const char *path, int flags, ...), path)
OPEN(openat, folder, (int folder, const char *path, int flags, ...), folder, path)
OPEN(openat64, folder, (int folder, const char *path, int flags, ...), folder, path)

// What _FORTIFY_SOURCE turns them into.
int __open_2(const char *path, int flags) { return open(path, flags, 0); }
int __open64_2(const char *path, int flags) { return open64(path, flags, 0); }
int __openat_2(int folder, const char *path, int flags) { return openat(folder, path, flags, 0); }
int __openat64_2(int folder, const char *path, int flags) {
    return openat64(folder, path, flags, 0);
}

int creat(const char *path, mode_t mode) { return open(path, O_CREAT | O_WRONLY | O_TRUNC, mode); }
int creat64(const char *path, mode_t mode) __attribute__((alias("creat")));

static int flags_of(const char *mode) {
    int access = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    return access | (*mode == 'r' ? 0 : O_CREAT) | (strchr(mode, 'x') ? O_EXCL : 0) |
           (strchr(mode, 'e') ? O_CLOEXEC : 0);
}

#define STREAM(suffix)                                                                             \
    LAZY(fopen##suffix);                                                                           \
    LAZY(freopen##suffix);                                                                         \
    FILE *fopen##suffix(const char *path, const char *mode) {                                      \
        FIND(AT_FDCWD, path, true, NULL);                                                          \
        if (kind < MISSING)                                                                        \
            return NEXT(fopen##suffix)(path, mode);                                                \
        int fd = open_stand_in(kind, path, flags_of(mode));                                        \
        FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);                                           \
        if (fd >= 0 && !stream)                                                                    \
            close(fd);                                                                             \
        return stream;                                                                             \
    }                                                                                              \
    FILE *freopen##suffix(const char *path, const char *mode, FILE *stream) {                      \
        struct place place;                                                                        \
        enum kind kind = find(AT_FDCWD, &path, true, &place);                                      \
        bool writes = kind >= MISSING && kind < DEVICE && flags_of(mode) & O_ACCMODE;              \
        if (kind != FAILED && !writes)                                                             \
            return NEXT(freopen##suffix)(path, mode, stream);                                      \
        NEXT(freopen##suffix)("", mode, stream); /* A failure closes the stream. */                \
        return errno = kind == FAILED ? place.error : kind == FOLDER ? EISDIR : EACCES, NULL;      \
    }

STREAM()
STREAM(64)

#define ACCESS(when, name, at, follows, user, parameters, ...)                                     \
    when(name);                                                                                    \
    int name parameters {                                                                          \
        FIND(at, path, follows, -1);                                                               \
        return kind == FOLDER && mode & W_OK && (user) ? (errno = EACCES, -1) : NEXT(name)(__VA_ARGS__); \
    }

ACCESS(EARLY, access, AT_FDCWD, true, getuid(), (const char *path, int mode), path, mode)
ACCESS(LAZY, eaccess, AT_FDCWD, true, geteuid(), (const char *path, int mode), path, mode)
ACCESS(LAZY, euidaccess, AT_FDCWD, true, geteuid(), (const char *path, int mode), path, mode)
ACCESS(EARLY, faccessat, folder, FOLLOWS(flags), flags & AT_EACCESS ? geteuid() : getuid(),
       (int folder, const char *path, int mode, int flags), folder, path, mode, flags)

#define FORWARD(when, result, name, follows, parameters, ...)                                      \
    when(name);                                                                                    \
    result name parameters {                                                                       \
        FIND(AT_FDCWD, path, follows, -1);                                                         \
        return NEXT(name)(__VA_ARGS__);                                                            \
    }

FORWARD(EARLY, int, chdir, true, (const char *path), path)
FORWARD(LAZY, long, pathconf, true, (const char *path, int name), path, name)
FORWARD(LAZY, int, inotify_add_watch, !(mask & IN_DONT_FOLLOW),
        (int fd, const char *path, uint32_t mask), fd, path, mask)
FORWARD(LAZY, ssize_t, getxattr, true, (const char *path, const char *name, void *value, size_t size),
        path, name, value, size)
FORWARD(LAZY, ssize_t, lgetxattr, false,
        (const char *path, const char *name, void *value, size_t size), path, name, value, size)
FORWARD(LAZY, ssize_t, listxattr, true, (const char *path, char *names, size_t size), path, names, size)
FORWARD(LAZY, ssize_t, llistxattr, false, (const char *path, char *names, size_t size), path, names, size)

EARLY(readlinkat)

ssize_t readlinkat(int folder, const char *path, char *target, size_t size) {
    FIND(folder, path, false, -1);
    // Allocators read a link while they start, when asking the loader for anything would recurse.
    if (!__atomic_load_n(&next_readlinkat, __ATOMIC_RELAXED))
        return syscall(SYS_readlinkat, folder, path, target, size);
    // The links under /proc give away where an open stand-in really is.
    if (kind == UNTOUCHED && size && softcm_may_hold_stand_in()) {
        ssize_t length = NEXT(readlinkat)(folder, path, place.real, sizeof place.real);
        size_t shown = length < 0 ? 0 : softcm_show(place.real, length);
        if (length > 0 && shown < (size_t)length)
            return memcpy(target, place.real, shown < size ? shown : size), shown < size ? shown : size;
    }
    return NEXT(readlinkat)(folder, path, target, size);
}

ssize_t readlink(const char *path, char *target, size_t size) {
    return readlinkat(AT_FDCWD, path, target, size);
}

ssize_t __readlinkat_chk(int folder, const char *path, char *target, size_t size, size_t room) {
    if (size > room)
        __chk_fail();
    return readlinkat(folder, path, target, size);
}

ssize_t __readlink_chk(const char *path, char *target, size_t size, size_t room) {
    return __readlinkat_chk(AT_FDCWD, path, target, size, room);
}

LAZY(realpath);

char *realpath(const char *path, char *resolved) {
    FIND(AT_FDCWD, path, true, NULL);
    if (!is_stand_in(kind))
        return NEXT_OF_VERSION(realpath, "GLIBC_2.3")(path, resolved);
    const char *shown = place.real + place.shown_at;
    return resolved ? strcpy(resolved, shown) : strdup(shown);
}

char *__realpath_chk(const char *path, char *resolved, size_t room) {
    if (room < PATH_MAX)
        __chk_fail();
    return realpath(path, resolved);
}

char *canonicalize_file_name(const char *path) {
    return realpath(path, NULL);
}

EARLY(getcwd)
LAZY(get_current_dir_name);

static const char *shown_working_directory(struct place *place) {
    long size = softcm_may_hold_stand_in() ? syscall(SYS_getcwd, place->real, sizeof place->real) : 0;
    size_t length = size > 0 ? softcm_show(place->real, size - 1) : 0;
    place->real[length] = '\0';
    return (long)length < size - 1 ? place->real : NULL;
}

char *getcwd(char *room, size_t size) {
    struct place place;
    const char *shown = shown_working_directory(&place);
    if (!shown || (room && !size))
        return NEXT(getcwd)(room, size);
    size_t needed = strlen(shown) + 1;
    if (size && size < needed)
        return errno = ERANGE, NULL;
    room = room ? room : malloc(size ? size : needed);
    return room ? strcpy(room, shown) : NULL;
}

char *__getcwd_chk(char *room, size_t size, size_t real_size) {
    if (size > real_size)
        __chk_fail();
    return getcwd(room, size);
}

char *get_current_dir_name(void) {
    struct place place;
    const char *shown = shown_working_directory(&place);
    return shown ? strdup(shown) : NEXT(get_current_dir_name)();
}
