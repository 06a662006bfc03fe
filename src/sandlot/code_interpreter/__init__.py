"""All of `sandlot`, with `code-interpreter-v1` as the default template.

A program for `e2b_code_interpreter` runs once it imports this instead.

```python
from sandlot.code_interpreter import Sandbox

with Sandbox.create() as sandbox:
    print(sandbox.run_code("1 + 1").text)
```
"""

import sandlot

DEFAULT_TEMPLATE = "code-interpreter-v1"

__all__ = sandlot.__all__


def _client() -> type:
    class Sandlot(sandlot.Sandlot):
        __doc__ = sandlot.Sandlot.__doc__

        def _bind(self, kind: type) -> type:
            return super()._bind(__getattr__(kind.__name__))

    return Sandlot


def _make(name: str) -> object:
    if name in ("Sandbox", "AsyncSandbox"):
        base = getattr(sandlot, name)
        return type(name, (base,), {"default_template": DEFAULT_TEMPLATE, "__doc__": base.__doc__})
    if name == "E2B":
        return __getattr__("Sandlot")
    return _client() if name == "Sandlot" else getattr(sandlot, name)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Two threads that ask at once must get the same class.
    return globals().get(name) or globals().setdefault(name, _make(name))


def __dir__() -> list[str]:
    return [*__all__, "DEFAULT_TEMPLATE"]
