/* The sandbox inside a microVM: its root, its cgroup, and its agent. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vm.h"

#define SPARE_PROCESSES 32 /* so that root can run a command after another user's fork bomb */
#define OPEN_FILES 65536
#define MOST_OPEN_FILES (1 << 20)
/* These match a container's, for the reasons in server/runtime/stage.py. */
#define FOR_SANDBOX "index=on,redirect_dir=on"
#define FOR_LAYER "index=off,redirect_dir=off,volatile"

static char lowers[3800];

/* The kit's serial is 0, and the layers' count from 1, highest first. */
static void mount_disks(void) {
    glob_t found;
    int layers = 0;
    vm_must(glob("/sys/block/vd*/serial", 0, NULL, &found) ? (errno = ENODEV, -1) : 0, "find its disks");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char serial[24] = "", device[32], target[32];
        const char *name = found.gl_pathv[i] + strlen("/sys/block/");
        int fd = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        vm_must((int)read(fd, serial, sizeof serial - 1), "find its disks");
        close(fd);
        bool own = strcmp(serial, "own") == 0, layer = atoi(serial) > 0;
        snprintf(device, sizeof device, "/dev/%.*s", (int)strcspn(name, "/"), name);
        snprintf(target, sizeof target, layer ? "/layer-%d" : own ? VM_DISK : VM_KIT, atoi(serial));
        mkdir(target, 0755);
        if (own)
            vm_must(mount(device, target, "ext4", 0, "noinit_itable,discard,errors=remount-ro"), "mount its disk");
        else
            vm_must(mount(device, target, "erofs", MS_RDONLY, NULL), "mount its template");
        layers += layer;
    }
    globfree(&found);
    for (int number = 1, used = 0; number <= layers; number++)
        used += snprintf(lowers + used, sizeof lowers - (size_t)used, "%s/layer-%d", used ? ":" : "", number);
}

void vm_mount_root(void) {
    char options[4096];
    bool for_layer = vm_setting("for_layer");
    mount_disks();
    mkdir(VM_ROOT, 0755);
    snprintf(options, sizeof options,
             "lowerdir=%s%s,upperdir=" VM_DISK "/upper,workdir=" VM_DISK "/work,metacopy=off,%s", lowers,
             for_layer ? "" : ":" VM_KIT, for_layer ? FOR_LAYER : FOR_SANDBOX);
    vm_must(mount("overlay", VM_ROOT, "overlay", 0, options), "mount its files");
}

/* The root of a sandbox that has changed nothing. An empty folder stands for the upper one. */
int vm_mount_template(const char *target) {
    char options[4096];
    mkdir("/blank", 0755);
    mkdir(target, 0755);
    snprintf(options, sizeof options, "lowerdir=/blank:%s:" VM_KIT ",redirect_dir=follow,metacopy=off", lowers);
    return mount("overlay", target, "overlay", MS_RDONLY, options);
}

static bool is_empty(const char *path) {
    DIR *folder = opendir(path);
    int entries = 0;
    while (folder && entries <= 2 && readdir(folder)) entries++;
    if (folder) closedir(folder);
    return entries == 2;
}

/* A container engine needs an overlay of its own, and no overlay can be another's upper layer. */
static void give_plain_folders(int disk) {
    static const char *const names[] = {"docker", "containerd", "containers"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char source[64], target[64];
        snprintf(source, sizeof source, "/proc/self/fd/%d/%s", disk, names[i]);
        snprintf(target, sizeof target, "/var/lib/%s", names[i]);
        if (!is_empty(target)) continue;
        mkdirat(disk, names[i], 0711);
        mount(source, target, NULL, MS_BIND, NULL);
    }
}

static void mount_new(const char *kind, const char *target, unsigned long flags, const char *options) {
    mkdir(target, 0755); /* an image need not have it */
    vm_must(mount(kind, target, kind, MS_NOSUID | flags, options), "mount the sandbox's filesystems");
}

static void limit(int resource, rlim_t soft, rlim_t hard) {
    vm_must(setrlimit(resource, &(struct rlimit){soft, hard}), "set its limits");
}

/* The agent sits in a leaf, since a group that holds processes cannot give Docker controllers. */
static void enter_cgroup(rlim_t processes) {
    const char *what = "make its cgroup", *controllers = "+cpu +cpuset +io +memory +pids";
    char most[24];
    snprintf(most, sizeof most, "%llu", (unsigned long long)processes + SPARE_PROCESSES);
    vm_must(vm_write("/cgroup/cgroup.subtree_control", controllers), what);
    vm_must(mkdir(VM_CGROUP, 0755), what);
    vm_must(vm_write(VM_CGROUP "/pids.max", most), what);
    vm_must(vm_write(VM_CGROUP "/cgroup.procs", "0"), what);
    vm_must(unshare(CLONE_NEWCGROUP), what);
    vm_must(mkdir(VM_CGROUP "/commands", 0755), what);
    vm_must(vm_write(VM_CGROUP "/commands/cgroup.procs", "0"), what);
    vm_must(vm_write(VM_CGROUP "/cgroup.subtree_control", controllers), what);
}

static _Noreturn void become_agent(int listener) {
    const char *what = "enter the sandbox";
    rlim_t processes = vm_setting("processes");
    char shm[40], number[16];
    snprintf(shm, sizeof shm, "mode=1777,size=%llum", (unsigned long long)vm_setting("shm_mb"));
    snprintf(number, sizeof number, "%d", listener);

    int program = vm_must(open("/init", O_PATH | O_CLOEXEC), what);
    int disk = vm_must(open(VM_DISK, O_PATH | O_CLOEXEC), what);
    vm_must(setns(vm_network, CLONE_NEWNET), what);
    enter_cgroup(processes);
    /* Moved over the initramfs, it is a true root, from which pivot_root works. */
    vm_must(chdir(VM_ROOT), what);
    vm_must(mount(".", "/", NULL, MS_MOVE, NULL), what);
    vm_must(chroot("."), what);
    mount_new("proc", "/proc", MS_NODEV | MS_NOEXEC, NULL);
    mount_new("sysfs", "/sys", MS_NODEV | MS_NOEXEC, NULL);
    mount_new("cgroup2", "/sys/fs/cgroup", MS_NODEV | MS_NOEXEC, NULL);
    mount_new("devtmpfs", "/dev", 0, NULL);
    mount_new("devpts", "/dev/pts", MS_NOEXEC, "ptmxmode=0666,mode=0620,gid=5");
    mount_new("tmpfs", "/dev/shm", MS_NODEV, shm);
    mount_new("mqueue", "/dev/mqueue", MS_NODEV | MS_NOEXEC, NULL);
    if (!vm_setting("for_layer")) give_plain_folders(disk);

    limit(RLIMIT_NOFILE, OPEN_FILES, MOST_OPEN_FILES);
    limit(RLIMIT_NPROC, processes, processes);
    limit(RLIMIT_CORE, 0, RLIM_INFINITY);
    vm_must(fcntl(listener, F_SETFD, 0), what);
    char *argv[] = {"sandlot-agent", number, NULL}, *envp[] = {NULL};
    syscall(SYS_execveat, program, "", argv, envp, AT_EMPTY_PATH);
    vm_must(-1, "start its agent");
    abort();
}

/* Returns once the agent runs, or has failed to. */
pid_t vm_start_agent(int listener) {
    int flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_VFORK | SIGCHLD;
    pid_t pid = vm_must((int)syscall(SYS_clone, flags, 0, 0, 0, 0), "start its agent");
    if (pid == 0) become_agent(listener);
    return pid;
}
