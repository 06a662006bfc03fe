/* The whole agent as a libFuzzer target. It does the file operations that it is sent, so agent.py
 * runs it in a sandbox, as a user who can write only to the temporary folders.
 *
 * An input is a series of frames, each after a byte that says which of four connections carries it
 * and how. The functions named __wrap_* take the place of the C library's, by the linker's --wrap. */
#define main agent_main
#include "main.c"
#undef main
#include "command.c"

#include <ftw.h>
#include <sys/socket.h>
#include <sys/un.h>

#define FOLDER "/tmp/f"
#define CONNECTIONS 4
#define FRAMES 24
enum { THEN_WAIT = 0x20, THEN_CLOSE = 0x40, IN_HALVES = 0x80 };

/* The sandbox's own agent has the usual name. */
static const struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = "\0fuzzed"};
static int clients[CONNECTIONS] = {-1, -1, -1, -1}, patience_ms;

int __real_bind(int, const struct sockaddr *, socklen_t);
int __wrap_bind(int fd, const struct sockaddr *given, socklen_t size) {
    return __real_bind(fd, (const struct sockaddr *)&address, sizeof address);
}

int __wrap_getsockopt(int fd, int level, int name, void *peer, socklen_t *size) {
    memset(peer, 0, *size); /* as for a peer outside the sandbox */
    return 0;
}

int __real_poll(struct pollfd *, nfds_t, int);
int __wrap_poll(struct pollfd *fds, nfds_t count, int ms) { return __real_poll(fds, count, patience_ms); }

int __wrap_setgroups(size_t count, const gid_t *groups) { return 0; }

/* No program is run. Every command is a cat. */
int __wrap_execvp(const char *file, char *const argv[]) {
    char bytes[4096];
    if (!*file) return errno = ENOENT, -1;
    closefrom(3);
    for (ssize_t size; (size = read(0, bytes, sizeof bytes)) > 0;)
        if (write(1, bytes, (size_t)size) < 0) break;
    _exit(0);
}

static void turns(int count) {
    static char unread[1 << 16];
    while (count--) {
        conns_turn();
        commands_turn();
        watches_turn();
        loop_wait();
        for (int i = 0; i < CONNECTIONS; i++)
            if (clients[i] >= 0 && recv(clients[i], unread, sizeof unread, 0) == 0) close_fd(&clients[i]);
    }
}

static bool any_command(bool starting) {
    for (struct command *c = commands; c; c = c->next)
        if (starting ? c->child.report >= 0 : !c->ended) return true;
    return false;
}

static void wait_for_commands(bool starting) {
    for (patience_ms = 1; any_command(starting);) turns(1);
    patience_ms = 0;
}

static void deliver(uint8_t how, const uint8_t *frame, size_t size) {
    int *fd = &clients[how % CONNECTIONS];
    if (*fd < 0) {
        *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (connect(*fd, (const struct sockaddr *)&address, sizeof address) < 0) abort();
    }
    size_t first = how & IN_HALVES ? size / 2 : size;
    send(*fd, frame, first, 0);
    turns(1);
    send(*fd, frame + first, size - first, 0);
    turns(2);
    wait_for_commands(true);
    if (how & THEN_WAIT && commands) usleep(500);
    if (how & THEN_CLOSE) close_fd(fd);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    remove(path);
    return 0;
}

static void start_afresh(void) {
    for (int i = 0; i < CONNECTIONS; i++) close_fd(&clients[i]);
    for (struct command *c = commands; c; c = c->next)
        if (!c->ended) kill(c->child.pid, SIGKILL);
    wait_for_commands(false);
    turns(3);
    for (struct command **link = &commands, *c; (c = *link);) {
        if (c->holders) {
            link = &c->next;
            continue;
        }
        *link = c->next;
        close_fd(&c->child.output[0]);
        close_fd(&c->child.output[1]);
        forget(c);
    }
    nftw(FOLDER, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    mkdir(FOLDER, 0755);
    if (chdir(FOLDER) == 0 && symlink("a", "link") == 0) mkfifo("fifo", 0644);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    if (!getenv("IN_A_SANDBOX") || geteuid() == 0) {
        fputs("this changes files at random; run it through scripts/fuzz\n", stderr);
        exit(1);
    }
    signal(SIGPIPE, SIG_IGN);
    if (commands_init() < 0 || conns_listen(-1, find_handler) < 0) abort();
    start_afresh();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct reader input = {data, size, false};
    for (int frames = 0; input.left > 1 && frames < FRAMES; frames++) {
        uint8_t how = get_u8(&input);
        struct reader header = input;
        size_t length = FRAME_HEADER + (size_t)get_u32(&header);
        if (length > input.left) length = input.left;
        deliver(how, input.at, length);
        input.at += length;
        input.left -= length;
    }
    start_afresh();
    return 0;
}
