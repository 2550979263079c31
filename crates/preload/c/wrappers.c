// Wrappers on the calls of librdmacm that the failure lab must see and that write no command, or do
// more than write one. Without the lab each is a jump to the real function.
#include "entry.h"

enum wrapped { GET_CM_EVENT, DESTROY_ID, MIGRATE_ID, DISCONNECT, CREATE_QP };

bool softcm_has_hooks(void);
void softcm_probing(bool begins);
void softcm_enter_wrapped(enum wrapped call, void *id);
void softcm_leave_wrapped(char *variable);
void softcm_event_returned(void *event);
void softcm_event_acked(void *event);
int softcm_qp_refusal(void *id);
void softcm_failed(enum wrapped call, void *id, int error);

// Until the end of the block, even if the thread is cancelled.
#define INSIDE(call, id)                                                                           \
    softcm_enter_wrapped(call, id);                                                                \
    __attribute__((cleanup(softcm_leave_wrapped), unused)) char inside = 0

// A librdmacm that came with a plug-in is not "next", since it is outside the global scope. The
// handle that finds it stays open, so that the function stays where it is.
__attribute__((noinline)) static void *in_any_library(void **cache, const char *name) {
    int saved = errno;
    void *found = next_definition(cache, name);
    struct loaded_file file;
    for (size_t index = 1; !found && softcm_loaded_file(index, &file); index++) {
        void *library = dlopen(file.path, RTLD_LAZY | RTLD_NOLOAD);
        found = library ? dlsym(library, name) : NULL;
        if (found && softcm_share_a_file(found, in_any_library))
            found = NULL;
        if (library && !found)
            dlclose(library);
        dlerror();
    }
    __atomic_store_n(cache, found, __ATOMIC_RELAXED);
    errno = saved;
    return found;
}

#define FIND_REAL(name)                                                                            \
    static void *cache;                                                                            \
    __typeof__(&name) real = __atomic_load_n(&cache, __ATOMIC_RELAXED);                            \
    if (!real && !(real = in_any_library(&cache, #name)))                                          \
        return errno = ENOSYS, -1

// As it starts, librdmacm makes an id of its own to see whether AF_IB works. That is not the
// program's first id, so no rule may count it.
int rdma_create_id(void *channel, void **id, void *context, int space) {
    enum { PS_IB = 0x13f };
    FIND_REAL(rdma_create_id);
    if (channel || space != PS_IB || !softcm_has_hooks() ||
        !softcm_share_a_file(__builtin_return_address(0), real))
        return real(channel, id, context, space);
    softcm_probing(true);
    int result = real(channel, id, context, space);
    if (result)
        softcm_probing(false);
    return result;
}

int rdma_get_cm_event(void *channel, void **event) {
    FIND_REAL(rdma_get_cm_event);
    if (!softcm_has_hooks())
        return real(channel, event);
    INSIDE(GET_CM_EVENT, NULL);
    int result = real(channel, event);
    if (result == 0)
        softcm_event_returned(*event);
    return result;
}

int rdma_ack_cm_event(void *event) {
    FIND_REAL(rdma_ack_cm_event);
    if (softcm_has_hooks())
        softcm_event_acked(event);
    return real(event);
}

int rdma_destroy_id(void *id) {
    FIND_REAL(rdma_destroy_id);
    if (!softcm_has_hooks())
        return real(id);
    INSIDE(DESTROY_ID, id);
    int result = real(id);
    softcm_probing(false);
    return result;
}

int rdma_migrate_id(void *id, void *channel) {
    FIND_REAL(rdma_migrate_id);
    if (!softcm_has_hooks())
        return real(id, channel);
    INSIDE(MIGRATE_ID, id);
    return real(id, channel);
}

// After a device's removal these two fail in a verb, before any command names the id.

int rdma_disconnect(void *id) {
    FIND_REAL(rdma_disconnect);
    if (!softcm_has_hooks())
        return real(id);
    int result = real(id);
    if (result)
        softcm_failed(DISCONNECT, id, errno);
    return result;
}

int rdma_create_qp(void *id, void *pd, void *attributes) {
    FIND_REAL(rdma_create_qp);
    if (!softcm_has_hooks())
        return real(id, pd, attributes);
    int refusal = softcm_qp_refusal(id);
    int result = refusal ? (errno = refusal, -1) : real(id, pd, attributes);
    if (result)
        softcm_failed(CREATE_QP, id, errno);
    return result;
}
