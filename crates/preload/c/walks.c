// Calls that walk a tree. The C library walks the stand-ins where they really are, and the program
// is shown each path as if the walk had started at the one that it gave.
#include "paths.h"

#include <fts.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct start {
    const char *given;
    char real[sizeof((struct place *)0)->real];
};

// Writes the path as the program would know it, and disguises its status.
static void show(const struct start *start, const char *real, char shown[PATH_MAX], struct stat *status) {
    const char *rest = real + strlen(start->real);
    bool has_slash = start->given[strlen(start->given) - 1] == '/' && *rest == '/';
    snprintf(shown, PATH_MAX, "%s%s", start->given, rest + has_slash);
    if (!status)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", real);
    path[softcm_show(path, strlen(path))] = '\0';
    struct place place;
    softcm_disguise(softcm_find(AT_FDCWD, path, !S_ISLNK(status->st_mode), &place), &place, status);
}

typedef int visit_t(const char *, const struct stat *, int, struct FTW *);
typedef int old_visit_t(const char *, const struct stat *, int);

static __thread struct visitor {
    struct start start;
    visit_t *visit;
    old_visit_t *old_visit;
} *current;

static int relay(const char *real, const struct stat *found, int type, struct FTW *position) {
    struct visitor *visitor = current;
    struct stat status = *found;
    char shown[PATH_MAX];
    show(&visitor->start, real, shown, type == FTW_NS ? NULL : &status);
    if (type == FTW_SL && S_ISCHR(status.st_mode))
        type = FTW_F;
    size_t base = strlen(shown);
    while (base > 1 && shown[base - 1] == '/')
        shown[--base] = '\0';
    while (base && shown[base - 1] != '/')
        base--;
    int result = visitor->visit ? visitor->visit(shown, &status, type, &(struct FTW){base, position->level})
                                : visitor->old_visit(shown, &status, type == FTW_SLN ? FTW_NS : type);
    current = visitor; // The program may have walked another tree meanwhile.
    return result;
}

LAZY(nftw);
LAZY(ftw);

static int walk(struct visitor visitor, const char *real, int descriptors, int flags) {
    strcpy(visitor.start.real, real);
    current = &visitor;
    int result = NEXT_OF_VERSION(nftw, "GLIBC_2.3.3")(real, relay, descriptors, flags);
    current = NULL;
    return result;
}

int nftw(const char *given, visit_t *visit, int descriptors, int flags) {
    const char *path = given;
    FIND(AT_FDCWD, path, !(flags & FTW_PHYS), -1);
    return kind == UNTOUCHED ? NEXT_OF_VERSION(nftw, "GLIBC_2.3.3")(path, visit, descriptors, flags)
                             : walk((struct visitor){.start.given = given, .visit = visit}, path, descriptors, flags);
}

int ftw(const char *given, old_visit_t *visit, int descriptors) {
    const char *path = given;
    FIND(AT_FDCWD, path, true, -1);
    return kind == UNTOUCHED ? NEXT(ftw)(path, visit, descriptors)
                             : walk((struct visitor){.start.given = given, .old_visit = visit}, path, descriptors, 0);
}

ALSO_64(nftw);
ALSO_64(ftw);

// An `fts` walk of which some root is a stand-in.
static struct traversal {
    struct traversal *next;
    FTS *stream;
    // The entry that the program has now, and what the C library must find in it again.
    FTSENT *lent;
    char *path, *access_path;
    unsigned short length;
    char shown[PATH_MAX];
    size_t count;
    struct start starts[];
} *traversals;
static pthread_mutex_t traversals_lock = PTHREAD_MUTEX_INITIALIZER;

// Finds the stream's traversal, and takes back the entry that it has lent.
static struct traversal *resume(FTS *stream, bool is_ending) {
    if (!__atomic_load_n(&traversals, __ATOMIC_RELAXED))
        return NULL;
    pthread_mutex_lock(&traversals_lock);
    struct traversal **link = &traversals;
    while (*link && (*link)->stream != stream)
        link = &(*link)->next;
    struct traversal *found = *link;
    if (found && is_ending)
        *link = found->next;
    pthread_mutex_unlock(&traversals_lock);
    if (found && found->lent) {
        found->lent->fts_path = found->path;
        found->lent->fts_accpath = found->access_path;
        found->lent->fts_pathlen = found->length;
        found->lent = NULL;
    }
    return found;
}

static void lend(struct traversal *traversal, FTSENT *entry) {
    const struct start *start = NULL;
    for (const struct start *each = traversal->starts; each < traversal->starts + traversal->count; each++) {
        size_t length = strlen(each->real);
        if (length && !strncmp(entry->fts_path, each->real, length) &&
            (!entry->fts_path[length] || entry->fts_path[length] == '/'))
            start = each;
    }
    if (!start)
        return;
    bool has_status = !(traversal->stream->fts_options & FTS_NOSTAT) && entry->fts_info != FTS_NS;
    show(start, entry->fts_path, traversal->shown, has_status ? entry->fts_statp : NULL);
    if (has_status && entry->fts_info == FTS_SL && S_ISCHR(entry->fts_statp->st_mode))
        entry->fts_info = FTS_DEFAULT;
    traversal->lent = entry;
    traversal->path = entry->fts_path;
    traversal->access_path = entry->fts_accpath;
    traversal->length = entry->fts_pathlen;
    if (entry->fts_accpath == entry->fts_path)
        entry->fts_accpath = traversal->shown;
    entry->fts_path = traversal->shown;
    entry->fts_pathlen = strlen(traversal->shown);
}

static void discard(struct traversal *traversal) {
    for (size_t index = 0; traversal && index < traversal->count; index++)
        free((char *)traversal->starts[index].given);
    free(traversal);
}

LAZY(fts_open);
LAZY(fts_read);
LAZY(fts_children);
LAZY(fts_close);

FTS *fts_open(char *const *given, int options, int (*order)(const FTSENT **, const FTSENT **)) {
    bool follows = options & (FTS_LOGICAL | FTS_COMFOLLOW), is_redirected = false;
    struct place place;
    size_t count = 0;
    for (; given[count]; count++)
        is_redirected |= find(AT_FDCWD, &(const char *){given[count]}, follows, &place) > FAILED;
    if (!is_redirected)
        return NEXT(fts_open)(given, options, order);
    struct traversal *traversal = calloc(1, sizeof *traversal + count * sizeof(struct start));
    char **roots = calloc(count + 1, sizeof *roots);
    for (size_t index = 0; traversal && roots && index < count; index++) {
        struct start *start = &traversal->starts[traversal->count++];
        const char *path = roots[index] = given[index];
        if (find(AT_FDCWD, &path, follows, &place) > FAILED && (start->given = strdup(given[index])))
            roots[index] = strcpy(start->real, path);
    }
    FTS *stream = traversal && roots ? NEXT(fts_open)(roots, options, order) : NULL;
    free(roots);
    if (!stream)
        return discard(traversal), NULL;
    traversal->stream = stream;
    pthread_mutex_lock(&traversals_lock);
    traversal->next = traversals;
    traversals = traversal;
    pthread_mutex_unlock(&traversals_lock);
    return stream;
}

FTSENT *fts_read(FTS *stream) {
    struct traversal *traversal = resume(stream, false);
    FTSENT *entry = NEXT(fts_read)(stream);
    if (traversal && entry)
        lend(traversal, entry);
    return entry;
}

FTSENT *fts_children(FTS *stream, int options) {
    resume(stream, false);
    return NEXT(fts_children)(stream, options);
}

int fts_close(FTS *stream) {
    discard(resume(stream, true));
    return NEXT(fts_close)(stream);
}

FTS64 *fts64_open(char *const *given, int options, int (*order)(const FTSENT64 **, const FTSENT64 **)) {
    return (FTS64 *)fts_open(given, options, (int (*)(const FTSENT **, const FTSENT **))order);
}
FTSENT64 *fts64_read(FTS64 *stream) { return (FTSENT64 *)fts_read((FTS *)stream); }
FTSENT64 *fts64_children(FTS64 *stream, int options) {
    return (FTSENT64 *)fts_children((FTS *)stream, options);
}
int fts64_close(FTS64 *stream) { return fts_close((FTS *)stream); }
