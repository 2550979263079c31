// Under `--check=all`, sees the calls that take pages away from the program.
//
// Defining `free` here would slow every program down, and UCX and libfabric patch the code of the
// first `munmap` that they find. So these wrappers have other names, and the references in the
// loaded files are pointed at them only when they are wanted.
#include "entry.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum releasing_call { MUNMAP, MMAP, MREMAP, MADVISE, FREE, REALLOC, CALLS };

uint64_t softcm_pages_moment(void);
bool softcm_pages_may_be_registered(uintptr_t start, size_t length);
void softcm_pages_lost(uintptr_t start, size_t length, enum releasing_call call, uint64_t moment);

// What the program would have called.
static void *real[CALLS];
#define REAL(call, name) ((__typeof__(&name))real[call])

static uintptr_t page_down(uintptr_t address) { return address & -(uintptr_t)getpagesize(); }
static uintptr_t page_up(uintptr_t address) { return page_down(address + getpagesize() - 1); }

static void lost(void *start, size_t length, enum releasing_call call, uint64_t moment) {
    softcm_pages_lost((uintptr_t)start, page_up(length), call, moment);
}

// Registering faulted every page in, so one that is absent now has been dropped.
static void find_lost(uintptr_t start, uintptr_t end, enum releasing_call call, uint64_t moment) {
    enum { PAGES_AT_ONCE = 256 };
    uintptr_t page = getpagesize(), gap = 0;
    int saved = errno;
    for (uintptr_t at = start, count; at < end; at += count * page) {
        unsigned char present[PAGES_AT_ONCE];
        count = (end - at) / page < PAGES_AT_ONCE ? (end - at) / page : PAGES_AT_ONCE;
        if (!softcm_pages_may_be_registered(at, count * page))
            memset(present, 1, count);
        else if (mincore((void *)at, count * page, present))
            for (size_t index = 0; index < count; index++)
                if (mincore((void *)(at + index * page), page, &present[index]))
                    present[index] = errno != ENOMEM;
        for (size_t index = 0; index < count; index++) {
            uintptr_t here = at + index * page;
            if (present[index] & 1 && gap)
                softcm_pages_lost(gap, here - gap, call, moment);
            gap = present[index] & 1 ? 0 : gap ?: here;
        }
    }
    if (gap)
        softcm_pages_lost(gap, end - gap, call, moment);
    errno = saved;
}

static int watched_munmap(void *start, size_t length) {
    uint64_t moment = softcm_pages_moment();
    int result = REAL(MUNMAP, munmap)(start, length);
    if (!result)
        lost(start, length, MUNMAP, moment);
    return result;
}

static void *watched_mmap(void *start, size_t length, int rights, int flags, int fd, off_t offset) {
    uint64_t moment = softcm_pages_moment();
    void *result = REAL(MMAP, mmap)(start, length, rights, flags, fd, offset);
    if (result != MAP_FAILED && flags & MAP_FIXED)
        lost(result, length, MMAP, moment);
    return result;
}

static void *watched_mremap(void *start, size_t length, size_t new_length, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    void *wanted = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
    va_end(rest);
    uint64_t moment = softcm_pages_moment();
    void *result = REAL(MREMAP, mremap)(start, length, new_length, flags, wanted);
    size_t kept = result == start ? page_up(new_length) : 0;
    if (result != MAP_FAILED && kept < length)
        lost(start + kept, length - kept, MREMAP, moment);
    if (result != MAP_FAILED && wanted)
        lost(wanted, new_length, MREMAP, moment);
    return result;
}

// The pages of a shared mapping outlive MADV_DONTNEED, and pinned pages outlive MADV_FREE.
static int watched_madvise(void *start, size_t length, int advice) {
    enum { DONTNEED_LOCKED = 24 };
    uint64_t moment = softcm_pages_moment();
    int result = REAL(MADVISE, madvise)(start, length, advice);
    if (!result && (advice == MADV_DONTNEED || advice == MADV_REMOVE || advice == DONTNEED_LOCKED))
        find_lost((uintptr_t)start, page_up((uintptr_t)start + length), MADVISE, moment);
    return result;
}

// The C library's allocator gives pages back by calls within itself, which cannot be rebound. So
// the block's pages and the end of the heap are looked at afterwards.
struct block {
    uintptr_t start, end, heap_end;
    uint64_t moment;
};

static struct block before_release(void *start) {
    uintptr_t address = (uintptr_t)start;
    return (struct block){address, address + malloc_usable_size(start), (uintptr_t)sbrk(0),
                          softcm_pages_moment()};
}

static void after_release(struct block block, enum releasing_call call) {
    uintptr_t heap_end = page_up((uintptr_t)sbrk(0));
    if (heap_end < block.heap_end)
        find_lost(heap_end, page_up(block.heap_end), call, block.moment);
    if (block.end - block.start >= (size_t)getpagesize())
        find_lost(page_down(block.start), page_up(block.end), call, block.moment);
}

static void watched_free(void *start) {
    struct block block = before_release(start);
    REAL(FREE, free)(start);
    after_release(block, FREE);
}

static void *watched_realloc(void *start, size_t size) {
    struct block block = before_release(start);
    void *result = REAL(REALLOC, realloc)(start, size);
    after_release(block, REALLOC);
    return result;
}

static const struct {
    const char *name;
    enum releasing_call call;
    void *wrapper;
} wrapped[] = {
    {"munmap", MUNMAP, watched_munmap},    {"mmap", MMAP, watched_mmap},
    {"mmap64", MMAP, watched_mmap},        {"mremap", MREMAP, watched_mremap},
    {"madvise", MADVISE, watched_madvise}, {"free", FREE, watched_free},
    {"realloc", REALLOC, watched_realloc},
};
enum { WRAPPED = sizeof wrapped / sizeof *wrapped };

// A reference that something else has rebound is left alone. One that has not been used yet points
// into its own file.
static void *wrapper_for(const char *name, void *bound, void *file) {
    for (size_t index = 0; index < WRAPPED; index++)
        if (!strcmp(name, wrapped[index].name)) {
            void *usual = real[wrapped[index].call];
            bool is_usual = usual && (bound == usual || softcm_share_a_file(bound, file));
            return is_usual ? wrapped[index].wrapper : NULL;
        }
    return NULL;
}

// A program that takes a function's address can make its own stub that function's first definition.
static void *definition(const char *name) {
    void *found = dlsym(RTLD_DEFAULT, name);
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    bool is_stub = dladdr1(found, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
                   symbol->st_shndx == SHN_UNDEF;
    return is_stub ? dlsym(RTLD_NEXT, name) : found;
}

static int count_loads(struct dl_phdr_info *file, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = file->dlpi_adds;
    return 1;
}

// Call with no lock held. It covers the files that have been loaded since the last call.
void softcm_watch_pages(void) {
    static unsigned long long covered;
    static bool is_busy;
    unsigned long long loads;
    dl_iterate_phdr(count_loads, &loads);
    if (loads == __atomic_load_n(&covered, __ATOMIC_RELAXED) ||
        __atomic_test_and_set(&is_busy, __ATOMIC_ACQUIRE))
        return;
    for (size_t index = 0; index < WRAPPED && !covered; index++) {
        // Another allocator's `free` needs no wrapper, since its calls of `munmap` get one.
        void *found = definition(wrapped[index].name);
        if (wrapped[index].call < FREE || softcm_share_a_file(found, dlsym(RTLD_NEXT, "__libc_free")))
            real[wrapped[index].call] = found;
    }
    struct loaded_file file;
    for (size_t index = 0; softcm_loaded_file(index, &file); index++) {
        // Opening a file waits until the loader has finished with it, and keeps it loaded.
        struct link_map *map = dlopen(index ? file.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (map && !softcm_share_a_file(map->l_ld, wrapper_for))
            softcm_rebind(&file, map, wrapper_for, map->l_ld);
        if (map)
            dlclose(map);
    }
    dlerror();
    __atomic_store_n(&covered, loads, __ATOMIC_RELAXED);
    __atomic_clear(&is_busy, __ATOMIC_RELEASE);
}
