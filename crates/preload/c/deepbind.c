// Libraries loaded with RTLD_DEEPBIND. They look in their own dependencies before the preloaded
// library, and would find the real libibverbs and the C library's `open`. So once the loader has
// bound them, their references to what softcm defines are pointed at softcm.

#include "entry.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct search {
    size_t skip;
    struct loaded_file *found;
};

static int copy_description(struct dl_phdr_info *file, size_t size, void *argument) {
    struct search *search = argument;
    (void)size;
    if (search->skip--)
        return 0;
    snprintf(search->found->path, sizeof search->found->path, "%s", file->dlpi_name);
    search->found->segments = file->dlpi_phdr;
    search->found->segment_count = file->dlpi_phnum;
    return 1;
}

bool softcm_loaded_file(size_t index, struct loaded_file *file) {
    return dl_iterate_phdr(copy_description, &(struct search){index, file});
}

bool softcm_share_a_file(void *one, void *other) {
    Dl_info first, second;
    return dladdr(one, &first) && dladdr(other, &second) && first.dli_fbase == second.dli_fbase;
}

static uintptr_t dynamic_entry(const struct link_map *map, int tag) {
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// Most loaders have added the file's address already.
static void *dynamic_table(const struct link_map *map, int tag) {
    uintptr_t address = dynamic_entry(map, tag);
    return (void *)(address && address < map->l_addr ? address + map->l_addr : address);
}

// The loader makes the whole pages of the RELRO segment read-only.
static void overwrite(const struct loaded_file *file, uintptr_t bias, void **slot, void *value) {
    uintptr_t page_size = getpagesize(), page = (uintptr_t)slot & -page_size;
    bool is_writable = false, is_protected = false;
    for (size_t index = 0; index < file->segment_count; index++) {
        const ElfW(Phdr) *segment = &file->segments[index];
        uintptr_t start = bias + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_GNU_RELRO)
            is_protected = (start & -page_size) <= page && page < (end & -page_size);
        else if (segment->p_type == PT_LOAD && start <= (uintptr_t)slot && (uintptr_t)slot < end)
            is_writable = segment->p_flags & PF_W;
    }
    if (!is_writable || (is_protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE)))
        return;
    *slot = value;
    if (is_protected)
        mprotect((void *)page, page_size, PROT_READ);
}

static void rebind(const struct loaded_file *file, const struct link_map *map, void *softcm) {
    const ElfW(Sym) *symbols = dynamic_table(map, DT_SYMTAB);
    const char *names = dynamic_table(map, DT_STRTAB);
    static const int tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    for (size_t table = 0; table < 2; table++) {
        const ElfW(Rela) *references = dynamic_table(map, tables[table][0]);
        size_t count = dynamic_entry(map, tables[table][1]) / sizeof *references;
        for (size_t index = 0; index < count; index++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(references[index].r_info)];
            if (!symbol->st_name || symbol->st_shndx != SHN_UNDEF || references[index].r_addend)
                continue;
            void *ours = dlsym(softcm, names + symbol->st_name);
            if (ours && softcm_share_a_file(ours, rebind))
                overwrite(file, map->l_addr, (void **)(map->l_addr + references[index].r_offset), ours);
        }
    }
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
    bool has_own_path = dynamic_entry(map, DT_RUNPATH) || dynamic_entry(map, DT_RPATH);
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
            rebind(&file, map, softcm);
            dlclose(map);
        }
    }
    dlerror();
    errno = saved;
    return library;
}
