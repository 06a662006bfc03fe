/* Hands the server the account files, unless it already has them as they are now. */
#include <fcntl.h>
#include <unistd.h>

#include "loop.h"
#include "operations.h"

#define ACCOUNT_FILE_MAX (256u << 10)

static void read_file(const char *path, struct buf *content) {
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    while (buf_size(content) < ACCOUNT_FILE_MAX) {
        ssize_t size = read(fd, buf_reserve(content, 4096), 4096);
        if (size <= 0) break;
        content->end += (size_t)size;
    }
    close_fd(&fd);
}

/* FNV-1a. It only has to notice change: whoever can forge these files is root already. */
static uint64_t hash(uint64_t value, const struct buf *content) {
    for (size_t i = 0; i < buf_size(content); i++)
        value = (value ^ buf_bytes(content)[i]) * 0x100000001b3;
    return value;
}

static uint64_t read_accounts(struct buf *passwd, struct buf *group) {
    read_file("/etc/passwd", passwd);
    read_file("/etc/group", group);
    return hash(hash(0xcbf29ce484222325, passwd), group);
}

uint64_t accounts_stamp(void) {
    struct buf passwd = {0}, group = {0};
    uint64_t stamp = read_accounts(&passwd, &group);
    buf_free(&passwd);
    buf_free(&group);
    return stamp;
}

void op_accounts(struct conn *c, struct reader *r) {
    uint64_t known = get_u64(r);
    if (conn_refuse_bad(c, r)) return;
    struct buf passwd = {0}, group = {0};
    uint64_t stamp = read_accounts(&passwd, &group);

    size_t mark = frame_begin(&c->out, FRAME_OK);
    put_u64(&c->out, stamp);
    if (stamp != known) {
        put_bytes(&c->out, buf_bytes(&passwd), buf_size(&passwd));
        put_bytes(&c->out, buf_bytes(&group), buf_size(&group));
    }
    frame_end(&c->out, mark);
    buf_free(&passwd);
    buf_free(&group);
}
