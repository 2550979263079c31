// Wrappers on the machine's own libibverbs, for the failure lab under `--verbs system`. Without the
// lab each is a call of the real function. `cli/build.rs` links each `system_NAME` as NAME, for the
// names in exports.map.
#include "../c/entry.h"

#include <stdlib.h>

bool softcm_watches_verbs(void);
int softcm_may_make(const char *call, void *device);
int softcm_may_use(const char *call, void *object);
int softcm_may_post(const char *call, void *queue, void *requests);
void softcm_verb_failed(const char *call, void *object, int error);
void softcm_made(const char *call, void *object);
bool softcm_destroying(const char *call, void *object);
void softcm_destroyed(void *object, bool is_gone);
void softcm_closing(void *context);
void softcm_modified(void *qp, int mask);
void softcm_armed(void *cq);
bool softcm_awaiting(void *channel);
void softcm_resumed(bool *is_due);
void softcm_cq_events(void *cq, bool is_fetch, unsigned acked);
void softcm_async_event(void *event, bool is_fetch);
void softcm_find_slots(void *context, void ***slots);

bool softcm_leaves_verbs(void) {
    return true;
}

// libibverbs may have come with a plug-in, and then is not "next".
static void *in_libibverbs(void **cache, const char *name, const char *version) {
    if (!__atomic_load_n(cache, __ATOMIC_RELAXED)) {
        int saved = errno;
        void *found = dlvsym(RTLD_NEXT, name, version);
        if (!found)
            found = dlvsym(dlopen("libibverbs.so.1", RTLD_LAZY), name, version);
        __atomic_store_n(cache, found, __ATOMIC_RELAXED);
        dlerror();
        errno = saved;
    }
    return __atomic_load_n(cache, __ATOMIC_RELAXED);
}

#define REAL(name, version)                                                                        \
    static void *cache;                                                                            \
    __typeof__(&system_##name) real = in_libibverbs(&cache, #name, "IBVERBS_" version)

// What libibverbs and its providers call in turn is not the program's doing.
static __thread bool is_nested __attribute__((tls_model("initial-exec")));

static void leave(bool *unused) {
    (void)unused;
    is_nested = false;
}

// Goes on only if the lab is to see this call. The mark lasts to the end of the function, even if
// the thread is cancelled.
#define UNLESS_WATCHED(call)                                                                       \
    if (is_nested || !softcm_watches_verbs())                                                      \
        return call;                                                                               \
    __attribute__((cleanup(leave), unused)) bool mark = is_nested = true

// Each object starts with a pointer to its context, and a context with one to its device.
#define OWNER(object) (*(void **)(object))

static void *made(const char *call, void *object) {
    if (object)
        softcm_made(call, object);
    else
        softcm_verb_failed(call, NULL, errno);
    return object;
}

static int reported(const char *call, void *object, int error) {
    if (error)
        softcm_verb_failed(call, object, error > 0 ? error : errno);
    return error;
}

static int refuse(int error) {
    return error ? errno = error : 0;
}

#define MAKING(call, device, make)                                                                 \
    UNLESS_WATCHED(make);                                                                          \
    return made(#call, refuse(softcm_may_make(#call, device)) ? NULL : make)

#define MAKE(name, version, call, context, parameters, ...)                                        \
    void *system_##name parameters {                                                               \
        REAL(name, version);                                                                       \
        MAKING(call, OWNER(context), real(__VA_ARGS__));                                           \
    }

MAKE(ibv_alloc_pd, "1.1", ibv_alloc_pd, context, (void *context), context)
MAKE(ibv_create_comp_channel, "1.0", ibv_create_comp_channel, context, (void *context), context)
MAKE(ibv_create_cq, "1.1", ibv_create_cq, context,
     (void *context, int size, void *tag, void *channel, int vector), context, size, tag, channel, vector)
MAKE(ibv_create_qp, "1.1", ibv_create_qp, OWNER(pd), (void *pd, void *shape), pd, shape)
MAKE(ibv_create_srq, "1.1", ibv_create_srq, OWNER(pd), (void *pd, void *shape), pd, shape)
MAKE(ibv_create_ah, "1.1", ibv_create_ah, OWNER(pd), (void *pd, void *path), pd, path)
MAKE(ibv_create_ah_from_wc, "1.1", ibv_create_ah, OWNER(pd),
     (void *pd, void *wc, void *grh, uint8_t port), pd, wc, grh, port)
MAKE(ibv_reg_mr, "1.1", ibv_reg_mr, OWNER(pd), (void *pd, void *start, size_t length, int access),
     pd, start, length, access)
MAKE(ibv_reg_mr_iova, "1.7", ibv_reg_mr, OWNER(pd),
     (void *pd, void *start, size_t length, uint64_t iova, int access), pd, start, length, iova, access)
MAKE(ibv_reg_mr_iova2, "1.8", ibv_reg_mr, OWNER(pd),
     (void *pd, void *start, size_t length, uint64_t iova, int access), pd, start, length, iova, access)

static int destroy(const char *call, int (*real)(void *), void *object) {
    UNLESS_WATCHED(real(object));
    int error;
    {
        __attribute__((cleanup(softcm_resumed), unused)) bool waits = softcm_destroying(call, object);
        error = real(object);
    }
    softcm_destroyed(object, !error);
    return reported(call, object, error);
}

#define DESTROY(name, version)                                                                     \
    int system_##name(void *object) {                                                              \
        REAL(name, version);                                                                       \
        return destroy(#name, real, object);                                                       \
    }

DESTROY(ibv_dealloc_pd, "1.1")
DESTROY(ibv_destroy_comp_channel, "1.0")
DESTROY(ibv_destroy_cq, "1.1")
DESTROY(ibv_destroy_qp, "1.1")
DESTROY(ibv_destroy_srq, "1.1")
DESTROY(ibv_destroy_ah, "1.1")
DESTROY(ibv_dereg_mr, "1.1")

// The result of a call on an object that a fault rule can make fail.
#define ATTEMPT(call, object, act) reported(#call, object, refuse(softcm_may_use(#call, object)) ?: act)

int system_ibv_modify_qp(void *qp, void *attributes, int mask) {
    REAL(ibv_modify_qp, "1.1");
    UNLESS_WATCHED(real(qp, attributes, mask));
    int error = ATTEMPT(ibv_modify_qp, qp, real(qp, attributes, mask));
    if (!error)
        softcm_modified(qp, mask);
    return error;
}

int system_ibv_resize_cq(void *cq, int size) {
    REAL(ibv_resize_cq, "1.1");
    UNLESS_WATCHED(real(cq, size));
    return ATTEMPT(ibv_resize_cq, cq, real(cq, size));
}

int system_ibv_attach_mcast(void *qp, void *group, uint16_t lid) {
    REAL(ibv_attach_mcast, "1.1");
    UNLESS_WATCHED(real(qp, group, lid));
    return ATTEMPT(ibv_attach_mcast, qp, real(qp, group, lid));
}

// ---- Events

int system_ibv_get_cq_event(void *channel, void **cq, void **tag) {
    REAL(ibv_get_cq_event, "1.1");
    if (!softcm_watches_verbs())
        return real(channel, cq, tag);
    int result;
    {
        __attribute__((cleanup(softcm_resumed), unused)) bool waits = softcm_awaiting(channel);
        result = real(channel, cq, tag);
    }
    if (!result)
        softcm_cq_events(*cq, true, 0);
    return result;
}

void system_ibv_ack_cq_events(void *cq, unsigned count) {
    REAL(ibv_ack_cq_events, "1.1");
    if (softcm_watches_verbs())
        softcm_cq_events(cq, false, count);
    real(cq, count);
}

int system_ibv_get_async_event(void *context, void *event) {
    REAL(ibv_get_async_event, "1.1");
    int result = real(context, event);
    if (!result && softcm_watches_verbs())
        softcm_async_event(event, true);
    return result;
}

void system_ibv_ack_async_event(void *event) {
    REAL(ibv_ack_async_event, "1.1");
    if (softcm_watches_verbs())
        softcm_async_event(event, false);
    real(event);
}

// ---- The inline verbs, which call through a table in the context

enum slot { NOTIFY, ALLOC_MW, DEALLOC_MW, CQ_EX, QP_EX, SEND, RECV, SRQ_RECV, SLOTS };

// The provider's functions. An entry is used again when a context gets the same address.
static struct provider {
    struct provider *next;
    void *context, *functions[SLOTS];
} *providers;

static struct provider *provider_of(void *context) {
    struct provider *provider = __atomic_load_n(&providers, __ATOMIC_ACQUIRE);
    while (provider && provider->context != context)
        provider = provider->next;
    return provider;
}

#define PROVIDED(name, context, slot) __typeof__(&name) real = provider_of(context)->functions[slot]

static int req_notify_cq(void *cq, int solicited_only) {
    PROVIDED(req_notify_cq, OWNER(cq), NOTIFY);
    int error = ATTEMPT(ibv_req_notify_cq, cq, real(cq, solicited_only));
    if (!error)
        softcm_armed(cq);
    return error;
}

static void *alloc_mw(void *pd, int type) {
    PROVIDED(alloc_mw, OWNER(pd), ALLOC_MW);
    MAKING(ibv_alloc_mw, OWNER(OWNER(pd)), real(pd, type));
}

static int dealloc_mw(void *window) {
    PROVIDED(dealloc_mw, OWNER(window), DEALLOC_MW);
    return destroy("ibv_dealloc_mw", real, window);
}

static void *create_cq_ex(void *context, void *shape) {
    PROVIDED(create_cq_ex, context, CQ_EX);
    MAKING(ibv_create_cq, OWNER(context), real(context, shape));
}

static void *create_qp_ex(void *context, void *shape) {
    PROVIDED(create_qp_ex, context, QP_EX);
    MAKING(ibv_create_qp, OWNER(context), real(context, shape));
}

#define POST(name, slot)                                                                           \
    static int name(void *queue, void *requests, void **refused) {                                 \
        PROVIDED(name, OWNER(queue), slot);                                                        \
        int error = softcm_may_post("ibv_" #name, queue, requests);                                \
        if (error)                                                                                 \
            *refused = requests;                                                                   \
        return reported("ibv_" #name, queue, error ?: real(queue, requests, refused));             \
    }

POST(post_send, SEND)
POST(post_recv, RECV)
POST(post_srq_recv, SRQ_RECV)

static bool wrap_slots(void *context) {
    void *const wrappers[SLOTS] = {req_notify_cq, alloc_mw,  dealloc_mw, create_cq_ex,
                                   create_qp_ex,  post_send, post_recv,  post_srq_recv};
    struct provider *provider = provider_of(context);
    if (!provider) {
        if (!(provider = calloc(1, sizeof *provider)))
            return false;
        provider->context = context;
        while (!__atomic_compare_exchange_n(&providers, &provider->next, provider, false,
                                            __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        }
    }
    void **slots[SLOTS];
    softcm_find_slots(context, slots);
    for (int slot = 0; slot < SLOTS; slot++)
        if (slots[slot] && (provider->functions[slot] = *slots[slot]))
            *slots[slot] = wrappers[slot];
    return true;
}

int system_ibv_close_device(void *context) {
    REAL(ibv_close_device, "1.1");
    UNLESS_WATCHED(real(context));
    softcm_closing(context);
    return real(context);
}

void *system_ibv_open_device(void *device) {
    REAL(ibv_open_device, "1.1");
    UNLESS_WATCHED(real(device));
    void *context = refuse(softcm_may_make("ibv_open_device", device)) ? NULL : real(device);
    if (context && !wrap_slots(context)) {
        system_ibv_close_device(context);
        context = NULL, errno = ENOMEM;
    }
    return made("ibv_open_device", context);
}
