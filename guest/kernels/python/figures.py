"""matplotlib's figures, which are shown by `show`, or else once at the end of their cell."""

from __future__ import annotations

import functools
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import results
from .pictures import MAX_SAVED

BACKEND = f"module://{__package__}.backend"
_FILE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".svg": "image/svg+xml",
    ".pdf": "application/pdf",
}
_MAX_FILE = 8 << 20

current: Figures  # for the backend, which matplotlib imports by name


class Figures:
    def __init__(
        self,
        display: Callable[[object], object],
        show: Callable[[dict[str, Any]], None],
        note: Callable[[str], None],
    ) -> None:
        global current
        current = self
        self.display = display
        self._show = show
        self._note = note
        self._shown: set[Any] = set()
        self._saved: list[tuple[Any, dict[str, Any]]] = []  # to a file, and not shown since

    def adopt(self, module: Any) -> None:
        if "MPLBACKEND" not in os.environ:  # setting that would mislead subprocesses
            sys.modules["matplotlib"].rcParams["backend"] = BACKEND
        original = module.Figure.savefig

        @functools.wraps(original)
        def savefig(figure: Any, fname: Any, *args: Any, **options: Any) -> None:
            original(figure, fname, *args, **options)
            if isinstance(fname, (str, os.PathLike)) and not options.get("format"):
                self._keep(figure, Path(fname))

        module.Figure.savefig = savefig

    def _keep(self, figure: Any, file: Path) -> None:
        """By the end of the cell the figure may have been cleared, so it is described now."""
        kind = _FILE_TYPES.get(file.suffix.lower())
        fits = len(self._saved) < MAX_SAVED and file.is_file() and file.stat().st_size <= _MAX_FILE
        if kind and fits:
            bundle = {"text/plain": repr(figure), kind: file.read_bytes(), **self._chart(figure)}
            self._saved.append((figure, bundle))

    def _chart(self, figure: Any) -> dict[str, Any]:
        from .charts import describe  # which needs matplotlib

        try:
            chart = describe(figure)
        except Exception as error:  # the image is still good
            self._note(f"a figure has no chart data, because of {error!r}")
            return {}
        if chart and chart.pop("cut", False):
            self._note("a chart's data was cut, because it has too many points")
        return {results.CHART: chart}

    def formats(self, figure: Any) -> dict[str, Any]:
        self._shown.add(figure)
        for index in reversed(range(len(self._saved))):
            if self._saved[index][0] is figure:
                del self._saved[index]
                break
        image = io.BytesIO()
        figure.savefig(image, format="png", bbox_inches="tight")
        return {"image/png": image.getvalue(), **self._chart(figure)}

    def show_open(self, again: bool) -> None:
        pyplot = sys.modules["matplotlib.pyplot"]
        try:
            for figure in map(pyplot.figure, pyplot.get_fignums()):
                is_blank = len(figure.get_children()) == 1  # its background
                if not is_blank and (again or figure not in self._shown):
                    self.display(figure)
        finally:
            pyplot.close("all")

    def end_cell(self, show: bool) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        try:
            if pyplot and pyplot.get_fignums() and pyplot.get_backend() == BACKEND:
                if show:
                    self.show_open(again=False)
                pyplot.close("all")
            for _, bundle in self._saved if show else ():
                self._show(bundle)
        finally:
            self._shown.clear()
            self._saved.clear()
