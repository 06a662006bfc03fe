"""When to try again what the server does to a sandbox unasked."""

import time

_FIRST_SECONDS, _MOST_SECONDS = 2, 3600


class Setback:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._seconds, self._until = _FIRST_SECONDS, 0.0

    def add(self, spent: float = 0) -> None:
        """A try that took long is put off for longer."""
        self._until = time.monotonic() + max(self._seconds, 20 * spent)
        self._seconds = min(2 * self._seconds, _MOST_SECONDS)

    @property
    def over(self) -> bool:
        return time.monotonic() >= self._until
