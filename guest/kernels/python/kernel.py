"""The kernel for Python."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, NoReturn

from . import tracebacks
from .awaiting import Loop
from .screen import Screen
from .variables import Variables, lent
from .wire import Wire

if TYPE_CHECKING:
    from .ipython_shell import IPythonShell
    from .plain_shell import PlainShell


def _shell(screen: Screen, loop: Loop) -> IPythonShell | PlainShell:
    if find_spec("IPython"):
        try:
            from .ipython_shell import IPythonShell
        except ImportError:  # it is half installed, and cells are the way to mend that
            pass
        else:
            return IPythonShell(screen, loop)
    from .plain_shell import PlainShell

    return PlainShell(screen, loop)


def _reseed() -> None:
    """Every copy of one saved memory would otherwise draw the same numbers."""
    for name in ("random", "numpy.random"):
        if seed := getattr(sys.modules.get(name), "seed", None):
            seed()
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(os.urandom(32), 32.0)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["_name_sequence"] = None


def _exit(error: BaseException | None) -> NoReturn:
    """As a script would, had it raised this."""
    status = (
        error.code if isinstance(error, SystemExit) else error and tracebacks.describe(error)[2]
    )
    try:
        if not isinstance(status, (int, type(None))):
            print(status, file=sys.stderr, flush=True)
    finally:
        os._exit(status & 255 if isinstance(status, int) else status is not None)


class _Kernel:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._wire, self._variables, self._loop = Wire(), Variables(), Loop()
        self._screen = Screen(self._wire)
        self._shell = _shell(self._screen, self._loop)
        self._screen.display = self._shell.display
        self._count = 0
        self._in_cell = False
        sys.path.insert(0, "")  # only now, or a user's random.py would have stopped the kernel

    def warm_up(self, modules: tuple[str, ...]) -> None:
        """Also does what a first table or figure would wait for, such as loading fonts."""
        for name in modules:
            importlib.import_module(name)
        if pandas := sys.modules.get("pandas"):
            self._shell.display(pandas.DataFrame({"a": ["b"], "c": [1.0]}))
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.plot([0, 1])
        self._screen.end_cell(interrupted=False)
        gc.collect()
        gc.freeze()

    def _on_interrupt(self, *_signal: object) -> None:
        if self._in_cell:
            raise KeyboardInterrupt

    def _run(self, code: str) -> None:
        interrupted = False
        try:
            self._shell.run(code, self._count)
        except KeyboardInterrupt:
            interrupted = True
            raise
        finally:
            if os.getpid() != self._pid:  # the child of a fork would go on to take requests
                _exit(sys.exc_info()[1])
            self._screen.end_cell(interrupted)
        self._shell.raise_failure()

    def _cell(self, request_id: str, code: str, envs: Mapping[str, str]) -> None:
        self._count += 1
        for name, descriptor in (("stdout", 1), ("stderr", 2)):
            if getattr(getattr(sys, name), "closed", False) is True:
                setattr(sys, name, open(descriptor, "w", 1, "utf-8", closefd=False))  # noqa: SIM115
        with lent(envs):
            try:
                self._in_cell = True
                self._wire.begin(request_id, self._count)
                self._run(code)
                self._in_cell = False
            except BaseException as error:
                self._in_cell = False
                self._wire.error(*tracebacks.describe(error))

    def serve(self) -> None:
        signal.signal(signal.SIGINT, self._on_interrupt)
        for request in self._wire.requests(self._loop.run_until_readable):
            if "code" in request:
                self._cell(request["id"], request["code"], request["envs"])
                signal.signal(signal.SIGINT, self._on_interrupt)  # the cell may have set its own
            elif "E2B_SANDBOX_ID" in self._variables.update(request.get("variables", {})):
                _reseed()
            self._wire.end(request["id"])


def main(*preload: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    kernel = _Kernel()
    if preload:
        kernel.warm_up(preload)
    kernel.serve()
