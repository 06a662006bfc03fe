"""Several layers as one, since each costs a mount and slows every lookup."""

import stat

from sandlot.server.layers import erofs
from sandlot.server.layers.editor import store
from sandlot.server.layers.erofs import Parts
from sandlot.server.layers.reader import Stack
from sandlot.server.layers.writer import Leaf, Writer


def flatten(layers: Stack, beneath: Stack, writer: Writer) -> None:
    """A whiteout with nothing to hide is dropped: the overlay would list it."""
    root = layers.find(())
    assert root is not None
    seen: dict[object, Leaf] = {}
    hidden: set[Parts] = set()
    for path, entry in root.walk():
        node, covered = entry.node, path[:-1] in hidden
        if node.kind == stat.S_IFDIR:
            writer.folder(path, node.meta).opaque = entry.hides
            if covered or entry.hides:
                hidden.add(path)
        elif node.kind != erofs.WHITEOUT:
            store(writer, path, node, node.meta, seen)
        elif not covered and beneath.find(path):
            writer.whiteout(path)
