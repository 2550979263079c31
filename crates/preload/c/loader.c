// Stands in for libibverbs when a program loads it by name, and leaves to the real one the
// functions that touch no device.
#include "entry.h"

#include <string.h>

EARLY(dlopen)

// `system/verbs.c` has the other definition.
__attribute__((weak)) bool softcm_leaves_verbs(void) {
    return false;
}

__attribute__((constructor)) static void loaded(void) {
    softcm_loaded();
}

__attribute__((noinline)) static const char *substitute(const char *path) {
    static const char stem[] = "libibverbs.so";
    const char *name = path ? basename(path) : "";
    if (softcm_leaves_verbs() || strncmp(name, stem, sizeof stem - 1))
        return path;
    char after = name[sizeof stem - 1];
    return after == '\0' || after == '.' ? "libsoftcm.so" : path;
}

// A tail call: the loader finds whose RUNPATH to search from the return address.
void *dlopen(const char *path, int flags) {
    softcm_loading();
    if (path && flags & RTLD_DEEPBIND && !(flags & RTLD_NOLOAD))
        return softcm_load_deeply(NEXT(dlopen), substitute(path), flags, __builtin_return_address(0));
    return NEXT(dlopen)(substitute(path), flags);
}

static void *in_real_library(void **cache, const char *name) {
    if (!next_definition(cache, name)) {
        int saved = errno;
        void *library = NEXT(dlopen)("libibverbs.so.1", RTLD_LAZY | RTLD_LOCAL);
        __atomic_store_n(cache, library ? dlsym(library, name) : NULL, __ATOMIC_RELAXED);
        dlerror();
        errno = saved;
    }
    return __atomic_load_n(cache, __ATOMIC_RELAXED);
}

#define CONVERSION(result, name, without_library)                                                  \
    result name(int value) {                                                                       \
        static void *cache;                                                                        \
        result (*real)(int) = in_real_library(&cache, #name);                                      \
        return real ? real(value) : without_library;                                               \
    }

CONVERSION(const char *, ibv_wc_status_str, "unknown")
CONVERSION(const char *, ibv_event_type_str, "unknown")
CONVERSION(const char *, ibv_node_type_str, "unknown")
CONVERSION(const char *, ibv_port_state_str, "unknown")
CONVERSION(int, ibv_rate_to_mult, -1)
CONVERSION(int, ibv_rate_to_mbps, -1)
CONVERSION(int, mult_to_ibv_rate, 0)
CONVERSION(int, mbps_to_ibv_rate, 0)

// Only librdmacm calls these, and it links the real library.
#define COPY(name)                                                                                 \
    void name(void *to, void *from) {                                                              \
        static void *cache;                                                                        \
        void (*real)(void *, void *) = in_real_library(&cache, #name);                             \
        if (real)                                                                                  \
            real(to, from);                                                                        \
    }

COPY(ibv_copy_ah_attr_from_kern)
COPY(ibv_copy_qp_attr_from_kern)
COPY(ibv_copy_path_rec_from_kern)
COPY(ibv_copy_path_rec_to_kern)
