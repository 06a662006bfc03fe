/* Operations that watch a folder. A watch without an id streams over its connection and ends with
 * it. One with an id stays until it is removed, and is polled. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "loop.h"
#include "notify.h"
#include "operations.h"

struct watch {
    struct watch *next;
    char *id;
    struct notifier notifier;
};

static struct watch *watches;

static void read_events(void *notifier) { notifier_read(notifier); }

void watches_turn(void) {
    for (struct watch *w = watches; w; w = w->next)
        if (!w->notifier.error) loop_want(w->notifier.fd, POLLIN, read_events, &w->notifier);
}

static void discard(struct watch *w) {
    struct watch **link = &watches;
    while (*link != w) link = &(*link)->next;
    *link = w->next;
    notifier_close(&w->notifier);
    free(w->id);
    free(w);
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
    if (conn_refuse_bad(c, r)) return;

    struct watch *w = xcalloc(1, sizeof *w);
    *w = (struct watch){.next = watches, .id = xstrdup(id)};
    watches = w;
    notifier_open(&w->notifier, path, recursive, with_entries);
    if (w->notifier.error) {
        conn_fail(c, w->notifier.error, "watch");
        discard(w);
        return;
    }
    conn_send_empty(c, FRAME_OK);
    if (!*id) *(struct watch **)conn_continue(c, &streaming, sizeof w) = w;
}

static struct watch *select_watch(struct conn *c, struct reader *r) {
    const char *id = get_str(r);
    if (conn_refuse_bad(c, r)) return NULL;
    for (struct watch *w = watches; w && *id; w = w->next)
        if (strcmp(w->id, id) == 0) return w;
    conn_fail(c, ESRCH, "select");
    return NULL;
}

void op_watch_poll(struct conn *c, struct reader *r) {
    struct watch *w = select_watch(c, r);
    if (!w) return;
    notifier_read(&w->notifier);
    send_events(c, &w->notifier);
    if (c->finished) return;
    size_t mark = frame_begin(&c->out, FRAME_OK);
    put_str(&c->out, w->notifier.root);
    frame_end(&c->out, mark);
}

void op_watch_remove(struct conn *c, struct reader *r) {
    struct watch *w = select_watch(c, r);
    if (!w) return;
    discard(w);
    conn_succeed(c);
}
