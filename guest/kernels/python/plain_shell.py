"""Runs cells where there is no IPython."""

from __future__ import annotations

import ast
import builtins
import linecache
import sys
import textwrap
from types import ModuleType
from typing import Any

from .awaiting import Loop
from .screen import Screen

_IS_COROUTINE = 0x80  # inspect.CO_COROUTINE, which is slow to import
_METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}


def _ask(value: object, method: str, **options: object) -> Any:
    """Of its type, since a mock or a proxy seems to have every method."""
    if not callable(getattr(type(value), method, None)):
        return None
    answer = getattr(value, method)(**options)
    return answer[0] if isinstance(answer, tuple) else answer  # the rest is metadata


class PlainShell:
    def __init__(self, screen: Screen, loop: Loop) -> None:
        self._screen = screen
        self._loop = loop
        sys.modules["__main__"] = main = ModuleType("__main__")  # where pickle looks
        self._names = main.__dict__
        vars(builtins)["display"] = self.display

    def _formats(self, value: object) -> dict[str, Any]:
        bundle = {kind: _ask(value, method) for method, kind in _METHODS.items()}
        own = _ask(value, "_repr_mimebundle_", include=None, exclude=None) or {}
        return {"text/plain": repr(value), **bundle, **own, **self._screen.more_formats(value)}

    def display(self, *values: Any, raw: bool = False) -> None:
        for value in values:
            self._screen.show(value if raw else self._formats(value))

    def _evaluate(self, tree: ast.Module | ast.Expression, name: str) -> object:
        mode = "exec" if isinstance(tree, ast.Module) else "eval"
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self._names)
        return self._loop(value) if code.co_flags & _IS_COROUTINE else value

    def run(self, code: str, count: int) -> None:
        code, name = textwrap.dedent(code) if _is_indented(code) else code, f"<cell {count}>"
        linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name
        try:
            tree = ast.parse(code, name)
        except SyntaxError as error:
            if (error.text or "").lstrip().startswith(("!", "%")):
                error.msg = "! and % need IPython: install it, and restart the context"
            raise error.with_traceback(None) from None
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr) or code.rstrip().endswith(";"):
            self._evaluate(tree, name)
            return
        tree.body.pop()
        self._evaluate(tree, name)
        if (value := self._evaluate(ast.Expression(last.value), name)) is not None:
            self._names["_"] = value
            self._screen.show(self._formats(value), is_main=True)

    def raise_failure(self) -> None:
        """Unlike IPython, it holds none back."""


def _is_indented(code: str) -> bool:
    return next((line[0].isspace() for line in code.splitlines() if line.strip()), False)
