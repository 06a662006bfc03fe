"""Turns positions on an axis back into the numbers, dates or names that were plotted."""

from __future__ import annotations

import datetime
import re
import sys
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axis import Axis
from matplotlib.category import UnitData
from matplotlib.ticker import FixedFormatter, FixedLocator

MOST_TICKS = 1000
POWER = re.compile(r"\$\\mathdefault\{(.*)\}\$")


class Scale:
    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        self._period = _period(axis)
        self.names = _names(axis)
        if isinstance(axis.units, UnitData):
            self.kind = "categorical"
        elif self._period is not None or _holds_dates(axis):
            self.kind = "datetime"
        else:
            self.kind = axis.get_scale()

    def adopt_names(self, positions: np.ndarray) -> None:
        """Takes words on the ticks as categories, as pandas means them, if every point has one."""
        if self.kind == "linear" and not all(map(_is_number, self.names.values())):
            used = np.unique(positions[np.isfinite(positions)])
            if np.isin(used, list(self.names)).all():
                self.kind = "categorical"

    def values(self, positions: np.ndarray) -> list[Any]:
        """`positions` are finite. One that stands for no date or category gives None."""
        if self.kind == "categorical":
            # Dodged and jittered points lie beside their category.
            return [self.names.get(x, self.names.get(round(x))) for x in positions.tolist()]
        if self.kind == "datetime":
            moments = self._periods(positions) if self._period else self._dates(positions)
            return [moment and moment.isoformat() for moment in moments]
        return list(positions.tolist())

    def text(self, position: float) -> str:
        (value,) = self.values(np.array([position]))
        return value if isinstance(value, str) else f"{round(position, 12) + 0.0:.12g}"

    def fields(self, prefix: str) -> dict[str, Any]:
        """The scale, and the ticks that are in view."""
        positions, labels = _ticks(self._axis)
        low, high = sorted(self._axis.get_view_interval())
        slack = 0 if self.kind == "log" else (high - low) * 1e-9
        shown = np.flatnonzero((positions >= low - slack) & (positions <= high + slack))
        if self.kind == "categorical":
            shown = shown[np.isin(positions[shown], list(self.names))]
        shown = shown[:: len(shown) // MOST_TICKS + 1]
        ticks = [(x, i) for x, i in zip(self.values(positions[shown]), shown) if x is not None]
        return {
            f"{prefix}_scale": self.kind,
            f"{prefix}_ticks": [value for value, _ in ticks],
            f"{prefix}_tick_labels": [labels[index] for _, index in ticks],
        }

    def _dates(self, days: np.ndarray) -> list[datetime.datetime | None]:
        # Far from the epoch, a float of days is too coarse to hold microseconds.
        step = np.where(np.abs(days) < 30_000, 1, 100)
        micros = np.round(np.clip(days, -1e7, 1e7) * (86_400e6 / step)).astype("int64") * step
        stamps = np.datetime64(dates.get_epoch(), "us") + micros.astype("timedelta64[us]")
        # NumPy gives an int for a year that Python's dates cannot hold.
        moments = [x if isinstance(x, datetime.datetime) else None for x in stamps.tolist()]
        zone = self._axis.units
        if not isinstance(zone, datetime.tzinfo):
            return moments
        return [x and x.replace(tzinfo=datetime.timezone.utc).astimezone(zone) for x in moments]

    def _periods(self, ordinals: np.ndarray) -> list[datetime.datetime]:
        """Each period's start, but the last day of a week, which is how pandas names weeks."""
        whole = np.round(ordinals).astype("int64")
        code = getattr(self._period, "rule_code", self._period)
        if code == "B":  # pandas is dropping periods of business days
            return list(np.busday_offset("1970-01-01", whole).astype("datetime64[us]").tolist())
        pandas = sys.modules["pandas"]
        kind = pandas.PeriodDtype(pandas.Period(ordinal=0, freq=self._period).freq)
        periods = pandas.arrays.PeriodArray(whole, dtype=kind)
        if code.startswith("W"):
            periods = periods.asfreq("D", how="end")
        return list(periods.to_timestamp().to_pydatetime())


def _period(axis: Axis) -> Any:
    """pandas plots a regular time series as a count of periods, and tells the formatter which."""
    formatter = axis.get_major_formatter()
    return getattr(formatter, "freq", None) if "pandas" in type(formatter).__module__ else None


def _holds_dates(axis: Axis) -> bool:
    # get_converter() came in matplotlib 3.10, and the usual converter's class is private.
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    return "Date" in type(converter).__name__ or isinstance(
        axis.get_major_locator(), dates.DateLocator
    )


def _ticks(axis: Axis) -> tuple[np.ndarray, list[str]]:
    """Asks the locator and the formatter, since get_ticklabels() would add artists to the axis."""
    positions = np.asarray(axis.get_majorticklocs(), dtype=float)
    labels = axis.get_major_formatter().format_ticks(positions)
    return positions, [_plain("" if label is None else str(label)) for label in labels]


def _plain(label: str) -> str:
    power = POWER.fullmatch(label)
    return re.sub("[{}]", "", power[1]).replace(r"\times", "x") if power else label


def _names(axis: Axis) -> dict[float, str]:
    """The positions that the author named, with categories or with ticks of their own."""
    names = {}
    if isinstance(axis.units, UnitData):  # it has no public view, and its ticks may be thinned out
        names = {float(position): str(name) for name, position in axis.units._mapping.items()}
    if isinstance(axis.get_major_locator(), FixedLocator) or isinstance(
        axis.get_major_formatter(), FixedFormatter
    ):
        positions, labels = _ticks(axis)
        names.update((x, label) for x, label in zip(positions.tolist(), labels) if label)
    return names


def _is_number(label: str) -> bool:
    return re.fullmatch(r"[-\u2212]?[\d.,]+", label) is not None
