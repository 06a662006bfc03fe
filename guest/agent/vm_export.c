/* What a build's step has changed, as an image's layer: a pax archive with whiteouts. The host
 * never mounts this disk, and trusts the archive no more than any other. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "loop.h"
#include "vm.h"

#define BLOCK 512
#define PIECE (256u << 10)
#define OVERLAYS "trusted.overlay."

static struct vm_call *call;
static struct buf pending;
static struct reader omitted;
static char path[PATH_MAX + NAME_MAX + 16];

static int send_pending(void) {
    size_t mark = frame_begin(&call->out, FRAME_DATA);
    put_raw(&call->out, buf_bytes(&pending), buf_size(&pending));
    frame_end(&call->out, mark);
    buf_consume(&pending, buf_size(&pending));
    return vm_flush(call);
}

static void pad(uint64_t size) {
    static const uint8_t zeros[BLOCK];
    put_raw(&pending, zeros, (size_t)(-size % BLOCK));
}

/* Whatever might not fit one is in the pax records before it. */
static void put_header(char type, unsigned mode, size_t size) {
    char header[BLOCK] = "x";
    snprintf(header + 100, 8, "%07o", mode & 07777);
    snprintf(header + 124, 12, "%011o", (unsigned)size);
    memset(header + 148, ' ', 8);
    header[156] = type;
    memcpy(header + 257, "ustar\0" "00", 8);
    unsigned sum = 0;
    for (size_t i = 0; i < BLOCK; i++) sum += (uint8_t)header[i];
    snprintf(header + 148, 7, "%06o", sum & 0777777);
    put_raw(&pending, header, BLOCK);
}

/* A record's length counts its own digits. */
static void put_record(struct buf *b, const char *prefix, const char *key, const void *value, size_t size) {
    char head[512];
    size_t rest = strlen(prefix) + strlen(key) + size + 3, length = rest + 1;
    while (rest + (size_t)snprintf(NULL, 0, "%zu", length) != length) length++;
    put_raw(b, head, (size_t)snprintf(head, sizeof head, "%zu %s%s=", length, prefix, key));
    put_raw(b, value, size);
    put_u8(b, '\n');
}

static void put_number(struct buf *b, const char *key, uint64_t number) {
    char text[24];
    put_record(b, "", key, text, (size_t)snprintf(text, sizeof text, "%llu", (unsigned long long)number));
}

static void put_xattrs(struct buf *b) {
    static char names[64 << 10], value[64 << 10];
    ssize_t all = llistxattr(path, names, sizeof names), size;
    for (char *name = names; name < names + all; name += strlen(name) + 1)
        if (!strchr(name, '=') && strncmp(name, OVERLAYS, sizeof OVERLAYS - 1) &&
            (size = lgetxattr(path, name, value, sizeof value)) >= 0)
            put_record(b, "SCHILY.xattr.", name, value, (size_t)size);
}

/* `status` is NULL for a whiteout. */
static void put_entry(char type, const char *name, const struct stat *status, const char *link) {
    struct buf records = {0};
    put_record(&records, "", "path", name, strlen(name));
    if (link) put_record(&records, "", "linkpath", link, strlen(link));
    if (status) {
        char time[48];
        snprintf(time, sizeof time, "%lld.%09ld", (long long)status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
        put_record(&records, "", "mtime", time, strlen(time));
        put_number(&records, "uid", status->st_uid);
        put_number(&records, "gid", status->st_gid);
        if (type == '0') put_number(&records, "size", (uint64_t)status->st_size);
        put_xattrs(&records);
    }
    put_header('x', 0, buf_size(&records));
    put_raw(&pending, buf_bytes(&records), buf_size(&records));
    pad(buf_size(&records));
    put_header(type, status ? status->st_mode : 0, 0);
    buf_free(&records);
}

static void put_whiteout(size_t folder_length, const char *name) {
    char marked[sizeof path + 16];
    snprintf(marked, sizeof marked, "%.*s/.wh.%s", (int)folder_length, path, name);
    put_entry('0', marked, NULL, NULL);
}

static int put_file(const struct stat *status) {
    int fd = open(path, O_RDONLY | O_NOATIME);
    put_entry('0', path, status, NULL);
    for (uint64_t left = (uint64_t)status->st_size; left > 0;) {
        size_t size = left < PIECE ? (size_t)left : PIECE;
        ssize_t got = fd < 0 ? -1 : read(fd, buf_reserve(&pending, size), size);
        if (got <= 0) return errno = got ? errno : EIO, -1;
        pending.end += (size_t)got;
        left -= (uint64_t)got;
        if (buf_size(&pending) >= PIECE && send_pending() < 0) return -1;
    }
    pad((uint64_t)status->st_size);
    close_fd(&fd);
    return 0;
}

struct linked {
    ino_t inode;
    char *path;
};

static int by_inode(const void *a, const void *b) {
    ino_t x = ((const struct linked *)a)->inode, y = ((const struct linked *)b)->inode;
    return (x > y) - (x < y);
}

/* The name under which this file was sent before, if it was. */
static const char *earlier_name(const struct stat *status) {
    static void *seen;
    if (status->st_nlink < 2) return NULL;
    struct linked *entry = xcalloc(1, sizeof *entry);
    entry->inode = status->st_ino;
    struct linked *first = *(struct linked **)tsearch(entry, &seen, by_inode);
    if (first == entry) return entry->path = xstrdup(path), NULL;
    free(entry);
    return first->path;
}

static bool is_omitted(void) {
    struct reader r = omitted;
    for (uint32_t left = get_count(&r); left > 0; left--)
        if (strcmp(get_str(&r), path + 1) == 0) return true;
    return false;
}

static int put_folder(size_t length);

static int put_child(size_t folder_length, const char *name) {
    static char target[PATH_MAX];
    struct stat status;
    const char *earlier;
    size_t length = folder_length + (size_t)sprintf(path + folder_length, "/%s", name);
    if (is_omitted()) return 0;
    if (lstat(path, &status) < 0) return -1;
    if (S_ISCHR(status.st_mode) && status.st_rdev == 0) {
        put_whiteout(folder_length, name);
    } else if (S_ISDIR(status.st_mode)) {
        put_entry('5', path, &status, NULL);
        if (lgetxattr(path, OVERLAYS "opaque", target, 1) == 1 && *target == 'y') put_whiteout(length, ".wh..opq");
        return put_folder(length);
    } else if (!(S_ISREG(status.st_mode) || S_ISLNK(status.st_mode) || S_ISFIFO(status.st_mode))) {
        return 0;
    } else if ((earlier = earlier_name(&status))) {
        put_entry('1', path, &status, earlier);
    } else if (S_ISLNK(status.st_mode)) {
        ssize_t size = readlink(path, target, sizeof target - 1);
        if (size < 0) return -1;
        target[size] = '\0';
        put_entry('2', path, &status, target);
    } else if (S_ISFIFO(status.st_mode)) {
        put_entry('6', path, &status, NULL);
    } else {
        return put_file(&status);
    }
    return 0;
}

static int put_folder(size_t length) {
    struct dirent **names;
    int count = scandir(path, &names, NULL, alphasort);
    for (int i = 0; i < count; free(names[i++])) {
        const char *name = names[i]->d_name;
        if (strcmp(name, ".") && strcmp(name, "..") && put_child(length, name) < 0) return -1;
        if (buf_size(&pending) >= PIECE && send_pending() < 0) return -1;
    }
    return count < 0 ? -1 : (free(names), 0);
}

/* The sandbox is frozen. The request lists the paths to leave out. */
int vm_export(struct vm_call *given, struct reader *r) {
    call = given;
    call->step = strcpy(path, ".");
    omitted = *r;
    if (chdir(VM_DISK "/upper") < 0 || put_folder(1) < 0) return -1;
    memset(buf_reserve(&pending, 2 * BLOCK), 0, 2 * BLOCK);
    pending.end += 2 * BLOCK;
    return send_pending();
}
