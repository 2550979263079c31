// Calls what rdma-core 65 has and 44 lacks. Linux 6.12 refuses some of it.
#include "../support/check.h"

#include <rdma/rdma_cma.h>

static void buffers(struct ibv_context *context) {
    struct ibv_pd *pd = ibv_alloc_pd(context), *other = ibv_alloc_pd(context);
    struct ibv_buf *buffer;
    char *bytes = ibv_alloc_buf(pd, 10000, &buffer);
    CHECK(bytes && (uintptr_t)bytes % getpagesize() == 0);
    memset(bytes, 'x', 10000);
    CHECK(!ibv_reg_buf_mr(other, buffer, bytes, 1, 0) && errno == EINVAL);
    CHECK(!ibv_reg_buf_mr(pd, buffer, bytes + 1, 10000, 0) && errno == EINVAL);
    CHECK(ibv_export_buf_dmabuf_fd(buffer) == -1 && errno == ENODATA);
    struct ibv_mr *mr = ibv_reg_buf_mr(pd, buffer, bytes + 1, 9999, IBV_ACCESS_LOCAL_WRITE);
    CHECK(mr && mr->addr == bytes + 1 && mr->length == 9999 && !ibv_dereg_mr(mr));

    struct ibv_mr_init_attr wish = {.length = 100, .addr = bytes + 8, .buf = buffer};
    CHECK(!ibv_reg_mr_ex(pd, &wish) && errno == EINVAL);
    wish.comp_mask = IBV_REG_MR_MASK_FD;
    CHECK(!ibv_reg_mr_ex(pd, &wish) && errno == EOPNOTSUPP);
    wish.comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_BUF;
    CHECK(!ibv_reg_mr_ex(other, &wish) && errno == EINVAL);
    mr = ibv_reg_mr_ex(pd, &wish);
    CHECK(mr && mr->addr == bytes + 8 && mr->length == 100 && !ibv_dereg_mr(mr));
    ibv_free_buf(buffer);
}

static void written_events(void) {
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id;
    struct rdma_cm_event *event;
    CHECK(channel && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
    CHECK(!rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 7, 0x1122334455667788));
    CHECK(!rdma_get_cm_event(channel, &event));
    CHECK(event->id == id && event->event == RDMA_CM_EVENT_USER && event->status == 7);
    CHECK(event->param.arg == 0x1122334455667788 && !rdma_ack_cm_event(event));

    // librdmacm looks the name up on a thread, which writes the event.
    struct rdma_addrinfo *found, hints = {.ai_flags = RAI_DNS, .ai_port_space = RDMA_PS_TCP};
    CHECK(!rdma_resolve_addrinfo(id, "127.0.0.1", "7471", &hints));
    CHECK(!rdma_get_cm_event(channel, &event));
    CHECK(event->event == RDMA_CM_EVENT_ADDRINFO_RESOLVED && !rdma_ack_cm_event(event));
    CHECK(!rdma_query_addrinfo(id, &found) && found->ai_dst_addr->sa_family == AF_INET);
    CHECK(!rdma_destroy_id(id));
}

int main(void) {
    struct ibv_context **contexts = rdma_get_devices(NULL);
    CHECK(contexts && contexts[0]);
    buffers(contexts[0]);
    written_events();
    return 0;
}
