"""Changes to a stack of layers, as a new layer above it."""

import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sandlot.server.errors import InvalidArgument
from sandlot.server.layers.erofs import Meta, Parts, shown
from sandlot.server.layers.reader import Node, Stack, resolve
from sandlot.server.layers.writer import Folder, Leaf, Writer, reading

Owner = tuple[int, int]
ROOT: Owner = (0, 0)


class Editor:
    def __init__(self, beneath: Stack, writer: Writer) -> None:
        self.beneath = beneath
        self.writer = writer
        self._copied: dict[object, Leaf] = {}
        self.now = time.time_ns()

    def kind(self, path: Parts) -> int | None:
        if written := self.writer.find(path):
            return written.kind
        entry = self.beneath.find(path)
        return entry.node.kind if entry else None

    def is_folder(self, path: Parts) -> bool:
        return self.kind(path) == stat.S_IFDIR

    def _target(self, path: Parts) -> str | None:
        if written := self.writer.find(path):
            return (written.target or None) if isinstance(written, Leaf) else None
        return self.beneath.target(path)

    def resolve(self, path: str) -> Parts:
        return resolve(path, self._target)

    def make_folders(self, path: Parts, owner: Owner = ROOT, mode: int = 0o755) -> None:
        """Those that exist keep their owner and mode."""
        if isinstance(self.writer.find(path), Folder):
            return
        for step in (path[:depth] for depth in range(1, len(path) + 1)):
            if self.kind(step) not in (None, stat.S_IFDIR):
                raise InvalidArgument(f"{shown(step)} exists, and is not a folder")
            if self.writer.find(step) is None:
                entry = self.beneath.find(step)
                fresh = Meta(stat.S_IFDIR | mode, *owner, self.now)
                self.writer.folder(step, entry.node.meta if entry else fresh)

    def _make_room(self, path: Parts, owner: Owner) -> None:
        if self.is_folder(path):
            raise InvalidArgument(f"cannot replace the folder {shown(path)} with a file")
        self.make_folders(path[:-1], owner)

    def write(self, path: str, content: bytes, mode: int = 0o644, owner: Owner = ROOT) -> None:
        real = self.resolve(path)
        self._make_room(real, ROOT)
        meta = Meta(stat.S_IFREG | mode, *owner, self.now)
        self.writer.file(real, meta, len(content), reading(content))

    def place(self, path: Parts, node: Node, meta: Meta, owner: Owner = ROOT) -> None:
        """Copies what is no folder. `owner` is for the parents that have to be made."""
        self._make_room(path, owner)
        store(self.writer, path, node, meta, self._copied)

    def forget_links(self) -> None:
        self._copied.clear()


@contextmanager
def viewing(layers: Sequence[Path]) -> Iterator[Stack]:
    with ExitStack() as files:
        yield Stack([files.enter_context(each.open("rb")).fileno() for each in layers])


@contextmanager
def editing(layers: Sequence[Path], target: Path, max_bytes: int = 1 << 30) -> Iterator[Editor]:
    """For small changes that Sandlot itself makes. It blocks."""
    with viewing(layers) as beneath, target.open("wb") as file:
        writer = Writer(file.fileno(), max_bytes)
        yield Editor(beneath, writer)
        writer.finish()


def store(writer: Writer, path: Parts, node: Node, meta: Meta, seen: dict[object, Leaf]) -> None:
    """`seen` is what keeps hard links."""
    if leaf := seen.get(node.identity):
        writer.link(path, leaf)
        return
    if node.kind == stat.S_IFLNK:
        leaf = writer.symlink(path, meta, node.target)
    else:
        leaf = writer.file(path, meta, node.size, node.open())
    if node.links > 1:
        seen[node.identity] = leaf
