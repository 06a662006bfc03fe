"""A matplotlib backend that draws with Agg, and shows figures as results."""

from __future__ import annotations

from typing import Any

from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from . import figures


class FigureManager(FigureManagerBase):  # type: ignore[misc]
    def show(self) -> None:
        figures.current.display(self.canvas.figure)


class FigureCanvas(FigureCanvasAgg):  # type: ignore[misc]
    manager_class = FigureManager


def show(*_args: Any, **_options: Any) -> None:
    figures.current.show_open(again=True)
