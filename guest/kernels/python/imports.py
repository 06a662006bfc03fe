"""Adjusting a library when a cell first imports it, which may be never."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class _Watcher:
    def __init__(self, hooks: Mapping[str, Callable[[Any], None]]) -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._hooks or not (spec := PathFinder.find_spec(name, path, target)):
            return None
        if isinstance(loader := spec.loader, SourceFileLoader):  # each module has its own
            load = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                self._hooks[name](module)

            loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def after(hooks: Mapping[str, Callable[[Any], None]]) -> None:
    sys.meta_path.insert(0, _Watcher(hooks))
    for name, hook in hooks.items():
        if name in sys.modules:
            hook(sys.modules[name])
