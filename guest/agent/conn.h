/* Connections from the server. Each carries one operation. */
#pragma once

#include <sys/types.h>

#include "wire.h"

/* An operation stops producing while this much is waiting to be sent. */
#define CONN_WINDOW (128u << 10)

struct conn;

/* The part of an operation that outlasts its first frame. Any member may be NULL. */
struct operation {
    /* Takes a later frame. Returning false has it offered again on the next turn. */
    bool (*frame)(struct conn *, enum frame, struct reader *);
    /* Does a bounded piece of work. Returning true asks to be called again without waiting. */
    bool (*step)(struct conn *);
    /* Called once, however the operation ends. `state` is freed afterwards. */
    void (*release)(struct conn *);
};

struct conn {
    struct conn *next;
    int fd;
    uint64_t key; /* the same for every retry of one call; 0 for none */
    struct buf in, out;
    int pipe[2];  /* made by conn_send_file */
    size_t piped; /* bytes in the pipe, which follow those in `out` */
    const struct operation *operation;
    void *state;
    bool finished;    /* close once `out` has been sent */
    bool hung_up;     /* the server has gone */
    bool must_finish; /* keep stepping even if it has */
};

typedef void handler(struct conn *, struct reader *);

/* `given` is a listener that only the server can reach, or else -1. */
int conns_listen(int given, handler *(*find)(enum frame));
void conns_turn(void);

/* Keeps the connection open after its handler returns. Returns zeroed state. */
void *conn_continue(struct conn *c, const struct operation *operation, size_t state_size);
void conn_send_empty(struct conn *c, enum frame type);
/* Sends a data frame of up to `size` bytes of a file, without copying them. Nothing else may be sent
 * until `step` is next called. Returns as read does. */
ssize_t conn_send_file(struct conn *c, int fd, size_t size);
/* These two send the last frame. `step` names what failed, for the server to explain. */
void conn_succeed(struct conn *c);
void conn_fail(struct conn *c, int error, const char *step);
/* Fails the operation and returns true if its request was malformed. */
bool conn_refuse_bad(struct conn *c, const struct reader *r);
