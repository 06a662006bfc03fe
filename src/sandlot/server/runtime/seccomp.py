"""The system calls that a guest may make. Any other fails with ENOSYS, as on an older kernel."""

import errno
import socket
from typing import Any

# runc ignores the names that the host's architecture lacks.
_ALLOWED = {
    "processes": """
        arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu
        getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getresgid
        getresuid getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set pidfd_open
        pidfd_send_signal prctl prlimit64 process_vm_readv process_vm_writev ptrace rseq
        sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr
        sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr
        sched_setparam sched_setscheduler sched_yield set_robust_list set_tid_address setfsgid
        setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid
        setrlimit setsid setuid sysinfo times umask uname vfork wait4 waitid""",
    "self-confinement": """
        chroot landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp""",
    "memory": """
        brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap
        mprotect mremap msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect""",
    "signals": """
        kill pause restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo
        rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd
        signalfd4 tgkill tkill""",
    "time": """
        alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep
        setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
        timerfd_create timerfd_gettime timerfd_settime""",
    "names": """
        access chdir chmod chown creat faccessat faccessat2 fchdir fchmod fchmodat fchown fchownat
        fgetxattr flistxattr fremovexattr fsetxattr fstat fstatfs futimesat getcwd getdents
        getdents64 getxattr lchown lgetxattr link linkat listxattr llistxattr lremovexattr
        lsetxattr lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 readlink
        readlinkat removexattr rename renameat renameat2 rmdir setxattr stat statfs statx symlink
        symlinkat truncate unlink unlinkat utime utimensat utimes""",
    "descriptors": """
        close close_range copy_file_range dup dup2 dup3 fadvise64 fallocate fcntl fdatasync flock
        fsync ftruncate getrandom ioctl lseek
        pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readv sendfile
        splice sync sync_file_range syncfs tee write writev""",
    "waiting": """
        epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2
        futex futex_waitv inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll
        pselect6 select""",
    "sockets": """
        accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg
        recvmsg sendmmsg sendmsg sendto setsockopt shutdown""",
    "ipc": """
        mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv
        msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget""",
}
# Programs that try these expect to be refused, and explain that better than a missing call.
_REFUSED = "mount umount2 pivot_root setns unshare sethostname settimeofday clock_settime reboot"

_CLONE_NEW_ANYTHING = 0x7E020000
_NETLINK_PROTOCOLS = {"route": 0, "sock_diag": 4, "audit": 9, "kobject_uevent": 15}
_PERSONALITIES = {"linux": 0, "no_randomize": 0x40000, "query": 0xFFFFFFFF}


def _allow(name: str, *conditions: tuple[int, str, int]) -> dict[str, Any]:
    args = [
        {"index": i, "op": f"SCMP_CMP_{op}", "value": int(value)} for i, op, value in conditions
    ]
    return {"names": [name], "action": "SCMP_ACT_ALLOW", "args": args}


def _socket(family: int, op: str, protocol: int) -> dict[str, Any]:
    return _allow("socket", (0, "EQ", family), (2, op, protocol))


# With no `architectures`, only the native one is allowed, which also saves runc 20 ms.
PROFILE: dict[str, Any] = {
    "defaultAction": "SCMP_ACT_ERRNO",
    "defaultErrnoRet": errno.ENOSYS,
    "syscalls": [
        {"names": " ".join(_ALLOWED.values()).split(), "action": "SCMP_ACT_ALLOW"},
        {"names": _REFUSED.split(), "action": "SCMP_ACT_ERRNO", "errnoRet": errno.EPERM},
        # clone3 keeps its flags where seccomp cannot read them. Without it, libc uses clone.
        _allow("clone", (0, "MASKED_EQ", _CLONE_NEW_ANYTHING)),
        *(_allow("personality", (0, "EQ", value)) for value in _PERSONALITIES.values()),
        *(_allow(name, (0, "EQ", socket.AF_UNIX)) for name in ("socket", "socketpair")),
        # Higher numbers would have the host load SCTP, DCCP, L2TP and the like.
        _socket(socket.AF_INET, "LE", socket.IPPROTO_UDP),
        _socket(socket.AF_INET6, "LE", socket.IPPROTO_UDP),
        *(_socket(socket.AF_NETLINK, "EQ", value) for value in _NETLINK_PROTOCOLS.values()),
    ],
}
