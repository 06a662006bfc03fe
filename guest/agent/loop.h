/* The event loop. The agent has one thread and forks only to start commands, so it keeps working
 * in a sandbox that has run out of processes.
 *
 * Interest lasts one turn: each module says afresh what it waits for, from its present state.
 * Callbacks may close descriptors but must not free anything, since later callbacks of the same
 * turn still run. Every descriptor is non-blocking, so a stale wake-up is harmless. */
#pragma once

#include <poll.h>
#include <stdint.h>

/* `ready` may be NULL when all that is needed is another turn. */
void loop_want(int fd, short events, void (*ready)(void *), void *context);
void loop_wake_at(uint64_t ms);
void loop_again(void);
void loop_wait(void);

uint64_t now_ms(void);
/* Closes `*fd` if it is open, and sets it to -1. Keeps errno. */
void close_fd(int *fd);
