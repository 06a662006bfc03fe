#include "command.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop.h"

#define LOG_BUDGET (4u << 20)
#define LOG_BUDGET_CROWDED (256u << 10) /* for each log, while together they exceed ALL_LOGS */
#define ALL_LOGS (32u << 20)
#define ENDED_LOGS (16u << 20)
#define UNCONFIRMED (64u << 10) /* a client confirms the end of any output that is larger */
#define ENDED_COMMANDS 1024
#define PTY_BACKLOG (1u << 20) /* more than the kernel ever buffers for a terminal */

struct command *commands;
static int child_signals = -1;

int commands_init(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return child_signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}

struct command *command_start(const struct launch *launch, const char *id, const char *tag,
                              uint64_t timeout_ms, const char **step) {
    struct child child;
    struct strain strain = strain_now();
    if ((*step = spawn(launch, &child))) return NULL;
    struct command *command = xcalloc(1, sizeof *command);
    *command = (struct command){
        .next = commands,
        .id = xstrdup(id),
        .tag = xstrdup(tag),
        .child = child,
        .input = launch->input,
        .deadline = timeout_ms ? now_ms() + timeout_ms : 0,
        .strain = strain,
    };
    return commands = command;
}

struct command *command_find(enum selector by, pid_t pid, const char *name) {
    struct command *ended = NULL;
    if (by != SELECT_PID && !*name) return NULL;
    for (struct command *c = commands; c; c = c->next) {
        if (c->failure.error) continue;
        if (by == SELECT_PID ? c->child.pid != pid : strcmp(by == SELECT_TAG ? c->tag : c->id, name))
            continue;
        if (!c->ended) return c;
        if (!ended) ended = c;
    }
    return ended;
}

void command_signal(struct command *command, int signal, enum exit_flag why) {
    command->flags |= why;
    signal_session(command->child.pid, signal);
}

static void read_report(void *context) {
    struct command *c = context;
    if (c->child.report < 0) return;
    if (read(c->child.report, &c->failure, sizeof c->failure) < 0 && errno == EAGAIN) return;
    c->failure.step[sizeof c->failure.step - 1] = '\0';
    close_fd(&c->child.report);
}

/* Output that comes after the command's end is from children that it left. It is read, so that
 * they neither block nor get SIGPIPE, and dropped. */
static size_t read_output(struct command *c, int index) {
    static uint8_t bytes[64 << 10];
    int *fd = &c->child.output[index];
    if (*fd < 0) return 0;
    ssize_t size = read(*fd, bytes, sizeof bytes);
    if (size <= 0) {
        if (size == 0 || errno != EAGAIN) close_fd(fd);
        return 0;
    }
    enum stream stream = c->input == INPUT_PTY ? STREAM_PTY : index ? STREAM_STDERR : STREAM_STDOUT;
    if (!c->ended) log_append(&c->log, stream, bytes, (size_t)size);
    return (size_t)size;
}

static void read_stdout(void *command) { read_output(command, 0); }
static void read_stderr(void *command) { read_output(command, 1); }

/* Takes what was written before the exit, without waiting on children that go on writing. */
static void drain(struct command *c, int index) {
    int pending = PTY_BACKLOG;
    if (c->input != INPUT_PTY && ioctl(c->child.output[index], FIONREAD, &pending) < 0) return;
    for (size_t size; pending > 0 && (size = read_output(c, index)) > 0;) pending -= (int)size;
}

static void end(struct command *c, int status) {
    read_report(c);
    drain(c, 0);
    drain(c, 1);
    close_fd(&c->child.input);
    buf_free(&c->note);
    c->ended = true;
    c->status = status;
    if (status != 0) c->flags |= strain_since(&c->strain);
}

/* As PID 1 the agent also inherits, and so reaps, every orphan. */
static void reap(void *unused) {
    (void)unused;
    struct signalfd_siginfo info;
    if (read(child_signals, &info, sizeof info) < 0) return;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        struct command **link = &commands, *c;
        while ((c = *link) && (c->child.pid != pid || c->ended)) link = &c->next;
        if (!c) continue;
        end(c, status);
        *link = c->next; /* a long job's result is as new as its end */
        c->next = commands;
        commands = c;
    }
}

/* Output is kept until the fastest listener has it. With no listener nothing is held back. */
static uint64_t first_needed(const struct command *c, bool held) {
    bool any = held;
    uint64_t keep = held ? c->confirmed : 0;
    for (const struct listener *l = c->listeners; l; l = l->next) {
        if (l->released) continue;
        uint64_t got = l->resumable ? c->confirmed : l->delivered;
        if (got > keep) keep = got;
        any = true;
    }
    return any ? keep : UINT64_MAX;
}

static void tend_running(struct command *c, bool held) {
    size_t budget = logs_cost() > ALL_LOGS ? LOG_BUDGET_CROWDED : LOG_BUDGET;
    log_trim(&c->log, budget, first_needed(c, held));
    bool was_stalled = c->stalled;
    c->stalled = c->log.cost > budget;
    if (!c->stalled) {
        loop_want(c->child.output[0], POLLIN, read_stdout, c);
        loop_want(c->child.output[1], POLLIN, read_stderr, c);
    } else if (!was_stalled) {
        loop_again(); /* for its listeners to ask for a confirmation */
    } else if (held) {
        loop_wake_at(c->held_until);
    }

    loop_want(c->child.report, POLLIN, read_report, c);
    if (c->input_blocked) loop_want(c->child.input, POLLOUT, NULL, NULL);
    c->input_blocked = false;

    if (c->deadline && now_ms() >= c->deadline) {
        c->deadline = 0;
        command_signal(c, SIGKILL, EXIT_TIMED_OUT);
    }
    if (c->deadline) loop_wake_at(c->deadline);
}

static void forget(struct command *c) {
    log_trim(&c->log, 0, UINT64_MAX);
    for (struct feeding *f; (f = c->feedings); free(f)) c->feedings = f->next;
    free(c->id);
    free(c->tag);
    free(c);
}

void commands_turn(void) {
    /* Output that nobody has seen has a budget of its own, so other commands cannot push it out.
     * So has output that was sent, but may not have arrived. */
    size_t ended = 0, seen_cost = 0, held_cost = 0, unseen_cost = 0;
    uint64_t now = now_ms();
    for (struct command **link = &commands, *c; (c = *link);) {
        bool held = now < c->held_until;
        if (!c->ended) {
            tend_running(c, held);
        } else {
            bool seen = c->delivered == c->log.end;
            bool in_use = c->holders || c->child.output[0] >= 0 || c->child.output[1] >= 0;
            if (++ended > (seen ? ENDED_COMMANDS : 4 * ENDED_COMMANDS) && !in_use) {
                *link = c->next;
                forget(c);
                continue;
            }
            size_t *cost = !seen ? &unseen_cost : held ? &held_cost : &seen_cost;
            *cost += c->log.cost;
            bool awaited = held && (!seen || c->log.end - c->confirmed > UNCONFIRMED);
            if (*cost > (cost == &seen_cost ? LOG_BUDGET : ENDED_LOGS) && !c->listeners && !awaited)
                log_trim(&c->log, 0, UINT64_MAX);
            loop_want(c->child.output[0], POLLIN, read_stdout, c);
            loop_want(c->child.output[1], POLLIN, read_stderr, c);
        }
        link = &c->next;
    }
    loop_want(child_signals, POLLIN, reap, NULL);
}
