"""The sandbox's variables, which a kernel in saved memory learns only after it has started."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            # As UTF-8, whatever the locale. One that is being put back may have been any bytes.
            os.environb[name.encode()] = value.encode(errors="surrogateescape")
    if "TZ" in variables:
        time.tzset()


class Variables:
    def __init__(self) -> None:
        self._given = dict(os.environ)

    def update(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Returns those that are new, and leaves the others as cells have made them."""
        changed = {k: v for k, v in variables.items() if self._given.get(k) != v}
        self._given.update(changed)
        _set(changed)
        return changed


@contextmanager
def lent(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    _set(variables)
    try:
        yield
    finally:
        _set(before)
