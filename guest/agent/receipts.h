/* What has been done for each recent call, by the call's key, so that a retry does nothing twice. */
#pragma once

#include "conn.h"

/* 0 if the connection's call has no key, or has had no effect yet. */
uint64_t receipt_of(const struct conn *c);
void receipt_set(const struct conn *c, uint64_t value);
/* Fails the operation and returns true if its call has a receipt. */
bool conn_refuse_repeat(struct conn *c);
