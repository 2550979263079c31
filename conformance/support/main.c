// The main of a program that is made of cases: `PROGRAM --list`, or `PROGRAM CASE`.
#include "cases.h"
#include "check.h"

static const char *name_of(const struct registered_case *each) {
    static char name[128];
    snprintf(name, sizeof name, "%s", each->symbol);
    for (char *c = name; (c = strchr(c, '_'));)
        *c = '-';
    return name;
}

static void list(const struct registered_case *each) {
    // In the order of the flags' bits.
    static const char *const words[] = {"slow", "unplugs", "needs-root", "own-network", "own-boot"};
    printf("%s", name_of(each));
    for (size_t bit = 0; bit < sizeof words / sizeof *words; bit++)
        if (each->flags & 1 << bit)
            printf(" %s", words[bit]);
    putchar('\n');
}

// Weak, so that a program with a main of its own can be built from all of these files.
__attribute__((weak)) int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    fails_in_transcript = true;
    bool lists = argc == 2 && !strcmp(argv[1], "--list");
    for (const struct registered_case *each = registered_cases(); argc == 2 && each->symbol; each++) {
        if (lists) {
            list(each);
        } else if (!strcmp(argv[1], name_of(each))) {
            each->body();
            return 0;
        }
    }
    if (lists)
        return 0;
    fprintf(stderr, "usage: %s --list | CASE\n", argv[0]);
    return 2;
}
