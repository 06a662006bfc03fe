#include "notify.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loop.h"
#include "path.h"

#define QUEUE_MAX (4u << 20)
#define READS_PER_TURN 64
#define REMEMBERED_MAX (16u << 10)
#define WATCHED \
    (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_DELETE_SELF | IN_MOVE_SELF | \
     IN_ONLYDIR | IN_EXCL_UNLINK)

struct folder {
    int wd;
    char *name;       /* relative to the root */
    struct buf found; /* "/a/b/": names that a scan reported, and that inotify may report again */
};

static void emit(struct notifier *n, enum event event, const char *name) {
    char path[PATH_MAX];
    if (!n->error && buf_size(&n->events) > QUEUE_MAX) n->error = ENOBUFS;
    if (n->error) return;
    size_t mark = frame_begin(&n->events, FRAME_ITEM);
    put_u8(&n->events, (uint8_t)event);
    put_str(&n->events, name);
    if (n->with_entries && event != EVENT_REMOVE && event != EVENT_RENAME &&
        join(path, n->root, name) == 0)
        put_entry(&n->events, path);
    frame_end(&n->events, mark);
}

static int compare_wd(const void *wd, const void *folder) {
    return *(const int *)wd - ((const struct folder *)folder)->wd;
}

static struct folder *find(const struct notifier *n, int wd) {
    return n->count ? bsearch(&wd, n->folders, n->count, sizeof *n->folders, compare_wd) : NULL;
}

static void add_folder(struct notifier *n, const char *name) {
    char path[PATH_MAX];
    bool is_root = !*name;
    int wd = join(path, n->root, name) < 0
                 ? -1
                 : inotify_add_watch(n->fd, path, WATCHED | (is_root ? 0 : IN_DONT_FOLLOW));
    if (wd < 0 && (is_root || (errno != ENOENT && errno != ENOTDIR && errno != EACCES)))
        n->error = errno;
    if (wd < 0 || find(n, wd)) return;
    if (n->count == n->capacity) {
        n->capacity = n->capacity * 2 + 4;
        n->folders = xrealloc(n->folders, n->capacity * sizeof *n->folders);
    }
    n->folders[n->count++] = (struct folder){.wd = wd, .name = xstrdup(name)};
}

static void remember(struct buf *found, const char *name) {
    if (buf_size(found) > REMEMBERED_MAX) return; /* at worst, an event is reported twice */
    if (buf_size(found) == 0) put_u8(found, '/');
    put_raw(found, name, strlen(name));
    put_u8(found, '/');
}

/* True, once, for a name that was remembered. */
static bool recall(struct buf *found, const char *name) {
    char needle[NAME_MAX + 3] = "/";
    size_t size = (size_t)(stpcpy(stpcpy(needle + 1, name), "/") - needle);
    uint8_t *at = buf_size(found) ? memmem(buf_bytes(found), buf_size(found), needle, size) : NULL;
    if (at) memset(at, '/', size);
    return at;
}

static void scan(struct notifier *n, size_t index, bool report) {
    char path[PATH_MAX], name[PATH_MAX];
    DIR *folder = join(path, n->root, n->folders[index].name) < 0 ? NULL : opendir(path);
    if (!folder) return;
    for (struct dirent *entry; !n->error && (entry = next_child(folder));) {
        struct stat status;
        if (!report && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN) continue;
        if (join(name, n->folders[index].name, entry->d_name) < 0 || join(path, n->root, name) < 0 ||
            lstat(path, &status) < 0)
            continue;
        if (report) {
            remember(&n->folders[index].found, entry->d_name);
            emit(n, EVENT_CREATE, name);
            if (S_ISREG(status.st_mode) && status.st_size > 0) emit(n, EVENT_WRITE, name);
        }
        if (S_ISDIR(status.st_mode)) add_folder(n, name);
    }
    closedir(folder);
}

/* A new folder may have been filled before its watch was armed, so what it holds is reported. */
static void add_tree(struct notifier *n, const char *name, bool report) {
    size_t next = n->count;
    add_folder(n, name);
    while (n->recursive && !n->error && next < n->count) scan(n, next++, report);
}

static void free_folder(struct folder *folder) {
    free(folder->name);
    buf_free(&folder->found);
}

static void drop_tree(struct notifier *n, const char *name) {
    size_t length = strlen(name), kept = 0;
    for (size_t i = 0; i < n->count; i++) {
        struct folder *folder = &n->folders[i];
        if (strncmp(folder->name, name, length) || (folder->name[length] && folder->name[length] != '/')) {
            n->folders[kept++] = *folder;
            continue;
        }
        inotify_rm_watch(n->fd, folder->wd);
        free_folder(folder);
    }
    n->count = kept;
}

static void translate(struct notifier *n, const struct inotify_event *event) {
    char name[PATH_MAX];
    uint32_t mask = event->mask;
    if (mask & IN_Q_OVERFLOW) n->error = ENOBUFS;
    struct folder *folder = find(n, event->wd);
    if (!folder) return;
    if (mask & IN_IGNORED) {
        free_folder(folder);
        memmove(folder, folder + 1, (size_t)(n->folders + --n->count - folder) * sizeof *folder);
        return;
    }
    if (event->len == 0 && *folder->name) return; /* its parent reports the same */
    if (event->len && strncmp(event->name, SPOOL_PREFIX, sizeof SPOOL_PREFIX - 1) == 0) return;
    if (join(name, folder->name, event->len ? event->name : ".") < 0) return;

    bool known = event->len && (mask & (IN_CREATE | IN_DELETE | IN_MOVE)) &&
                 recall(&folder->found, event->name);
    if (mask & (IN_CREATE | IN_MOVED_TO)) {
        if (!known) emit(n, EVENT_CREATE, name);
        if ((mask & IN_ISDIR) && n->recursive) add_tree(n, name, true);
    } else if (mask & (IN_MOVED_FROM | IN_MOVE_SELF)) {
        emit(n, EVENT_RENAME, name);
        if (mask & IN_ISDIR) drop_tree(n, name);
    } else if (mask & (IN_DELETE | IN_DELETE_SELF)) {
        emit(n, EVENT_REMOVE, name);
    } else if (mask & IN_MODIFY) {
        emit(n, EVENT_WRITE, name);
    } else if (mask & IN_ATTRIB) {
        emit(n, EVENT_CHMOD, name);
    }
}

void notifier_read(struct notifier *n) {
    _Alignas(struct inotify_event) char bytes[16 << 10];
    for (int i = 0; i < READS_PER_TURN && !n->error; i++) {
        ssize_t size = read(n->fd, bytes, sizeof bytes);
        if (size <= 0) { /* all that raced with a scan has now been seen */
            for (size_t j = 0; j < n->count; j++) buf_free(&n->folders[j].found);
            return;
        }
        for (char *at = bytes; at < bytes + size;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            translate(n, event);
            at += sizeof *event + event->len;
        }
    }
}

void notifier_open(struct notifier *n, const char *root, bool recursive, bool with_entries) {
    *n = (struct notifier){.root = xstrdup(root), .recursive = recursive, .with_entries = with_entries};
    n->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (n->fd < 0)
        n->error = errno;
    else
        add_tree(n, "", false);
}

void notifier_close(struct notifier *n) {
    for (size_t i = 0; i < n->count; i++) free_folder(&n->folders[i]);
    free(n->folders);
    free(n->root);
    buf_free(&n->events);
    close_fd(&n->fd);
}
