"""Runs cells on IPython, from version 7."""

from __future__ import annotations

import importlib
import shutil
import subprocess
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from traitlets.config import Config

from . import figures
from .awaiting import Loop
from .screen import Bundle, Screen

# With this, which is for prompts, an unclosed bracket is only "incomplete input".
_ALLOW_INCOMPLETE_INPUT = 0x4000


class _Compiler(CachingCompiler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.flags &= ~_ALLOW_INCOMPLETE_INPUT

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"<cell {number}>"


class _MainResult(DisplayHook):  # type: ignore[misc]
    def write_output_prompt(self) -> None:
        """There are no prompts."""

    def write_format_data(self, format_dict: Bundle, md_dict: object = None) -> None:
        self.shell.screen.show(format_dict, is_main=True)

    def log_output(self, format_dict: Bundle) -> None:
        """It would keep every image for ever."""


class _Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: Bundle, *_args: Any, **_options: Any) -> None:
        if data:
            self.shell.screen.show(data)

    def clear_output(self, wait: bool = False) -> None:
        """What has been sent cannot be taken back."""


class _Shell(InteractiveShell):  # type: ignore[misc]
    screen: Screen
    failure: BaseException | None = None

    def showtraceback(self, exc_tuple: Any = None, *_args: Any, **_options: Any) -> None:
        """Magics and formatters report their errors only by this."""
        self.failure = (exc_tuple or sys.exc_info())[1]

    def showsyntaxerror(self, *_args: Any, **_options: Any) -> None:
        self.failure = sys.exc_info()[1]

    # IPython 9 keeps all output and a rendering of each traceback, for its history.
    def _tee(self, channel: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _format_exception_for_storage(self, *_args: Any, **_options: Any) -> dict[str, Any]:
        return {}

    def system(self, cmd: str) -> None:
        """IPython's own uses a terminal, on which a question would wait for ever."""
        command = self.var_expand(cmd, depth=1)
        status = subprocess.call(command, shell=True, executable=shutil.which("bash"))
        self.user_ns["_exit_code"] = status
        importlib.invalidate_caches()  # it may have installed something

    def enable_gui(self, gui: str | None = None) -> None:
        """matplotlib calls this for any backend."""

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        importlib.import_module("matplotlib.pyplot").switch_backend(figures.BACKEND)
        return None, "inline"

    def ask_exit(self) -> None:
        raise SystemExit


class IPythonShell:
    def __init__(self, screen: Screen, loop: Loop) -> None:
        config = Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.display_page = True
        warnings.filterwarnings("ignore", "To exit: use")
        with warnings.catch_warnings():  # about a home that it cannot write to, say
            warnings.simplefilter("ignore")
            self._shell = shell = _Shell.instance(
                config=config,
                compiler_class=_Compiler,
                displayhook_class=_MainResult,
                display_pub_class=_Publisher,
            )
        shell.screen, shell.loop_runner = screen, loop
        standard = shell.display_formatter.format

        def formats(value: object, *args: Any, **options: Any) -> tuple[Bundle, object]:
            bundle, metadata = standard(value, *args, **options)
            return bundle and {**bundle, **screen.more_formats(value)}, metadata

        shell.display_formatter.format = formats
        self.display = display

    def run(self, code: str, count: int) -> None:
        shell = self._shell
        shell.execution_count, shell.failure = count, None
        shell.run_cell(code, store_history=True)
        self.raise_failure()

    def raise_failure(self) -> None:
        failure, self._shell.failure = self._shell.failure, None
        if failure is not None:
            raise failure
