/* What has been done for each recent call, by the call's key, so that a retry does nothing twice. */
#pragma once

#include "conn.h"

/* How far the connection's call has got: 0 if it has no key, or has had no effect yet. */
uint64_t receipt_of(const struct conn *c);
void receipt_set(const struct conn *c, uint64_t progress);
/* Fails the operation and returns true if its call has a receipt. */
bool conn_refuse_repeat(struct conn *c);
