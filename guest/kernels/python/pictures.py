"""Pillow's images, which are shown when a cell shows them or saves them to a path."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

MAX_SAVED = 20  # in one cell, which may be converting thousands
_MAX_SIDE = 2048


class Pictures:
    def __init__(self, display: Callable[[object], object]) -> None:
        self._display = display
        self._saved = 0

    def end_cell(self) -> None:
        self._saved = 0

    def adopt(self, module: Any) -> None:
        original = module.Image.save

        @functools.wraps(original)
        def save(image: Any, fp: Any, *args: Any, **options: Any) -> None:
            original(image, fp, *args, **options)
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if isinstance(fp, (str, os.PathLike)) and not caller.startswith(("matplotlib", "PIL")):
                self._saved += 1
                if self._saved <= MAX_SAVED:
                    self._display(_reduced(image))

        def show(image: Any, *_args: Any, **_options: Any) -> None:
            self._display(image)

        module.Image.save, module.Image.show = save, show


def _reduced(image: Any) -> Any:
    if (scale := _MAX_SIDE / max(*image.size, 1)) >= 1:
        return image
    return image.resize(tuple(max(1, round(side * scale)) for side in image.size))
