/* Turns inotify's reports on a folder, or a tree of them, into a queue of event frames. */
#pragma once

#include "wire.h"

struct notifier {
    int fd;
    char *root;
    bool recursive, with_entries;
    struct folder *folders; /* in order of watch descriptor */
    size_t count, capacity;
    struct buf events;
    int error; /* once set, events after those in the queue have been lost */
};

/* Sets `error` on failure. The notifier must be closed either way. */
void notifier_open(struct notifier *n, const char *root, bool recursive, bool with_entries);
void notifier_read(struct notifier *n);
void notifier_close(struct notifier *n);
