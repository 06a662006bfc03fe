/* The table of commands: each one's process, output log and result. */
#pragma once

#include "log.h"
#include "spawn.h"
#include "strain.h"

struct listener {
    struct listener *next;
    struct command *command;
    uint64_t sent, delivered; /* handed to the server; passed on by it */
    uint64_t key;
    /* A resumable listener's client confirms what it has, so output outlives a broken connection. */
    bool resumable, released;
};

/* A call that has written only part of its input. It may wait for any length of time. */
struct feeding {
    struct feeding *next;
    uint64_t key, written;
};

struct command {
    struct command *next;
    char *id, *tag;
    struct buf note; /* the server's own description, kept while the command runs */
    struct child child;
    enum input input;
    struct failure failure; /* why the program never ran */
    uint64_t deadline;      /* 0 for none */
    struct strain strain;

    struct log log;
    uint64_t delivered; /* the furthest that any listener has got */
    uint64_t confirmed; /* the furthest that any resumable listener's client has got */
    uint64_t held_until; /* when such a client, having lost its connection, stops being awaited */
    bool stalled;        /* by a full log */
    struct listener *listeners;
    unsigned holders; /* operations that point here */
    bool input_blocked;
    struct feeding *feedings;

    bool ended;
    int status;
    uint32_t flags;
};

/* Latest to start or end first, so a pid or tag that was used twice finds its latest command. */
extern struct command *commands;

int commands_init(void);
void commands_turn(void);
/* On failure returns NULL, with errno and `*step` set. */
struct command *command_start(const struct launch *launch, const char *id, const char *tag,
                              uint64_t timeout_ms, const char **step);
struct command *command_find(enum selector by, pid_t pid, const char *name);
void command_signal(struct command *command, int signal, enum exit_flag why);
