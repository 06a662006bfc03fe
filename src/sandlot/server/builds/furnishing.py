"""What Sandlot adds to an image, where the image allows: `user`, sudo, bash and a few files."""

import asyncio
import stat
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from sandlot.server.builds import actions, users
from sandlot.server.builds.job import Job
from sandlot.server.builds.stage import USER, Stage
from sandlot.server.errors import CommandFailed, InvalidArgument
from sandlot.server.layers.editor import ROOT, Editor
from sandlot.server.layers.reader import Stack
from sandlot.server.sandboxes.commands import SH
from sandlot.server.sandboxes.console import DEFAULT_PATH, Order
from sandlot.server.templates import furniture

PROGRAMS = ("bash", "sudo")
FOR_READY_CHECKS = ("curl", "pgrep", "ss")
FOR_E2B = (*PROGRAMS, *FOR_READY_CHECKS, "git")  # its builder's methods count on these

_INSTALL_SECONDS = 600
_MAX_PATH_FOLDERS = 32
# Each leaves the image's own package lists as they were.
_INSTALLERS = {
    "apt-get": (
        "d=/var/tmp/sandlot-apt; mkdir -p $d/lists/partial $d/archives/partial; "
        'o="-qq -o Dir::State::Lists=$d/lists -o Dir::Cache=$d"; '
        "apt-get $o -o Acquire::Retries=1 update; DEBIAN_FRONTEND=noninteractive "
        "apt-get $o install --no-install-recommends -o Dpkg::Options::=--force-confold "
        '-o Dpkg::Use-Pty=0 "$@" && rm -r $d'
    ),
    "apk": 'apk add --no-cache "$@"',
    "dnf": 'dnf install -qy --setopt=install_weak_deps=0 "$@" && dnf clean -q all',
    "microdnf": 'microdnf install -y "$@" && microdnf clean all',
    "yum": 'yum install -qy "$@" && yum clean -q all',
    "zypper": 'zypper -qn install --no-recommends "$@" && zypper -q clean',
    "pacman": 'pacman -Sy --noconfirm --needed "$@"',
}
_PACKAGES = {"pgrep": "procps", "ss": "iproute2"}
_RED_HAT = {"pgrep": "procps-ng", "ss": "iproute"}
_RENAMED = dict.fromkeys(("dnf", "microdnf", "yum"), _RED_HAT) | {"pacman": {"pgrep": "procps-ng"}}


async def with_programs(job: Job, stage: Stage, wanted: Collection[str]) -> Stage:
    """A failure is only a warning, since the host may have no internet."""
    folders = {*DEFAULT_PATH.split(":"), *stage.env.get("PATH", "").split(":")[:_MAX_PATH_FOLDERS]}

    def survey(stack: Stack) -> set[str]:
        names = (*wanted, *_INSTALLERS)
        return {name for name in names if any(stack.follow(f"{x}/{name}") for x in folders)}

    present = await job.look(stage.layers, survey)
    if not (missing := [name for name in wanted if name not in present]):
        return stage
    listed = ", ".join(missing)
    if not (installer := next((name for name in _INSTALLERS if name in present), None)):
        job.log.note(f"the image lacks {listed}, and has no package manager to add them", "warn")
        return stage
    names = _PACKAGES | _RENAMED.get(installer, {})
    argv = (SH, "-c", _INSTALLERS[installer], "sh", *(names.get(x, x) for x in missing))
    env = {**stage.env, "PATH": f"{DEFAULT_PATH}:{stage.env.get('PATH', '/bin')}"}
    job.log.note(f"adding {listed}")
    try:
        async with asyncio.timeout(_INSTALL_SECONDS):
            return await actions.run(job, stage, Order(argv, "0", "/", env, login=False))
    except (CommandFailed, TimeoutError) as error:
        job.log.note(f"{listed} could not be added: {str(error) or 'it took too long'}", "warn")
        return stage


async def furnished(job: Job, stage: Stage, like_e2b: bool) -> Stage:
    stage = await with_programs(job, stage, FOR_E2B if like_e2b else PROGRAMS)
    files = furniture.NAMES | furniture.LOGIN

    def furnish(editor: Editor) -> None:
        users.add(editor, USER)
        for path, content in files.items():
            with suppress(InvalidArgument):  # a file or folder of the image's is in the way
                if path in furniture.NAMES or not editor.beneath.follow(path):
                    editor.write(path, content.encode(), furniture.mode_of(path))
        if not editor.kind(temporary := editor.resolve("/tmp")):
            editor.make_folders(temporary, ROOT, 0o1777)
        if like_e2b:
            _open_to_all(editor)

    return await actions.edit(job, stage, ("furnish", files, like_e2b), furnish)


def _open_to_all(editor: Editor) -> None:
    """So that `pip install` and `npm install -g` work for any user."""
    if not editor.kind(("code",)):
        editor.make_folders(("code",), ROOT, 0o777)
    top = editor.resolve("/usr/local")
    if (local := editor.beneath.find(top)) and local.is_folder:
        editor.make_folders(top)
        for path, entry in (((), local), *local.walk(folders_only=True)):
            editor.writer.folder(top + path, replace(entry.node.meta, mode=stat.S_IFDIR | 0o777))
