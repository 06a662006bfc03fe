#include "strain.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "protocol.h"

#define CGROUP "/sys/fs/cgroup/"
#define DISK_NEARLY_FULL (4u << 20)

/* The number after `label` in a cgroup file, which has one path on v1 and another on v2. */
static uint64_t counter(const char *v1, const char *v2, const char *label) {
    char text[512];
    int fd = open(v2, O_RDONLY | O_CLOEXEC);
    if (fd < 0) fd = open(v1, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    if (size < 0) return 0;
    text[size] = '\0';
    const char *found = strstr(text, label);
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

#define PIDS(file, label) counter(CGROUP "pids/" file, CGROUP file, label)

struct strain strain_now(void) {
    return (struct strain){
        .oom_kills = counter(CGROUP "memory/memory.oom_control", CGROUP "memory.events", "oom_kill "),
        .refused_forks = PIDS("pids.events", "max "),
        .peak_processes = PIDS("pids.peak", ""),
    };
}

uint32_t strain_since(const struct strain *before) {
    struct strain now = strain_now();
    uint32_t flags = now.oom_kills > before->oom_kills ? EXIT_OUT_OF_MEMORY : 0;

    /* The kernel counts forks that the cgroup refuses, but not those that RLIMIT_NPROC does. */
    struct rlimit limit;
    uint64_t most = now.peak_processes > before->peak_processes ? now.peak_processes
                                                                : PIDS("pids.current", "");
    if (now.refused_forks > before->refused_forks ||
        (getrlimit(RLIMIT_NPROC, &limit) == 0 && most >= limit.rlim_cur))
        flags |= EXIT_OUT_OF_PROCESSES;

    struct statvfs disk;
    if (statvfs("/", &disk) == 0 &&
        (disk.f_bavail * disk.f_frsize < DISK_NEARLY_FULL || disk.f_favail == 0))
        flags |= EXIT_OUT_OF_DISK;
    return flags;
}
