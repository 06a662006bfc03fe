"""A YAML file whose values stay the text that was typed, and know their lines.

So `1.10`, `on`, `no` and `0755` need no quotes. Nothing is built from a tag or a merge key.
"""

import difflib
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

import yaml

from sandlot._shared.template.arguments import invalid, read_text
from sandlot._shared.text import MAX_BYTES
from sandlot.exceptions import TemplateException

LOCATED = "invalid_yaml"  # the code of an error that has its line

_QUOTE = "If it is meant as text, put it in quotes."
_MAX_DEPTH = 16
# Pasted from a web page, it would become part of a key or a value.
_FALSE_SPACE = re.compile(r"^[ -]*+(?:[\w.-]++: *+)?[\xa0\u202f\u3000]", re.MULTILINE)
_NULLS = ("", "~", "null", "Null", "NULL")


class _Loader(yaml.BaseLoader):
    def __init__(self, path: Path, text: str) -> None:
        super().__init__(text)
        self.path = path
        self.allowance = MAX_BYTES  # of text, to which each use of an alias adds
        self._depth = 0

    def error(self, line: int, cause: str, hint: str) -> TemplateException:
        return TemplateException(f"{self.path}, line {line + 1}: {cause}", code=LOCATED, hint=hint)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        line = event.start_mark.line
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise self.error(line, "a value that begins with ! is a YAML tag", _QUOTE)
        if self._depth > _MAX_DEPTH:
            raise self.error(line, "it is nested too deeply", _QUOTE)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class Node:
    """`name` is what errors call it."""

    def __init__(self, loader: _Loader, node: yaml.Node, name: str) -> None:
        self._loader = loader
        self._node = node
        self.name = name
        self.origin = f"{loader.path}, line {node.start_mark.line + 1}"
        self.is_text = isinstance(node, yaml.ScalarNode)
        self.is_mapping = isinstance(node, yaml.MappingNode)
        self._is_plain = isinstance(node, yaml.ScalarNode) and not node.style

    def error(self, cause: str, hint: str = "See docs/sandlot-yaml.md.") -> TemplateException:
        return self._loader.error(self._node.start_mark.line, cause, hint)

    def text(self) -> str:
        if not self.is_text:
            found = "has `: ` or braces" if self.is_mapping else "is a list"
            raise self.error(f"{self.name} must be text, but it {found}", _QUOTE)
        if self._is_plain and not self._node.value:
            raise self.error(f"{self.name} has no value", 'For empty text, write "".')
        self._loader.allowance -= len(self._node.value)
        if self._loader.allowance < 0:
            raise self.error("with its aliases expanded, the file is larger than 1 MiB")
        return str(self._node.value)

    def items(self) -> list["Node"]:
        if not isinstance(self._node, yaml.SequenceNode):
            raise self.error(f"{self.name} must be a list", "Begin each item's line with `- `.")
        return [Node(self._loader, each, f"an item of {self.name}") for each in self._node.value]

    def pairs(self, known: Collection[str] | None = None) -> dict[str, "Node"]:
        if not self.is_mapping:
            keys = f" Its keys are {', '.join(known)}." if known else ""
            hint = f"Write `key: value` lines, with a space after the colon.{keys}"
            raise self.error(f"{self.name} must be a mapping", hint)
        found: dict[str, Node] = {}
        for raw, value in self._node.value:
            key = Node(self._loader, raw, f"a key of {self.name}")
            if (name := key.text()) == "<<":
                raise key.error("merge keys are not supported", "Write the keys out.")
            if name in found:
                raise key.error(f"{name!r} is given twice", "Keep one of the two.")
            if known is not None and name not in known:
                close = difflib.get_close_matches(name.lower(), known, 1)
                hint = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(known)}."
                raise key.error(f"{self.name} has no key {name[:80]!r}", hint)
            found[name] = Node(self._loader, value, name)
        return found

    def fields(self, known: Collection[str]) -> dict[str, "Node"]:
        """As `pairs`, less the keys that are left empty."""
        return {
            name: each
            for name, each in self.pairs(known).items()
            if not (each._is_plain and each._node.value in _NULLS)
        }


def _explained(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str, str]:
    mark = error.problem_mark or error.context_mark
    line, index = (mark.line, mark.index) if mark else (0, 0)
    if text[index : index + 1] == "\t":
        return line, "there is a tab, where YAML takes only spaces", "Replace it with spaces."
    if error.context_mark and error.context and "scanning" in error.context:
        line = error.context_mark.line  # where the quote or the key began
    cause = ", ".join(filter(None, (error.context, error.problem)))
    return line, f"it is not valid YAML: {cause}", f"Check its indentation. {_QUOTE}"


def read(path: Path) -> Node:
    text = read_text(path)
    if odd := yaml.reader.Reader.NON_PRINTABLE.search(text) or _FALSE_SPACE.search(text):
        line, character = text.count("\n", 0, odd.start()) + 1, odd[0][-1]
        what = unicodedata.name(character, "").lower() or "control character"
        cause = f"there is a {what}, {character!a}"
        raise invalid(f"{path}, line {line}: {cause}", "Delete it, or type a plain space.")
    loader = _Loader(path, text)
    try:
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        raise loader.error(*_explained(error, text)) from None
    if root is None:
        raise invalid(f"{path} is empty", "`sandlot template init` writes one to start from.")
    return Node(loader, root, "the file")
