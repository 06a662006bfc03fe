"""The build context that the Dockerfiles in dockerfiles/ share."""

import bz2
import gzip
import io
import lzma
import tarfile

from tests.templates.images import file, folder, hard_link, symlink, tar

ARCHIVE = tar(
    folder("in", 0o750, (11, 12)),
    file("in/file", "archived", 0o640, (13, 14)),
    file("in/program", "", 0o4755),
    file("in/original", "twice"),
    hard_link("in/again", "in/original"),
    symlink("in/link", "/etc/passwd"),
    file(f"implied/{'long' * 40}"),
)

_IGNORE = """\
# a comment
*.log
!kept.log
**/*.tmp
/ignored
!ignored/but/this
  tree/cache/
secre?
*.tar*
"""

_ENTRIES = (
    file(".dockerignore", _IGNORE),
    file("a.txt", "a\n", owner=(1000, 1000)),
    file("b.txt", "b\r\n", 0o600),
    file(".hidden.txt", "hidden"),
    file("with space.md", "spaced"),
    file("run.sh", "#!/bin/sh\n", 0o775),
    folder("tree", 0o700, (1000, 1000)),
    file("tree/top", "top", 0o444),
    folder("tree/empty", 0o1777),
    folder("tree/sub", 0o750),
    file("tree/sub/deep", "deep"),
    file("tree/sub/grüß", "unicode"),
    symlink("tree/relative", "sub/deep"),
    symlink("tree/absolute", "/etc/group"),
    symlink("tree/dangling", "nowhere"),
    symlink("link-to-file", "a.txt"),
    symlink("link-to-tree", "tree"),
    file("plain.tar", ARCHIVE),
    file("packed.tar.gz", gzip.compress(ARCHIVE)),
    file("packed.tar.bz2", bz2.compress(tar(file("by-bzip2")))),
    file("packed.tar.xz", lzma.compress(tar(file("by-xz")))),
    file("no-suffix", gzip.compress(ARCHIVE)),
    file("only-compressed.gz", gzip.compress(b"text")),
    file("fake.tar", "text"),
    *map(file, ("dropped.log", "kept.log", "secret", "secrets", "top.tmp", "more/deep.tmp")),
    *map(file, ("more/deep.log", "more/secret", "ignored/file", "ignored/but/this")),
    *map(file, ("ignored/but/not-this", "tree/cache/file")),
)


def write(place, ignoring):
    """Without `ignoring`, it has no .dockerignore."""
    with tarfile.open(fileobj=io.BytesIO(tar(*_ENTRIES[not ignoring :]))) as archive:
        archive.extractall(place, numeric_owner=True, filter="fully_trusted")
    return place
