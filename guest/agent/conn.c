#include "conn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "loop.h"

#define ACCEPTS_PER_TURN 64
#define READ_SIZE 4096u
#define SEND_BUFFER (1 << 20)

static int listener = -1;
static bool is_private;
static handler *(*find_handler)(enum frame);
static struct conn *conns;

int conns_listen(int given, handler *(*find)(enum frame)) {
    struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "\0" SOCKET_NAME};
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + sizeof SOCKET_NAME;
    find_handler = find;
    if ((is_private = given >= 0)) return fcntl(listener = given, F_SETFD, FD_CLOEXEC);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) < 0) return -1;
    return listen(listener, 1024);
}

void *conn_continue(struct conn *c, const struct operation *operation, size_t state_size) {
    c->operation = operation;
    return c->state = xcalloc(1, state_size);
}

void conn_send_empty(struct conn *c, enum frame type) {
    frame_end(&c->out, frame_begin(&c->out, type));
}

ssize_t conn_send_file(struct conn *c, int fd, size_t size) {
    if (c->pipe[0] < 0) {
        int room = SEND_BUFFER;
        if (pipe2(c->pipe, O_NONBLOCK | O_CLOEXEC) < 0) return -1;
        /* Both are for speed alone, and the kernel may grant less. */
        fcntl(c->pipe[0], F_SETPIPE_SZ, (int)size);
        setsockopt(c->fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    }
    ssize_t moved = splice(fd, NULL, c->pipe[1], NULL, size, SPLICE_F_NONBLOCK);
    if (moved > 0) {
        put_u32(&c->out, (uint32_t)moved);
        put_u8(&c->out, FRAME_DATA);
        c->piped = (size_t)moved;
    }
    return moved;
}

void conn_succeed(struct conn *c) {
    conn_send_empty(c, FRAME_OK);
    c->finished = true;
}

void conn_fail(struct conn *c, int error, const char *step) {
    size_t mark = frame_begin(&c->out, FRAME_ERROR);
    put_u32(&c->out, (uint32_t)error);
    put_str(&c->out, step);
    frame_end(&c->out, mark);
    c->finished = true;
}

bool conn_refuse_bad(struct conn *c, const struct reader *r) {
    if (r->bad) conn_fail(c, EPROTO, "request");
    return r->bad;
}

/* The size of the next frame with its header, or 0 if the header is not yet whole. */
static size_t next_frame_size(const struct conn *c) {
    if (buf_size(&c->in) < FRAME_HEADER) return 0;
    struct reader header = {buf_bytes(&c->in), FRAME_HEADER, false};
    return FRAME_HEADER + (size_t)get_u32(&header);
}

static void receive(void *context) {
    struct conn *c = context;
    size_t frame = next_frame_size(c), held = buf_size(&c->in);
    /* Stopping at the end of a large frame saves moving the next one's start down the buffer. */
    size_t size = frame > held && frame <= FRAME_HEADER + FRAME_MAX ? frame - held : READ_SIZE;
    ssize_t got = recv(c->fd, buf_reserve(&c->in, size), size, 0);
    if (got > 0)
        c->in.end += (size_t)got;
    else if (got == 0 || errno != EAGAIN)
        c->hung_up = true;
}

/* A peer outside the sandbox's pid namespace has no pid in it. */
static bool is_host(int fd) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.pid == 0;
}

static void accept_some(void *unused) {
    (void)unused;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) return;
        if (!is_private && !is_host(fd)) {
            close(fd);
            continue;
        }
        /* It goes last, so that its request cannot overtake what was sent before it. */
        struct conn **link = &conns;
        while (*link) link = &(*link)->next;
        *link = xcalloc(1, sizeof **link);
        **link = (struct conn){.fd = fd, .pipe = {-1, -1}};
        receive(*link);
    }
}

static bool deliver(struct conn *c, enum frame type, struct reader *payload) {
    if (c->operation) {
        if (c->operation->frame) return c->operation->frame(c, type, payload);
        conn_fail(c, EPROTO, "request");
        return true;
    }
    if (type == FRAME_KEY) {
        c->key = get_u64(payload);
        conn_refuse_bad(c, payload);
        return true;
    }
    handler *begin = find_handler(type);
    if (begin)
        begin(c, payload);
    else
        conn_fail(c, ENOSYS, "request");
    if (!c->operation) c->finished = true;
    return true;
}

/* Returns false if the operation has no room for the next frame. */
static bool deliver_frames(struct conn *c) {
    if (c->piped > 0 && buf_size(&c->in) > 0) return false; /* a reply would land inside a frame */
    for (size_t size; !c->finished && (size = next_frame_size(c)) > 0;) {
        if (size > FRAME_HEADER + FRAME_MAX) {
            conn_fail(c, EMSGSIZE, "request");
            break;
        }
        if (buf_size(&c->in) < size) break;
        uint8_t *frame = buf_bytes(&c->in);
        struct reader payload = {frame + FRAME_HEADER, size - FRAME_HEADER, false};
        if (!deliver(c, frame[FRAME_HEADER - 1], &payload)) return false;
        buf_consume(&c->in, size);
    }
    return true;
}

static void flush(struct conn *c) {
    ssize_t sent = 0;
    if (buf_size(&c->out) > 0 && (sent = send(c->fd, buf_bytes(&c->out), buf_size(&c->out), 0)) > 0)
        buf_consume(&c->out, (size_t)sent);
    if (buf_size(&c->out) == 0 && c->piped > 0 &&
        (sent = splice(c->pipe[0], NULL, c->fd, NULL, c->piped, SPLICE_F_NONBLOCK)) > 0)
        c->piped -= (size_t)sent;
    if (sent < 0 && errno != EAGAIN) { /* what the server sent before it left is still to be read */
        buf_consume(&c->out, buf_size(&c->out));
        c->finished |= c->piped > 0;
        c->piped = 0;
    }
}

static bool is_full(const struct conn *c) { return c->piped > 0 || buf_size(&c->out) >= CONN_WINDOW; }

static void release(struct conn *c) {
    if (c->operation && c->operation->release) c->operation->release(c);
    free(c->state);
    c->operation = NULL;
    c->state = NULL;
}

/* Returns false when the connection is over. */
static bool turn(struct conn *c) {
    bool has_room = deliver_frames(c), has_work = false;
    if (c->hung_up && !c->must_finish) return false;
    if (!c->finished && c->operation && c->operation->step)
        has_work = is_full(c) || c->operation->step(c);
    if (c->finished) release(c); /* before the reply, so that the server sees the cleanup done */
    flush(c);

    size_t unsent = buf_size(&c->out) + c->piped;
    if (c->finished && unsent == 0) return false;
    if (has_work && !is_full(c)) loop_again();
    if (unsent > 0) loop_want(c->fd, POLLOUT, NULL, NULL);
    /* With no events asked for, poll still reports a hang-up. */
    if (!c->hung_up) loop_want(c->fd, has_room && !c->finished ? POLLIN : 0, receive, c);
    return true;
}

void conns_turn(void) {
    for (struct conn **link = &conns, *c; (c = *link);) {
        if (turn(c)) {
            link = &c->next;
            continue;
        }
        *link = c->next;
        release(c);
        close(c->fd);
        close_fd(&c->pipe[0]);
        close_fd(&c->pipe[1]);
        buf_free(&c->in);
        buf_free(&c->out);
        free(c);
    }
    loop_want(listener, POLLIN, accept_some, NULL);
}
