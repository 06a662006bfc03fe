"""The `sandlot` command."""

import gc
import os
import sys
from contextlib import suppress
from functools import partial

_SERVER_COMMANDS = (["serve"], ["doctor"])
_PASSING_ON_A_STATUS = (["run"], ["shell"], ["sandbox", "exec"], ["sandbox", "connect"])


def main() -> None:
    # Imports are most of a short command's time, and what they make is never garbage.
    gc.disable()
    from sandlot.cli import signals, stdio

    stdio.prepare()
    arguments = sys.argv[1:]
    if arguments[:1] in _SERVER_COMMANDS:
        sys.exit(_invoke(arguments))
    try:
        signals.interrupt_on_ending()
        status = _invoke(arguments)
    except signals.Interrupted as interruption:
        status = 128 + interruption.number
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Tearing the interpreter down would take 40 ms, and a thread may be blocked on stdin.
    os._exit(status)


def _invoke(arguments: list[str]) -> int:
    from sandlot.cli import errors, shortcut

    try:
        if not (command := shortcut.recognise(arguments)):
            from sandlot.cli import app

            command = partial(app.invoke, app.build(arguments), arguments)
        gc.freeze()
        gc.enable()
        return command()
    except Exception as error:
        if arguments[:1] in _SERVER_COMMANDS and not errors.is_expected(error):
            raise  # the server's log needs the traceback
        passes_on = any(arguments[: len(each)] == each for each in _PASSING_ON_A_STATUS)
        return errors.report(error, errors.OWN_FAILURE if passes_on else None)
