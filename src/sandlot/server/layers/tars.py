"""Layers from tar archives, and back. Nothing is extracted: a name is only ever a key."""

import stat
import tarfile
from typing import IO, BinaryIO, Literal, Self, cast

from sandlot.server.errors import InvalidArgument, TooLarge
from sandlot.server.layers import erofs
from sandlot.server.layers.erofs import Meta, Parts, shown
from sandlot.server.layers.reader import Entry, Node
from sandlot.server.layers.streams import Hashed
from sandlot.server.layers.writer import MAX_ENTRIES, Folder, Leaf, Read, Writer

# An image's layer has whiteouts, and a build context's files belong to root.
Purpose = Literal["layer", "context", "archive"]

_WHITEOUT, _OPAQUE, _XATTR = ".wh.", ".wh..wh..opq", "SCHILY.xattr."
_MAX_READ = 1 << 20


class _Header(tarfile.TarInfo):
    """tarfile would take a damaged header for the end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError"):
                raise
            raise ValueError(error) from None
        if header.size < 0:
            raise ValueError("a size is negative")
        return header


class _Forward:
    """What tarfile needs of a file, so long as members are read in order."""

    def __init__(self, stream: Hashed) -> None:
        self._stream, self._offset = stream, 0

    def tell(self) -> int:
        return self._offset

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int) -> None:
        while self._offset < offset and self.read(min(offset - self._offset, _MAX_READ)):
            pass

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_READ:
            raise ValueError("a header has an impossible size")
        data = self._stream.read(size)
        self._offset += len(data)
        return data


def is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def _parts(name: str, what: str = "path") -> Parts:
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if ".." in parts or (name.startswith("/") and parts):
        how = "leads out with '..'" if ".." in parts else "is absolute"
        raise InvalidArgument(f"it holds a {what} that {how}: {name[:200]!r}")
    return parts


def _meta(member: tarfile.TarInfo, kind: int, purpose: Purpose) -> Meta:
    mode = kind | (0o777 if kind == stat.S_IFLNK else member.mode & 0o7777)
    seconds, _, fraction = member.pax_headers.get("mtime", "").partition(".")
    exact = len(seconds) < 20 and (seconds + fraction).isdecimal()
    mtime = int(seconds + fraction[:9].ljust(9, "0")) if exact else int(member.mtime) * 10**9
    xattrs = {
        name.removeprefix(_XATTR): erofs.encode(value)
        for name, value in member.pax_headers.items()
        if name.startswith(_XATTR) and erofs.is_kept(name.removeprefix(_XATTR))
    }
    owner = (0, 0) if purpose == "context" else (member.uid, member.gid)
    return Meta(mode, *owner, mtime, xattrs)


def unpack(stream: Hashed, writer: Writer, purpose: Purpose, room: int, over: TooLarge) -> None:
    """Raises `over` as soon as the files declare more than `room` bytes."""
    source = _Forward(stream)
    try:
        with tarfile.TarFile(
            fileobj=cast(IO[bytes], source), tarinfo=_Header, encoding="utf-8"
        ) as archive:
            for _ in range(2 * MAX_ENTRIES):
                if (member := archive.next()) is None:
                    return
                archive.members.clear()  # type: ignore[attr-defined]
                if (room := room - member.size) < 0:
                    raise over
                sparse = archive.extractfile(member) if member.issparse() else None
                _add(writer, member, _exactly((sparse or source).read), purpose)
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidArgument(f"it is not a tar archive, or is damaged: {error}") from None
    raise TooLarge(f"a layer can have at most {MAX_ENTRIES:,} files and folders")


def _exactly(read: Read) -> Read:
    def exactly(size: int) -> bytes:
        if len(data := read(size)) < size:
            raise InvalidArgument("it is cut short")
        return data

    return exactly


def _add(writer: Writer, member: tarfile.TarInfo, read: Read, purpose: Purpose) -> None:
    path = _parts(member.name)
    if purpose == "layer" and any(part.startswith(_WHITEOUT) for part in path):
        _delete(writer, path)
    elif member.isdir():
        writer.folder(path, _meta(member, stat.S_IFDIR, purpose))
    elif member.issym():
        writer.symlink(path, _meta(member, stat.S_IFLNK, purpose), member.linkname)
    elif member.islnk():
        other = writer.find(_parts(member.linkname, "hard link"))
        if not isinstance(other, Leaf) or other.kind == erofs.WHITEOUT:
            raise InvalidArgument(f"the hard link {shown(path)} leads to no file in the archive")
        writer.link(path, other)
    elif member.isfifo():
        writer.file(path, _meta(member, stat.S_IFIFO, purpose), 0, read)
    elif member.isreg():
        writer.file(path, _meta(member, stat.S_IFREG, purpose), member.size, read)


def _delete(writer: Writer, path: Parts) -> None:
    """A whiteout hides what lower layers have, and never what its own has."""
    above, name = path[:-1], path[-1].removeprefix(_WHITEOUT)
    if path[-1] == _OPAQUE:
        writer.folder(above).opaque = True
    elif name in ("", ".", ".."):
        raise InvalidArgument(f"it holds a whiteout that names no file: {shown(path)}")
    elif not any(part.startswith(_WHITEOUT) for part in (*above, name)):  # those are AUFS's own
        if (own := writer.find((*above, name))) is None:
            writer.whiteout((*above, name))
        elif isinstance(own, Folder):
            own.opaque = True


class _Content:
    def __init__(self, node: Node) -> None:
        self._read = node.open()

    def read(self, size: int = -1, /) -> bytes:
        return self._read(size)


def pack(layer: int, target: BinaryIO) -> None:
    """As a layer of an OCI image."""
    names: dict[object, str] = {}
    with tarfile.open(fileobj=target, mode="w|", encoding="utf-8", bufsize=1 << 16) as archive:
        for path, entry in Entry([Node(layer)]).walk():
            node, header = entry.node, tarfile.TarInfo("/".join(path))
            if node.kind == erofs.WHITEOUT:
                archive.addfile(tarfile.TarInfo("/".join((*path[:-1], _WHITEOUT + path[-1]))))
                continue
            _describe(header, node)
            if node.kind != stat.S_IFDIR and node.links > 1:
                first = names.setdefault(node.identity, header.name)
                if first != header.name:
                    header.type, header.linkname, header.size = tarfile.LNKTYPE, first, 0
            archive.addfile(header, _Content(node) if header.size else None)
            if node.opaque:
                archive.addfile(tarfile.TarInfo(f"{header.name}/{_OPAQUE}"))
            archive.members.clear()  # type: ignore[attr-defined]


def _describe(header: tarfile.TarInfo, node: Node) -> None:
    meta = node.meta
    header.mode, header.uid, header.gid = stat.S_IMODE(meta.mode), meta.uid, meta.gid
    header.mtime, nanoseconds = divmod(meta.mtime_ns, 10**9)
    extra = {_XATTR + name: erofs.decode(value) for name, value in meta.xattrs.items()}
    header.pax_headers = extra | (
        {"mtime": f"{header.mtime}.{nanoseconds:09}"} if nanoseconds else {}
    )
    if node.kind == stat.S_IFREG:
        header.size = node.size
    elif node.kind == stat.S_IFLNK:
        header.type, header.linkname = tarfile.SYMTYPE, node.target
    else:
        header.type = tarfile.DIRTYPE if node.kind == stat.S_IFDIR else tarfile.FIFOTYPE
