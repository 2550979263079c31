// Links the vendors' libraries, as perftest, libfabric and UCX do. They must see a foreign device.
#include "../support/check.h"

#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>

int main(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    CHECK(!mlx5dv_is_supported(devices[0]));
    struct ibv_context *context = ibv_open_device(devices[0]);
    CHECK(context);
    CHECK(mlx5dv_query_device(context, &(struct mlx5dv_context){0}) == EOPNOTSUPP);
    struct efadv_device_attr attr;
    CHECK(efadv_query_device(context, &attr, sizeof attr) == EOPNOTSUPP);
    CHECK(!ibv_close_device(context));
    ibv_free_device_list(devices);
    return 0;
}
