"""What a guest, even as root, cannot see or do."""

import errno
import os
import platform
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from e2b import Sandbox

from tests.pause.guest import hibernate


@pytest.fixture(scope="module", params=["new", "restored"])
def guest(server, request):
    with Sandbox.create() as sandbox:
        if request.param == "restored":
            hibernate(server, sandbox)
            sandbox.connect()
        yield sandbox


def as_root(sandbox, command):
    return sandbox.commands.run(f"{command}; true", user="root").stdout


def errno_of(sandbox, statement):
    """Runs Python as the guest's root, with `call` for raw system calls. 0 means that it worked."""
    program = f"""
import ctypes, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def call(*arguments):
    if libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)) < 0:
        raise OSError(ctypes.get_errno(), "")
try:
    {statement}
    print(0)
except OSError as error:
    print(error.errno)
"""
    return int(sandbox.commands.run(program, shell=["python", "-c"], user="root").stdout)


def everything_visible(sandbox):
    """Every name outside the template's /usr, and all that /proc says of processes and mounts."""
    return as_root(
        sandbox,
        "find / /dev /sys -xdev -path /usr -prune -o -print; ls -l /proc/*/fd/ /proc/*/root; "
        "cat /proc/*/{cmdline,environ,mountinfo,cgroup,maps} /proc/{net/unix,locks,swaps}",
    )


def test_host_files_are_out_of_reach_by_command_and_by_api(server, guest, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("the host's")
    guest.commands.run(f"ln -s {secret} link; ln -s /../../..{secret} climbing")
    for path in (secret, f"/proc/1/root{secret}", f"/proc/1/cwd/../..{secret}", "link", "climbing"):
        assert as_root(guest, f"cd ~user; cat {path}") == ""
        assert (
            server.envd(guest.sandbox_id).get("/files", params={"path": str(path)}).status_code
            == 404
        )

    guest.files.write(str(secret), "the guest's")
    guest.files.write("link", "through a link")
    assert secret.read_text() == "the host's"


def test_nothing_of_the_server_or_its_host_shows_in_a_guest(start_server):
    mark = uuid.uuid4().hex
    server = start_server(environment={"HOST_SECRET": mark})
    sandbox = Sandbox.create(**server.options)
    with subprocess.Popen([f"sleep-{mark}", "100"], executable="sleep") as process:
        seen = everything_visible(sandbox)
        process.kill()

    assert "sandlot-agent" in seen
    for private in (mark, server.key, server.data_dir.name, server.cgroup_name):
        assert private not in seen
    assert as_root(sandbox, "ps -eo comm=").split() == ["sandlot-agent", "bash", "ps"]
    assert as_root(sandbox, "ls /proc/$$/fd").split() == ["0", "1", "2"]
    held = Path(f"/proc/{server.agent_pid(sandbox.sandbox_id)}/fd").iterdir()
    kinds = {str(fd.readlink()).partition(":")[0] for fd in held if fd.exists()}
    assert kinds <= {"/dev/null", "socket", "anon_inode", "pipe"}


def test_one_sandbox_sees_nothing_of_another(guest, create):
    mark = uuid.uuid4().hex
    other = create(envs={"SECRET": mark})
    other.commands.run(f"touch /tmp/{mark} /dev/shm/{mark} /usr/local/{mark}; ipcmk -Q")
    listener = other.commands.run(f"python -u -m http.server 8123 -d /{mark}", background=True)
    assert "Serving" in next(iter(listener))[0]

    assert mark in everything_visible(other)
    seen = everything_visible(guest) + as_root(guest, "ls /usr/local")
    assert mark not in seen
    assert other.sandbox_id not in seen
    assert as_root(guest, "tail -n +2 /proc/sysvipc/msg") == ""
    connect = "socket.create_connection(('127.0.0.1', 8123))"
    assert (errno_of(other, connect), errno_of(guest, connect)) == (0, errno.ECONNREFUSED)


def test_the_server_and_the_hosts_abstract_sockets_cannot_be_dialled(server, guest):
    assert as_root(guest, "ip -o link | cut -d: -f2").split() == ["lo"]
    assert (
        errno_of(guest, f"socket.create_connection(('127.0.0.1', {server.port}))")
        == errno.ECONNREFUSED
    )
    with socket.socket(socket.AF_UNIX) as ours:
        ours.bind(f"\0{uuid.uuid4().hex}")
        ours.listen()
        dial = f"socket.socket(socket.AF_UNIX).connect({ours.getsockname()!r})"
        assert errno_of(guest, dial) == errno.ECONNREFUSED


def test_the_agent_refuses_callers_inside_and_cannot_be_signalled_or_traced(guest):
    hello = "s = socket.socket(socket.AF_UNIX); s.connect(b'\\0sandlot-agent'); "
    hello += "s.send(bytes([0, 0, 0, 0, 1])); s.recv(1) or s.send(b'x')"
    assert errno_of(guest, hello) in (errno.EPIPE, errno.ECONNRESET)
    assert errno_of(guest, "open('/proc/1/mem', 'r+b')") == errno.EACCES
    attach = "libc.ptrace(16, 1, 0, 0); raise OSError(ctypes.get_errno(), '')"
    assert errno_of(guest, attach) == errno.EPERM
    as_root(guest, "for signal in KILL STOP TERM SEGV; do kill -$signal 1; done")
    assert guest.commands.run("echo alive").stdout == "alive\n"


def test_guest_root_is_an_unprivileged_user_of_the_host(server, guest):
    status = Path(f"/proc/{server.agent_pid(guest.sandbox_id)}/status").read_text()
    fields = dict(line.split(":\t", 1) for line in status.splitlines())
    assert set(fields["Uid"].split()) == set(fields["Gid"].split()) == {str(0x7000_0000)}
    assert fields["Seccomp"] == "2"
    # Docker's default capabilities, less NET_RAW (13) and MKNOD (27).
    assert int(fields["CapBnd"], 16) == 0xA80425FB & ~(1 << 13) & ~(1 << 27)
    for kind in ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup"):
        own = os.readlink(f"/proc/self/ns/{kind}")  # noqa: PTH115
        assert as_root(guest, f"readlink /proc/self/ns/{kind}").strip() not in ("", own)


NUMBERS = {
    "x86_64": {
        "keyctl": 250,
        "bpf": 321,
        "clone": 56,
        "userfaultfd": 323,
        "perf": 298,
        "mount": 165,
        "aio": 206,
        "timer_create": 222,
    },
    "aarch64": {
        "keyctl": 219,
        "bpf": 280,
        "clone": 220,
        "userfaultfd": 282,
        "perf": 241,
        "mount": 40,
        "aio": 0,
        "timer_create": 107,
    },
}[platform.machine()]


@pytest.mark.parametrize(
    "statement",
    [
        f"call({NUMBERS['keyctl']}, 0, -3, 0)",
        f"call({NUMBERS['bpf']}, 0, 0, 0)",
        f"call({NUMBERS['userfaultfd']}, 1)",
        f"call({NUMBERS['perf']}, 0, 0, 0, 0, 0)",
        f"call({NUMBERS['clone']}, 0x10000011, 0, 0, 0, 0)",  # CLONE_NEWUSER
        f"call({NUMBERS['aio']}, 1, 0)",
        "call(435, 0, 0)",  # clone3
        "call(425, 1, 0)",  # io_uring_setup
        "call(430, b'tmpfs', 0)",  # fsopen
        "socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)",
        "socket.socket(socket.AF_VSOCK, socket.SOCK_STREAM)",
        "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)",  # netfilter
        "socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP)",
    ],
)
def test_seccomp_hides_risky_parts_of_the_kernel(guest, statement):
    assert errno_of(guest, statement) == errno.ENOSYS


@pytest.mark.parametrize(
    "command",
    [
        "unshare --user true",
        "unshare --mount true",
        "mknod /tmp/disk b 7 0",
        "ip addr add 198.18.0.1/32 dev lo",
        "echo 1000 > /proc/sys/user/max_inotify_instances",
        "echo 0 > /proc/sys/kernel/shm_rmid_forced",
        "cd /sys/fs/cgroup; cd pids 2>/dev/null; echo max > pids.max",
        "echo > /proc/meminfo",
        "mv /sys/devices /sys/other",
        "mv /dev/shm /dev/other",
        "chmod 4755 /dev/sandlot-agent",
        "ulimit -u 100000",
    ],
)
def test_guest_root_cannot_lift_its_confinement(guest, command):
    result = guest.commands.run(f"({command}) && echo worked; true", user="root")
    assert result.stdout == ""
    assert any(why in result.stderr.lower() for why in ("permi", "read-only", "busy"))


def test_guest_root_cannot_mount(guest):
    assert (
        errno_of(guest, f"call({NUMBERS['mount']}, b'none', b'/mnt', b'tmpfs', 0, 0)")
        == errno.EPERM
    )


def test_a_guest_cannot_use_up_the_signals_that_the_hosts_root_may_queue(guest):
    timers = "[call({}, 1, 0, ctypes.byref(ctypes.c_long())) for _ in range({})]"  # each holds one
    assert errno_of(guest, timers.format(NUMBERS["timer_create"], 200)) == 0
    assert errno_of(guest, timers.format(NUMBERS["timer_create"], 300)) == errno.EAGAIN


def test_a_sandbox_gets_only_a_share_of_the_hosts_inotify_instances(guest):
    share = int(Path("/proc/sys/user/max_inotify_instances").read_text()) // 4
    take = "fds = [libc.inotify_init() for _ in range({})]; os.fstat(min(fds))"
    assert errno_of(guest, take.format(share + 1)) == errno.EBADF
    assert errno_of(guest, take.format(share)) == 0
