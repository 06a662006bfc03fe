"""Reads the data back out of a matplotlib figure, as E2B's charts."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.patches import Wedge

from . import charts_bars, charts_boxes, charts_points
from .charts_parts import Legend, Plot, twins

MOST_VALUES = 100_000


def describe(figure: Figure) -> dict[str, Any] | None:
    """Plain JSON values, or None if nothing is plotted.

    Beyond MOST_VALUES points or bars, no plot has elements and the result has "cut": True.
    """
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return _describe(figure)


def _describe(figure: Figure) -> dict[str, Any] | None:
    panels = _panels(figure)
    if not panels:
        return None
    plots = [_read(axes) for axes in panels]
    cut = sum(plot.size for plot in plots) > MOST_VALUES
    charts = [
        {
            "type": plot.type,
            "title": _title(axes),
            **plot.fields,
            "elements": [] if cut else plot.elements(),
        }
        for axes, plot in zip(panels, plots)
    ]
    if len(charts) == 1:
        chart = {**charts[0], "title": charts[0]["title"] or _heading(figure)}
    else:
        overlaid = set(panels) <= set(twins(panels[0]))
        title = _heading(figure) or (charts[0]["title"] if overlaid else None)
        chart = {"type": "superchart", "title": title, "elements": charts}
    return {**chart, "cut": True} if cut else chart


def _panels(figure: Figure) -> list[Axes]:
    """The axes that show data. A colour bar is only a key to one of them."""
    every = [each for axes in figure.axes for each in (axes, *axes.child_axes)]
    mapped = [artist for axes in every for artist in (*axes.images, *axes.collections)]
    keys = {artist.colorbar.ax for artist in mapped if getattr(artist, "colorbar", None)}
    return [
        axes
        for axes in every
        if axes.get_visible()
        and axes.has_data()
        and axes not in keys
        and axes.get_label() != "<colorbar>"
        and not hasattr(axes, "_colorbar")
    ]


def _read(axes: Axes) -> Plot:
    fields = axes.images or any(isinstance(c, (QuadMesh, ContourSet)) for c in axes.collections)
    if axes.name == "rectilinear" and not fields:
        # Points come last, because the other kinds draw their whiskers and error bars as lines.
        for read in (_read_pie, charts_boxes.read, charts_bars.read, charts_points.read):
            plot = read(axes)
            if plot:
                return plot
    return Plot("unknown", 0, {}, list)


def _read_pie(axes: Axes) -> Plot | None:
    wedges = [each for each in axes.patches if isinstance(each, Wedge) and each.get_visible()]
    if not wedges:
        return None
    legend = Legend(axes)

    def elements() -> list[dict[str, Any]]:
        return [
            {
                "label": legend.name(wedge) or "",
                # Some versions of matplotlib work the angles out in single precision.
                "angle": round(float(wedge.theta2 - wedge.theta1), 4),
                "radius": float(wedge.r),
            }
            for wedge in wedges
            if np.isfinite([wedge.theta1, wedge.theta2, wedge.r]).all()
        ]

    return Plot("pie", len(wedges), {}, elements)


def _title(axes: Axes) -> str | None:
    titles = (each.get_title(side) for each in twins(axes) for side in ("center", "left", "right"))
    return next(filter(None, titles), None)


def _heading(figure: Figure) -> str | None:
    text = getattr(figure, "_suptitle", None)  # get_suptitle() came in matplotlib 3.8
    return (text and text.get_text()) or None
