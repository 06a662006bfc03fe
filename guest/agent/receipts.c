#include "receipts.h"

#include <errno.h>

/* Keys are random, so each falls into one of the sets, which forgets its oldest. */
#define SETS 1024u
#define WAYS 64u

static struct receipt {
    uint64_t key, value;
} receipts[SETS][WAYS];
static uint8_t next_way[SETS];

uint64_t receipt_of(const struct conn *c) {
    const struct receipt *set = receipts[c->key % SETS];
    for (size_t way = 0; c->key && way < WAYS; way++)
        if (set[way].key == c->key) return set[way].value;
    return 0;
}

void receipt_set(const struct conn *c, uint64_t value) {
    size_t set = c->key % SETS;
    if (c->key) receipts[set][next_way[set]++ % WAYS] = (struct receipt){c->key, value};
}

bool conn_refuse_repeat(struct conn *c) {
    if (receipt_of(c) == 0) return false;
    conn_fail(c, EALREADY, "repeat");
    return true;
}
