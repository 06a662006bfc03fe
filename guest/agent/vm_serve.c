/* The init's loop. Operations that change the sandbox's state take effect in the order in which
 * they came. Those that can take long have a process each. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"
#include "vm.h"

#define SERVER_ADDRESS "169.254.1.1"
#define FREEZE_MS 1000 /* one that waits on a frozen FUSE daemon never freezes, nor runs */
#define VOLUMES_SECONDS 20

int vm_flush(struct vm_call *call) {
    while (buf_size(&call->out) > 0) {
        ssize_t sent = write(call->fd, buf_bytes(&call->out), buf_size(&call->out));
        if (sent < 0) return -1;
        buf_consume(&call->out, (size_t)sent);
    }
    return 0;
}

static bool has_text(int fd, const char *wanted) {
    char text[128] = "";
    return pread(fd, text, sizeof text - 1, 0) < 0 || strstr(text, wanted);
}

static int freeze(struct vm_call *call, struct reader *r) {
    (void)call, (void)r;
    if (vm_write(VM_CGROUP "/cgroup.freeze", "1") < 0) return -1;
    struct pollfd events = {.fd = open(VM_CGROUP "/cgroup.events", O_RDONLY | O_CLOEXEC), .events = POLLPRI};
    for (uint64_t end = now_ms() + FREEZE_MS; !has_text(events.fd, "frozen 1") && now_ms() < end;)
        poll(&events, 1, 2); /* the kernel holds a second notice back for 10 ms */
    close_fd(&events.fd);
    return 0;
}

/* Copies of one saved machine have the same generator until this. */
static int renew(struct vm_call *call, struct reader *r) {
    uint64_t ns = get_u64(r);
    size_t size;
    const uint8_t *seed = get_bytes(r, &size);
    if (r->bad) return errno = EPROTO, -1;
    call->step = "clock";
    struct timespec now = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
    if (clock_settime(CLOCK_REALTIME, &now) < 0) return -1;

    call->step = "random";
    struct rand_pool_info *pool = xcalloc(1, sizeof *pool + size);
    pool->entropy_count = 8 * (int)size;
    pool->buf_size = (int)size;
    memcpy(pool->buf, seed, size);
    int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    int result = fd < 0 || ioctl(fd, RNDADDENTROPY, pool) < 0 ? -1 : ioctl(fd, RNDRESEEDCRNG, 0);
    close_fd(&fd);
    free(pool);
    return result;
}

static int thaw(struct vm_call *call, struct reader *r) {
    return renew(call, r) < 0 ? -1 : vm_write(VM_CGROUP "/cgroup.freeze", "0");
}

static int sync_disk(struct vm_call *call, struct reader *r) {
    (void)call, (void)r;
    int fd = open(VM_DISK, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -1 : syncfs(fd);
}

enum manner { IN_PLACE, AWAITED, DETACHED };

static const struct handling {
    enum frame type;
    vm_operation *operation;
    enum manner manner;
} handlings[] = {
    {OP_VM_FREEZE, freeze, IN_PLACE},
    {OP_VM_THAW, thaw, IN_PLACE},
    {OP_VM_MOUNT, vm_mount_volumes, AWAITED},
    {OP_VM_UNMOUNT, vm_unmount_volumes, AWAITED},
    {OP_VM_SYNC, sync_disk, DETACHED},
    {OP_VM_DIAL, vm_dial, DETACHED},
    {OP_VM_EXPORT, vm_export, DETACHED},
    {OP_VM_CHANGES, vm_changes, DETACHED},
};

static void answer(struct vm_call *call, int result) {
    uint32_t error = (uint32_t)errno;
    size_t mark = frame_begin(&call->out, result < 0 ? FRAME_ERROR : FRAME_OK);
    if (result < 0) {
        put_u32(&call->out, error);
        put_str(&call->out, call->step);
    }
    frame_end(&call->out, mark);
    vm_flush(call);
}

static void handle(struct vm_call *call, enum frame type, struct reader *request) {
    const struct handling *h = handlings, *end = h + sizeof handlings / sizeof *handlings;
    while (h < end && h->type != type) h++;
    if (h == end) return errno = ENOSYS, answer(call, -1);
    if (h->manner == IN_PLACE) return answer(call, h->operation(call, request));
    pid_t pid = fork();
    if (pid < 0) return answer(call, -1);
    if (pid == 0) {
        if (h->manner == AWAITED) alarm(VOLUMES_SECONDS);
        answer(call, h->operation(call, request));
        _exit(0);
    }
    if (h->manner == AWAITED) waitpid(pid, NULL, 0);
}

static bool read_exactly(int fd, void *bytes, size_t size) {
    return size == 0 || recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static void take_call(int listener) {
    struct vm_call call = {.fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC), .step = "request"};
    /* A saved machine may hold a connection whose server is gone. */
    setsockopt(call.fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 2}, sizeof(struct timeval));
    uint8_t bytes[FRAME_HEADER];
    struct reader header = {bytes, sizeof bytes, false};
    if (read_exactly(call.fd, bytes, sizeof bytes)) {
        size_t size = get_u32(&header);
        uint8_t *payload = size <= FRAME_MAX ? xcalloc(1, size) : NULL;
        if (payload && read_exactly(call.fd, payload, size))
            handle(&call, get_u8(&header), &(struct reader){payload, size, false});
        free(payload);
    }
    buf_free(&call.out);
    close_fd(&call.fd);
}

/* The first one, which nothing asked for, tells the server that the machine has booted. */
static void report_usage(int fd) {
    static const struct statvfs none;
    struct statvfs disk;
    if (statvfs(VM_DISK, &disk) < 0) disk = none;
    struct vm_memory memory = vm_memory_now();

    struct buf report = {0};
    put_u64(&report, memory.used);
    put_u64(&report, memory.cache);
    put_u64(&report, (uint64_t)(disk.f_blocks - disk.f_bfree) * disk.f_frsize);
    put_u64(&report, (uint64_t)disk.f_blocks * disk.f_frsize);
    put_u64(&report, memory.unwritten);
    struct sockaddr_in server = {AF_INET, htons(VM_INIT_PORT), {inet_addr(SERVER_ADDRESS)}, {0}};
    sendto(fd, buf_bytes(&report), buf_size(&report), MSG_DONTWAIT, (struct sockaddr *)&server, sizeof server);
    buf_free(&report);
}

/* The kernel ends a pid namespace that asks for a reboot with SIGHUP, and a halt with SIGINT. */
static void reap(void) {
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid != vm_agent) continue;
        bool asked = WIFSIGNALED(status) && (WTERMSIG(status) == SIGHUP || WTERMSIG(status) == SIGINT);
        vm_halt(asked ? "it was shut down from inside" : "its agent ended");
    }
}

_Noreturn void vm_serve(void) {
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    struct pollfd fds[] = {
        {.fd = vm_listen(SOCK_STREAM | SOCK_NONBLOCK, VM_INIT_PORT), .events = POLLIN},
        {.fd = vm_listen(SOCK_DGRAM, VM_INIT_PORT), .events = POLLIN},
        {.fd = vm_must(signalfd(-1, &children, SFD_CLOEXEC), "watch its agent"), .events = POLLIN},
        {.fd = vm_watch_pressure(), .events = POLLPRI},
    };
    reap();
    report_usage(fds[1].fd);
    for (struct signalfd_siginfo spare;;) {
        if (poll(fds, sizeof fds / sizeof *fds, -1) < 0) continue;
        if (fds[0].revents) take_call(fds[0].fd);
        if (fds[1].revents && recv(fds[1].fd, &spare, 1, MSG_DONTWAIT) >= 0) report_usage(fds[1].fd);
        if (fds[2].revents && read(fds[2].fd, &spare, sizeof spare) > 0) reap();
        if (fds[3].revents & POLLPRI) vm_relieve_pressure();
    }
}
