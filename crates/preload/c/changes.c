// Calls that make, remove or change a file. The stand-ins refuse them all.
#include "paths.h"

#include <stdio.h>
#include <sys/time.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utime.h>

enum change { MAKES, REMOVES, REPLACES, ALTERS, ALTERS_TARGET };

// If so, `errno` says why. Otherwise the path is now the one to give the kernel.
static bool is_refused(int folder, const char **path, enum change change, struct place *place) {
    enum kind kind = find(folder, path, change == ALTERS_TARGET, place);
    if (kind < MISSING)
        return kind == FAILED;
    if (kind == MISSING && change != MAKES && change != REPLACES)
        errno = ENOENT;
    else if (kind != MISSING && change == MAKES)
        errno = EEXIST;
    else // Root passes the check of the folder's mode, and then finds that sysfs lacks the operation.
        errno = geteuid() && change < ALTERS ? EACCES : EPERM;
    return true;
}

#define CHANGES(name, at, change, parameters, ...)                                                 \
    EARLY(name)                                                                                    \
    int name parameters {                                                                          \
        struct place place;                                                                        \
        return is_refused(at, &path, change, &place) ? -1 : NEXT(name)(__VA_ARGS__);               \
    }

#define HERE AT_FDCWD
#define BY(flags) (FOLLOWS(flags) ? ALTERS_TARGET : ALTERS)
typedef const char *text;

CHANGES(mkdir, HERE, MAKES, (text path, mode_t mode), path, mode)
CHANGES(mkdirat, folder, MAKES, (int folder, text path, mode_t mode), folder, path, mode)
CHANGES(mkfifo, HERE, MAKES, (text path, mode_t mode), path, mode)
CHANGES(mkfifoat, folder, MAKES, (int folder, text path, mode_t mode), folder, path, mode)
CHANGES(symlink, HERE, MAKES, (text target, text path), target, path)
CHANGES(symlinkat, folder, MAKES, (text target, int folder, text path), target, folder, path)
#if __GLIBC_PREREQ(2, 33)
CHANGES(mknod, HERE, MAKES, (text path, mode_t mode, dev_t device), path, mode, device)
CHANGES(mknodat, folder, MAKES, (int folder, text path, mode_t mode, dev_t device), folder, path, mode, device)
#endif
CHANGES(unlink, HERE, REMOVES, (text path), path)
CHANGES(unlinkat, folder, REMOVES, (int folder, text path, int flags), folder, path, flags)
CHANGES(rmdir, HERE, REMOVES, (text path), path)
CHANGES(remove, HERE, REMOVES, (text path), path)
CHANGES(truncate, HERE, ALTERS_TARGET, (text path, off_t size), path, size)
CHANGES(truncate64, HERE, ALTERS_TARGET, (text path, off_t size), path, size)
CHANGES(chmod, HERE, ALTERS_TARGET, (text path, mode_t mode), path, mode)
CHANGES(fchmodat, folder, BY(flags), (int folder, text path, mode_t mode, int flags), folder, path, mode, flags)
CHANGES(chown, HERE, ALTERS_TARGET, (text path, uid_t user, gid_t group), path, user, group)
CHANGES(lchown, HERE, ALTERS, (text path, uid_t user, gid_t group), path, user, group)
CHANGES(fchownat, folder, BY(flags), (int folder, text path, uid_t user, gid_t group, int flags),
        folder, path, user, group, flags)
CHANGES(utime, HERE, ALTERS_TARGET, (text path, const struct utimbuf *times), path, times)
CHANGES(utimes, HERE, ALTERS_TARGET, (text path, const struct timeval times[2]), path, times)
CHANGES(utimensat, folder, BY(flags), (int folder, text path, const struct timespec times[2], int flags),
        folder, path, times, flags)
CHANGES(setxattr, HERE, ALTERS_TARGET, (text path, text name, const void *value, size_t size, int flags),
        path, name, value, size, flags)
CHANGES(lsetxattr, HERE, ALTERS, (text path, text name, const void *value, size_t size, int flags),
        path, name, value, size, flags)
CHANGES(removexattr, HERE, ALTERS_TARGET, (text path, text name), path, name)
CHANGES(lremovexattr, HERE, ALTERS, (text path, text name), path, name)

#define MOVES(name, from, to, change, parameters, ...)                                             \
    EARLY(name)                                                                                    \
    int name parameters {                                                                          \
        struct place source, target;                                                               \
        if (is_refused(from, &old, REMOVES, &source) || is_refused(to, &new, change, &target))     \
            return -1;                                                                             \
        return NEXT(name)(__VA_ARGS__);                                                            \
    }

MOVES(link, HERE, HERE, MAKES, (text old, text new), old, new)
MOVES(linkat, from, to, MAKES, (int from, text old, int to, text new, int flags), from, old, to, new, flags)
MOVES(rename, HERE, HERE, REPLACES, (text old, text new), old, new)
MOVES(renameat, from, to, REPLACES, (int from, text old, int to, text new), from, old, to, new)
MOVES(renameat2, from, to, REPLACES, (int from, text old, int to, text new, unsigned flags), from,
      old, to, new, flags)
