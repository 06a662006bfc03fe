/* A command's output, in the order it was read. Offsets count the bytes of all its streams. */
#pragma once

#include "wire.h"

struct log {
    struct chunk *head, *tail;
    uint64_t start, end;
    size_t cost; /* bytes of memory held */
};

void log_append(struct log *log, enum stream stream, const uint8_t *bytes, size_t size);
/* Drops the oldest output until the log costs `budget` or less, but nothing from `keep` onwards. */
void log_trim(struct log *log, size_t budget, uint64_t keep);
/* Adds about `limit` bytes of output frames to `out`, from an offset that the log still holds.
 * Returns the offset that follows them. */
uint64_t log_copy(const struct log *log, uint64_t offset, struct buf *out, size_t limit);
/* The cost of all logs together. */
size_t logs_cost(void);
