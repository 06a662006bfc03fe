"""Box plots. matplotlib keeps no record of one, so it is recognised by its lines.

For each box it draws, in order: the outline, two whiskers, two caps, the median, the mean and the
outliers. All but the whiskers and the median can be turned off.
"""

from __future__ import annotations

from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch

from .charts_parts import Legend, Plot, captions, own_label
from .charts_scale import Scale

NUMBERS = ("min", "first_quartile", "median", "third_quartile", "max")


class Box(NamedTuple):
    position: float
    numbers: list[float]
    outliers: np.ndarray


def read(axes: Axes) -> Plot | None:
    lines = list(axes.lines)
    for horizontal in (False, True):
        candidates = (_box(lines[i : i + 8], horizontal) for i in range(len(lines) - 2))
        boxes = [box for box in candidates if box]
        if boxes:
            return _plot(axes, boxes, horizontal)
    return None


def _plot(axes: Axes, boxes: list[Box], horizontal: bool) -> Plot:
    def elements() -> list[dict[str, Any]]:
        scale = Scale(axes.yaxis if horizontal else axes.xaxis)
        found = []
        for box, hue in zip(boxes, _hues(axes, len(boxes))):
            place = scale.names.get(box.position) or scale.text(box.position)
            label = place if hue in (None, place) else f"{place}, {hue}"
            numbers = dict(zip(NUMBERS, box.numbers))
            found.append({"label": label, **numbers, "outliers": box.outliers.tolist()})
        return found

    size = sum(1 + len(box.outliers) for box in boxes)
    return Plot("box_and_whisker", size, captions(axes, horizontal), elements)


def _hues(axes: Axes, count: int) -> list[str | None]:
    """What the legend calls each box's colour, if the colours tell the boxes apart."""
    legend = Legend(axes)
    hues = [legend.name(patch) for patch in axes.patches if isinstance(patch, PathPatch)]
    return hues if len(hues) == count and len(legend) > 1 else [None] * count


def _box(lines: list[Line2D], horizontal: bool) -> Box | None:
    """The box whose whiskers are the first two of these lines, if they are."""

    def points(line: Line2D) -> np.ndarray:
        return line.get_xydata()[:, ::-1] if horizontal else line.get_xydata()

    if any(len(line.get_xydata()) != 2 or own_label(line) for line in lines[:2]):
        return None
    (position, first), (second_position, low) = points(lines[0])
    (third_position, third), (fourth_position, high) = points(lines[1])
    if not position == second_position == third_position == fourth_position:
        return None

    def crosses(line: Line2D) -> bool:
        ends = points(line)
        return len(ends) == 2 and ends[0, 1] == ends[1, 1] and ends[0, 0] < position < ends[1, 0]

    levels = [points(line)[0, 1] for line in takewhile(crosses, lines[2:])]
    if not levels:
        return None
    median = levels[2] if len(levels) > 2 else levels[0]
    numbers = [float(number) for number in (low, first, median, third, high)]
    if not (np.isfinite(numbers).all() and first <= median <= third):
        return None

    marks = list(takewhile(lambda line: line.get_linestyle() == "None", lines[2 + len(levels) :]))
    if not marks or (len(marks) == 1 and _is_mean(marks[0])):
        return Box(float(position), numbers, np.empty(0))
    places, values = points(marks[:2][-1]).T
    beyond = (places == position) & np.isfinite(values) & ((values < low) | (values > high))
    return Box(float(position), numbers, values[beyond])


def _is_mean(mark: Line2D) -> bool:
    return len(mark.get_xydata()) == 1 and mark.get_marker() == rcParams["boxplot.meanprops.marker"]
