/* Operations that watch a folder. A watch without an id streams over its connection and ends with
 * it. One with an id stays until it is removed, and is polled. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "loop.h"
#include "notify.h"
#include "operations.h"
#include "receipts.h"

/* A client that waits in its polls makes one after another. If it stops, it has died. */
#define ABANDONED_MS 600000

struct watch {
    struct watch *next;
    char *id;
    struct notifier notifier;
    uint64_t poll_key; /* of the last poll, whose events are kept in case it is repeated */
    struct buf polled;
    uint64_t expires; /* 0 for never */
};

static struct watch *watches;

static void read_events(void *notifier) { notifier_read(notifier); }

static void discard(struct watch *w) {
    struct watch **link = &watches;
    while (*link != w) link = &(*link)->next;
    *link = w->next;
    notifier_close(&w->notifier);
    buf_free(&w->polled);
    free(w->id);
    free(w);
}

void watches_turn(void) {
    for (struct watch *w = watches, *next; w; w = next) {
        next = w->next;
        if (w->expires && now_ms() > w->expires)
            discard(w);
        else if (!w->notifier.error)
            loop_want(w->notifier.fd, POLLIN, read_events, &w->notifier);
    }
}

/* Events from before a failure are sent first. Returns true if there were any. */
static bool send_events(struct conn *c, struct notifier *n) {
    bool any = buf_size(&n->events) > 0;
    put_raw(&c->out, buf_bytes(&n->events), buf_size(&n->events));
    buf_free(&n->events);
    if (!any && n->error) conn_fail(c, n->error, "watch");
    return any;
}

static bool stream_events(struct conn *c) {
    return send_events(c, &(*(struct watch **)c->state)->notifier);
}

static void release_stream(struct conn *c) { discard(*(struct watch **)c->state); }

void op_watch(struct conn *c, struct reader *r) {
    static const struct operation streaming = {.step = stream_events, .release = release_stream};
    const char *id = get_str(r), *path = get_str(r);
    bool recursive = get_u8(r), with_entries = get_u8(r);
    if (conn_refuse_bad(c, r) || conn_refuse_repeat(c)) return;

    struct watch *w = xcalloc(1, sizeof *w);
    *w = (struct watch){.next = watches, .id = xstrdup(id)};
    watches = w;
    notifier_open(&w->notifier, path, recursive, with_entries);
    if (w->notifier.error) {
        conn_fail(c, w->notifier.error, "watch");
        discard(w);
        return;
    }
    receipt_set(c, 1);
    conn_send_empty(c, FRAME_OK);
    if (!*id) *(struct watch **)conn_continue(c, &streaming, sizeof w) = w;
}

static struct watch *select_watch(struct conn *c, const char *id) {
    for (struct watch *w = watches; w && *id; w = w->next)
        if (strcmp(w->id, id) == 0) return w;
    conn_fail(c, ESRCH, "select");
    return NULL;
}

struct poll {
    char *id; /* the watch may be removed during the wait */
    uint64_t until;
    bool waits;
};

static bool answer_poll(struct conn *c) {
    struct poll *poll = c->state;
    struct watch *w = select_watch(c, poll->id);
    if (!w) return false;
    if (poll->waits) w->expires = poll->until + ABANDONED_MS;
    if (!c->key || c->key != w->poll_key) {
        struct notifier *n = &w->notifier;
        if (conn_refuse_repeat(c)) return false; /* a try so late that its caller has moved on */
        notifier_read(n);
        if (buf_size(&n->events) == 0 && n->error) {
            conn_fail(c, n->error, "watch");
            return false;
        }
        if (buf_size(&n->events) == 0 && now_ms() < poll->until) {
            loop_wake_at(poll->until);
            return false;
        }
        buf_free(&w->polled);
        w->polled = n->events;
        n->events = (struct buf){0};
        w->poll_key = c->key;
        receipt_set(c, 1);
    }
    put_raw(&c->out, buf_bytes(&w->polled), buf_size(&w->polled));
    size_t mark = frame_begin(&c->out, FRAME_OK);
    put_str(&c->out, w->notifier.root);
    frame_end(&c->out, mark);
    c->finished = true;
    return false;
}

static void release_poll(struct conn *c) { free(((struct poll *)c->state)->id); }

void op_watch_poll(struct conn *c, struct reader *r) {
    static const struct operation polling = {.step = answer_poll, .release = release_poll};
    const char *id = get_str(r);
    uint32_t wait_ms = r->left ? get_u32(r) : 0;
    if (conn_refuse_bad(c, r)) return;
    struct poll *poll = conn_continue(c, &polling, sizeof *poll);
    *poll = (struct poll){xstrdup(id), now_ms() + wait_ms, wait_ms > 0};
}

void op_watch_remove(struct conn *c, struct reader *r) {
    const char *id = get_str(r);
    if (conn_refuse_bad(c, r) || conn_refuse_repeat(c)) return;
    struct watch *w = select_watch(c, id);
    if (!w) return;
    /* Closing inotify takes the kernel several milliseconds, so the reply goes first. */
    *w->id = '\0';
    w->expires = 1;
    receipt_set(c, 1);
    loop_again(); /* for a poll that is waiting on it */
    conn_succeed(c);
}
