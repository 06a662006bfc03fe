#include "log.h"

#include <stdlib.h>
#include <string.h>

#define SHARED_CHUNK 4096u /* a run of small writes to one stream shares chunks of this size */
#define OUTPUT_MAX (32u << 10)

struct chunk {
    struct chunk *next;
    uint64_t offset;
    uint32_t size, capacity;
    enum stream stream;
    uint8_t bytes[];
};

static size_t total_cost;

size_t logs_cost(void) { return total_cost; }

static size_t cost_of(const struct chunk *chunk) { return sizeof *chunk + chunk->capacity; }

void log_append(struct log *log, enum stream stream, const uint8_t *bytes, size_t size) {
    struct chunk *tail = log->tail;
    bool continues = tail && tail->stream == stream;
    if (!continues || tail->capacity - tail->size < size) {
        size_t capacity = continues && size < SHARED_CHUNK ? SHARED_CHUNK : size;
        tail = xrealloc(NULL, sizeof *tail + capacity);
        *tail = (struct chunk){.offset = log->end, .capacity = (uint32_t)capacity, .stream = stream};
        *(log->tail ? &log->tail->next : &log->head) = tail;
        log->tail = tail;
        log->cost += cost_of(tail);
        total_cost += cost_of(tail);
    }
    memcpy(tail->bytes + tail->size, bytes, size);
    tail->size += (uint32_t)size;
    log->end += size;
}

void log_trim(struct log *log, size_t budget, uint64_t keep) {
    while (log->cost > budget && log->start + log->head->size <= keep) {
        struct chunk *oldest = log->head;
        log->head = oldest->next;
        log->start += oldest->size;
        log->cost -= cost_of(oldest);
        total_cost -= cost_of(oldest);
        free(oldest);
    }
    if (!log->head) log->tail = NULL;
}

uint64_t log_copy(const struct log *log, uint64_t offset, struct buf *out, size_t limit) {
    if (offset == log->end) return offset;
    const struct chunk *chunk = offset >= log->tail->offset ? log->tail : log->head;
    while (chunk && buf_size(out) < limit) {
        if (offset >= chunk->offset + chunk->size) {
            chunk = chunk->next;
            continue;
        }
        size_t skip = (size_t)(offset - chunk->offset), size = chunk->size - skip;
        if (size > OUTPUT_MAX) size = OUTPUT_MAX;
        size_t mark = frame_begin(out, FRAME_OUTPUT);
        put_u8(out, (uint8_t)chunk->stream);
        put_raw(out, chunk->bytes + skip, size);
        frame_end(out, mark);
        offset += size;
    }
    return offset;
}
