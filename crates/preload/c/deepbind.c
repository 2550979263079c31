// Libraries loaded with RTLD_DEEPBIND. They look in their own dependencies before the preloaded
// library, and would find the real libibverbs and the C library's `open`. So once the loader has
// bound them, their references to what softcm defines are pointed at softcm.

#include "entry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *own_definition(const char *name, void *bound, void *softcm) {
    (void)bound;
    void *ours = dlsym(softcm, name);
    return ours && softcm_share_a_file(ours, own_definition) ? ours : NULL;
}

// The loader takes us for the caller, and so would not search the real caller's RUNPATH.
static const char *as_found_by(void *caller, const char *name, char *room) {
    Dl_info place;
    Dl_serinfo size, *folders = NULL;
    struct link_map *map;
    const char *found = name;
    if (!dladdr1(caller, &place, (void **)&map, RTLD_DL_LINKMAP))
        return name;
    static const char origin[] = "$ORIGIN/";
    if (!strncmp(name, origin, sizeof origin - 1) && realpath(*map->l_name ? map->l_name : "/proc/self/exe", room)) {
        char *file_name = strrchr(room, '/') + 1;
        snprintf(file_name, PATH_MAX - (file_name - room), "%s", name + sizeof origin - 1);
        return room;
    }
    bool has_own_path =
        softcm_dynamic_entry(map, DT_RUNPATH) || softcm_dynamic_entry(map, DT_RPATH);
    if (strchr(name, '/') || !has_own_path || dlinfo(map, RTLD_DI_SERINFOSIZE, &size) ||
        !(folders = malloc(size.dls_size)))
        return name;
    *folders = size;
    if (!dlinfo(map, RTLD_DI_SERINFO, folders))
        for (unsigned index = 0; index < folders->dls_cnt && found == name; index++) {
            snprintf(room, PATH_MAX, "%s/%s", folders->dls_serpath[index].dls_name, name);
            found = access(room, R_OK) ? name : room;
        }
    free(folders);
    return found;
}

void *softcm_load_deeply(void *(*load)(const char *, int), const char *name, int flags,
                         void *caller) {
    struct link_map *library = load(name, flags | RTLD_NOLOAD);
    if (library)
        return library;
    struct loaded_file file;
    library = load(as_found_by(caller, name, file.path), flags);
    if (!library)
        return NULL;
    int saved = errno;
    void *softcm = load("libsoftcm.so", RTLD_LAZY | RTLD_NOLOAD);
    // The dependencies that it brought come after it in the loader's list.
    bool is_new = false;
    for (size_t index = 0; softcm && softcm_loaded_file(index, &file); index++) {
        is_new |= !strcmp(file.path, library->l_name);
        void *map = is_new ? load(file.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (map) {
            softcm_rebind(&file, map, own_definition, softcm);
            dlclose(map);
        }
    }
    dlerror();
    errno = saved;
    return library;
}
