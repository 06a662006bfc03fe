/* Operations that stream a command's output: start one, or attach to one. */
#include <errno.h>
#include <stdlib.h>

#include "command.h"
#include "loop.h"
#include "operations.h"
#include "receipts.h"

#define CONFIRM_EVERY (1u << 20)
#define HOLD_MS 60000

struct stream_state {
    struct listener listener;
    uint64_t dropped, asked; /* `asked` is where a confirmation was last asked for */
    bool announced, exit_sent;
};

static bool take_ack(struct conn *c, enum frame type, struct reader *r) {
    struct listener *l = &((struct stream_state *)c->state)->listener;
    uint64_t offset = get_u64(r);
    r->bad |= type != FRAME_ACK || offset > l->sent;
    if (conn_refuse_bad(c, r)) return true;
    if (offset > l->delivered) l->delivered = offset;
    if (offset > l->command->delivered && !l->released) l->command->delivered = offset;
    return true;
}

static void ask_to_confirm(struct conn *c) {
    struct stream_state *s = c->state;
    const struct listener *l = &s->listener;
    const struct command *command = l->command;
    bool stuck = command->stalled && l->sent == command->log.end && l->sent > command->confirmed &&
                 s->asked <= command->confirmed;
    if (!l->resumable || command->ended || (!stuck && l->sent - s->asked < CONFIRM_EVERY)) return;
    conn_send_empty(c, FRAME_CONFIRM_WANTED);
    s->asked = l->sent;
}

static bool send_output(struct conn *c) {
    struct stream_state *s = c->state;
    struct listener *l = &s->listener;
    struct command *command = l->command;
    if (command->child.report >= 0 || s->exit_sent) return false;
    if (command->failure.error) {
        conn_fail(c, command->failure.error, command->failure.step);
        return false;
    }
    if (!s->announced) {
        size_t mark = frame_begin(&c->out, FRAME_OK);
        put_u32(&c->out, (uint32_t)command->child.pid);
        put_u64(&c->out, l->sent);
        put_u64(&c->out, s->dropped);
        frame_end(&c->out, mark);
        s->announced = true;
    }
    if (l->sent < command->log.start) {
        conn_fail(c, ENOBUFS, "behind");
        return false;
    }
    l->sent = log_copy(&command->log, l->sent, &c->out, CONN_WINDOW);
    ask_to_confirm(c);
    if (l->sent < command->log.end) return true;
    if (command->ended) {
        /* The server hangs up, not the agent: its last acknowledgement is still to come. */
        size_t mark = frame_begin(&c->out, FRAME_EXIT);
        put_u32(&c->out, (uint32_t)command->status);
        put_u32(&c->out, command->flags);
        frame_end(&c->out, mark);
        s->exit_sent = true;
    }
    return false;
}

static void detach(struct conn *c) {
    struct listener *l = &((struct stream_state *)c->state)->listener;
    struct listener **link = &l->command->listeners;
    while (*link != l) link = &(*link)->next;
    *link = l->next;
    l->command->holders--;
    if (l->resumable && !l->released) l->command->held_until = now_ms() + HOLD_MS;
}

static void attach(struct conn *c, struct command *command, uint64_t offset, bool resumable) {
    static const struct operation streaming = {take_ack, send_output, detach};
    uint64_t dropped = 0;
    if (offset == OFFSET_UNREAD && receipt_of(c)) {
        offset = receipt_of(c) - 1; /* what the first try was sent did not arrive */
    } else if (offset == OFFSET_UNREAD) {
        if (command->delivered < command->log.start) dropped = command->log.start - command->delivered;
        offset = command->delivered + dropped;
        receipt_set(c, offset + 1);
    }
    if (offset > command->log.end) {
        conn_fail(c, EINVAL, "offset");
        return;
    }
    struct stream_state *s = conn_continue(c, &streaming, sizeof *s);
    s->listener = (struct listener){command->listeners, command, offset, offset, c->key, resumable, false};
    s->dropped = dropped;
    s->asked = offset;
    if (resumable && offset > command->confirmed) command->confirmed = offset;
    command->listeners = &s->listener;
    command->holders++;
}

static char **get_strings(struct reader *r) {
    uint32_t count = get_count(r);
    char **strings = xcalloc(count + 1, sizeof *strings);
    for (uint32_t i = 0; i < count; i++) strings[i] = (char *)get_str(r);
    return strings;
}

void op_start(struct conn *c, struct reader *r) {
    struct launch launch = {0};
    size_t note_size;
    const char *id = get_str(r), *tag = get_str(r);
    const uint8_t *note = get_bytes(r, &note_size);
    uint64_t timeout_ms = get_u64(r);
    launch.uid = get_u32(r);
    launch.gid = get_u32(r);
    launch.group_count = get_count(r);
    launch.groups = xcalloc(launch.group_count, sizeof *launch.groups);
    for (size_t i = 0; i < launch.group_count; i++) launch.groups[i] = get_u32(r);
    launch.cwd = get_str(r);
    launch.argv = get_strings(r);
    launch.envp = get_strings(r);
    launch.input = get_u8(r);
    launch.size.ws_col = (unsigned short)get_u32(r);
    launch.size.ws_row = (unsigned short)get_u32(r);
    uint64_t stamp = r->left ? get_u64(r) : 0;
    bool resumable = r->left && get_u8(r);
    r->bad |= !launch.argv[0] || launch.input > INPUT_PTY;

    if (!conn_refuse_bad(c, r)) {
        const char *step = NULL;
        /* A start that is repeated under the same id joins the first instead of running twice. */
        struct command *command = command_find(SELECT_ID, 0, id);
        if (!command && stamp && stamp != accounts_stamp()) {
            errno = ESTALE;
            step = "accounts";
        } else if (!command && (command = command_start(&launch, id, tag, timeout_ms, &step))) {
            put_raw(&command->note, note, note_size);
        }
        if (command)
            attach(c, command, 0, resumable);
        else
            conn_fail(c, errno, step);
    }
    free(launch.groups);
    free(launch.argv);
    free(launch.envp);
}

void op_attach(struct conn *c, struct reader *r) {
    uint64_t offset = get_u64(r);
    struct command *command = select_command(c, r);
    if (command) attach(c, command, offset, r->left && get_u8(r));
}

void op_confirm(struct conn *c, struct reader *r) {
    uint64_t offset = get_u64(r);
    bool leaving = get_u8(r);
    struct command *command = select_command(c, r);
    if (!command) return;
    if (offset > command->log.end) {
        conn_fail(c, EINVAL, "offset");
        return;
    }
    if (offset > command->confirmed) command->confirmed = offset;
    command->stalled = false; /* until the log has been trimmed */
    if (leaving) {
        bool alone = true;
        for (struct listener *l = command->listeners; l; l = l->next) {
            l->released |= l->resumable && l->key == c->key;
            alone &= l->released;
        }
        command->held_until = 0;
        if (alone) command->delivered = offset; /* what was sent beyond it counts as unread again */
    }
    conn_succeed(c);
}
