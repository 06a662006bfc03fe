/* Operations on a file's content: read and write. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "loop.h"
#include "operations.h"
#include "path.h"
#include "receipts.h"

#define READ_CHUNK (1u << 20)
#define HUGE_FILE (256 << 20)
#define DROP_STEP (8 << 20)
#define COPY_CHUNK (4u << 20)

static bool is_regular(const struct stat *status) {
    if (!S_ISREG(status->st_mode)) errno = S_ISDIR(status->st_mode) ? EISDIR : ENXIO;
    return S_ISREG(status->st_mode);
}

/* Never waits on a FIFO or a device: anything but a regular file is EISDIR or ENXIO. */
static int open_regular(const char *path, int flags, struct stat *status) {
    /* Merely opening a FIFO would wake whoever waits at its other end. */
    if (stat(path, status) == 0 && !is_regular(status)) return -1;
    int fd = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);
    if (fd >= 0 && (fstat(fd, status) < 0 || !is_regular(status))) close_fd(&fd);
    return fd;
}

struct download {
    int fd;
    uint64_t left;
    off_t size, position, dropped;
};

/* A file that is near the size of the sandbox's memory would push its own unread pages out of the
 * cache, and everything else with them. So what has been sent of a huge file is let go. */
static void drop_behind(struct download *d) {
    off_t end = (d->position - DROP_STEP) / DROP_STEP * DROP_STEP; /* the socket holds the rest */
    if (d->size < HUGE_FILE || end <= d->dropped) return;
    posix_fadvise(d->fd, d->dropped, end - d->dropped, POSIX_FADV_DONTNEED);
    d->dropped = end;
}

static ssize_t copy_content(struct conn *c, int fd, size_t want) {
    size_t mark = frame_begin(&c->out, FRAME_DATA);
    ssize_t size = read(fd, buf_reserve(&c->out, want), want);
    if (size <= 0) {
        frame_cancel(&c->out, mark);
        return size;
    }
    c->out.end += (size_t)size;
    frame_end(&c->out, mark);
    return size;
}

static bool send_content(struct conn *c) {
    struct download *d = c->state;
    size_t want = d->left < READ_CHUNK ? (size_t)d->left : READ_CHUNK;
    /* Small files are not worth a pipe, and those in /proc cannot be spliced. */
    ssize_t size = (d->size > READ_CHUNK ? conn_send_file : copy_content)(c, d->fd, want);
    if (size > 0) {
        d->left -= (uint64_t)size;
        d->position += size;
        drop_behind(d);
        return true;
    }
    if (size < 0)
        conn_fail(c, errno, "read");
    else
        conn_succeed(c);
    return false;
}

static void release_download(struct conn *c) { close_fd(&((struct download *)c->state)->fd); }

void op_read(struct conn *c, struct reader *r) {
    static const struct operation reading = {.step = send_content, .release = release_download};
    const char *path = get_str(r);
    int64_t offset = (int64_t)get_u64(r);
    uint64_t length = get_u64(r);
    if (conn_refuse_bad(c, r)) return;

    struct stat status;
    int fd = open_regular(path, O_RDONLY, &status);
    if (fd >= 0 && offset < 0) offset = offset < -status.st_size ? 0 : status.st_size + offset;
    if (fd >= 0 && offset > status.st_size) offset = status.st_size;
    if (fd < 0 || (offset > 0 && lseek(fd, offset, SEEK_SET) < 0)) {
        conn_fail(c, errno, "open");
        close_fd(&fd);
        return;
    }
    size_t mark = frame_begin(&c->out, FRAME_OK);
    put_u64(&c->out, (uint64_t)status.st_size);
    put_u64(&c->out, (uint64_t)status.st_mtim.tv_sec);
    put_u64(&c->out, (uint64_t)offset);
    put_u64(&c->out, (uint64_t)status.st_ino);
    put_u32(&c->out, (uint32_t)status.st_mtim.tv_nsec);
    frame_end(&c->out, mark);
    struct download *d = conn_continue(c, &reading, sizeof *d);
    *d = (struct download){fd, length, status.st_size, offset, offset};
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
}

/* An upload that fails leaves things as they were. A new file is removed again. An existing one is
 * not touched until all the content has reached a nameless spool file, and is then overwritten in
 * place, which keeps its mode, its links and the descriptors that others hold on it.
 *
 * Of several uploads to one file, the last to finish wins whole. */
struct upload {
    struct upload *next;
    char *path;
    int fd, spool; /* while content arrives, exactly one is open */
    struct stat status;
    char *created; /* the path to remove on failure */
    uid_t uid;
    gid_t gid;
    struct buf metadata; /* as in the request */
    bool received;
    off_t copied;
};

static struct upload *uploads;

static bool same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int open_spool(void) {
    char name[] = "/" SPOOL_PREFIX "XXXXXX"; /* overlayfs has no O_TMPFILE before Linux 6.10 */
    int fd = mkostemp(name, O_CLOEXEC);
    if (fd >= 0) unlink(name);
    return fd;
}

static int open_target(struct upload *u) {
    const int create = O_RDWR | O_CREAT; /* readable, since it may become a spool */
    u->fd = open_regular(u->path, create | O_EXCL, &u->status);
    if (u->fd < 0 && errno == ENOENT && make_parents(u->path, u->uid, u->gid) == 0)
        u->fd = open_regular(u->path, create | O_EXCL, &u->status);
    if (u->fd >= 0) {
        u->created = xstrdup(u->path);
    } else if (errno == EEXIST) {
        /* fs.protected_regular refuses O_CREAT on another's file in /tmp. A dangling link needs it. */
        u->fd = open_regular(u->path, O_WRONLY, &u->status);
        if (u->fd < 0 && errno == ENOENT && (u->fd = open_regular(u->path, create, &u->status)) >= 0)
            u->created = realpath(u->path, NULL);
    }
    return u->created ? fchown(u->fd, u->uid, u->gid) : u->fd;
}

static void remove_created(struct upload *u) {
    struct stat named;
    if (u->created && lstat(u->created, &named) == 0 && same_file(&u->status, &named))
        unlink(u->created);
    free(u->created);
    u->created = NULL;
}

/* Opens the target of a spooled upload. Fails with EINPROGRESS while another is copied into it. */
static int claim_target(struct upload *u) {
    if (open_target(u) < 0) return -1;
    for (struct upload *other = uploads; other; other = other->next) {
        if (other == u || other->fd < 0 || !same_file(&other->status, &u->status)) continue;
        close_fd(&u->fd);
        if (other->received) {
            errno = EINPROGRESS;
            return -1;
        }
        /* It is still filling a file that it made. That file becomes its spool. */
        remove_created(other);
        other->spool = other->fd;
        other->fd = -1;
        return claim_target(u);
    }
    return 0;
}

static int set_metadata(int fd, const struct buf *metadata) {
    char names[16 << 10], name[256];
    ssize_t length = flistxattr(fd, names, sizeof names);
    const char *end = names + (length > 0 ? length : 0);
    for (const char *old = names; (old = next_metadata(old, end)); old += strlen(old) + 1)
        if (fremovexattr(fd, old) < 0) return -1;

    struct reader r = {buf_bytes(metadata), buf_size(metadata), false};
    for (const char *key; *(key = get_str(&r));) {
        size_t size;
        const uint8_t *value = get_bytes(&r, &size);
        if (strlen(key) + sizeof METADATA_PREFIX > sizeof name) {
            errno = ERANGE;
            return -1;
        }
        strcpy(stpcpy(name, METADATA_PREFIX), key);
        if (fsetxattr(fd, name, value, size, 0) < 0) return -1;
    }
    return 0;
}

/* Returns 0, or an error number with the old metadata back in place. */
static int replace_metadata(const struct upload *u) {
    struct buf old = {0};
    if (!u->created) put_metadata(&old, u->path);
    int error = set_metadata(u->fd, &u->metadata) < 0 ? errno : 0;
    if (error) set_metadata(u->fd, &old);
    buf_free(&old);
    return error;
}

/* Once the old content is touched there is no way back, so the room is claimed first. */
static int reserve_room(const struct upload *u) {
    struct stat spool;
    if (fstat(u->spool, &spool) < 0) return -1;
    if (spool.st_size == 0 || fallocate(u->fd, FALLOC_FL_KEEP_SIZE, 0, spool.st_size) == 0 ||
        errno == EOPNOTSUPP)
        return 0;
    int error = errno;
    if (ftruncate(u->fd, u->status.st_size) == 0) errno = error; /* gives back what it did get */
    return -1;
}

static bool take_end(struct conn *c) {
    struct upload *u = c->state;
    if (conn_refuse_repeat(c)) return true;
    if (u->spool >= 0 && claim_target(u) < 0) {
        if (errno == EINPROGRESS) return false;
        conn_fail(c, errno, "open");
        return true;
    }
    if (u->spool >= 0 && reserve_room(u) < 0) {
        conn_fail(c, errno, "write");
        return true;
    }
    u->received = c->must_finish = true;
    int error = replace_metadata(u);
    if (error)
        conn_fail(c, error, "metadata");
    else if (u->spool >= 0 && fchown(u->fd, u->uid, u->gid) < 0)
        conn_fail(c, errno, "write");
    return true;
}

static bool take_content(struct conn *c, enum frame type, struct reader *r) {
    struct upload *u = c->state;
    r->bad |= u->received || (type != FRAME_DATA && type != FRAME_END);
    if (conn_refuse_bad(c, r)) return true;
    if (type == FRAME_END) return take_end(c);
    for (size_t done = 0; done < r->left;) {
        ssize_t size = write(u->spool >= 0 ? u->spool : u->fd, r->at + done, r->left - done);
        if (size <= 0) {
            conn_fail(c, size < 0 ? errno : EIO, "write");
            break;
        }
        done += (size_t)size;
    }
    return true;
}

static bool commit(struct conn *c) {
    struct upload *u = c->state;
    if (!u->received) return false;
    ssize_t size = u->spool < 0 ? 0 : sendfile(u->fd, u->spool, &u->copied, COPY_CHUNK);
    if (size < 0 || (size == 0 && u->spool >= 0 && ftruncate(u->fd, u->copied) < 0)) {
        conn_fail(c, errno, "write");
    } else if (size == 0) {
        free(u->created);
        u->created = NULL;
        receipt_set(c, 1);
        conn_succeed(c);
    }
    return size > 0;
}

static void release_upload(struct conn *c) {
    struct upload *u = c->state, **link = &uploads;
    while (*link != u) link = &(*link)->next;
    *link = u->next;
    if (uploads) loop_again(); /* one of them may be waiting for this file */
    remove_created(u);
    free(u->path);
    buf_free(&u->metadata);
    close_fd(&u->fd);
    close_fd(&u->spool);
}

void op_write(struct conn *c, struct reader *r) {
    static const struct operation writing = {take_content, commit, release_upload};
    const char *path = get_str(r);
    uid_t uid = get_u32(r);
    gid_t gid = get_u32(r);
    size_t size;
    const uint8_t *metadata = get_bytes(r, &size);
    if (conn_refuse_bad(c, r) || conn_refuse_repeat(c)) return;

    struct upload *u = conn_continue(c, &writing, sizeof *u);
    *u = (struct upload){.next = uploads, .path = xstrdup(path), .spool = -1, .uid = uid, .gid = gid};
    uploads = u;
    put_raw(&u->metadata, metadata, size);
    if (open_target(u) < 0) {
        conn_fail(c, errno, "open");
    } else if (!u->created) { /* it can be written, but by the end the path may name another file */
        close_fd(&u->fd);
        if ((u->spool = open_spool()) < 0) conn_fail(c, errno, "open");
    }
}
