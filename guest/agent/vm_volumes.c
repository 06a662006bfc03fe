/* Volumes, which QEMU serves by 9P as the numbered folders of one share. It cannot save a machine
 * that has them mounted. Each operation has a process of its own, which enters the sandbox. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vm.h"

#define SHARE "/volumes"
#define MOST_VOLUMES 64
#define CLONE_TREE 1   /* OPEN_TREE_CLONE */
#define FROM_THE_FD 4  /* MOVE_MOUNT_F_EMPTY_PATH */
/* With no cache, what another sandbox writes shows at once. The guest's kernel checks access. */
#define OPTIONS "trans=virtio,version=9p2000.L,msize=512000,cache=none,access=client,posixacl"

struct volumes {
    uint32_t count;
    char paths[MOST_VOLUMES][4096];
    bool read_only[MOST_VOLUMES];
};
static struct volumes volumes;

static int read_volumes(struct reader *r) {
    volumes.count = get_count(r);
    r->bad |= volumes.count > MOST_VOLUMES;
    for (uint32_t i = 0; i < volumes.count && !r->bad; i++) {
        snprintf(volumes.paths[i], sizeof *volumes.paths, "%s", get_str(r));
        volumes.read_only[i] = get_u8(r);
    }
    return r->bad ? (errno = EPROTO, -1) : 0;
}

static int enter_sandbox(void) {
    char path[40];
    snprintf(path, sizeof path, "/proc/%d/ns/mnt", vm_agent);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -1 : setns(fd, CLONE_NEWNS);
}

static dev_t device_of(const char *path) {
    struct stat found;
    return lstat(path, &found) == 0 ? found.st_dev : 0;
}

/* 0 unless it is mounted. */
static dev_t device_of_share(void) { return device_of(SHARE) == device_of("/") ? 0 : device_of(SHARE); }

/* With `insist`, what is in the way is renamed, as for a container. */
static int make_folders(char *path, bool insist) {
    for (char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char after = *end, aside[4096 + 32];
        struct stat found;
        *end = '\0';
        if (lstat(path, &found) == 0 && !S_ISDIR(found.st_mode)) {
            snprintf(aside, sizeof aside, "%s.moved-%08x", path, (unsigned)found.st_ino);
            if (!insist || rename(path, aside) < 0) return *end = after, errno = ENOTDIR, -1;
        }
        int made = mkdir(path, 0755);
        *end = after;
        if (made < 0 && errno != EEXIST) return -1;
    }
    return 0;
}

/* Those that are mounted already stay as they are. */
int vm_mount_volumes(struct vm_call *call, struct reader *r) {
    bool insist = get_u8(r);
    int trees[MOST_VOLUMES];
    if (read_volumes(r) < 0) return -1;
    call->step = "share";
    mkdir(SHARE, 0755);
    if (!device_of_share() && mount("volumes", SHARE, "9p", MS_NOSUID | MS_NODEV, OPTIONS) < 0) return -1;
    for (uint32_t i = 0; i < volumes.count; i++) {
        char source[32];
        snprintf(source, sizeof source, SHARE "/%u", i);
        if ((trees[i] = (int)syscall(SYS_open_tree, AT_FDCWD, source, CLONE_TREE)) < 0) return -1;
    }
    dev_t share = device_of_share();
    if (enter_sandbox() < 0) return -1;
    for (uint32_t i = 0; i < volumes.count; i++) {
        char *path = volumes.paths[i];
        call->step = path;
        if (device_of(path) == share) continue;
        if (make_folders(path, insist) < 0 || syscall(SYS_move_mount, trees[i], "", AT_FDCWD, path, FROM_THE_FD) < 0)
            return -1;
        /* For the error that programs expect. It is the host that enforces it. */
        if (volumes.read_only[i]) mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL);
    }
    return 0;
}

/* As a container inside the sandbox may have, in a mount namespace of its own. */
static bool any_process_has_a_mount(void) {
    DIR *proc = opendir("/proc");
    char path[300], *line = NULL;
    size_t room;
    for (struct dirent *entry; proc && (entry = readdir(proc));) {
        snprintf(path, sizeof path, "/proc/%s/mounts", entry->d_name);
        FILE *mounts = atoi(entry->d_name) ? fopen(path, "r") : NULL;
        while (mounts && getline(&line, &room, mounts) > 0)
            if (strncmp(line, "volumes ", 8) == 0 && !strstr(line, " " SHARE " 9p ")) return true;
        if (mounts) fclose(mounts);
    }
    return false;
}

/* The share goes last: while any mount of it is left, it could not be mounted again. */
int vm_unmount_volumes(struct vm_call *call, struct reader *r) {
    int own = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    dev_t share = device_of_share();
    if (!share) return 0;
    if (read_volumes(r) < 0 || enter_sandbox() < 0) return -1;
    for (uint32_t i = 0; i < volumes.count; i++)
        if (device_of(call->step = volumes.paths[i]) == share && umount2(call->step, UMOUNT_NOFOLLOW) < 0) return -1;
    call->step = "share";
    if (setns(own, CLONE_NEWNS) < 0) return -1;
    if (any_process_has_a_mount()) return errno = EBUSY, -1;
    return umount(SHARE);
}
