/* Byte buffers, and the encoding of fields within a frame. Integers are little-endian. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "protocol.h"

/* These abort on failure: a sandbox that is short of memory gets the OOM killer, not NULL. */
void *xcalloc(size_t count, size_t size);
void *xrealloc(void *old, size_t size);
char *xstrdup(const char *text);

/* A queue of bytes. All zeros is an empty one. */
struct buf {
    uint8_t *data;
    size_t start, end, capacity;
};

static inline size_t buf_size(const struct buf *b) { return b->end - b->start; }
static inline uint8_t *buf_bytes(const struct buf *b) { return b->data ? b->data + b->start : NULL; }
/* Returns room for `size` more bytes. The caller adds what it used to `end`. */
uint8_t *buf_reserve(struct buf *b, size_t size);
void buf_consume(struct buf *b, size_t size);
void buf_free(struct buf *b);

void put_raw(struct buf *b, const void *bytes, size_t size);
void put_u8(struct buf *b, uint8_t value);
void put_u32(struct buf *b, uint32_t value);
void put_u64(struct buf *b, uint64_t value);
void put_bytes(struct buf *b, const void *bytes, size_t size);
void put_str(struct buf *b, const char *text);

/* Nothing may be consumed from the buffer between these two. */
size_t frame_begin(struct buf *b, enum frame type);
void frame_end(struct buf *b, size_t mark);
void frame_cancel(struct buf *b, size_t mark);

/* Reading past the end, or a malformed field, sets `bad` and yields a harmless empty value. */
struct reader {
    const uint8_t *at;
    size_t left;
    bool bad;
};

uint8_t get_u8(struct reader *r);
uint32_t get_u32(struct reader *r);
uint64_t get_u64(struct reader *r);
/* The length of a list whose items take four bytes or more each. */
uint32_t get_count(struct reader *r);
/* Results point into the frame, and last as long as it does. */
const uint8_t *get_bytes(struct reader *r, size_t *size);
const char *get_str(struct reader *r);
