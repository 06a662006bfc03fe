"""Line and scatter charts."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.container import ErrorbarContainer, StemContainer
from matplotlib.lines import Line2D

from .charts_parts import Legend, Plot, captions, own_label
from .charts_scale import Scale

NO_MARKER = ("None", "none", "", " ", None)


class Series(NamedTuple):
    type: str
    label: str | None
    points: np.ndarray


def read(axes: Axes) -> Plot | None:
    """Where there are both lines and markers, as with a fit, the first drawn sets the type."""
    x, y = Scale(axes.xaxis), Scale(axes.yaxis)
    found = _without_intervals([each for each in _series(axes) if len(each.points)], x, y)
    if not found:
        return None
    x.adopt_names(np.concatenate([each.points[:, 0] for each in found]))
    y.adopt_names(np.concatenate([each.points[:, 1] for each in found]))

    def elements() -> list[dict[str, Any]]:
        return [
            {"label": each.label or f"Series {number}", "points": _points(each.points, x, y)}
            for number, each in enumerate(found, 1)
        ]

    fields = {**captions(axes), **x.fields("x"), **y.fields("y")}
    return Plot(found[0].type, sum(len(each.points) for each in found), fields, elements)


def _points(points: np.ndarray, x: Scale, y: Scale) -> list[list[Any]]:
    points = points[np.isfinite(points).all(axis=1)]
    pairs = zip(x.values(points[:, 0]), y.values(points[:, 1]))
    return [[a, b] for a, b in pairs if a is not None and b is not None]


def _series(axes: Axes) -> Iterator[Series]:
    legend = Legend(axes)
    labels, trimmings = {}, set()
    for container in axes.containers:
        if isinstance(container, ErrorbarContainer):
            labels[container[0]] = own_label(container)
            trimmings.update(container[1])
        elif isinstance(container, StemContainer):
            labels[container.markerline] = own_label(container)
            trimmings.add(container.baseline)
    for artist in axes.get_children():
        if not artist.get_visible() or artist in trimmings:
            continue
        # axhline() and its kind are placed against the frame, not the data.
        if isinstance(artist, Line2D) and artist.get_transform() == axes.transData:
            joined = artist.get_linestyle() != "None"
            if joined or artist.get_marker() not in NO_MARKER:
                label = labels.get(artist) or legend.name(artist)
                yield Series("line" if joined else "scatter", label, _floats(artist.get_xydata()))
        elif isinstance(artist, PathCollection) and artist.get_offset_transform() == axes.transData:
            yield from _by_colour(artist, legend)


def _by_colour(markers: PathCollection, legend: Legend) -> list[Series]:
    """seaborn draws all the groups of a `hue` as one collection."""
    points, colours = _floats(markers.get_offsets()), markers.get_facecolor()
    if len(legend) > 1 and len(colours) == len(points) > 1:
        rest, groups = np.ones(len(points), dtype=bool), []
        while rest.any():
            colour = colours[rest.argmax()]
            name = legend.name_of_colour(colour)
            if name is None:
                break
            alike = (colours == colour).all(axis=1)
            groups.append(Series("scatter", name, points[alike]))
            rest &= ~alike
        else:
            return groups
    return [Series("scatter", legend.name(markers), points)]


def _floats(points: Any) -> np.ndarray:
    return np.ma.filled(np.ma.asarray(points, dtype=float), np.nan)


def _without_intervals(found: list[Series], x: Scale, y: Scale) -> list[Series]:
    """seaborn draws a category's error bar, or the inside of its violin, as plain lines."""
    if (x.kind == "categorical") == (y.kind == "categorical"):
        return found
    column = 0 if x.kind == "categorical" else 1

    def is_interval(series: Series) -> bool:
        positions = series.points[:, column]
        spread = np.nanmax(positions) - np.nanmin(positions)
        return series.type == "line" and not spread >= 1

    if not any(is_interval(each) and len(each.points) > 1 for each in found):
        return found
    return [each for each in found if not is_interval(each)]
