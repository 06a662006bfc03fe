"""The data behind a figure, for drawing it again or reading its values."""

import enum
from collections.abc import Callable
from typing import Any, ClassVar, Self


class ChartType(enum.StrEnum):
    LINE = "line"
    SCATTER = "scatter"
    BAR = "bar"
    PIE = "pie"
    BOX_AND_WHISKER = "box_and_whisker"
    SUPERCHART = "superchart"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "ChartType":
        return cls.UNKNOWN


class ScaleType(enum.StrEnum):
    LINEAR = "linear"
    DATETIME = "datetime"
    CATEGORICAL = "categorical"
    LOG = "log"
    SYMLOG = "symlog"
    LOGIT = "logit"
    FUNCTION = "function"
    FUNCTIONLOG = "functionlog"
    ASINH = "asinh"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value: object) -> "ScaleType":
        return cls.UNKNOWN


def _each(convert: Callable[[Any], object] = lambda item: item) -> Callable[[Any], object]:
    def converted(items: Any) -> object:
        if not isinstance(items, list | tuple | None):
            raise TypeError("a chart has something else in place of a list")
        return [*map(convert, items or ())]

    return converted


def _point(pair: Any) -> tuple[Any, Any]:
    x, y = pair
    return x, y


class _Record:
    """Takes each annotated attribute from the keyword of its name. Other keywords are ignored."""

    _fields: ClassVar[tuple[str, ...]] = ()
    _converters: ClassVar[dict[str, Callable[[Any], object]]] = {}

    def __init_subclass__(cls, **converters: Callable[[Any], object]) -> None:
        own = (name for name in cls.__annotations__ if name not in cls._fields)
        cls._fields = (*cls._fields, *own)
        cls._converters = cls._converters | converters

    def __init__(self, **kwargs: Any) -> None:
        for name in self._fields:
            convert, value = self._converters.get(name), kwargs.get(name)
            setattr(self, name, convert(value) if convert else value)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._fields)
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    @classmethod
    def _parse(cls, data: Any) -> Self:
        return cls(**data)


class PointData(_Record, points=_each(_point)):
    """One line, or one set of markers. A date is in ISO 8601."""

    label: str
    points: list[tuple[str | float, str | float]]


class BarData(_Record):
    label: str
    group: str
    value: float


class PieData(_Record):
    label: str
    angle: float
    """In degrees."""
    radius: float


class BoxAndWhiskerData(_Record, outliers=_each()):
    label: str
    min: float
    first_quartile: float
    median: float
    third_quartile: float
    max: float
    outliers: list[float]


class Chart(_Record, type=ChartType, elements=_each()):
    """A figure. One of a known `type` is of the subclass for that type."""

    type: ChartType
    title: str | None
    elements: list[Any]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._data = kwargs

    def to_dict(self) -> dict[str, Any]:
        """As the server sent it, ready for `json.dumps`."""
        return self._data


def parse_chart(data: dict[str, Any]) -> Chart:
    """The reverse of `Chart.to_dict`."""
    return _CLASSES.get(data["type"], Chart)(**data)


class Chart2D(Chart):
    x_label: str | None
    y_label: str | None
    x_unit: str | None
    """What the label has in brackets."""
    y_unit: str | None


class PointChart(
    Chart2D,
    elements=_each(PointData._parse),
    x_ticks=_each(),
    x_tick_labels=_each(),
    x_scale=ScaleType,
    y_ticks=_each(),
    y_tick_labels=_each(),
    y_scale=ScaleType,
):
    elements: list[PointData]
    x_ticks: list[str | float]
    x_tick_labels: list[str]
    x_scale: ScaleType
    y_ticks: list[str | float]
    y_tick_labels: list[str]
    y_scale: ScaleType


class LineChart(PointChart):
    type = ChartType.LINE


class ScatterChart(PointChart):
    type = ChartType.SCATTER


class BarChart(Chart2D, elements=_each(BarData._parse)):
    type = ChartType.BAR
    elements: list[BarData]


class PieChart(Chart, elements=_each(PieData._parse)):
    type = ChartType.PIE
    elements: list[PieData]


class BoxAndWhiskerChart(Chart2D, elements=_each(BoxAndWhiskerData._parse)):
    type = ChartType.BOX_AND_WHISKER
    elements: list[BoxAndWhiskerData]


class SuperChart(Chart, elements=_each(parse_chart)):
    """A figure with several axes, each of which is an element."""

    type = ChartType.SUPERCHART
    elements: list[Chart]


ChartTypes = (
    Chart | LineChart | ScatterChart | BarChart | PieChart | BoxAndWhiskerChart | SuperChart
)
_CLASSES: dict[str, type[Chart]] = {
    kind.type: kind
    for kind in (LineChart, ScatterChart, BarChart, PieChart, BoxAndWhiskerChart, SuperChart)
}
