// The C library's ways into /sys and /dev that libibverbs does not take itself.
#include "probe.h"

#include <glob.h>

static char *in_device(const char *rest) {
    char *path;
    REQUIRE(asprintf(&path, "/sys/class/infiniband/%s%s", ibv_get_device_list(NULL)[0]->name,
                     rest) > 0);
    return path;
}

CASE(libc_glob) {
    glob_t found;
    FACT(glob("/sys/class/infiniband/*/ports/1/state", 0, NULL, &found) == 0);
    FACT(glob("/dev/infiniband/uverbs*", 0, NULL, &found) == 0);
}

CASE(libc_realpath) { SHOW(realpath(in_device(""), NULL) ? 0 : -1); }

CASE(libc_chdir) { SHOW(chdir(in_device("/ports/1"))); }

CASE(libc_relative_to_open_folder) {
    int folder = open(in_device(""), O_RDONLY | O_DIRECTORY);
    FACT(openat(folder, "ports/1/state", O_RDONLY) >= 0);
}

CASE(libc_sysfs_is_read_only) { SHOW(open(in_device("/ports/1/state"), O_WRONLY) < 0 ? -1 : 0); }

CASE(libc_sysfs_files) {
    const char *names[] = {"/node_guid", "/uevent", "/ports/1/gids/1", "/ports/1/gids/200",
                           "/ports/1/hw_counters"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        show_result(names[i], access(in_device(names[i]), R_OK));
    SHOW(access("/sys/class/infiniband_verbs/uverbs0/dev", R_OK));
    SHOW(access("/sys/class/infiniband_verbs/uverbs0/abi_version", R_OK));
}
