// deep_host LIBRARY: loads the library with RTLD_DEEPBIND, and calls its `exchange`.
#include "../../support/check.h"

#include <dlfcn.h>

int main(int argc, char **argv) {
    CHECK(argc == 2);
    void *library = dlopen(argv[1], RTLD_LAZY | RTLD_DEEPBIND);
    if (!library)
        fail("%s", dlerror());
    void (*exchange)(void) = dlsym(library, "exchange");
    CHECK(exchange);
    exchange();
}
