"""Saving and restoring a container's processes with CRIU, through runc.

The calling thread must be in the stage, with a BUNDLE of its own.
"""

import os
import re
import select
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sandlot.server.runtime import linux, runc
from sandlot.server.runtime.cgroups import Cgroup
from sandlot.server.runtime.container import images
from sandlot.server.runtime.container.hardware import BOOT_ID
from sandlot.server.runtime.descriptors import opened
from sandlot.server.runtime.home import Home
from sandlot.server.runtime.stage import BUNDLE

CONFIG = BUNDLE / "criu.conf"

_WORK = BUNDLE / "criu"
_HOOK, _QUESTIONS, _ANSWERS = (_WORK / name for name in ("hook", "questions", "answers"))
_FLAGS = ("--work-path", _WORK, "--tcp-established", "--file-locks")
# A guest has no link to lock. `link-remap` is for a template's file that is open and has been
# replaced, which CRIU then saves as it does a deleted one.
_OPTIONS = """\
network-lock skip
skip-in-flight
ghost-limit 1G
link-remap
verbosity 1
"""
# Neither FIFO can block it. If the server has died, `read` fails, and so does the restore.
_HOOK_TEXT = f"""\
#!/bin/sh
case $CRTOOLS_SCRIPT_ACTION in setup-namespaces | post-restore)
  exec 3<>{_ANSWERS} 4<{_ANSWERS} 3>&-
  echo "$CRTOOLS_SCRIPT_ACTION $CRTOOLS_INIT_PID" 1<>{_QUESTIONS}
  read -r answer <&4 && [ "$answer" = go ]
esac
"""
_ERROR = re.compile(r"Error \([^)]*\): (?!rlimit: )(.*)")  # it carries on after that one


@contextmanager
def _prepared(program: Path, *options: str) -> Iterator[Mapping[str, str]]:
    """Yields runc's environment."""
    _WORK.mkdir()
    # Of its own, to bound the log, and so that it does not last as long as the bundle does.
    linux.mount("tmpfs", _WORK, "tmpfs", options="mode=755,size=16m")
    (_WORK / "criu").symlink_to(program)
    CONFIG.write_text(_OPTIONS + "".join(f"{option}\n" for option in options))
    try:
        yield {"PATH": f"{_WORK}:/usr/sbin:/usr/bin:/sbin:/bin"}
    except OSError as error:
        logs = "".join(log.read_text(errors="replace") for log in _WORK.glob("*.log"))
        if reasons := _ERROR.findall(logs):
            raise OSError(f"CRIU failed: {'; '.join(reasons[:2])[:400]}") from error
        raise


def dump(program: Path, home: Home, memory: Path, cgroup: Cgroup) -> None:
    """The container is frozen, and stays so whether this works or not."""
    with _prepared(
        program, f"external mnt[/{BOOT_ID}]:boot_id", f'freeze-cgroup "{cgroup.freezer}"'
    ) as env:
        options = "--image-path", memory, "--leave-running", *_FLAGS
        runc.call(home, "checkpoint", *options, moving=cgroup.memory_limit(), env=env)
    # CRIU has relied on a link that it then removed.
    if b"/link_remap." in (memory / "files.img").read_bytes():
        raise OSError("a process has a file open by a deleted name, and the file has another name")
    # Tracked connections would come back without their redirection and hang, not reset.
    for tracked in (*memory.glob("netns-ct-*.img"), *memory.glob("netns-exp-*.img")):
        tracked.unlink()
    memory.chmod(0o711)  # the guest's root opens them as it is restored


def restore(
    program: Path,
    home: Home,
    memory: Path,
    cgroup_v2: str | None,
    with_namespaces: Callable[[int], None],
    with_processes: Callable[[], None],
) -> None:
    """Nothing runs before both callbacks have returned. The first is given the agent's pid."""
    failures: list[Exception] = []

    def attend(pidfd: int, seconds: float) -> bool:
        deadline, poll = time.monotonic() + seconds, select.poll()
        for fd in (pidfd, questions):
            poll.register(fd, select.POLLIN)
        while ready := dict(poll.poll(max(0, deadline - time.monotonic()) * 1000)):
            if pidfd in ready:
                return True
            action, pid = os.read(questions, 100).split()
            try:
                with_namespaces(int(pid)) if action == b"setup-namespaces" else with_processes()
            except Exception as error:
                failures.append(error)
            os.write(answers, b"stop\n" if failures else b"go\n")
        return False

    settings = [f"external mnt[boot_id]:{BUNDLE / BOOT_ID}", f"action-script {_HOOK}"]
    if cgroup_v2:  # runc names the new group only on v1, and CRIU would go back to the old one
        settings.append(f'cgroup-root "{cgroup_v2}"')
    try:
        with _prepared(program, *settings) as env:
            _HOOK.write_text(_HOOK_TEXT)
            _HOOK.chmod(0o700)
            os.mkfifo(_QUESTIONS, 0o600)
            os.mkfifo(_ANSWERS, 0o600)
            with opened(_QUESTIONS, os.O_RDWR) as questions, opened(_ANSWERS, os.O_RDWR) as answers:
                options = *runc.start_options(home.pid_file), "--image-path", memory, *_FLAGS
                runc.call(
                    home, "restore", *options, moving=images.size(memory), env=env, wait=attend
                )
    except OSError:
        if failures:
            raise failures[0] from None
        raise
