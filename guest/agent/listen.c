/* Operations that stream a command's output: start one, or attach to one. */
#include <errno.h>
#include <stdlib.h>

#include "command.h"
#include "operations.h"

struct stream_state {
    struct listener listener;
    uint64_t dropped;
    bool announced, exit_sent;
};

static bool take_ack(struct conn *c, enum frame type, struct reader *r) {
    struct listener *l = &((struct stream_state *)c->state)->listener;
    uint64_t offset = get_u64(r);
    r->bad |= type != FRAME_ACK || offset > l->sent;
    if (conn_refuse_bad(c, r)) return true;
    if (offset > l->delivered) l->delivered = offset;
    if (offset > l->command->delivered) l->command->delivered = offset;
    return true;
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
}

static void attach(struct conn *c, struct command *command, uint64_t offset) {
    static const struct operation streaming = {take_ack, send_output, detach};
    uint64_t dropped = 0;
    if (offset == OFFSET_UNREAD) {
        if (command->delivered < command->log.start) dropped = command->log.start - command->delivered;
        offset = command->delivered + dropped;
    }
    if (offset > command->log.end) {
        conn_fail(c, EINVAL, "offset");
        return;
    }
    struct stream_state *s = conn_continue(c, &streaming, sizeof *s);
    s->listener = (struct listener){command->listeners, command, offset, offset};
    s->dropped = dropped;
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
            attach(c, command, 0);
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
    if (command) attach(c, command, offset);
}
