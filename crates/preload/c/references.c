// The loader's list of files, and their references to functions in other files.

#include "entry.h"

#include <stdint.h>
#include <stdio.h>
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

uintptr_t softcm_dynamic_entry(const struct link_map *map, int tag) {
    for (const ElfW(Dyn) *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// Most loaders have added the file's address already.
static void *dynamic_table(const struct link_map *map, int tag) {
    uintptr_t address = softcm_dynamic_entry(map, tag);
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

void softcm_rebind(const struct loaded_file *file, const struct link_map *map, replacer *replace,
                   void *argument) {
    const ElfW(Sym) *symbols = dynamic_table(map, DT_SYMTAB);
    const char *names = dynamic_table(map, DT_STRTAB);
    static const int tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    for (size_t table = 0; table < 2; table++) {
        const ElfW(Rela) *references = dynamic_table(map, tables[table][0]);
        size_t count = softcm_dynamic_entry(map, tables[table][1]) / sizeof *references;
        for (size_t index = 0; index < count; index++) {
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(references[index].r_info)];
            if (!symbol->st_name || symbol->st_shndx != SHN_UNDEF || references[index].r_addend)
                continue;
            void **slot = (void **)(map->l_addr + references[index].r_offset);
            void *ours = replace(names + symbol->st_name, *slot, argument);
            if (ours)
                overwrite(file, map->l_addr, slot, ours);
        }
    }
}
