// Programs for softcm to judge. Each takes its odd path when ibv_alloc_pd fails.
#pragma once

#include "../../support/cases.h"
#include "../../support/check.h"

#include <rdma/rdma_cma.h>

// Returns if ibv_alloc_pd fails or MISBEHAVE is set. Otherwise it ends the process tidily.
void when_allocation_fails(void);
void set_handler(int number, void (*handler)(int), int flags);
void block_all_signals(void);
