/* A connection to one of the sandbox's ports, carried over the init's link. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loop.h"
#include "vm.h"

static int connect_to(const void *address, socklen_t size) {
    struct sockaddr_storage own;
    socklen_t own_size = sizeof own;
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0), on = 1;
    if (connect(fd, address, size) < 0 || getsockname(fd, (struct sockaddr *)&own, &own_size) < 0 ||
        memcmp(&own, address, size) == 0) /* TCP can dial itself */
        close_fd(&fd);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

struct direction {
    int from, to;
    size_t start, end;
    bool ended;
    uint8_t bytes[64 << 10];
};

/* Returns false if either side has failed. */
static bool carry(struct direction *d) {
    if (d->start == d->end && !d->ended) {
        ssize_t got = recv(d->from, d->bytes, sizeof d->bytes, MSG_DONTWAIT);
        if (got < 0) return errno == EAGAIN;
        d->start = 0;
        d->end = (size_t)got;
        if ((d->ended = got == 0)) shutdown(d->to, SHUT_WR);
    }
    if (d->start == d->end) return true;
    ssize_t sent = send(d->to, d->bytes + d->start, d->end - d->start, MSG_DONTWAIT);
    if (sent >= 0) d->start += (size_t)sent;
    else if (errno != EAGAIN) d->start = d->end, d->ended = true; /* its reply may still be there to read */
    return true;
}

static struct pollfd awaited(const struct direction *d) {
    if (d->start < d->end) return (struct pollfd){.fd = d->to, .events = POLLOUT};
    return (struct pollfd){.fd = d->ended ? -1 : d->from, .events = POLLIN};
}

static _Noreturn void relay(int server, int guest) {
    static struct direction in, out;
    in.from = out.to = server;
    in.to = out.from = guest;
    while (!(in.ended && out.ended)) {
        /* A reset from the server must be seen even while neither direction waits on it. */
        struct pollfd fds[] = {awaited(&in), awaited(&out), {.fd = out.ended ? -1 : server}};
        poll(fds, 3, -1);
        if (fds[2].revents & (POLLERR | POLLHUP) || !carry(&in) || !carry(&out)) {
            for (int i = 0; i < 2; i++)
                setsockopt(i ? server : guest, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
            break;
        }
    }
    _exit(0);
}

int vm_dial(struct vm_call *call, struct reader *r) {
    uint16_t port = htons((uint16_t)get_u32(r));
    bool loopback = get_u8(r);
    if (r->bad) return errno = EPROTO, -1;
    if (setns(vm_network, CLONE_NEWNET) < 0) return -1;
    struct sockaddr_in local = {AF_INET, port, {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_in6 local6 = {.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    struct sockaddr_in own = {AF_INET, port, {inet_addr(VM_OWN_ADDRESS)}, {0}};
    int fd = loopback ? connect_to(&local, sizeof local) : -1;
    if (fd < 0 && loopback) fd = connect_to(&local6, sizeof local6);
    if (fd < 0) fd = connect_to(&own, sizeof own);
    call->step = "connect";
    if (fd < 0) return errno = ECONNREFUSED, -1;
    frame_end(&call->out, frame_begin(&call->out, FRAME_OK));
    if (vm_flush(call) < 0) return -1;
    relay(call->fd, fd);
}
