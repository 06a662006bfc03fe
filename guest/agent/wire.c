#include "wire.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

static void *or_abort(void *memory) {
    if (!memory) abort();
    return memory;
}

void *xcalloc(size_t count, size_t size) { return or_abort(calloc(count ? count : 1, size)); }
void *xrealloc(void *old, size_t size) { return or_abort(realloc(old, size)); }
char *xstrdup(const char *text) { return or_abort(strdup(text)); }

uint8_t *buf_reserve(struct buf *b, size_t size) {
    if (b->capacity - b->end < size && b->start > 0) {
        memmove(b->data, b->data + b->start, buf_size(b));
        b->end -= b->start;
        b->start = 0;
    }
    if (b->capacity - b->end < size || !b->data) {
        size_t needed = b->end + size;
        b->capacity = needed + needed / 2 + 64;
        b->data = xrealloc(b->data, b->capacity);
    }
    return b->data + b->end;
}

void buf_consume(struct buf *b, size_t size) {
    b->start += size;
    if (b->start == b->end) b->start = b->end = 0;
}

void buf_free(struct buf *b) {
    free(b->data);
    *b = (struct buf){0};
}

void put_raw(struct buf *b, const void *bytes, size_t size) {
    if (size == 0) return;
    memcpy(buf_reserve(b, size), bytes, size);
    b->end += size;
}

void put_u8(struct buf *b, uint8_t value) { put_raw(b, &value, sizeof value); }

void put_u32(struct buf *b, uint32_t value) {
    value = htole32(value);
    put_raw(b, &value, sizeof value);
}

void put_u64(struct buf *b, uint64_t value) {
    value = htole64(value);
    put_raw(b, &value, sizeof value);
}

void put_bytes(struct buf *b, const void *bytes, size_t size) {
    put_u32(b, (uint32_t)size);
    put_raw(b, bytes, size);
}

void put_str(struct buf *b, const char *text) { put_bytes(b, text, strlen(text) + 1); }

size_t frame_begin(struct buf *b, enum frame type) {
    size_t mark = buf_size(b); /* relative to `start`, which buf_reserve may move */
    put_u32(b, 0);
    put_u8(b, (uint8_t)type);
    return mark;
}

void frame_end(struct buf *b, size_t mark) {
    uint32_t length = htole32((uint32_t)(buf_size(b) - mark - FRAME_HEADER));
    memcpy(buf_bytes(b) + mark, &length, sizeof length);
}

void frame_cancel(struct buf *b, size_t mark) { b->end = b->start + mark; }

static const uint8_t *take(struct reader *r, size_t size) {
    if (r->bad || size > r->left) {
        r->bad = true;
        return NULL;
    }
    const uint8_t *bytes = r->at;
    r->at += size;
    r->left -= size;
    return bytes;
}

static uint64_t get_integer(struct reader *r, size_t size) {
    uint64_t value = 0;
    const uint8_t *bytes = take(r, size);
    if (bytes) memcpy(&value, bytes, size);
    return le64toh(value);
}

uint8_t get_u8(struct reader *r) { return (uint8_t)get_integer(r, 1); }
uint32_t get_u32(struct reader *r) { return (uint32_t)get_integer(r, 4); }
uint64_t get_u64(struct reader *r) { return get_integer(r, 8); }

uint32_t get_count(struct reader *r) {
    uint32_t count = get_u32(r);
    if (count > r->left / 4) r->bad = true;
    return r->bad ? 0 : count;
}

const uint8_t *get_bytes(struct reader *r, size_t *size) {
    *size = get_u32(r);
    const uint8_t *bytes = take(r, *size);
    if (bytes) return bytes;
    *size = 0;
    return (const uint8_t *)"";
}

const char *get_str(struct reader *r) {
    size_t size;
    const char *text = (const char *)get_bytes(r, &size);
    if (size > 0 && strnlen(text, size) == size - 1) return text;
    r->bad = true;
    return "";
}
