// Opens a plug-in that only this program's RUNPATH leads to, and one that does not exist.
#include "../support/check.h"

#include <dlfcn.h>

int main(void) {
    CHECK(dlopen("libplugin.so", RTLD_NOW));
    CHECK(!dlopen("libabsent.so", RTLD_NOW));
    CHECK(strstr(dlerror(), "libabsent.so"));
    return 0;
}
