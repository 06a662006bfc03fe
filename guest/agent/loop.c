#include "loop.h"

#include <errno.h>
#include <limits.h>
#include <time.h>
#include <unistd.h>

#include "wire.h"

struct callback {
    void (*ready)(void *);
    void *context;
};

static struct pollfd *fds;
static struct callback *callbacks;
static size_t count, capacity;
static uint64_t wake_at = UINT64_MAX;

void loop_want(int fd, short events, void (*ready)(void *), void *context) {
    if (fd < 0) return;
    if (count == capacity) {
        capacity = capacity * 2 + 16;
        fds = xrealloc(fds, capacity * sizeof *fds);
        callbacks = xrealloc(callbacks, capacity * sizeof *callbacks);
    }
    fds[count] = (struct pollfd){.fd = fd, .events = events};
    callbacks[count++] = (struct callback){ready, context};
}

void loop_wake_at(uint64_t ms) {
    if (ms < wake_at) wake_at = ms;
}

void loop_again(void) { wake_at = 0; }

static int timeout_ms(void) {
    if (wake_at == UINT64_MAX) return -1;
    uint64_t now = now_ms();
    if (wake_at <= now) return 0;
    return wake_at - now > INT_MAX ? INT_MAX : (int)(wake_at - now);
}

void loop_wait(void) {
    if (poll(fds, count, timeout_ms()) > 0)
        for (size_t i = 0; i < count; i++)
            if (fds[i].revents && callbacks[i].ready) callbacks[i].ready(callbacks[i].context);
    count = 0;
    wake_at = UINT64_MAX;
}

uint64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void close_fd(int *fd) {
    int saved = errno;
    if (*fd >= 0) close(*fd);
    *fd = -1;
    errno = saved;
}
