"""A guest's users and groups, and the paths that depend on them."""

import posixpath
from dataclasses import dataclass, replace
from itertools import count

from sandlot.server.errors import InvalidArgument, Unauthenticated
from sandlot.server.layers import writer
from sandlot.server.sandboxes import inputs

MAX_PATH = 4095
MAX_NAME = 256
_MAX_ROWS = 4096
_MAX_MEMBERSHIPS = 8192
_FIRST_ORDINARY_ID = 1000
_MAX_ID = 2**32 - 2


@dataclass(frozen=True, slots=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...]
    home: str

    def resolve(self, path: str, workdir: str | None) -> str:
        """As in E2B, a relative path starts at home; only an empty one means the workdir."""
        inputs.check_text(path, "the path", MAX_PATH)
        if path == "~" or path.startswith("~/"):
            path = f".{path[1:]}"
        elif path.startswith("~"):
            raise InvalidArgument(f"cannot expand {path[:100]!r}: only ~ and ~/ are understood")
        absolute = posixpath.normpath(posixpath.join("/", self.home, path or workdir or "."))
        if len(absolute.encode()) > MAX_PATH:
            raise InvalidArgument(f"a path cannot be longer than {MAX_PATH} bytes")
        return "/" + absolute.lstrip("/")  # normpath keeps two leading slashes


def _is_id(field: str) -> bool:
    return field.isascii() and field.isdigit() and len(field) <= 10 and int(field) <= _MAX_ID


def _rows(content: bytes) -> list[list[str]]:
    lines = content.decode(errors="replace").split("\n", _MAX_ROWS)[:_MAX_ROWS]
    rows = (line.split(":", 7) for line in lines if "\0" not in line)
    return [row for row in rows if len(row[0]) <= MAX_NAME]


class Accounts:
    """Lines that make no sense are skipped, as libc skips them. So is all beyond the limits."""

    def __init__(self, passwd: bytes, group: bytes) -> None:
        self._users: dict[str, tuple[int, int, str]] = {}
        self._user_names: dict[int, str] = {}
        self._group_names: dict[int, str] = {}
        self._groups: dict[str, int] = {"root": 0}
        self._memberships: dict[str, list[int]] = {}
        for row in _rows(passwd):
            if len(row) >= 6 and _is_id(row[2]) and _is_id(row[3]):
                self._users.setdefault(row[0], (int(row[2]), int(row[3]), row[5] or "/"))
                self._user_names.setdefault(int(row[2]), row[0])
        # With root always known, a sandbox whose /etc/passwd is broken can be repaired.
        self._users.setdefault("root", (0, 0, "/root"))
        room = _MAX_MEMBERSHIPS
        for row in _rows(group):
            if len(row) >= 4 and _is_id(row[2]):
                self._group_names.setdefault(int(row[2]), row[0])
                self._groups.setdefault(row[0], int(row[2]))
                for member in row[3].split(",", room)[:room]:
                    room -= 1
                    self._memberships.setdefault(member, []).append(int(row[2]))

    def user(self, name: str) -> User:
        if name not in self._users:
            raise Unauthenticated(f"the sandbox has no user named {name[:100]!r}")
        uid, gid, home = self._users[name]
        groups = dict.fromkeys([gid, *self._memberships.get(name, ())])
        return User(name, uid, gid, tuple(groups), home)

    def by_name_or_id(self, name: str) -> User:
        """As in `docker exec`, an id needs no account. Harbor sends ids."""
        if name not in self._users and _is_id(name) and int(name) <= writer.MAX_ID:
            return self.identity(name)
        return self.user(name)

    def has_user(self, name: str) -> bool:
        return name in self._users

    def identity(self, spec: str) -> User:
        """As Docker reads USER: a name or id, and optionally a colon and a group's."""
        name, _, group = spec.partition(":")
        if _is_id(name) and int(name) not in self._user_names:
            user = User(name, int(name), 0, (0,), "/" if int(name) else "/root")
        else:
            user = self.user(self._user_names[int(name)] if _is_id(name) else name)
        if not group:
            return user
        if (gid := int(group) if _is_id(group) else self.group(group)) is None:
            raise Unauthenticated(f"the sandbox has no group named {group[:100]!r}")
        return replace(user, gid=gid, groups=(gid,))

    def group(self, name: str) -> int | None:
        return self._groups.get(name)

    def free_id(self) -> int:
        taken = self._user_names.keys() | self._group_names.keys()
        return next(each for each in count(_FIRST_ORDINARY_ID) if each not in taken)

    def user_name(self, uid: int) -> str:
        return self._user_names.get(uid) or str(uid)

    def group_name(self, gid: int) -> str:
        return self._group_names.get(gid) or str(gid)
