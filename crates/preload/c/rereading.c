// An attribute in sysfs gives its present value each time that it is read from the start. So when a
// program goes back to the start of a stand-in, its descriptor is pointed at the newest file.
#include "paths.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

void __chk_fail(void) __attribute__((noreturn));

__attribute__((noinline)) static void renew(int fd) {
    int saved = errno;
    struct place place;
    if (softcm_find_open(fd, &place) == ATTRIBUTE) {
        int newest = syscall(SYS_openat, AT_FDCWD, place.real, O_RDONLY | O_CLOEXEC, 0);
        if (newest >= 0) {
            syscall(SYS_lseek, newest, syscall(SYS_lseek, fd, 0L, SEEK_CUR), SEEK_SET);
            syscall(SYS_dup3, newest, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
            syscall(SYS_close, newest);
        }
    }
    errno = saved;
}

static bool is_by_size(int fd, int from) {
    struct place place;
    return (from == SEEK_END || from == SEEK_DATA || from == SEEK_HOLE) && softcm_may_hold_stand_in() &&
           softcm_find_open(fd, &place) == ATTRIBUTE && !strncmp(place.real + place.shown_at, "/sys", 4);
}

// An attribute claims a size that it does not fill. If the rest were a hole, `cp` would copy zeros.
static off_t seek_by_size(int fd, off_t offset, int from) {
    if (from != SEEK_END && (size_t)offset >= ATTRIBUTE_SIZE)
        return errno = ENXIO, -1;
    size_t target = from == SEEK_DATA ? (size_t)offset : ATTRIBUTE_SIZE + (from == SEEK_END ? (size_t)offset : 0);
    return syscall(SYS_lseek, fd, target, SEEK_SET);
}

#define REREADS(when, result, name, fd, is_at_start, parameters, ...)                              \
    when(name);                                                                                    \
    result name parameters {                                                                       \
        if ((is_at_start) && softcm_may_hold_stand_in())                                           \
            renew(fd);                                                                             \
        return NEXT(name)(__VA_ARGS__);                                                            \
    }

#define REREADING(suffix)                                                                          \
    EARLY(lseek##suffix)                                                                           \
    off_t lseek##suffix(int fd, off_t offset, int from) {                                          \
        if (!offset && from == SEEK_SET && softcm_may_hold_stand_in())                             \
            renew(fd);                                                                             \
        return is_by_size(fd, from) ? seek_by_size(fd, offset, from)                               \
                                    : NEXT(lseek##suffix)(fd, offset, from);                       \
    }                                                                                              \
    REREADS(EARLY, ssize_t, pread##suffix, fd, !offset,                                            \
            (int fd, void *bytes, size_t size, off_t offset), fd, bytes, size, offset)             \
    ssize_t __pread##suffix##_chk(int fd, void *bytes, size_t size, off_t offset, size_t room) {   \
        if (size > room)                                                                           \
            __chk_fail();                                                                          \
        return pread##suffix(fd, bytes, size, offset);                                             \
    }

REREADING()
REREADING(64)

static int descriptor_of(FILE *stream) {
    int saved = errno, fd = fileno(stream);
    errno = saved;
    return fd;
}

REREADS(LAZY, int, fseek, descriptor_of(stream), !offset && from == SEEK_SET,
        (FILE * stream, long offset, int from), stream, offset, from)

LAZY(rewind);

void rewind(FILE *stream) {
    if (softcm_may_hold_stand_in())
        renew(descriptor_of(stream));
    NEXT(rewind)(stream);
}
