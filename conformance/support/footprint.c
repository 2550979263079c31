#include "footprint.h"

#include "check.h"

#include <dirent.h>
#include <malloc.h>

int count_entries(const char *path) {
    DIR *folder = opendir(path);
    CHECK(folder);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

struct footprint footprint(void) {
    struct mallinfo2 heap = mallinfo2();
    struct footprint now = {.heap_kib = (heap.uordblks + heap.hblkhd) / 1024,
                            .descriptors = count_entries("/proc/self/fd"),
                            .threads = count_entries("/proc/self/task")};
    FILE *maps = fopen("/proc/self/maps", "r"), *sizes = fopen("/proc/self/statm", "r");
    CHECK(maps && sizes && fscanf(sizes, "%*d %ld", &now.resident_kib) == 1);
    now.resident_kib *= getpagesize() / 1024;
    for (int letter; (letter = getc(maps)) != EOF;)
        now.mappings += letter == '\n';
    CHECK(!fclose(maps) && !fclose(sizes));
    return now;
}
