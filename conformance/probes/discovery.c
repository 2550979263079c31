// How programs find a device: through /sys and /dev with each call of the C library, and over netlink.
#include "probe.h"

#include <dirent.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <linux/magic.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

static const char *device_name(void) {
    return ibv_get_device_list(NULL)[0]->name;
}

static char *in_device(const char *rest) {
    char *path;
    REQUIRE(asprintf(&path, "/sys/class/infiniband/%s%s", device_name(), rest) > 0);
    return path;
}

static const char *text_at(int folder, const char *path) {
    char *text = calloc(1, 4097);
    int fd = openat(folder, path, O_RDONLY);
    if (fd < 0 || read(fd, text, 4096) < 0)
        sprintf(text, "%s %s", fd < 0 ? "open" : "read", errno_name(errno));
    close(fd);
    text[strcspn(text, "\n")] = '\0';
    return text;
}

#define SHOW_TEXT(folder, path) printf("%s: %s\n", #path, text_at(folder, path))

static bool starts(const char *text, const char *start) {
    return text && !strncmp(text, start, strlen(start));
}

static bool same(const char *text, const char *other) {
    return text && other && !strcmp(text, other);
}

static int type_in(const char *path, const char *name) {
    DIR *folder = opendir(path);
    int type = -1;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        type = strcmp(entry->d_name, name) ? type : entry->d_type;
    return type;
}

CASE(files_links) {
    char target[PATH_MAX] = "", *real = realpath(in_device(""), NULL);
    FACT(starts(real, "/sys/devices/"));
    FACT(same(real, canonicalize_file_name(in_device("//ports/../."))));
    FACT(readlink(in_device(""), target, sizeof target) > 0 && starts(target, "../../devices/"));
    FACT(same(realpath(in_device("/subsystem"), target), "/sys/class/infiniband"));
    FACT(same(basename(realpath(in_device("/.."), target)), "infiniband"));
    FACT(same(realpath("/sys/class/infiniband/../net", target), "/sys/class/net"));
    FACT(same(realpath("/dev//infiniband/uverbs0", target), "/dev/infiniband/uverbs0"));
    SHOW(readlink(in_device("/"), target, sizeof target));
    SHOW(readlink("/dev/infiniband/uverbs0", target, sizeof target));
    SHOW(readlink(in_device(""), target, 5));
    SHOW_MADE(realpath, in_device("/absent"), NULL);
    SHOW(open(in_device(""), O_RDONLY | O_NOFOLLOW));
    SHOW(open(in_device("/node_type/"), O_RDONLY));
    SHOW(open(in_device("/node_type/.."), O_RDONLY));
    SHOW(open(in_device("/absent/../node_type"), O_RDONLY));
    SHOW_TEXT(AT_FDCWD, "//sys/./class/net/../infiniband_verbs//abi_version");
}

CASE(files_relative) {
    int class = open("/sys/class", O_RDONLY), port = open(in_device("/ports/1"), O_PATH);
    SHOW_TEXT(class, "infiniband_verbs/abi_version");
    SHOW_TEXT(port, "state");
    SHOW_TEXT(port, "../../subsystem/../misc/rdma_cm/abi_version");
    SHOW_TEXT(port, "gid_attrs/types/200");
    SHOW_TEXT(port, "gids/200");
    char *expected = realpath(in_device("/ports/1"), NULL);
    SHOW(fchdir(port));
    FACT(same(getcwd(NULL, 0), expected));
    FACT(same(realpath(".", NULL), expected));
    SHOW_TEXT(AT_FDCWD, "link_layer");
    fflush(stdout);
    SHOW(system("cat pkeys/0 && cd ../../subsystem/ && cd -P .. && pwd -P"));
    SHOW(chdir("/dev/infiniband"));
    FACT(same(get_current_dir_name(), "/dev/infiniband"));
    struct stat status;
    FACT(!fstat(open("rdma_cm", O_RDWR), &status) && S_ISCHR(status.st_mode));
    SHOW(chdir(".."));
    FACT(same(getcwd(NULL, 0), "/dev"));
}

CASE(files_status) {
    struct stat status, opened;
    struct statx extended;
    struct statfs system;
    MUST(stat(in_device("/node_guid"), &status));
    printf("mode %o, size %ld, links %ld, owner %d\n", status.st_mode, status.st_size,
           (long)status.st_nlink, status.st_uid);
    MUST(fstat(open(in_device("/node_guid"), O_RDONLY), &opened));
    FACT(opened.st_ino == status.st_ino && opened.st_mode == status.st_mode && opened.st_size == 4096);
    MUST(statx(AT_FDCWD, in_device("/ports"), 0, STATX_BASIC_STATS, &extended));
    printf("mode %o, size %d\n", extended.stx_mode, (int)extended.stx_size);
    FACT(!lstat(in_device(""), &status) && S_ISLNK(status.st_mode));
    MUST(lstat("/dev/infiniband/uverbs0", &status));
    printf("mode %o, device %d:%d\n", status.st_mode, major(status.st_rdev), minor(status.st_rdev));
    SHOW_TEXT(AT_FDCWD, "/sys/class/infiniband_verbs/uverbs0/dev");
    MUST(stat("/dev/infiniband/rdma_cm", &status));
    FACT(!fstat(new_channel()->fd, &opened) && opened.st_rdev == status.st_rdev);
    FACT(!statfs(in_device(""), &system) && system.f_type == SYSFS_MAGIC);
    FACT(!fstatfs(open(in_device(""), O_RDONLY), &system) && system.f_type == SYSFS_MAGIC);
    SHOW(getxattr(in_device("/node_guid"), "user.absent", NULL, 0));
    SHOW(euidaccess(in_device("/node_guid"), R_OK));
    SHOW(access(in_device("/node_guid"), X_OK));
}

static int states_seen;

static int note_state(const char *path, const struct stat *status, int kind, struct FTW *place) {
    states_seen += kind == FTW_F && same(path, in_device("/ports/1/state")) &&
                   same(path + place->base, "state") && status->st_size == 4096;
    return 0;
}

CASE(files_walks) {
    glob_t found;
    struct dirent **entries;
    FACT(!glob("/sys/class/infini*/*/ports/*/state", 0, NULL, &found) &&
         same(found.gl_pathv[0], in_device("/ports/1/state")));
    FACT(glob("/sys/class/infiniband/*/absent", 0, NULL, &found) == GLOB_NOMATCH);
    SHOW(scandirat(open(in_device(""), O_RDONLY), "ports", &entries, NULL, alphasort));
    FACT(type_in("/sys/class", "infiniband") == DT_DIR);
    FACT(type_in("/dev", "infiniband") == DT_DIR);
    FACT(type_in("/sys/class/infiniband", device_name()) == DT_LNK);
    FACT(type_in("/dev/infiniband", "uverbs0") == DT_CHR);
    SHOW(nftw(in_device("/ports"), note_state, 8, FTW_PHYS));
    SHOW(states_seen);
    FTS *walk = fts_open((char *[]){in_device("/ports"), NULL}, FTS_PHYSICAL, NULL);
    for (FTSENT *entry; (entry = fts_read(walk));)
        if (same(entry->fts_name, "state")) {
            FACT(same(entry->fts_path, in_device("/ports/1/state")));
            SHOW_TEXT(AT_FDCWD, entry->fts_accpath);
        }
    SHOW(fts_close(walk));
}

// Root is told EPERM where another user is told EACCES.
#define REFUSED(call) FACT((call) == -1 && (errno == EPERM || errno == EACCES))

CASE(files_read_only) {
    MUST(chdir(in_device("/ports/1")));
    SHOW(open("state", O_RDWR));
    SHOW(creat("new", 0600));
    SHOW(open(".", O_WRONLY));
    SHOW_MADE(fopen, "state", "a");
    SHOW(open("state", O_RDONLY | O_CREAT | O_EXCL, 0600));
    SHOW(mkdir("gids", 0700));
    SHOW(unlink("absent"));
    REFUSED(mkdir("new", 0700));
    REFUSED(unlink("state"));
    REFUSED(remove("state"));
    REFUSED(rmdir("pkeys"));
    REFUSED(rename("state", "new"));
    REFUSED(symlink("state", "new"));
    REFUSED(link("state", "new"));
    REFUSED(mkfifo("new", 0600));
    SHOW_TEXT(AT_FDCWD, "state");
}

static long counter(const char *name) {
    return atol(text_at(open(in_device("/ports/1/hw_counters"), O_RDONLY), name));
}

CASE(files_counters) {
    struct link c = established();
    long sends = counter("rdma_sends"), receives = counter("rdma_recvs"), packets = counter("sent_pkts");
    show_transfer(c.client->qp, c.server->qp);
    settle(); // Linux keeps the values that it has read for some milliseconds.
    SHOW(counter("rdma_sends") - sends);
    SHOW(counter("rdma_recvs") - receives);
    FACT(counter("sent_pkts") > packets);
}

static void ask(int fd, int command, int flags, int device) {
    struct {
        struct nlmsghdr header;
        struct nlattr attribute;
        int device;
    } request = {{device < 0 ? NLMSG_HDRLEN : sizeof request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command),
                  NLM_F_REQUEST | flags, 7, 0},
                 {8, RDMA_NLDEV_ATTR_DEV_INDEX},
                 device};
    REQUIRE(send(fd, &request, request.header.nlmsg_len, 0) == request.header.nlmsg_len);
    struct sockaddr_nl own, sender;
    MUST(getsockname(fd, (void *)&own, &(socklen_t){sizeof own}));
    printf("command %d, flags %#x:", command, flags);
    while (readable(fd, 0)) {
        static struct nlmsghdr reply[1024];
        ssize_t size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
        REQUIRE(recvfrom(fd, reply, sizeof reply, 0, (void *)&sender, &(socklen_t){sizeof sender}) == size);
        REQUIRE(sender.nl_family == AF_NETLINK && !sender.nl_pid);
        for (struct nlmsghdr *part = reply; NLMSG_OK(part, size); part = NLMSG_NEXT(part, size)) {
            REQUIRE(part->nlmsg_seq == 7 && part->nlmsg_pid == own.nl_pid);
            printf(" [type %#x flags %#x", part->nlmsg_type, part->nlmsg_flags);
            if (part->nlmsg_type < NLMSG_MIN_TYPE)
                printf(" status %d", *(int *)NLMSG_DATA(part));
            printf("]");
        }
    }
    printf("\n");
}

CASE(netlink_framing) {
    int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA), protocol;
    int index = ibv_get_device_index(ibv_get_device_list(NULL)[0]);
    FACT(!getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){4}) && protocol == NETLINK_RDMA);
    SHOW(recv(fd, &protocol, 4, MSG_DONTWAIT));
    ask(fd, RDMA_NLDEV_CMD_GET, NLM_F_DUMP | NLM_F_ACK, -1);
    ask(fd, RDMA_NLDEV_CMD_GET, NLM_F_ACK, index);
    ask(fd, RDMA_NLDEV_CMD_GET, 0, index + 100);
    ask(fd, RDMA_NLDEV_CMD_PORT_GET, NLM_F_DUMP, index);
    ask(fd, RDMA_NLDEV_CMD_PORT_GET, NLM_F_DUMP, -1);
    ask(fd, RDMA_NLDEV_CMD_PORT_GET, 0, index);
    ask(fd, RDMA_NLDEV_CMD_RES_SRQ_GET, NLM_F_DUMP, index);
    ask(fd, RDMA_NLDEV_CMD_SYS_GET, 0, -1);
    ask(fd, RDMA_NLDEV_CMD_SYS_GET, NLM_F_DUMP, -1);
    ask(dup(fd), 200, 0, -1);
}

static void shell(const char *command) {
    fflush(stdout);
    printf("status %d\n", system(command));
}

CASE(netlink_rdma_tool) {
    established();
    char pid[16];
    sprintf(pid, "%d", getpid());
    setenv("OWNER", pid, 1);
    shell("rdma link | grep -o '/1 state [A-Z]* physical_state [A-Z_]* netdev'");
    shell("rdma link show -j | grep -o '\"port\":1,\"state\":\"[A-Z]*\"'");
    shell("rdma dev | grep -o 'node_type [a-z]*'");
    shell("rdma system | grep -o 'netns [a-z]*'");
    shell("rdma resource | grep -o 'cm_id [0-9]*'");
    shell("rdma resource show qp pid $OWNER | grep -o 'type [A-Z]* state [A-Z]*'");
    shell("rdma resource show cm_id pid $OWNER | grep -o 'state [A-Z]* ps [A-Z]*' | sort");
    shell("rdma resource show cq pid $OWNER | grep -o 'users [0-9]*'");
    shell("rdma statistic show | grep -o 'retry_rnr_exceeded_err'");
}
