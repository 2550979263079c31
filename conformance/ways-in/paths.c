// Reads the files under /sys, /dev and /proc that real programs read, in the ways that they do.
#include "../support/check.h"

#include <dirent.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/stat.h>

// libibverbs exports this, but its public header may not declare it.
int ibv_read_sysfs_file(const char *folder, const char *file, char *text, size_t size);

// The first line of a file, which open and fopen must agree on.
__attribute__((format(printf, 1, 2))) static const char *line_of(const char *format, ...) {
    static char line[256];
    char path[512], again[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    printf("%s\n", path);

    int fd = open(path, O_RDONLY);
    CHECK(fd >= 0);
    ssize_t length = read(fd, line, sizeof line - 1);
    CHECK(length > 0 && !close(fd));
    line[length] = '\0';
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(again, sizeof again, file) && !fclose(file));
    CHECK(!strcmp(line, again));
    line[strcspn(line, "\n")] = '\0';
    return line;
}

static bool lists(const char *path, const char *name) {
    DIR *folder = opendir(path);
    CHECK(folder);
    bool found = false;
    for (struct dirent *entry; (entry = readdir(folder));)
        found |= !strcmp(entry->d_name, name);
    closedir(folder);
    return found;
}

static void check_node(const char *name) {
    char path[512];
    struct stat status;
    sprintf(path, "/dev/infiniband/%s", name);
    printf("%s\n", path);
    CHECK(!stat(path, &status) && S_ISCHR(status.st_mode));
    CHECK(!access(path, R_OK | W_OK));
}

int main(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_device *device = devices[0];
    struct ibv_context *context = ibv_open_device(device);
    CHECK(context);

    check_node(device->dev_name);
    check_node("rdma_cm");
    CHECK(lists("/sys/class/infiniband", device->name));
    char root[256], text[64];
    sprintf(root, "/sys/class/infiniband/%s", device->name);
    CHECK(ibv_read_sysfs_file(device->ibdev_path, "node_type", text, sizeof text) > 0);
    CHECK(!strcmp(text, "1: CA"));
    CHECK(!strcmp(line_of("%s/ports/1/state", root), "4: ACTIVE"));
    CHECK(!strcmp(line_of("%s/ports/1/link_layer", root), "Ethernet"));
    CHECK(!strcmp(line_of("%s/ports/1/pkeys/0", root), "0xffff"));

    struct ibv_gid_entry gids[64];
    ssize_t count = ibv_query_gid_table(context, gids, 64, 0);
    CHECK(count > 0);
    for (struct ibv_gid_entry *gid = gids; gid < gids + count; gid++) {
        unsigned index = gid->gid_index;
        CHECK(!strcmp(line_of("%s/ports/1/gid_attrs/types/%u", root, index), "RoCE v2"));
        const char *netdev = line_of("%s/ports/1/gid_attrs/ndevs/%u", root, index);
        CHECK(if_nametoindex(netdev) == gid->ndev_ifindex);
        sprintf(text, "%02x%02x", gid->gid.raw[14], gid->gid.raw[15]);
        CHECK(!strcmp(strrchr(line_of("%s/ports/1/gids/%u", root, index), ':') + 1, text));
    }
    CHECK(!strcmp(line_of("/proc/sys/net/rdma_ucm/max_backlog"), "1024"));
    CHECK(open("/sys/class/infiniband/absent0/node_type", O_RDONLY) == -1 && errno == ENOENT);
    return 0;
}
