// Calls that reap a child. Some crashes run no handler, and then only the parent hears of them.

#include "entry.h"

#include <sys/resource.h>
#include <sys/wait.h>

EARLY(wait4)
EARLY(waitid)

pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage) {
    int own_status, *place = status ? status : &own_status;
    pid_t child = NEXT(wait4)(pid, place, options, usage);
    if (child > 0 && WIFSIGNALED(*place))
        softcm_reaped(child, WTERMSIG(*place));
    return child;
}

pid_t wait3(int *status, int options, struct rusage *usage) {
    return wait4(-1, status, options, usage);
}

pid_t waitpid(pid_t pid, int *status, int options) {
    return wait4(pid, status, options, NULL);
}

pid_t wait(int *status) {
    return wait4(-1, status, 0, NULL);
}

int waitid(idtype_t kind, id_t id, siginfo_t *info, int options) {
    int result = NEXT(waitid)(kind, id, info, options);
    if (!result && info && info->si_pid > 0 &&
        (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED))
        softcm_reaped(info->si_pid, info->si_status);
    return result;
}
