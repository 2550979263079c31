// The cancellation points that Rust's standard library can reach from any call, even one of the
// data path. Cancellation must not unwind through Rust, so the linker sends those calls here.
#include <pthread.h>
#include <sys/types.h>

#define UNCANCELLABLE(type, name, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        int state;                                                                                 \
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);                                    \
        type result = __real_##name arguments;                                                     \
        pthread_setcancelstate(state, &state);                                                     \
        return result;                                                                             \
    }

UNCANCELLABLE(int, close, (int fd), (fd))
UNCANCELLABLE(ssize_t, getrandom, (void *bytes, size_t size, unsigned flags), (bytes, size, flags))
