// Named cases in one program. CASE(conn_reject) defines the case "conn-reject".
#pragma once

#include "require.h"

enum {
    SLOW = 1,        // takes over 3 s
    UNPLUGS = 2,     // removes the device
    NEEDS_ROOT = 4,  // changes its user or its root folder
    OWN_NETWORK = 8, // needs an interface other than loopback, and may change it
    OWN_BOOT = 16,   // leaves a real kernel unfit for further cases
};
void register_case(const char *symbol, void (*body)(void), int flags);

#define CASE(symbol) CASE_WITH(symbol, 0)
#define CASE_WITH(symbol, flags)                                                                   \
    static void symbol(void);                                                                      \
    __attribute__((constructor)) static void register_##symbol(void) {                             \
        register_case(#symbol, symbol, flags);                                                     \
    }                                                                                              \
    static void symbol(void)

// For a program that has a main of its own. The list ends with an entry that has no symbol.
struct registered_case {
    const char *symbol;
    void (*body)(void);
    int flags;
};
const struct registered_case *registered_cases(void);
