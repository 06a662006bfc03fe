/* From the kernel's first process to a running agent. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "loop.h"
#include "vm.h"

#define HOSTNAME "e2b.local"

pid_t vm_agent;
int vm_network;

_Noreturn void vm_halt(const char *reason) {
    dprintf(2, "\nsandlot: %s\n", reason);
    tcdrain(2);
    if (getpid() == 1) reboot(RB_AUTOBOOT);
    _exit(1);
}

int vm_must(int result, const char *what) {
    if (result >= 0) return result;
    char reason[200];
    snprintf(reason, sizeof reason, "it could not %s: %s", what, strerror(errno));
    vm_halt(reason);
}

int vm_write(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    int result = fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : 0;
    close_fd(&fd);
    return result;
}

uint64_t vm_setting(const char *name) {
    const char *value = getenv(name); /* the kernel passes on what it does not know */
    return value ? strtoull(value, NULL, 10) : 0;
}

static void mount_kernel(const char *kind, const char *target) {
    mkdir(target, 0755);
    vm_must(mount(kind, target, kind, MS_NOSUID, NULL), "mount the kernel's filesystems");
}

/* udev would do this. Opening one loads its module. */
static void make_devices(void) {
    static const struct {
        const char *path;
        mode_t mode;
        unsigned minor;
    } devices[] = {
        {"/dev/fuse", 0666, 229},
        {"/dev/net/tun", 0666, 200},
        {"/dev/loop-control", 0660, 237},
        {"/dev/mapper/control", 0600, 236},
    };
    static const char *const folders[] = {"/dev/net", "/dev/mapper", "/dev/pts", "/dev/shm", "/dev/mqueue"};
    static const char *const links[][2] = {
        {"/proc/self/fd", "/dev/fd"},
        {"/proc/self/fd/0", "/dev/stdin"},
        {"/proc/self/fd/1", "/dev/stdout"},
        {"/proc/self/fd/2", "/dev/stderr"},
    };
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) mkdir(folders[i], 0755);
    for (size_t i = 0; i < sizeof devices / sizeof *devices; i++) {
        mknod(devices[i].path, S_IFCHR, 10 << 8 | devices[i].minor);
        vm_must(chmod(devices[i].path, devices[i].mode), "make its devices");
    }
    for (size_t i = 0; i < sizeof links / sizeof *links; i++)
        vm_must(symlink(links[i][0], links[i][1]), "make its devices");
}

_Noreturn void vm_init(void) {
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    mount_kernel("devtmpfs", "/dev");
    mount_kernel("proc", "/proc");
    mount_kernel("sysfs", "/sys");
    mount_kernel("cgroup2", "/cgroup");
    /* The agent and the init's helpers inherit this. Commands raise their own. */
    vm_must(vm_write("/proc/self/oom_score_adj", "-1000"), "shield its agent");
    vm_must(sethostname(HOSTNAME, sizeof HOSTNAME - 1), "set its name");
    vm_load_first_modules();
    make_devices();
    vm_mount_root();
    vm_configure_network();
    int listener = vm_listen(SOCK_STREAM | SOCK_NONBLOCK, VM_AGENT_PORT);
    vm_agent = vm_start_agent(listener);
    close(listener);
    vm_serve();
}
