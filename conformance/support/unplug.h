// Unplugging the device and plugging it in, by the shell commands RDMA_REMOVE and RDMA_ADD.
#pragma once

#include "require.h"

void start_unplug(void);  // in the background: it may last until the device is closed
void finish_unplug(void); // waits for that command
void plug(void);

// Runs the command in one of those variables to its end, and prints nothing.
void run_device_command(const char *variable);
