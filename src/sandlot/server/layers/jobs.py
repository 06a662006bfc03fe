"""What a worker does with layers. Files are descriptors. A job is false if its layer is empty."""

import os
import stat
from typing import Any

from sandlot.server.errors import InvalidArgument
from sandlot.server.layers import confinement, streams, tars
from sandlot.server.layers.capture import capture, drop_if_empty
from sandlot.server.layers.copying import Copier, Copy
from sandlot.server.layers.editor import Editor
from sandlot.server.layers.flattening import flatten
from sandlot.server.layers.reader import Entry, Node, Stack
from sandlot.server.layers.writer import Writer


def _unpack(
    stream: streams.Hashed, size: int, writer: Writer, purpose: tars.Purpose, most: int
) -> None:
    room, over = streams.most_unpacked(size, most), streams.too_large(size, most)
    if stream.peek():  # an empty layer may be an empty file
        tars.unpack(stream, writer, purpose, room, over)
    writer.finish()


def unpack_an_archive(
    archive: int,
    offset: int,
    size: int,
    purpose: tars.Purpose,
    digests: list[str],
    target: int,
    max_bytes: int,
) -> bool:
    """`digests` are of the archive as it is and decompressed, each empty if it is not known."""
    raw, writer = streams.part_of(archive, offset, size), Writer(target, max_bytes)
    plain = streams.decompressed(raw, size, max_bytes)
    _unpack(plain, size, writer, purpose, max_bytes)
    for stream, wanted in zip((plain, raw), reversed(digests), strict=True):
        if (found := stream.digest()) != wanted and wanted:
            raise InvalidArgument(f"its digest should be {wanted}, and is {found}")
    return bool(writer.root.entries)


def copy_files(
    order: dict[str, Any],
    source: list[int],
    beneath: list[int],
    target: int,
    spare: int,
    max_bytes: int,
) -> str:
    def open_archive(node: Node) -> Entry | None:
        """As in Docker, the content decides, and not the name."""
        if node.kind != stat.S_IFREG:
            return None
        read = node.open()
        try:
            plain = streams.decompressed(
                streams.Hashed(lambda: read(1 << 20)), node.size, max_bytes
            )
            if not tars.is_tar(plain.peek()):
                return None
        except InvalidArgument:
            return None
        os.ftruncate(spare, 0)
        _unpack(plain, node.size, Writer(spare, max_bytes), "archive", max_bytes)
        return Stack([spare]).find(())

    writer = Writer(target, max_bytes)
    digest = Copier(Editor(Stack(beneath), writer), Copy(**order), open_archive).run(Stack(source))
    writer.finish()
    return digest if writer.root.entries else ""


def merge_layers(layers: list[int], beneath: list[int], target: int, max_bytes: int) -> bool:
    writer = Writer(target, max_bytes)
    flatten(Stack(layers), Stack(beneath), writer)
    writer.finish()
    return bool(writer.root.entries)


def pack_a_folder(
    first_id: int, omit: list[list[str]], stubs: list[list[str]], target: int, max_bytes: int
) -> bool:
    writer = Writer(target, max_bytes)
    capture(writer, first_id, set(map(tuple, omit)), [*map(tuple, stubs)])
    writer.finish()
    return bool(writer.root.entries)


def unpack_a_difference(archive: int, stubs: list[list[str]], target: int, max_bytes: int) -> bool:
    size, writer = os.fstat(archive).st_size, Writer(target, max_bytes)
    stream = streams.part_of(archive, 0, size)
    tars.unpack(stream, writer, "layer", max_bytes, streams.too_large(size, max_bytes))
    drop_if_empty(writer, [*map(tuple, stubs)])
    writer.finish()
    return bool(writer.root.entries)


if __name__ == "__main__":
    confinement.serve(
        unpack_an_archive, copy_files, merge_layers, pack_a_folder, unpack_a_difference
    )
