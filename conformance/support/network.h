// The network interface under the device, for cases that have the flag OWN_NETWORK.
#pragma once

#include "require.h"

#include <infiniband/verbs.h>

const char *interface_name(void); // of the interface that has RDMA_ADDR
// Waits until that interface's link-local address can be used.
struct sockaddr_in6 *link_local_address(void);
// Runs a shell command that finds the interface's name in $interface. Fails anywhere but under
// in-netns or on-kernel. The cases of one guest share its network, so each undoes its changes.
void change_network(const char *command);

// Each changes the interface's IPv4 addresses, and waits until the GID table has followed.
void add_address(struct ibv_context *verbs, const char *host);
void remove_address(struct ibv_context *verbs, const char *host);

enum ibv_port_state port_state(struct ibv_context *verbs);
void await_port(struct ibv_context *verbs, enum ibv_port_state state);
