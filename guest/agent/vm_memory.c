/* A kernel that can still drop one page of a program's code does not call its OOM killer. With no
 * swap, it can spend minutes dropping and reading the same pages instead. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loop.h"
#include "vm.h"

#define STALLED "full 800000 2000000" /* nothing could run for 0.8 s in 2 */
#define LEAST_CACHE (32u << 20)

static uint64_t bytes_of(const char *meminfo, const char *label) {
    const char *found = strstr(meminfo, label);
    return found ? strtoull(found + strlen(label), NULL, 10) << 10 : 0;
}

struct vm_memory vm_memory_now(void) {
    char text[4096] = "";
    int fd = open("/proc/meminfo", O_RDONLY | O_CLOEXEC);
    if (read(fd, text, sizeof text - 1) < 0) text[0] = '\0';
    close_fd(&fd);
    uint64_t cache = bytes_of(text, "Active(file):") + bytes_of(text, "Inactive(file):");
    return (struct vm_memory){
        .used = bytes_of(text, "MemTotal:") - bytes_of(text, "MemFree:") - cache,
        .cache = cache,
        .available = bytes_of(text, "MemAvailable:"),
        .unwritten = bytes_of(text, "Dirty:") + bytes_of(text, "Writeback:"),
    };
}

int vm_watch_pressure(void) {
    /* As in a container, it is using too much that fails, and not asking for it. */
    vm_write("/proc/sys/vm/overcommit_memory", "1");
    int fd = open("/proc/pressure/memory", O_RDWR | O_CLOEXEC);
    if (write(fd, STALLED, sizeof STALLED) < 0) close_fd(&fd);
    return fd;
}

void vm_relieve_pressure(void) {
    struct vm_memory memory = vm_memory_now();
    if (memory.cache < LEAST_CACHE && memory.available < LEAST_CACHE) vm_write("/proc/sysrq-trigger", "f");
}
