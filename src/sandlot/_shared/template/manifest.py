"""`sandlot.yaml`, as calls to the builder. spec/sandlot.schema.json describes the same keys."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sandlot._shared import quantities
from sandlot._shared.isolation import parse_isolation
from sandlot._shared.template import ready, yaml_nodes
from sandlot._shared.template.arguments import word
from sandlot._shared.template.builder import TemplateBuilder
from sandlot._shared.template.yaml_nodes import Node
from sandlot.exceptions import InvalidArgumentException, SandlotException

if TYPE_CHECKING:
    from sandlot._shared.template.bases import TemplateBase


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError(f"write it as a whole number, not {text!r}")
    return int(text)


NAME = re.compile(r"([\w-]+/)?[\w-]+(:[\w.-]+)?", re.ASCII)
_SOURCES = ("archive", "dockerfile", "image", "template")
_EXTRAS = {"archive": ("image",), "dockerfile": ("args", "target")}
_CHECKS: Mapping[str, Callable[[str], ready.ReadyCmd]] = {
    "port": lambda text: ready.wait_for_port(_count(text)),
    "url": ready.wait_for_url,
    "file": ready.wait_for_file,
    "process": ready.wait_for_process,
}
_RESOURCES: Mapping[str, tuple[str, Callable[[str], int]]] = {
    "cpus": ("cpuCount", _count),
    "memory": ("memoryMB", quantities.mebibytes),
    "max_cpus": ("maxCpuCount", _count),
    "max_memory": ("maxMemoryMB", quantities.mebibytes),
    "free_disk": ("minFreeDiskMb", quantities.mebibytes),
}


@contextmanager
def _at(node: Node, builder: TemplateBuilder | None = None) -> Iterator[None]:
    """Gives the node's line to the errors raised, and to the steps added, meanwhile."""
    if builder:
        builder._origin = node.origin
    try:
        yield
    except ValueError as error:
        raise node.error(f"{node.name}: {error}") from None
    except InvalidArgumentException as error:
        raise node.error(error.message) from None
    except SandlotException as error:
        if error.code == yaml_nodes.LOCATED:
            raise
        raise node.error(error.message, error.hint) from None


def _word(node: Node) -> str:
    with _at(node):
        return word(node.text(), node.name)


def _assignments(node: Node) -> dict[str, str]:
    pairs = node.pairs()
    for name, value in pairs.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
            raise value.error(f"{name[:80]!r} cannot be a variable's name")
    return {name: value.text() for name, value in pairs.items()}


def _base(
    node: Node | None, start: "TemplateBase", args: Mapping[str, str] | None, target: str | None
) -> TemplateBuilder:
    fields = node.fields((*_SOURCES, "args", "target")) if node else {}
    kind = next((each for each in _SOURCES if each in fields), None)
    if (args or target is not None) and kind != "dockerfile":
        raise InvalidArgumentException("build arguments and a target need a Dockerfile as the base")
    if node is None:
        return start.from_base_image()
    if kind is None:
        raise node.error(f"base needs one of {', '.join(_SOURCES)}")
    for name, each in fields.items():
        if name not in (kind, *_EXTRAS.get(kind, ())):
            raise each.error(f"base cannot have both {kind} and {name}")
    value, folder = _word(fields[kind]), start._context or Path()
    with _at(fields[kind]):
        if kind == "dockerfile":
            written = _assignments(fields["args"]) if "args" in fields else {}
            target = _word(fields["target"]) if target is None and "target" in fields else target
            return start.from_dockerfile(folder / value, {**written, **(args or {})}, target)
        if kind == "archive":
            image = _word(fields["image"]) if "image" in fields else None
            return start.from_archive(folder / value, image)
        return start.from_image(value) if kind == "image" else start.from_template(value)


def _package(node: Node) -> str:
    if (name := _word(node)).startswith("-"):
        raise node.error(f"{name!r} is an option, not a package", "Put it under `commands`.")
    return shlex.quote(name)


def _packages(builder: TemplateBuilder, node: Node) -> None:
    installers: Mapping[str, Callable[[list[str]], object]] = {
        "apt": lambda names: builder.apt_install(names, no_install_recommends=True),
        "pip": builder.pip_install,
        "npm": lambda names: builder.npm_install(names, g=True),
    }
    fields = node.fields(installers)
    for name, install in installers.items():
        if name in fields and (names := [*map(_package, fields[name].items())]):
            with _at(fields[name], builder):
                install(names)


def _same_place(source: str) -> str:
    fixed, *wild = re.split(r"[*?[]", source)
    return f"{posixpath.dirname(fixed) or '.'}/" if wild else source


def _mode(node: Node) -> int:
    if not re.fullmatch("(0o?)?[0-7]{3,4}", text := node.text()):
        raise node.error(f"mode must be octal, such as 755, not {text[:80]!r}")
    return int(text, 8)


def _files(builder: TemplateBuilder, node: Node) -> None:
    for item in node.items():
        fields = {"from": item} if item.is_text else item.fields(("from", "to", "owner", "mode"))
        if "from" not in fields:
            raise item.error("a file needs `from`")
        source = _word(fields["from"])
        with _at(item, builder):
            builder.copy(
                source,
                _word(fields["to"]) if "to" in fields else _same_place(source),
                user=_word(fields["owner"]) if "owner" in fields else None,
                mode=_mode(fields["mode"]) if "mode" in fields else None,
            )


def _commands(builder: TemplateBuilder, node: Node) -> None:
    for item in node.items():
        is_long = item.is_mapping and {"run", "user"} & item.pairs().keys()
        fields = item.fields(("run", "user")) if is_long else {"run": item}
        if "run" not in fields:
            raise item.error("a command needs `run`")
        with _at(item, builder):
            user = _word(fields["user"]) if "user" in fields else None
            builder.run_cmd(_word(fields["run"]), user)


def _ready(builder: TemplateBuilder, node: Node) -> None:
    if not node.is_mapping:
        builder.set_ready_cmd(_word(node))
        return
    if len(fields := node.fields(_CHECKS)) != 1:
        raise node.error(f"ready is a command, or has one of {', '.join(_CHECKS)}")
    [(kind, value)] = fields.items()
    with _at(value):
        builder.set_ready_cmd(_CHECKS[kind](value.text()))


def _resources(builder: TemplateBuilder, node: Node) -> None:
    for name, value in node.fields(_RESOURCES).items():
        field, parse = _RESOURCES[name]
        with _at(value):
            builder._recipe.resources[field] = parse(value.text())


def _name(builder: TemplateBuilder, node: Node) -> None:
    if not NAME.fullmatch(name := node.text()):
        raise node.error(f"{name[:80]!r} cannot be a name", "Use letters, digits, _ and -.")
    builder._recipe.name = name


def _isolation(builder: TemplateBuilder, node: Node) -> None:
    builder._recipe.isolation = parse_isolation(node.text())


# In the order in which they take effect, whatever their order in the file.
_SECTIONS: Mapping[str, Callable[[TemplateBuilder, Node], object]] = {
    "name": _name,
    "variables": lambda builder, node: builder.set_envs(_assignments(node)),
    "packages": _packages,
    "user": lambda builder, node: builder.set_user(_word(node)),
    "workdir": lambda builder, node: builder.set_workdir(_word(node)),
    "files": _files,
    "commands": _commands,
    "start": lambda builder, node: builder.set_start_cmd(_word(node), None),
    "ready": _ready,
    "resources": _resources,
    "isolation": _isolation,
}


def load(
    path: Path, start: "TemplateBase", args: Mapping[str, str] | None, target: str | None
) -> TemplateBuilder:
    fields = yaml_nodes.read(path).fields(("base", *_SECTIONS))
    builder = _base(fields.get("base"), start, args, target)
    for name, apply in _SECTIONS.items():
        if name in fields:
            with _at(fields[name], builder):
                apply(builder, fields[name])
    builder._origin = None
    return builder
