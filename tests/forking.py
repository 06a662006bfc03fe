"""Starts servers as forks of one process that has done their imports, which are most of a start.

A fork shares nothing else: it runs the command from its beginning, and ends as any process does.
Run as a script, this is that one process.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

_IMPORTS = (
    *("sandlot.cli.app", "sandlot.cli.server", "sandlot.server.main"),
    *("pydantic.v1", "sqlalchemy.dialects.sqlite"),  # the libraries import these on first use
)
_asking = threading.Lock()


def _namespaces():
    return {path.readlink() for path in Path("/proc/thread-self/ns").glob("*")}


_AT_FIRST = _namespaces()


def can_run(command):
    """Only this Python with no options, and not for a test that has entered another namespace."""
    python, first, *_ = map(str, command)
    plain = python == sys.executable and (first == "-m" or first.endswith(".py"))
    return plain and _namespaces() == _AT_FIRST


class Process:
    """As much of Popen as a server needs."""

    def __init__(self, command, env, log):
        self.args, self.returncode = [*map(str, command)], None
        self.pid = _ask(start=[self.args[1:], env, str(Path.cwd()), str(log)])

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(reap=self.pid)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            with os.fdopen(os.pidfd_open(self.pid), "rb", buffering=0) as process:
                ending = select.poll()
                ending.register(process, select.POLLIN)
                ending.poll(timeout and timeout * 1000)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:  # until it is reaped, its pid is its own
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def parent():
    """Returns while it is still importing. It ends when this process does."""
    process = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # after Ctrl+C, the fixtures still need it
    )
    atexit.register(process.stdin.close)
    return process


def pytest_load_initial_conftests():
    """With `-p tests.forking`, its imports run on another CPU while pytest does its own."""
    parent()


def _ask(**request):
    with _asking:
        process, mark = parent(), os.urandom(8).hex()
        process.stdin.write(json.dumps([mark, request]).encode() + b"\n")
        process.stdin.flush()
        for line in process.stdout:
            answered, answer = json.loads(line)
            if answered == mark:  # a test that timed out may have left an answer unread
                return answer
    raise RuntimeError("the servers' parent process has ended; its error is on stderr")


def _serve():
    """Returns in each fork, with what that is to run."""
    gc.disable()
    for name in _IMPORTS:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    assert threading.active_count() == 1, "an import started a thread, which a fork would lack"
    with open(0, "rb", closefd=False) as requests, suppress(BrokenPipeError):
        for mark, request in map(json.loads, requests):
            if "reap" in request:
                ended, status = os.waitpid(request["reap"], os.WNOHANG)
                answer = os.waitstatus_to_exitcode(status) if ended else None
            elif not (answer := os.fork()):
                return request["start"]
            os.write(1, json.dumps([mark, answer]).encode() + b"\n")
    os._exit(0)


def _become(arguments, env, cwd, log):
    os.setsid()
    with Path(os.devnull).open("rb") as nothing, Path(log).open("ab") as output:
        for number, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _become(*_serve())
