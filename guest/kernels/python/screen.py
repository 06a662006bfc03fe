"""Where a cell's values go, and what is added to the formats that they give themselves."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from . import imports, results, tables
from .figures import Figures
from .pictures import Pictures
from .values import NotJson, plain
from .wire import Wire

Bundle = Mapping[str, Any]


def _is(value: object, module: str, name: str) -> bool:
    """Without importing anything. A user's own file can have the module's name."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _widen(pandas: Any) -> None:
    """As in a notebook. It would otherwise drop the columns that do not fit a terminal."""
    if hasattr(pandas, "set_option"):
        pandas.set_option("display.max_columns", 20)


def _only_data(plotly: Any) -> None:
    """It would otherwise send all of plotly.js as a result, or look for a browser."""
    if "PLOTLY_RENDERER" not in os.environ:
        plotly.renderers.default = "plotly_mimetype"


class Screen:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self.display: Callable[[object], object] = print  # until there is a shell
        self.figures = Figures(lambda value: self.display(value), self.show, wire.note)
        self._pictures = Pictures(lambda value: self.display(value))
        imports.after(
            {
                "pandas": _widen,
                "plotly.io._renderers": _only_data,
                "matplotlib.figure": self.figures.adopt,
                "PIL.Image": self._pictures.adopt,
            }
        )

    def show(self, bundle: Bundle, is_main: bool = False) -> None:
        self._wire.result(results.from_bundle(bundle, is_main))

    def more_formats(self, value: object) -> Bundle:
        with suppress(NotJson):
            if isinstance(value, (list, dict)):
                return {results.JSON: plain(value)}
            if _is(value, "pandas", "DataFrame"):
                return {results.DATA: tables.columns(value, self._wire.note)}
        if _is(value, "matplotlib.figure", "Figure"):
            return self.figures.formats(value)
        return {}

    def end_cell(self, interrupted: bool) -> None:
        self._pictures.end_cell()
        self.figures.end_cell(show=not interrupted)
