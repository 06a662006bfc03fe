"""What `run_code` returns, and the contexts that it runs in."""

import base64
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from sandlot._shared.results import OutputHandler as OutputHandler
from sandlot.code_interpreter.charts import Chart as Chart
from sandlot.code_interpreter.charts import parse_chart
from sandlot.exceptions import InvalidArgumentException

RunCodeLanguage = Literal["python", "javascript", "typescript", "bash", "r"] | str
"""Any other is the language or name of a Jupyter kernel in the template."""

_TEXTS = ("text", "html", "markdown", "svg", "png", "jpeg", "pdf", "latex")
_FORMATS = (*_TEXTS, "json", "javascript", "data", "chart")
_IN_BASE64 = ("png", "jpeg", "pdf")
_SUFFIXES = {"txt": "text", "md": "markdown", "jpg": "jpeg", "tex": "latex", "js": "javascript"}


class MIMEType(str):
    """A media type, such as `image/png`."""


@dataclass
class OutputMessage:
    """A piece of a cell's output, as `on_stdout` and `on_stderr` get it."""

    line: str
    """With its line breaks. It may be several lines, or part of one."""
    timestamp: int
    """Nanoseconds since 1970."""
    error: bool = False
    """Whether it is from stderr."""

    def __str__(self) -> str:
        return self.line


@dataclass
class ExecutionError:
    """What a cell raised. Its `name` is `KernelDied` if the context's process ended."""

    name: str
    value: str
    traceback: str

    def to_json(self) -> str:
        """An object of its three fields."""
        return json.dumps(vars(self))


@dataclass(repr=False)
class Result:
    """Something that a cell displayed, or its last expression, in each format that it has."""

    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    svg: str | None = None
    png: str | None = None
    """In base64, as are `jpeg` and `pdf`. `save` and `to_bytes` decode them."""
    jpeg: str | None = None
    pdf: str | None = None
    latex: str | None = None
    json: Any = None
    """A list or dict, as itself."""
    javascript: str | None = None
    data: dict[str, Any] | None = None
    """A DataFrame: each column's values."""
    chart: Chart | None = None
    is_main_result: bool = False
    """Whether it is the last expression."""
    extra: dict[str, Any] | None = None
    """Other formats, by media type."""

    def __post_init__(self) -> None:
        if isinstance(chart := self["chart"], dict):
            self.chart = parse_chart(chart) if chart else None

    def __getitem__(self, name: str) -> Any:
        if name not in vars(self) and name in (extra := self.extra or {}):
            return extra[name]
        return getattr(self, name)

    def __repr__(self) -> str:
        return f"Result({self.text or 'Formats: ' + ', '.join(self.formats())})"

    def formats(self) -> list[str]:
        """The fields that it has, and then the keys of `extra`. `result[name]` gives each."""
        others = (name for name in self.extra or () if name not in vars(self))
        return [*(name for name in _FORMATS if self[name]), *others]

    def _plain(self, name: str) -> Any:
        value = self[name]
        return value.to_dict() if isinstance(value, Chart) else value

    def to_bytes(self, kind: str = "png") -> bytes:
        """One of its `formats`, as a file would hold it.

        Raises:
            InvalidArgumentException: If it does not have that format.
        """
        if kind not in (formats := self.formats()):
            hint = f"It has {', '.join(formats) or 'no formats'}."
            raise InvalidArgumentException(f"this result has no {kind!r}", hint=hint)
        value = self._plain(kind)
        if kind in _IN_BASE64:
            return base64.b64decode(value)
        is_text = isinstance(value, str) and kind != "json"
        return (value if is_text else json.dumps(value)).encode(errors="replace")

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a local file, in the format that its suffix names: `result.save("chart.png")`.

        Raises:
            InvalidArgumentException: If it does not have that format.
        """
        file = Path(path)
        suffix = file.suffix.removeprefix(".").lower()
        file.write_bytes(self.to_bytes(_SUFFIXES.get(suffix, suffix)))
        return file

    # A notebook displays it through these.

    def _repr_html_(self) -> str | None:
        return self.html

    def _repr_markdown_(self) -> str | None:
        return self.markdown

    def _repr_svg_(self) -> str | None:
        return self.svg

    def _repr_png_(self) -> str | None:
        return self.png

    def _repr_jpeg_(self) -> str | None:
        return self.jpeg

    def _repr_pdf_(self) -> str | None:
        return self.pdf

    def _repr_latex_(self) -> str | None:
        return self.latex

    def _repr_json_(self) -> Any:
        return self.json

    def _repr_javascript_(self) -> str | None:
        return self.javascript


def serialize_results(results: Iterable[Result]) -> list[dict[str, Any]]:
    """Each with its formats, and always `text`, ready for `json.dumps`."""
    return [{name: each._plain(name) for name in (*each.formats(), "text")} for each in results]


@dataclass(repr=False)
class Logs:
    """A cell's output, in the pieces that it came in. `"".join(logs.stdout)` is the whole."""

    stdout: list[str] = field(default_factory=list)
    stderr: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Logs(stdout: {self.stdout}, stderr: {self.stderr})"

    def to_json(self) -> str:
        """An object of its two fields."""
        return json.dumps(vars(self))


@dataclass(repr=False)
class Execution:
    """All that a cell gave."""

    results: list[Result] = field(default_factory=list)
    logs: Logs = field(default_factory=Logs)
    error: ExecutionError | None = None
    execution_count: int | None = None
    """The cell's number in its context, from 1."""

    def __repr__(self) -> str:
        return f"Execution(Results: {self.results}, Logs: {self.logs}, Error: {self.error})"

    @property
    def text(self) -> str | None:
        """The last expression as text, if the cell ends with one."""
        return next((each.text for each in self.results if each.is_main_result), None)

    def to_json(self) -> str:
        """`results`, `logs` and `error`. As in E2B's, the last two are strings that hold JSON."""
        results, error = serialize_results(self.results), self.error and self.error.to_json()
        return json.dumps({"results": results, "logs": self.logs.to_json(), "error": error})


@dataclass(init=False)
class Context:
    """One interpreter process in a sandbox, with the variables that its cells have set."""

    id: str
    language: str
    cwd: str

    def __init__(self, context_id: str, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = context_id, language, cwd

    @classmethod
    def from_json(cls, data: Mapping[str, str]) -> Self:
        """From an object with `id`, `language` and `cwd`."""
        return cls(data["id"], data["language"], data["cwd"])
