// A library that uses RDMA, for a host that does not.
#include "../guest/guest.h"

void exchange(void) { write_and_read_back(connect_to_self().client); }
