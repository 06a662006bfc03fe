"""Bar charts and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.container import BarContainer

from .charts_parts import Legend, Plot, captions, own_label
from .charts_scale import Scale


def read(axes: Axes) -> Plot | None:
    groups = [each for each in axes.containers if isinstance(each, BarContainer) and _bars(each)]
    if not groups:
        return None
    horizontal = groups[0].orientation == "horizontal"

    def elements() -> list[dict[str, Any]]:
        scale, legend = Scale(axes.yaxis if horizontal else axes.xaxis), Legend(axes)
        shapes = [_shapes(group, horizontal) for group in groups]
        middles = _cluster_middles(shapes)
        found = []
        for number, (group, shape) in enumerate(zip(groups, shapes), 1):
            name = _group_name(group, legend) or f"Series {number}"
            shown = np.isfinite(shape).all(axis=1)
            centres, widths, values = shape[shown].T
            places = centres if middles is None else middles[shown]
            labels = _labels(scale, places, widths, len(groups))
            found += [
                {"label": label, "group": name, "value": value}
                for label, value in zip(labels, values.tolist())
            ]
        return found

    return Plot("bar", sum(map(len, groups)), captions(axes, horizontal), elements)


def _bars(group: BarContainer) -> list[Any]:
    return [bar for bar in group if bar.axes and bar.get_visible()]


def _group_name(group: BarContainer, legend: Legend) -> str | None:
    """hist() labels its first bar. Bars that each have their own colour or label share no name."""
    bars = _bars(group)
    first, last = legend.name(bars[0]), legend.name(bars[-1])
    return own_label(group) or (first if last in (first, None) else None)


def _shapes(group: BarContainer, horizontal: bool) -> np.ndarray:
    """A row for each bar: its centre, its thickness, and its own length, even in a stack."""
    rows = [
        (bar.get_y(), bar.get_height(), bar.get_width())
        if horizontal
        else (bar.get_x(), bar.get_width(), bar.get_height())
        for bar in _bars(group)
    ]
    starts, widths, lengths = np.array(rows, dtype=float).T
    return np.column_stack([starts + widths / 2, np.abs(widths), lengths])


def _cluster_middles(shapes: list[np.ndarray]) -> np.ndarray | None:
    """Where the groups stand shoulder to shoulder, the positions that they were shifted from."""
    if len({len(shape) for shape in shapes}) > 1 or len(shapes[0]) < 2:
        return None
    centres = np.sort([shape[:, 0] for shape in shapes], axis=0)
    touching = (np.diff(centres, axis=0) <= shapes[0][:, 1] * 1.001).all()
    return centres.mean(axis=0) if touching else None


def _labels(scale: Scale, places: np.ndarray, widths: np.ndarray, groups: int) -> list[str]:
    if scale.kind == "datetime":
        return [str(value) for value in scale.values(places)]
    if scale.kind == "categorical":
        return [name or scale.text(x) for name, x in zip(scale.values(places), places.tolist())]
    if _are_bins(places, widths) and not np.isin(places.round(9), list(scale.names)).all():
        edges = zip((places - widths / 2).tolist(), (places + widths / 2).tolist())
        return [f"{scale.text(low)} to {scale.text(high)}" for low, high in edges]
    labels = [scale.text(place) for place in places.tolist()]
    if scale.names and len(places):
        # A tick names only its nearest bar, since the ticks may be fewer than the bars.
        ticks = np.array(sorted(scale.names))
        nearest = _nearest(ticks, places)
        distances = np.abs(ticks[nearest] - places)
        least = np.full(len(ticks), np.inf)
        np.minimum.at(least, nearest, distances)
        for bar in np.flatnonzero((distances == least[nearest]) & (distances < widths * groups)):
            labels[bar] = scale.names[ticks[nearest[bar]]]
    return labels


def _nearest(ticks: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.searchsorted((ticks[1:] + ticks[:-1]) / 2, places)


def _are_bins(centres: np.ndarray, widths: np.ndarray) -> bool:
    """Bars with no gaps are ranges, unless each covers just one whole number."""
    gapless = np.allclose(np.diff(centres), (widths[1:] + widths[:-1]) / 2, atol=0)
    counts = np.allclose(widths, 1) and np.allclose(centres, centres.round(), rtol=0)
    return len(centres) > 1 and gapless and not counts
