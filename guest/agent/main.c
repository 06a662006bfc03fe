/* Sandlot's guest agent: PID 1 of every sandbox. It starts each command, keeps its output, and
 * does each file operation, on behalf of the server. */
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <sys/stat.h>

#include "command.h"
#include "loop.h"
#include "operations.h"
#include "vm.h"

static void op_hello(struct conn *c, struct reader *r) {
    (void)r;
    size_t mark = frame_begin(&c->out, FRAME_OK);
    put_u32(&c->out, PROTOCOL_VERSION);
    frame_end(&c->out, mark);
}

static handler *find_handler(enum frame type) {
    static handler *const handlers[] = {
        [OP_HELLO] = op_hello,
        [OP_ACCOUNTS] = op_accounts,
        [OP_START] = op_start,
        [OP_ATTACH] = op_attach,
        [OP_COMMANDS] = op_commands,
        [OP_SIGNAL] = op_signal,
        [OP_INPUT] = op_input,
        [OP_CLOSE_STDIN] = op_close_stdin,
        [OP_RESIZE] = op_resize,
        [OP_STAT] = op_stat,
        [OP_LIST] = op_list,
        [OP_MAKE_DIR] = op_make_dir,
        [OP_MOVE] = op_move,
        [OP_REMOVE] = op_remove,
        [OP_READ] = op_read,
        [OP_WRITE] = op_write,
        [OP_WATCH] = op_watch,
        [OP_WATCH_POLL] = op_watch_poll,
        [OP_WATCH_REMOVE] = op_watch_remove,
        [OP_CONFIRM] = op_confirm,
        [OP_EXIT_OF] = op_exit_of,
    };
    return type < sizeof handlers / sizeof *handlers ? handlers[type] : NULL;
}

int main(int argc, char **argv) {
    if (strcmp(argv[0], "/init") == 0) vm_init();
    if (strcmp(argv[0], VM_MODPROBE) == 0) return vm_modprobe(argv[argc - 1]);

    /* The kernel shields PID 1 from signals sent inside. What shields it from ptrace is a capability
     * that no command can get, since CRIU cannot save an undumpable PID 1 a second time. */
    prctl(PR_CAPBSET_DROP, CAP_WAKE_ALARM);
    umask(022);
    /* An ignored signal would be inherited by every command, from whoever started the server.
     * glibc's posix_spawn leaves its own two ignored, and its `signal` will not touch those. */
    static const unsigned long by_default[4];
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, by_default, NULL, (NSIG - 1) / 8);
    signal(SIGPIPE, SIG_IGN);
    if (commands_init() < 0 || conns_listen(argc > 1 ? atoi(argv[1]) : -1, find_handler) < 0) {
        perror("sandlot-agent");
        return 1;
    }
    for (;;) {
        conns_turn();
        commands_turn();
        watches_turn();
        loop_wait();
    }
}
