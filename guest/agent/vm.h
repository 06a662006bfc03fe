/* In a microVM this program is also the kernel's first process, the init. It makes the sandbox
 * that a container's runtime would have made, starts the agent in it, and serves the server's
 * requests about the sandbox as a whole. It stays in the initramfs, with a network of its own, so
 * no mount or firewall of the sandbox's cuts it off. docs/agent-protocol.md has its operations. */
#pragma once

#include <sys/types.h>

#include "wire.h"

/* Where the init has things mounted. */
#define VM_ROOT "/root" /* the sandbox's files */
#define VM_DISK "/disk"
#define VM_KIT "/kit" /* the kernel's modules */
#define VM_CGROUP "/cgroup/sandbox"

#define VM_MODPROBE "/sbin/modprobe"
#define VM_OWN_ADDRESS "169.254.0.21"
#define VM_AGENT_PORT 1
#define VM_INIT_PORT 2

/* vm_init.c */
extern pid_t vm_agent;
extern int vm_network; /* the sandbox's net namespace */
_Noreturn void vm_init(void);
/* The server reads the reason from the console. */
_Noreturn void vm_halt(const char *reason);
/* Returns `result`, or halts with errno's text if it is negative. */
int vm_must(int result, const char *what);
int vm_write(const char *path, const char *text);
/* A number from the kernel's command line. */
uint64_t vm_setting(const char *name);

/* vm_modules.c */
void vm_load_first_modules(void);
int vm_modprobe(const char *name);

/* vm_memory.c. Sizes are in bytes. */
struct vm_memory {
    uint64_t used, cache, available, unwritten;
};
struct vm_memory vm_memory_now(void);
/* Returns a descriptor that has POLLPRI when the sandbox stalls for lack of memory, or else -1. */
int vm_watch_pressure(void);
void vm_relieve_pressure(void);

/* vm_network.c */
void vm_configure_network(void);
int vm_listen(int type, int port);

/* vm_sandbox.c */
void vm_mount_root(void);
int vm_mount_template(const char *target);
pid_t vm_start_agent(int listener);

/* vm_serve.c. An operation blocks, and returns 0 or else -1 with errno set. */
struct vm_call {
    int fd;
    struct buf out;
    const char *step; /* what failed */
};
typedef int vm_operation(struct vm_call *, struct reader *);
_Noreturn void vm_serve(void);
int vm_flush(struct vm_call *call);

vm_operation vm_mount_volumes, vm_unmount_volumes; /* vm_volumes.c */
vm_operation vm_dial;                              /* vm_ports.c */
vm_operation vm_export;                            /* vm_export.c */
vm_operation vm_changes;                           /* vm_changes.c */
