/* Starting a process in a session of its own, and signalling that session. */
#pragma once

#include <sys/ioctl.h>
#include <sys/types.h>

#include "protocol.h"

struct launch {
    uid_t uid;
    gid_t gid, *groups;
    size_t group_count;
    const char *cwd;
    char **argv, **envp;
    enum input input;
    struct winsize size;
};

/* The agent's ends of a process's descriptors: non-blocking, or -1. */
struct child {
    pid_t pid;
    int input;
    int output[2]; /* stdout and stderr, or the PTY alone */
    int report;    /* yields a `struct failure`, or end of file once the program runs */
};

struct failure {
    int error;
    char step[12];
};

/* On failure returns the step that failed, with errno set. */
const char *spawn(const struct launch *launch, struct child *child);
void signal_session(pid_t leader, int signal);
