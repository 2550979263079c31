// A library that uses RDMA, for a host that does not.
#include "../guest/guest.h"

void exchange(void) { write_and_read_back(connect_to_self().client); }

// As a C++ library does that has a global object for its device.
__attribute__((constructor)) static void start(void) {
    if (getenv("EXCHANGE_ON_LOAD"))
        exchange();
}
