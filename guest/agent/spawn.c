#include "spawn.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "loop.h"

/* Makes every command a better victim for the OOM killer than the agent, or the host's processes. */
#define OOM_SCORE_ADJ "500"

static _Noreturn void fail(int report, const char *step) {
    struct failure failure = {.error = errno};
    snprintf(failure.step, sizeof failure.step, "%s", step);
    _exit(write(report, &failure, sizeof failure) < 0 ? 126 : 127);
}

static _Noreturn void become(const struct launch *launch, const int stdio[3], int report) {
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);

    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (score < 0 || write(score, OOM_SCORE_ADJ, sizeof OOM_SCORE_ADJ - 1) < 0) fail(report, "oom");
    if (setsid() < 0) fail(report, "session");
    for (int fd = 0; fd < 3; fd++)
        if (dup2(stdio[fd], fd) < 0) fail(report, "stdio");
    if (launch->input == INPUT_PTY && ioctl(0, TIOCSCTTY, 0) < 0) fail(report, "pty");
    if (setgroups(launch->group_count, launch->groups) < 0 || setgid(launch->gid) < 0 ||
        setuid(launch->uid) < 0)
        fail(report, "user");
    if (chdir(launch->cwd) < 0) fail(report, "cwd");
    environ = launch->envp; /* execvp searches this PATH */
    execvp(launch->argv[0], launch->argv);
    fail(report, "exec");
}

/* The user owns the pipe so that the process can reopen it as /dev/stdout. */
static int open_pipe(const struct launch *launch, int *read_end, int *write_end) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return -1;
    *read_end = ends[0];
    *write_end = ends[1];
    return fchown(ends[0], launch->uid, launch->gid);
}

static int open_pipes(const struct launch *launch, struct child *child, int stdio[3]) {
    int opened = launch->input == INPUT_PIPE ? open_pipe(launch, &stdio[0], &child->input)
                                             : (stdio[0] = open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (opened < 0 || open_pipe(launch, &child->output[0], &stdio[1]) < 0) return -1;
    return open_pipe(launch, &child->output[1], &stdio[2]);
}

static int open_pty(const struct launch *launch, struct child *child, int stdio[3]) {
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    struct termios modes;
    int master = child->output[0] = open("/dev/pts/ptmx", flags);
    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &launch->size) < 0 ||
        (child->input = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return -1;
    for (int i = 0; i < 3; i++)
        if ((stdio[i] = ioctl(master, TIOCGPTPEER, flags)) < 0) return -1;
    if (fchown(stdio[0], launch->uid, (gid_t)-1) < 0 || tcgetattr(stdio[0], &modes) < 0) return -1;
    modes.c_iflag |= IUTF8;
    return tcsetattr(stdio[0], TCSANOW, &modes);
}

const char *spawn(const struct launch *launch, struct child *child) {
    const char *failed = NULL;
    int stdio[3] = {-1, -1, -1}, report = -1;
    *child = (struct child){.input = -1, .output = {-1, -1}, .report = -1};

    if ((launch->input == INPUT_PTY ? open_pty : open_pipes)(launch, child, stdio) < 0 ||
        open_pipe(launch, &child->report, &report) < 0)
        failed = "stdio";
    else if ((child->pid = fork()) < 0)
        failed = "fork";
    else if (child->pid == 0)
        become(launch, stdio, report);

    close_fd(&report);
    for (int i = 0; i < 3; i++) close_fd(&stdio[i]);
    int *ours[] = {&child->input, &child->output[0], &child->output[1], &child->report};
    for (size_t i = 0; i < sizeof ours / sizeof *ours; i++) {
        if (failed) close_fd(ours[i]);
        if (*ours[i] >= 0) fcntl(*ours[i], F_SETFL, O_NONBLOCK);
    }
    return failed;
}

void signal_session(pid_t leader, int signal) {
    /* The group does not exist until the child has called setsid. */
    if (kill(-leader, signal) < 0) kill(leader, signal);

    /* Interactive shells and timeout(1) put jobs in other groups of the same session. Those get
     * the signal member by member, so that none hears it twice. SIGKILL can safely be repeated,
     * and sent to the group it also catches a fork made during this scan. */
    DIR *proc = opendir("/proc");
    if (!proc) return;
    for (struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = atoi(entry->d_name);
        if (pid <= 1 || getsid(pid) != leader) continue;
        pid_t group = getpgid(pid);
        if (group > 1 && group != leader) kill(signal == SIGKILL ? -group : pid, signal);
    }
    closedir(proc);
}
