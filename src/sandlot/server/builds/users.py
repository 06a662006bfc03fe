"""The accounts in a stage's files."""

import stat
from dataclasses import replace

from sandlot.server.builds import actions
from sandlot.server.builds.job import Job
from sandlot.server.builds.stage import USER, Stage
from sandlot.server.errors import InvalidArgument, Unauthenticated
from sandlot.server.layers.editor import Editor, Owner
from sandlot.server.layers.reader import Stack
from sandlot.server.layers.writer import MAX_ID
from sandlot.server.sandboxes.accounts import Accounts, User
from sandlot.server.sandboxes.commands import BASH, SH

_MAX_FILE = 512 << 10


def _accounts(stack: Stack) -> Accounts:
    return Accounts(*(stack.read(f"/etc/{x}", _MAX_FILE) or b"" for x in ("passwd", "group")))


def _check_ids(spec: str, *ids: int) -> None:
    if max(ids) > MAX_ID:
        raise InvalidArgument(f"{spec[:100]} has an id above {MAX_ID:,}, which a sandbox cannot")


async def identity(job: Job, stage: Stage, spec: str) -> User:
    try:
        user = (await job.look(stage.layers, _accounts)).identity(spec)
    except Unauthenticated as error:
        raise InvalidArgument(str(error).replace("sandbox", "template")) from None
    _check_ids(spec, user.uid, user.gid)
    return user


async def owner(job: Job, stage: Stage, spec: str) -> Owner:
    """As --chown reads it: an id with no group is the group's too."""
    user = await identity(job, stage, spec)
    return user.uid, user.uid if spec.isdecimal() else user.gid


async def with_user(job: Job, stage: Stage, name: str) -> Stage:
    """Makes the account, if there is none."""
    return await actions.edit(job, stage, ("account", name), lambda editor: add(editor, name))


async def with_ours(job: Job, stage: Stage, spec: str) -> Stage:
    """Dockerfiles that were written for E2B name `user` without making it."""
    return await with_user(job, stage, USER) if spec.partition(":")[0] == USER else stage


def add(editor: Editor, name: str) -> None:
    stack = editor.beneath
    if (accounts := _accounts(stack)).has_user(name):
        return
    uid, home = accounts.free_id(), f"/home/{name}"
    gid = uid if (group := accounts.group(name)) is None else group
    shell = BASH if stack.follow(BASH) else SH
    password = "x" if stack.follow("/etc/shadow") else "*"  # PAM takes a stray x for a lock
    _append(
        editor,
        "passwd",
        f"{name}:{password}:{uid}:{gid}::{home}:{shell}",
        "root:x:0:0::/root:/bin/sh",
    )
    _append(editor, "shadow", f"{name}:!::0:99999:7:::", None)
    if group is None:
        _append(editor, "group", f"{name}:x:{gid}:", "root:x:0:")
        _append(editor, "gshadow", f"{name}:!::", None)

    real = editor.resolve(home)
    editor.make_folders(real, (0, 0))
    folder = editor.writer.folder(real)
    if (folder.meta.uid, folder.meta.gid) == (0, 0):
        folder.meta = replace(folder.meta, uid=uid, gid=gid)
    skeleton = stack.follow("/etc/skel")
    for each, entry in skeleton.children() if skeleton and skeleton.is_folder else ():
        if entry.node.kind == stat.S_IFREG and not editor.kind((*real, each)):
            editor.place((*real, each), entry.node, replace(entry.node.meta, uid=uid, gid=gid))


def _append(editor: Editor, file: str, line: str, first: str | None) -> None:
    """A file that is missing is begun with `first`, or else left so."""
    path = f"/etc/{file}"
    if not (entry := editor.beneath.follow(path)):
        if first:
            editor.write(path, f"{first}\n{line}\n".encode())
        return
    if (content := editor.beneath.read(path, _MAX_FILE)) is None:
        raise InvalidArgument(f"{path} is not a file of at most {_MAX_FILE >> 10} KiB")
    meta, content = entry.node.meta, content and content.removesuffix(b"\n") + b"\n"
    editor.write(
        path, content + f"{line}\n".encode(), stat.S_IMODE(meta.mode), (meta.uid, meta.gid)
    )
