#include "cases.h"

enum { MOST_CASES = 1024 };
static struct registered_case cases[MOST_CASES + 1];
static size_t case_count;

void register_case(const char *symbol, void (*body)(void), int flags) {
    REQUIRE(case_count < MOST_CASES);
    cases[case_count++] = (struct registered_case){symbol, body, flags};
}

const struct registered_case *registered_cases(void) { return cases; }
