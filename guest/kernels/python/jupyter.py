"""Any other language: passes cells to the template's Jupyter kernel for it."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from . import r
from .results import from_bundle
from .variables import Variables
from .wire import Wire

_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# The kernel has a session of its own, so that SIGINT reaches it only when and how it should. That
# also hides it from the SIGKILL that ends this process, after which this reads the end of its pipe.
_UNDERTAKER = 'read -r _; kill -s KILL -- "-$1"; rm -rf "$2"'


def _find_spec(language: str) -> str:
    try:
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError:
        sys.exit(
            f"The language {language} needs a Jupyter kernel for it in the template, "
            "and `pip install jupyter_client`."
        )
    specs = KernelSpecManager().get_all_specs()
    languages = {name: str(specs[name]["spec"]["language"]).lower() for name in sorted(specs)}
    found = [name for name in languages if name.lower() == language.lower()]
    found += [name for name in languages if languages[name] == language.lower()]
    if not found:
        present = ", ".join(f"{name} ({each})" for name, each in languages.items()) or "none"
        sys.exit(f"The template has no Jupyter kernel for {language}: it has {present}.")
    return str(found[0])


def _exit_as(status: int) -> NoReturn:
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


class _Kernel:
    """A Jupyter kernel, with which this process dies."""

    def __init__(self, name: str) -> None:
        import zmq
        from jupyter_client.manager import KernelManager

        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)

        folder = tempfile.mkdtemp(prefix=".sandlot-jupyter-", dir="/dev/shm")
        manager = KernelManager(kernel_name=name, connection_file=f"{folder}/kernel.json")
        self.is_r = manager.kernel_spec.language.lower() == "r"
        if self.is_r:  # many kernels have only TCP, which is the default, on loopback
            manager.transport, manager.ip = "ipc", f"{folder}/socket"
        try:
            manager.start_kernel()
        except OSError as error:
            shutil.rmtree(folder)
            sys.exit(f"The Jupyter kernel {name} could not start: {error}.")
        self._manager, self._process = manager, manager.provisioner.process
        self._undertaker = subprocess.Popen(
            ["/bin/sh", "-c", _UNDERTAKER, "sh", str(self._process.pid), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

        manager.context.setsockopt(zmq.RCVHWM, 0)  # or a flood loses the end of its cell
        manager.context.setsockopt(zmq.RECONNECT_IVL, 10)
        self._session = manager.session
        self._shell = manager.connect_shell(identity=self._session.bsession)
        self._stdin = manager.connect_stdin(identity=self._session.bsession)
        self._sockets = (manager.connect_iopub(), self._shell, self._stdin)
        self._poller = zmq.Poller()
        for each in (*self._sockets, self._signals):
            self._poller.register(each, zmq.POLLIN)
        self._await_subscription()

    def _events(self, milliseconds: int | None = None) -> Iterator[dict[str, Any]]:
        """Waits once. Yields messages, with a made-up one for SIGINT and for other descriptors."""
        ready = [each for each, _ in self._poller.poll(milliseconds)]
        for each in ready:
            if each in self._sockets:
                message = self._session.recv(each)[1]
                if message["msg_type"] == "input_request":  # IRkernel ignores allow_stdin
                    self._session.send(self._stdin, "input_reply", {"value": ""}, message)
                yield message
            elif each != self._signals:
                yield {"msg_type": "readable"}
            elif signal.SIGINT in os.read(self._signals, 4096):
                yield {"msg_type": "sigint"}
        if self._signals in ready and self._process.poll() is not None:
            _exit_as(self._process.returncode)

    def _await_subscription(self) -> None:
        """What the kernel publishes is lost until our subscription has reached it."""
        seen: set[str] = set()
        while "status" not in seen:
            self._session.send(self._shell, "kernel_info_request", {})
            seen.discard("kernel_info_reply")
            while "kernel_info_reply" not in seen:
                seen.update(each["msg_type"] for each in self._events())
            if "status" not in seen:
                seen.update(each["msg_type"] for each in self._events(50))

    def idle(self, descriptor: int) -> None:
        """Until that is readable. What the kernel says between cells is dropped."""
        self._poller.register(descriptor, 1)  # POLLIN
        while "readable" not in [each["msg_type"] for each in self._events()]:
            pass
        self._poller.unregister(descriptor)

    def execute(self, code: str, silent: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the type and content of each message, and "sigint" if it was interrupted."""
        content = {
            "code": code,
            "silent": silent,
            "store_history": not silent,
            "user_expressions": {},
            "allow_stdin": False,
            "stop_on_error": False,
        }
        sent = self._session.send(self._shell, "execute_request", content)["msg_id"]
        seen: set[str] = set()
        while not seen >= {"execute_reply", "idle"}:
            for message in self._events():
                kind = message["msg_type"]
                if kind == "sigint" and not silent:
                    seen.add(kind)
                    yield kind, {}
                elif message.get("parent_header", {}).get("msg_id") == sent:
                    seen.add(message["content"].get("execution_state", kind))
                    yield kind, message["content"]
            # An interrupt that came before the kernel had begun would be lost on it.
            if seen >= {"sigint", "busy"} and not seen & {"execute_reply", "idle"}:
                seen.remove("sigint")
                self._manager.interrupt_kernel()

    def quietly(self, code: str) -> None:
        for _ in self.execute(code, silent=True):
            pass


def _error(content: Mapping[str, Any]) -> tuple[str, str, str]:
    traceback = "\n".join(map(str, content.get("traceback") or ()))
    texts = (content.get("ename") or "Error", content.get("evalue") or "", traceback)
    name, value, traceback = (_ANSI.sub("", str(each)) for each in texts)
    return name, value, traceback


def _run(kernel: _Kernel, wire: Wire, code: str) -> None:
    error, interrupted = None, False
    for kind, content in kernel.execute(code):
        if kind == "stream":
            stream = sys.stderr if content["name"] == "stderr" else sys.stdout
            stream.buffer.write(content["text"].encode(errors="replace"))
            stream.flush()
        elif kind in ("execute_result", "display_data", "update_display_data"):
            wire.result(from_bundle(content["data"], kind == "execute_result"))
        elif kind == "error" or (content.get("status") == "error" and not error):
            error = _error(content)
        elif kind == "sigint":
            interrupted = True
        for payload in content.get("payload") or ():
            if payload.get("source") == "page":  # help
                wire.result(from_bundle(payload["data"], False))
            elif payload.get("source") == "ask_exit":  # R's quit() leaves the deed to its client
                _exit_as(0)
    if interrupted and not error:  # IRkernel only says that it has aborted
        message = "The cell was interrupted"
        error = ("InterruptError", message, f"InterruptError: {message}")
    if error:
        wire.error(*error)


def main(language: str) -> None:
    wire, variables, count = Wire(), Variables(), 0
    kernel = _Kernel(_find_spec(language))
    for request in wire.requests(kernel.idle):
        if "code" not in request:
            changed = variables.update(request.get("variables") or {})
            if changed and kernel.is_r:
                kernel.quietly(r.update(changed))
        else:
            count += 1
            wire.begin(request["id"], count)
            if not (envs := request.get("envs")):
                _run(kernel, wire, request["code"])
            elif kernel.is_r:
                kernel.quietly(r.lend(envs))
                _run(kernel, wire, request["code"])
                kernel.quietly(r.TAKE_BACK)
            else:
                message = f"A cell's own envs are not supported for {language}: set the sandbox's"
                wire.error("NotSupportedError", message, f"NotSupportedError: {message}")
        wire.end(request["id"])
