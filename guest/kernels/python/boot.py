"""Makes the sources in SANDLOT_KERNEL a package, and runs the module that the arguments name."""

from __future__ import annotations

import importlib
import json
import os
import signal
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "_sandlot"


class _Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}": source for name, source in sources.items()}
        self._sources[PACKAGE] = sources["__init__"]

    def find_spec(self, name: str, *_where: object) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(compile(self._sources[name], f"<{name}>", "exec"), module.__dict__)


def _main() -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # children would inherit SIG_IGN
    sys.meta_path.append(_Importer(json.loads(os.environ.pop("SANDLOT_KERNEL"))))
    name, *arguments = sys.argv[1:]
    sys.argv[:] = [""]
    importlib.import_module(f"{PACKAGE}.{name}").main(*arguments)


_main()
