#include "receipts.h"

#include <errno.h>

#define RECEIPTS 8192u

static struct receipt {
    uint64_t key, progress;
} receipts[RECEIPTS];
static size_t made;

static struct receipt *find(uint64_t key) {
    for (size_t age = 1; key && age <= made && age <= RECEIPTS; age++) {
        struct receipt *receipt = &receipts[(made - age) % RECEIPTS];
        if (receipt->key == key) return receipt;
    }
    return NULL;
}

uint64_t receipt_of(const struct conn *c) {
    struct receipt *receipt = find(c->key);
    return receipt ? receipt->progress : 0;
}

void receipt_set(const struct conn *c, uint64_t progress) {
    if (!c->key) return;
    struct receipt *receipt = find(c->key);
    *(receipt ? receipt : &receipts[made++ % RECEIPTS]) = (struct receipt){c->key, progress};
}

bool conn_refuse_repeat(struct conn *c) {
    if (receipt_of(c) == 0) return false;
    conn_fail(c, EALREADY, "repeat");
    return true;
}
