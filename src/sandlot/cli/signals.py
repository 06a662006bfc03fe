"""Signals, by name, since not every system has them all."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")

Handler = Callable[[signal.Signals], object]


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which Typer would catch."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def _heeded(names: Iterable[str]) -> list[signal.Signals]:
    """What nohup or a shell has set to be ignored stays so."""
    known = [signal.Signals[name] for name in names if name in signal.Signals.__members__]
    return [number for number in known if signal.getsignal(number) != signal.SIG_IGN]


def interrupt_on_ending() -> None:
    """The first signal unwinds the main thread. Others are dropped, so that it can clean up."""

    def interrupt(number: int, frame: object) -> None:
        for each in _heeded(ENDING):
            signal.signal(each, lambda *_: None)
        raise Interrupted(number)

    for number in _heeded(ENDING):
        signal.signal(number, interrupt)


@contextmanager
def handled(names: Iterable[str], handler: Handler) -> Iterator[None]:
    before = {
        number: signal.signal(number, lambda number, _: handler(signal.Signals(number)))
        for number in _heeded(names)
    }
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
