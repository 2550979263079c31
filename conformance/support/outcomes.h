// Completions and asynchronous events that may or may not come.
#pragma once

#include "by_hand.h"

enum { OUTCOME_MS = 2500 }; // longer than the retries of a QP from new_end()

bool poll_for(struct ibv_cq *cq, struct ibv_wc *wc, int timeout_ms);
// Prints the next completion's status, or that none came within OUTCOME_MS.
struct ibv_wc show_outcome(const char *label, struct ibv_cq *cq);
void show_outcomes(struct pair *pair); // of one send, and then the state of both QPs
// Takes events until none has come for `quiet_ms`, and counts those of one type.
int count_events(struct ibv_context *verbs, enum ibv_event_type type, int quiet_ms);
