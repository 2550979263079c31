// Calls that list a folder. The C library's own `scandir` and `glob` go past softcm's functions.
#include "paths.h"

#include <dirent.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// A folder of the host's that is open, and may have roots of the stand-ins to list after its own entries.
static struct listing {
    DIR *stream;
    size_t roots_listed;
    struct dirent entry;
} listings[16];
static int listing_count;

#define LISTINGS_END (listings + sizeof listings / sizeof *listings)

static bool is_system_path(const char *path) {
    path += strspn(path, "/");
    return !strncmp(path, "sys", 3) || !strncmp(path, "dev", 3) || !strncmp(path, "proc/sys", 8);
}

// The folders that hold roots have few names, which saves asking about all the others.
static bool may_hold_roots(const char *path) {
    static const char *const endings[] = {"class", "misc", "platform", "dev", "net", "."};
    size_t end = strlen(path);
    while (end && path[end - 1] == '/')
        end--;
    for (size_t index = 0; index < sizeof endings / sizeof *endings; index++) {
        size_t length = strlen(endings[index]);
        if (end >= length && !memcmp(path + end - length, endings[index], length))
            return true;
    }
    return false;
}

static DIR *noted(DIR *stream) {
    if (!stream || !softcm_root_in(dirfd(stream), 0, &(size_t){0}))
        return stream;
    for (struct listing *listing = listings; listing < LISTINGS_END; listing++)
        if (__sync_bool_compare_and_swap(&listing->stream, NULL, stream)) {
            listing->roots_listed = 0;
            __sync_fetch_and_add(&listing_count, 1);
            break;
        }
    return stream;
}

static struct listing *listing_of(DIR *stream) {
    if (stream && __atomic_load_n(&listing_count, __ATOMIC_RELAXED))
        for (struct listing *listing = listings; listing < LISTINGS_END; listing++)
            if (__atomic_load_n(&listing->stream, __ATOMIC_RELAXED) == stream)
                return listing;
    return NULL;
}

LAZY(opendir);
LAZY(fdopendir);
LAZY(readdir);
LAZY(rewinddir);
LAZY(closedir);

DIR *opendir(const char *path) {
    FIND(AT_FDCWD, path, true, NULL);
    DIR *stream = NEXT(opendir)(path);
    return stream && may_hold_roots(path) ? noted(stream) : stream;
}

DIR *fdopendir(int fd) {
    return noted(NEXT(fdopendir)(fd));
}

void rewinddir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing)
        listing->roots_listed = 0;
    NEXT(rewinddir)(stream);
}

int closedir(DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing) {
        __atomic_store_n(&listing->stream, NULL, __ATOMIC_RELEASE);
        __sync_fetch_and_sub(&listing_count, 1);
    }
    return NEXT(closedir)(stream);
}

static struct dirent *next_root(struct listing *listing) {
    int folder = dirfd(listing->stream);
    size_t length;
    for (const char *name; (name = softcm_root_in(folder, listing->roots_listed++, &length));) {
        listing->entry = (struct dirent){.d_ino = 1, .d_reclen = sizeof listing->entry};
        memcpy(listing->entry.d_name, name, length);
        // One root of this name is a link, and one a folder.
        listing->entry.d_type = strcmp(listing->entry.d_name, "rdma_cm") ? DT_DIR : DT_UNKNOWN;
        bool is_listed_by_host = !softcm_system_call(SYS_newfstatat, folder, (long)listing->entry.d_name,
                                                     (long)&(struct stat){0}, AT_SYMLINK_NOFOLLOW, 0, 0);
        if (!is_listed_by_host)
            return &listing->entry;
    }
    return NULL;
}

struct dirent *readdir(DIR *stream) {
    struct dirent *entry = NEXT(readdir)(stream);
    struct listing *listing = entry ? NULL : listing_of(stream);
    int saved = errno;
    if (listing)
        entry = next_root(listing);
    // On disk a device is a link.
    else if (entry && entry->d_type == DT_LNK &&
             (!strncmp(entry->d_name, "uverbs", 6) || !strcmp(entry->d_name, "rdma_cm")) &&
             softcm_may_hold_stand_in() &&
             softcm_find(dirfd(stream), entry->d_name, false, &(struct place){0}) >= DEVICE)
        entry->d_type = DT_CHR;
    errno = saved;
    return entry;
}

struct dirent64 *readdir64(DIR *stream) {
    return (struct dirent64 *)readdir(stream);
}

typedef int filter_t(const struct dirent *);
typedef int order_t(const struct dirent **, const struct dirent **);

static int compare(const void *one, const void *other, void *order) {
    return ((order_t *)order)((const struct dirent **)one, (const struct dirent **)other);
}

static int scan(DIR *stream, struct dirent ***found, filter_t *wanted, order_t *order) {
    struct dirent **list = NULL;
    int count = 0;
    for (struct dirent *entry; (entry = readdir(stream));) {
        if (wanted && !wanted(entry))
            continue;
        struct dirent **longer = realloc(list, (count + 1) * sizeof *list);
        list = longer ? longer : list;
        if (!longer || !(list[count] = malloc(entry->d_reclen))) {
            while (count)
                free(list[--count]);
            free(list);
            return errno = ENOMEM, -1;
        }
        memcpy(list[count++], entry, entry->d_reclen);
    }
    if (order && count)
        qsort_r(list, count, sizeof *list, compare, order);
    *found = list;
    return count;
}

LAZY(scandirat);

int scandirat(int folder, const char *path, struct dirent ***found, filter_t *wanted, order_t *order) {
    FIND(folder, path, true, -1);
    if (kind == UNTOUCHED && !(path && is_system_path(path) && may_hold_roots(path)))
        return NEXT(scandirat)(folder, path, found, wanted, order);
    int fd = openat(folder, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    int count = stream ? scan(stream, found, wanted, order) : -1, saved = errno;
    if (fd >= 0)
        stream ? closedir(stream) : close(fd);
    return errno = saved, count;
}

int scandir(const char *path, struct dirent ***found, filter_t *wanted, order_t *order) {
    return scandirat(AT_FDCWD, path, found, wanted, order);
}

ALSO_64(scandir);
ALSO_64(scandirat);

static void *open_for_glob(const char *path) { return opendir(path); }
static struct dirent *read_for_glob(void *stream) { return readdir(stream); }
static void close_for_glob(void *stream) { closedir(stream); }

LAZY(glob);

int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    bool is_redirected = pattern && found && !(flags & GLOB_ALTDIRFUNC) &&
                         (*pattern != '/' || is_system_path(pattern));
    if (is_redirected) {
        found->gl_opendir = open_for_glob;
        found->gl_readdir = read_for_glob;
        found->gl_closedir = close_for_glob;
        found->gl_stat = stat;
        found->gl_lstat = lstat;
        flags |= GLOB_ALTDIRFUNC;
    }
    int result = NEXT_OF_VERSION(glob, "GLIBC_2.27")(pattern, flags, on_error, found);
    if (is_redirected)
        found->gl_flags &= ~GLOB_ALTDIRFUNC;
    return result;
}

ALSO_64(glob);
