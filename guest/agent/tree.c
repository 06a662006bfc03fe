/* Operations on names: stat, list, make, move and remove. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loop.h"
#include "operations.h"
#include "path.h"
#include "receipts.h"

#define ENTRIES_PER_STEP 256
#define DEPTH_MAX (PATH_MAX / 2)

static void reply_with_entry(struct conn *c, const char *path) {
    size_t mark = frame_begin(&c->out, FRAME_OK);
    if (put_entry(&c->out, path) == 0) {
        frame_end(&c->out, mark);
        return;
    }
    frame_cancel(&c->out, mark);
    conn_fail(c, errno, "stat");
}

static void reply_changed(struct conn *c, const char *path) {
    receipt_set(c, 1);
    reply_with_entry(c, path);
}

void op_stat(struct conn *c, struct reader *r) {
    const char *path = get_str(r);
    if (!conn_refuse_bad(c, r)) reply_with_entry(c, path);
}

void op_make_dir(struct conn *c, struct reader *r) {
    const char *path = get_str(r);
    uid_t uid = get_u32(r);
    gid_t gid = get_u32(r);
    if (conn_refuse_bad(c, r) || conn_refuse_repeat(c)) return;
    struct stat existing;
    if (make_parents(path, uid, gid) == 0 && mkdir(path, 0755) == 0 && lchown(path, uid, gid) == 0)
        reply_changed(c, path);
    else if (errno == EEXIST && (stat(path, &existing) < 0 || !S_ISDIR(existing.st_mode)))
        conn_fail(c, ENOTDIR, "mkdir");
    else
        conn_fail(c, errno, "mkdir");
}

void op_move(struct conn *c, struct reader *r) {
    const char *source = get_str(r), *destination = get_str(r);
    uid_t uid = get_u32(r);
    gid_t gid = get_u32(r);
    if (conn_refuse_bad(c, r) || conn_refuse_repeat(c)) return;
    struct stat existing;
    if (lstat(source, &existing) < 0)
        conn_fail(c, errno, "stat");
    else if (make_parents(destination, uid, gid) < 0 || rename(source, destination) < 0)
        conn_fail(c, errno, "rename");
    else
        reply_changed(c, destination);
}

struct listing {
    DIR *folder;
    char *path;
};

static bool list_some(struct conn *c) {
    struct listing *listing = c->state;
    for (int i = 0; i < ENTRIES_PER_STEP; i++) {
        char path[PATH_MAX];
        struct dirent *entry = next_child(listing->folder);
        if (!entry) {
            conn_succeed(c);
            return false;
        }
        if (join(path, listing->path, entry->d_name) < 0) {
            conn_fail(c, errno, "list");
            return false;
        }
        size_t mark = frame_begin(&c->out, FRAME_ITEM);
        put_str(&c->out, entry->d_name);
        if (put_entry(&c->out, path) == 0)
            frame_end(&c->out, mark);
        else
            frame_cancel(&c->out, mark); /* removed since it was listed */
    }
    return true;
}

static void release_listing(struct conn *c) {
    struct listing *listing = c->state;
    closedir(listing->folder);
    free(listing->path);
}

void op_list(struct conn *c, struct reader *r) {
    static const struct operation listing = {.step = list_some, .release = release_listing};
    const char *path = get_str(r);
    if (conn_refuse_bad(c, r)) return;
    DIR *folder = opendir(path);
    if (!folder) {
        conn_fail(c, errno, "list");
        return;
    }
    struct listing *state = conn_continue(c, &listing, sizeof *state);
    *state = (struct listing){folder, xstrdup(path)};
}

/* The folders being emptied, outermost first. Each is named relative to the one before. */
struct removal {
    size_t depth;
    struct {
        DIR *folder;
        char *name;
    } levels[DEPTH_MAX];
};

static int innermost(const struct removal *removal) {
    return removal->depth ? dirfd(removal->levels[removal->depth - 1].folder) : AT_FDCWD;
}

/* Unlinks a name, or steps into it if it is a folder. Symlinks are never followed. */
static int remove_or_enter(struct removal *removal, const char *name) {
    if (unlinkat(innermost(removal), name, 0) == 0 || errno == ENOENT || errno == ENOTDIR) return 0;
    if (errno != EISDIR) return -1;
    if (removal->depth == DEPTH_MAX) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int fd = openat(innermost(removal), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        close_fd(&fd);
        return -1;
    }
    removal->levels[removal->depth].folder = folder;
    removal->levels[removal->depth++].name = xstrdup(name);
    return 0;
}

/* Returns the name of the folder that was left, for the caller to free. */
static char *leave(struct removal *removal) {
    closedir(removal->levels[--removal->depth].folder);
    return removal->levels[removal->depth].name;
}

static int remove_next(struct removal *removal) {
    struct dirent *entry = next_child(removal->levels[removal->depth - 1].folder);
    if (entry) return remove_or_enter(removal, entry->d_name);
    char *name = leave(removal);
    int result = unlinkat(innermost(removal), name, AT_REMOVEDIR) < 0 && errno != ENOENT ? -1 : 0;
    free(name);
    return result;
}

static bool remove_some(struct conn *c) {
    struct removal *removal = c->state;
    for (int i = 0; i < ENTRIES_PER_STEP && !c->finished; i++) {
        if (removal->depth == 0) {
            receipt_set(c, 1);
            conn_succeed(c);
        } else if (remove_next(removal) < 0) {
            conn_fail(c, errno, "remove");
        }
    }
    return !c->finished;
}

static void release_removal(struct conn *c) {
    struct removal *removal = c->state;
    while (removal->depth) free(leave(removal));
}

void op_remove(struct conn *c, struct reader *r) {
    static const struct operation removing = {.step = remove_some, .release = release_removal};
    const char *path = get_str(r);
    if (conn_refuse_bad(c, r) || conn_refuse_repeat(c)) return;
    c->must_finish = true;
    if (remove_or_enter(conn_continue(c, &removing, sizeof(struct removal)), path) < 0)
        conn_fail(c, errno, "remove");
}
