// What the benchmark programs share. Each prints its figures as lines of "NAME VALUE".
#pragma once

#include "../support/addresses.h"
#include "../support/check.h"
#include "../support/children.h"
#include "../support/peer.h"

static inline double microseconds(void) { return seconds() * 1e6; }
