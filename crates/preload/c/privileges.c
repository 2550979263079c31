// Calls that change the process's credentials or its root.
#include "entry.h"

#include <grp.h>
#include <sys/fsuid.h>
#include <unistd.h>

int capset(void *header, void *data);
void softcm_confining(bool changes_root);
void softcm_credentials_changed(void);

EARLY(setuid)
EARLY(seteuid)
EARLY(setreuid)
EARLY(setresuid)
EARLY(setfsuid)
EARLY(setgid)
EARLY(setegid)
EARLY(setregid)
EARLY(setresgid)
EARLY(setfsgid)
EARLY(setgroups)
EARLY(chroot)
LAZY(initgroups);
LAZY(capset);

static const id_t KEEP = -1;

static bool differs(id_t wanted, id_t present) {
    return wanted != KEEP && wanted != present;
}

static void before_becoming(uid_t real, uid_t effective, uid_t saved) {
    uid_t own = geteuid();
    if (differs(real, own) || differs(effective, own) || differs(saved, own))
        softcm_confining(false);
}

static int changed(int result) {
    if (!result)
        softcm_credentials_changed();
    return result;
}

// Most of these calls give the process new credentials even if every id stays as it was. Those that
// come down to `setresuid`, `setresgid`, `setfsuid` or `setfsgid` do not.

static int changed_if(bool is_new, int result) {
    return is_new ? changed(result) : result;
}

static bool are_new_users(uid_t real, uid_t effective, uid_t saved) {
    uid_t now[3];
    return getresuid(now, now + 1, now + 2) || differs(real, now[0]) ||
           differs(effective, now[1]) || differs(saved, now[2]);
}

static bool are_new_groups(gid_t real, gid_t effective, gid_t saved) {
    gid_t now[3];
    return getresgid(now, now + 1, now + 2) || differs(real, now[0]) ||
           differs(effective, now[1]) || differs(saved, now[2]);
}

int setuid(uid_t user) {
    before_becoming(user, user, user);
    return changed(NEXT(setuid)(user));
}

int seteuid(uid_t user) {
    before_becoming(KEEP, user, KEEP);
    bool is_new = are_new_users(KEEP, user, KEEP);
    return changed_if(is_new, NEXT(seteuid)(user));
}

int setreuid(uid_t real, uid_t effective) {
    before_becoming(real, effective, KEEP);
    return changed(NEXT(setreuid)(real, effective));
}

int setresuid(uid_t real, uid_t effective, uid_t saved) {
    before_becoming(real, effective, saved);
    bool is_new = are_new_users(real, effective, saved);
    return changed_if(is_new, NEXT(setresuid)(real, effective, saved));
}

int setfsuid(uid_t user) {
    before_becoming(KEEP, user, KEEP);
    int previous = NEXT(setfsuid)(user);
    if (NEXT(setfsuid)(KEEP) != previous)
        softcm_credentials_changed();
    return previous;
}

int setgid(gid_t group) {
    return changed(NEXT(setgid)(group));
}

int setegid(gid_t group) {
    bool is_new = are_new_groups(KEEP, group, KEEP);
    return changed_if(is_new, NEXT(setegid)(group));
}

int setregid(gid_t real, gid_t effective) {
    return changed(NEXT(setregid)(real, effective));
}

int setresgid(gid_t real, gid_t effective, gid_t saved) {
    bool is_new = are_new_groups(real, effective, saved);
    return changed_if(is_new, NEXT(setresgid)(real, effective, saved));
}

int setfsgid(gid_t group) {
    int previous = NEXT(setfsgid)(group);
    if (NEXT(setfsgid)(KEEP) != previous)
        softcm_credentials_changed();
    return previous;
}

int setgroups(size_t count, const gid_t *groups) {
    return changed(NEXT(setgroups)(count, groups));
}

int initgroups(const char *user, gid_t group) {
    return changed(NEXT(initgroups)(user, group));
}

int capset(void *header, void *data) {
    return changed(NEXT(capset)(header, data));
}

int chroot(const char *path) {
    softcm_confining(true);
    return NEXT(chroot)(path);
}
