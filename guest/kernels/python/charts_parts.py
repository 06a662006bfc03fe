"""What every kind of chart has: captions on its axes, and names for its series."""

from __future__ import annotations

import re
from typing import Any, Callable, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

UNIT = re.compile(r"\s(?:\(([^()]+)\)|\[([^\[\]]+)\])\s*$")


class Plot(NamedTuple):
    """What one set of axes shows. The elements are only made if the figure's `size` allows."""

    type: str
    size: int
    fields: dict[str, Any]
    elements: Callable[[], list[dict[str, Any]]]


def twins(axes: Axes) -> list[Axes]:
    """These axes, then those that twinx() or twiny() laid over or under them."""
    shared = [
        *axes.get_shared_x_axes().get_siblings(axes),
        *axes.get_shared_y_axes().get_siblings(axes),
    ]
    place = axes.get_position(original=True).bounds
    return [axes] + [
        other
        for other in shared
        if other is not axes and other.get_position(original=True).bounds == place
    ]


def captions(axes: Axes, horizontal: bool = False) -> dict[str, str | None]:
    """E2B's bars and boxes have no direction, so x always captions the names and y the values."""
    x, y = axes.get_xlabel(), axes.get_ylabel()
    for twin in twins(axes)[1:]:
        if axes.get_shared_x_axes().joined(axes, twin):
            x = x or twin.get_xlabel()
        else:
            y = y or twin.get_ylabel()
    if horizontal:
        x, y = y, x
    return {"x_label": x or None, "y_label": y or None, "x_unit": _unit(x), "y_unit": _unit(y)}


def _unit(caption: str) -> str | None:
    found = UNIT.search(caption)
    return found and (found[1] or found[2])


def own_label(artist: Any) -> str | None:
    label = artist.get_label()
    return str(label) if label and not str(label).startswith("_") else None


class Legend:
    """Names by colour, which is all that ties seaborn's series, or legend([...])'s, to theirs."""

    def __init__(self, axes: Axes) -> None:
        legends = [each.get_legend() for each in twins(axes)] + axes.figure.legends
        self._names: dict[str | None, set[str]] = {}
        for legend in filter(None, legends):
            # The attribute was renamed in matplotlib 3.7.
            handles = getattr(legend, "legend_handles", None) or getattr(
                legend, "legendHandles", []
            )
            for handle, text in zip(handles, legend.get_texts()):
                self._names.setdefault(_colour(handle), set()).add(text.get_text())
        self._names.pop(None, None)

    def __len__(self) -> int:
        return len(self._names)

    def name(self, artist: Artist) -> str | None:
        return own_label(artist) or self._only(_colour(artist))

    def name_of_colour(self, colour: Any) -> str | None:
        return self._only(_hex(colour))

    def _only(self, colour: str | None) -> str | None:
        names = self._names.get(colour, ())
        return next(iter(names)) if len(names) == 1 else None


def _hex(colour: Any) -> str:
    """Without its opacity, which a legend often changes."""
    return str(to_hex(colour, keep_alpha=False))


def _colour(artist: Artist | None) -> str | None:
    if isinstance(artist, Line2D):
        bare = artist.get_linestyle() == "None" and artist.get_markerfacecolor() is not None
        return _hex(artist.get_markerfacecolor() if bare else artist.get_color())
    if isinstance(artist, Patch):
        return _hex(artist.get_facecolor() if artist.get_fill() else artist.get_edgecolor())
    if isinstance(artist, Collection):
        colours = artist.get_facecolor()
        if len(colours) and (colours == colours[0]).all():
            return _hex(colours[0])
    return None
