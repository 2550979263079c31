// Reading the time, and letting it pass.
#pragma once

#include "require.h"

#include <time.h>

double seconds_on(clockid_t clock);
double seconds(void); // on the monotonic clock
void nap(long microseconds);
