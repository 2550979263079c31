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

#define REREADS(when, result, name, fd, is_at_start, parameters, ...)                              \
    when(name);                                                                                    \
    result name parameters {                                                                       \
        if ((is_at_start) && softcm_may_hold_stand_in())                                           \
            renew(fd);                                                                             \
        return NEXT(name)(__VA_ARGS__);                                                            \
    }

#define REREADING(suffix)                                                                          \
    REREADS(EARLY, off_t, lseek##suffix, fd, !offset && from == SEEK_SET,                          \
            (int fd, off_t offset, int from), fd, offset, from)                                    \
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
