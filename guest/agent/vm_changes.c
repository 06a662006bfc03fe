/* How the sandbox's files differ from its template's, by the rules of server/runtime/container/
 * diff.py. The upper folder only says where to look. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "loop.h"
#include "vm.h"

#define MOST_DEPTH 300 /* three descriptors each */

enum kind { ADDED, CHANGED, DELETED };

/* One folder in each of three trees, or -1 where it is not there. */
struct place {
    int now, then, written;
    bool in_place; /* all that is not in `written` is as the template has it at the same path */
    size_t length;
    int depth;
};

static struct vm_call *call;
static const char *top;
static char path[(MOST_DEPTH + 2) * (NAME_MAX + 1)];

static int report(enum kind kind, const struct stat *status) {
    size_t mark = frame_begin(&call->out, FRAME_ITEM);
    put_u8(&call->out, kind);
    put_u32(&call->out, status->st_mode);
    put_str(&call->out, *path ? path : "/");
    frame_end(&call->out, mark);
    return buf_size(&call->out) < (64u << 10) ? 0 : vm_flush(call);
}

static bool same_content(const struct place *p, const char *name, mode_t mode) {
    static char a[64 << 10], b[sizeof a];
    ssize_t size;
    if (S_ISLNK(mode))
        return (size = readlinkat(p->now, name, a, sizeof a)) >= 0 &&
               size == readlinkat(p->then, name, b, sizeof b) && memcmp(a, b, (size_t)size) == 0;
    if (!S_ISREG(mode)) return true;
    const int flags = O_RDONLY | O_NOATIME | O_NONBLOCK | O_NOFOLLOW;
    int one = openat(p->now, name, flags), other = openat(p->then, name, flags);
    bool same;
    do same = (size = read(one, a, sizeof a)) >= 0 && size == read(other, b, sizeof b) && memcmp(a, b, (size_t)size) == 0;
    while (same && size > 0);
    close_fd(&one);
    close_fd(&other);
    return same;
}

static bool same_time(struct timespec a, struct timespec b) { return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec; }

static bool same_owner(const struct stat *a, const struct stat *b) {
    return a->st_mode == b->st_mode && a->st_uid == b->st_uid && a->st_gid == b->st_gid;
}

static bool differs(const struct place *p, const char *name, const struct stat *new, const struct stat *old) {
    if (!same_owner(new, old)) return true;
    if (S_ISDIR(new->st_mode) || (p->in_place && same_time(new->st_ctim, old->st_ctim))) return false;
    return new->st_size != old->st_size || !same_time(new->st_mtim, old->st_mtim) || !same_content(p, name, new->st_mode);
}

static bool stays_in_place(int written, const char *name) {
    char origin[PATH_MAX];
    if (fgetxattr(written, "trusted.overlay.opaque", NULL, 0) > 0) return false;
    ssize_t size = fgetxattr(written, "trusted.overlay.redirect", origin, sizeof origin - 1);
    if (size < 0) return true;
    origin[size] = '\0';
    return strcmp(origin, path) == 0 || strcmp(origin, name) == 0;
}

static int open_folder(int above, const char *name) {
    return openat(above, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_NOATIME);
}

static int survey(const struct place *p);

static int descend(const struct place *above, const char *name) {
    if (above->depth == MOST_DEPTH) return call->step = "depth", errno = ELOOP, -1;
    struct place p = {open_folder(above->now, name), open_folder(above->then, name),
                      open_folder(above->written, name), false, strlen(path), above->depth + 1};
    p.in_place = above->in_place && stays_in_place(p.written, name);
    int result = survey(&p);
    close_fd(&p.now);
    close_fd(&p.then);
    close_fd(&p.written);
    return result;
}

static int compare(const struct place *p, const char *name) {
    struct stat new, old;
    bool is = fstatat(p->now, name, &new, AT_SYMLINK_NOFOLLOW) == 0;
    bool was = fstatat(p->then, name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (p->length + (size_t)sprintf(path + p->length, "/%s", name) < strlen(top)) {
        if (is && S_ISLNK(new.st_mode) && !(was && S_ISDIR(old.st_mode))) return call->step = path, errno = EMLINK, -1;
        return descend(p, name);
    }
    if (is && was && differs(p, name, &new, &old) && report(CHANGED, &new) < 0) return -1;
    if (is != was && report(is ? ADDED : DELETED, is ? &new : &old) < 0) return -1;
    return is && S_ISDIR(new.st_mode) ? descend(p, name) : 0;
}

/* Of the names in `folder`, those that are not in `unless_in`. */
static int compare_each(const struct place *p, int folder, int unless_in) {
    DIR *names = folder < 0 ? NULL : fdopendir(dup(folder));
    struct stat other;
    int result = 0;
    for (struct dirent *entry; names && result == 0 && (entry = readdir(names));) {
        const char *name = entry->d_name;
        if (strcmp(name, ".") && strcmp(name, "..") && fstatat(unless_in, name, &other, AT_SYMLINK_NOFOLLOW) < 0)
            result = compare(p, name);
    }
    int error = errno;
    if (names) closedir(names);
    return errno = error, result;
}

static int survey(const struct place *p) {
    if (p->length < strlen(top)) {
        char name[NAME_MAX + 1];
        const char *rest = top + p->length + 1;
        snprintf(name, sizeof name, "%.*s", (int)strcspn(rest, "/"), rest);
        return compare(p, name);
    }
    if (p->in_place) return compare_each(p, p->written, -1);
    return compare_each(p, p->now, -1) < 0 ? -1 : compare_each(p, p->then, p->now);
}

int vm_changes(struct vm_call *given, struct reader *r) {
    struct stat new, old;
    call = given;
    top = get_str(r);
    if (r->bad || *top != '/') return errno = EPROTO, -1;
    if (!top[1]) top = "";
    call->step = "template";
    if (unshare(CLONE_NEWNS) < 0 || vm_mount_template("/template") < 0) return -1;
    struct place root = {open_folder(AT_FDCWD, VM_ROOT), open_folder(AT_FDCWD, "/template"),
                         open_folder(AT_FDCWD, VM_DISK "/upper"), true, 0, 0};
    if (fstat(root.now, &new) < 0 || fstat(root.then, &old) < 0) return -1;
    if (!*top && !same_owner(&new, &old) && report(CHANGED, &new) < 0) return -1;
    return survey(&root);
}
