"""Which volume mounts a sandbox may ask for."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath

from sandlot.server.errors import InvalidArgument
from sandlot.server.model import Mount, Snapshot
from sandlot.server.runtime import RESERVED_PATHS
from sandlot.server.sandboxes import inputs

MAX_MOUNTS = 16
_MAX_PATH = 512


def check(mounts: Sequence[Mount]) -> None:
    if len(mounts) > MAX_MOUNTS:
        raise InvalidArgument(f"a sandbox can mount at most {MAX_MOUNTS} volumes")
    taken = [*map(PurePosixPath, RESERVED_PATHS)]
    for mount in mounts:
        inputs.check_text(mount.path, "a volume's path", _MAX_PATH)
        if mount.path != posixpath.normpath("/" + mount.path.lstrip("/")):
            raise InvalidArgument(f"a volume's path must be absolute and clean: {mount.path!r}")
        # CRIU's list of outside mounts has no way to quote these.
        if not mount.path.isprintable() or any(mark in mount.path for mark in ":[]\\"):
            raise InvalidArgument(f"a volume's path cannot hold : [ ] or \\: {mount.path!r}")
        path = PurePosixPath(mount.path)
        for other in taken:
            if path.is_relative_to(other) or other.is_relative_to(path):
                raise InvalidArgument(f"a volume cannot be mounted at {path}: it overlaps {other}")
        taken.append(path)


def require_same(snapshot: Snapshot, mounts: Sequence[Mount]) -> None:
    """Saved memory includes the table of mounts."""
    if snapshot.memory and set(mounts) != set(snapshot.mounts):
        had = ", ".join(f"{each.volume} at {each.path}" for each in snapshot.mounts) or "none"
        raise InvalidArgument(
            f"a snapshot with memory starts only with the volumes that it had ({had}); "
            "one of files alone (memory: false) starts with any"
        )
