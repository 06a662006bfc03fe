/* Operations on running commands: list, signal, feed and resize them. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "command.h"
#include "loop.h"
#include "operations.h"
#include "receipts.h"

struct command *select_command(struct conn *c, struct reader *r) {
    enum selector by = get_u8(r);
    pid_t pid = (pid_t)get_u32(r);
    const char *name = get_str(r);
    r->bad |= by > SELECT_ID;
    if (conn_refuse_bad(c, r)) return NULL;
    struct command *command = command_find(by, pid, name);
    if (!command) conn_fail(c, ESRCH, "select");
    return command;
}

static struct command *select_running(struct conn *c, struct reader *r) {
    struct command *command = select_command(c, r);
    if (!command || !command->ended) return command;
    conn_fail(c, ESRCH, "select");
    return NULL;
}

struct hold {
    struct command *command;
    uint64_t before, written; /* input that came before the frame in hand; that has been written */
};

static void hold(struct conn *c, const struct operation *operation, struct command *command) {
    struct hold *h = conn_continue(c, operation, sizeof *h);
    h->command = command;
    command->holders++;
}

static void let_go(struct conn *c) { ((struct hold *)c->state)->command->holders--; }

void op_commands(struct conn *c, struct reader *r) {
    (void)r;
    for (struct command *command = commands; command; command = command->next) {
        if (command->ended || command->failure.error) continue;
        size_t mark = frame_begin(&c->out, FRAME_ITEM);
        put_u32(&c->out, (uint32_t)command->child.pid);
        put_str(&c->out, command->tag);
        put_bytes(&c->out, buf_bytes(&command->note), buf_size(&command->note));
        frame_end(&c->out, mark);
    }
    conn_succeed(c);
}

void op_exit_of(struct conn *c, struct reader *r) {
    struct command *command = select_command(c, r);
    if (!command) return;
    size_t mark = frame_begin(&c->out, FRAME_OK);
    put_u8(&c->out, command->ended);
    put_u32(&c->out, (uint32_t)command->status);
    put_u32(&c->out, command->flags);
    frame_end(&c->out, mark);
}

static bool await_end(struct conn *c) {
    if (((struct hold *)c->state)->command->ended) conn_succeed(c);
    return false;
}

void op_signal(struct conn *c, struct reader *r) {
    static const struct operation killing = {.step = await_end, .release = let_go};
    uint32_t signal = get_u32(r);
    r->bad |= signal == 0 || signal >= NSIG;
    if (conn_refuse_repeat(c)) return;
    struct command *command = select_running(c, r);
    if (!command) return;
    command_signal(command, (int)signal, EXIT_SIGNALLED);
    receipt_set(c, 1);
    if (signal == SIGKILL)
        hold(c, &killing, command);
    else
        conn_succeed(c);
}

static struct feeding **find_feeding(struct command *command, uint64_t key) {
    struct feeding **link = &command->feedings;
    while (*link && (*link)->key != key) link = &(*link)->next;
    return link;
}

static bool take_input(struct conn *c, enum frame type, struct reader *r) {
    struct hold *h = c->state;
    r->bad |= type != FRAME_DATA && type != FRAME_END;
    if (conn_refuse_bad(c, r) || conn_refuse_repeat(c)) return true;
    struct feeding **link = find_feeding(h->command, c->key), *shared = *link;
    if (type == FRAME_END) {
        if (shared) *link = shared->next;
        free(shared);
        receipt_set(c, 1);
        conn_succeed(c);
        return true;
    }
    if (c->key && !shared) {
        shared = *link = xcalloc(1, sizeof *shared);
        shared->key = c->key;
    }
    if (shared) h->written = shared->written; /* another try of this call may have got further */
    while (h->written < h->before + r->left) {
        size_t done = (size_t)(h->written - h->before);
        ssize_t size = write(h->command->child.input, r->at + done, r->left - done);
        /* A terminal that nobody has open stays full for ever, and polls as ready all the while. */
        if (size < 0 && errno == EAGAIN &&
            (h->command->input != INPUT_PTY || h->command->child.output[0] >= 0)) {
            h->command->input_blocked = true;
            return false;
        }
        if (size < 0) {
            conn_fail(c, h->command->ended ? ESRCH : EPIPE, "input");
            return true;
        }
        h->written += (size_t)size;
        if (shared) shared->written = h->written;
    }
    h->before += r->left;
    return true;
}

/* Fails the operation and returns NULL unless the command takes this kind of input. */
static struct command *select_taking(struct conn *c, struct reader *r, enum input kind) {
    struct command *command = select_command(c, r);
    if (!command) return NULL;
    /* The first try's input may be what ended the command. */
    if (command->ended && !*find_feeding(command, c->key)) {
        conn_fail(c, ESRCH, "select");
        return NULL;
    }
    if (command->input == kind) return command;
    conn_fail(c, EINVAL, command->input == INPUT_PTY ? "is-pty" : kind == INPUT_PTY ? "no-pty" : "no-stdin");
    return NULL;
}

void op_input(struct conn *c, struct reader *r) {
    static const struct operation feeding = {.frame = take_input, .release = let_go};
    enum input kind = get_u8(r);
    if (conn_refuse_repeat(c)) return;
    struct command *command = select_taking(c, r, kind);
    if (command) hold(c, &feeding, command);
}

void op_close_stdin(struct conn *c, struct reader *r) {
    if (conn_refuse_repeat(c)) return;
    struct command *command = select_running(c, r);
    if (!command) return;
    if (command->input == INPUT_PTY) {
        conn_fail(c, EINVAL, "is-pty");
        return;
    }
    close_fd(&command->child.input);
    receipt_set(c, 1);
    loop_again(); /* a writer that is waiting for room must learn of it */
    conn_succeed(c);
}

void op_resize(struct conn *c, struct reader *r) {
    struct winsize size = {0};
    size.ws_col = (unsigned short)get_u32(r);
    size.ws_row = (unsigned short)get_u32(r);
    struct command *command = select_taking(c, r, INPUT_PTY);
    if (!command) return;
    if (ioctl(command->child.input, TIOCSWINSZ, &size) < 0)
        conn_fail(c, errno, "resize");
    else
        conn_succeed(c);
}
